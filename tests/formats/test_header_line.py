import pytest
from support.logs import frame, header, inspect, line, lines, load, opening, put, verify

import turnlog


@pytest.mark.parametrize("zstd", [False, True])
def test_a_newer_version_asks_for_an_upgrade_whatever_its_shape(home, zstd):
    content = line({"version": 5, "sandboxMode": "x", "id": []})
    put(home, (frame(content) if zstd else content) + b"no rows of ours\n", zstd=zstd)
    with pytest.raises(turnlog.UnsupportedFormatError, match=r"version 5.*Upgrade"):
        inspect(home)


def test_a_newer_file_beside_an_older_one_is_not_passed_over(home):
    put(home, lines(*opening()))
    put(home, b"anything", version=5)
    with pytest.raises(turnlog.UnsupportedFormatError, match="Upgrade"):
        inspect(home)


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("sandboxMode", "read-only"),
        ("approvalPolicy", "never"),
        ("id", ""),
        ("createdAt", True),
        ("createdAt", 2**53),
        ("delegationDepth", -1),
        ("cwd", "relative"),
        ("parentSession", None),
        ("origin", "human"),
    ],
)
def test_a_retired_or_malformed_member_is_named(home, format, member, value):
    with pytest.raises(turnlog.CorruptLogError, match=f"the header: .*{member}"):
        load(home, version=format, **{member: value})


def test_a_header_must_have_the_version_in_its_files_name(home):
    put(home, line(header(0)), version=3)
    with pytest.raises(turnlog.CorruptLogError, match="file name"):
        inspect(home)


def test_an_unknown_member_is_kept_and_reported(home):
    assert load(home, version=0, colour="red").header.extra == {"colour": "red"}
    assert "colour" in verify(home).faults[0].cause


def test_a_seed_length_of_nothing_still_means_seeded(home):
    assert load(home, version=0, seedLength=0).header.seeded


def test_a_seed_length_past_the_end_is_a_fault(home):
    load(home, *opening(0), version=0, seedLength=3)
    assert "seedLength" in verify(home).faults[0].cause


@pytest.mark.parametrize("content", [b"", bytes(64), line(header()), frame(line(header()))[:-1]])
def test_a_bad_first_frame_is_corrupt_and_never_a_torn_tail(home, content):
    put(home, content, zstd=True)
    with pytest.raises(turnlog.CorruptLogError, match="the header"):
        inspect(home)


def test_a_whole_log_in_one_frame_is_readable_and_called_damaged(home):
    put(home, frame(b"".join(lines(*opening()))), zstd=True)
    assert inspect(home).status == "damaged"
    assert verify(home).events == 3
