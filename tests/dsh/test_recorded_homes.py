"""What DSH made of the logs that it wrote itself is what we make of them."""

import json

import pytest
from support.dsh import as_closers, as_oracle, without_free_wording
from support.logs import inspect, put, verify
from support.shared import cases, copy_home

import turnlog
from turnlog.formats import names


def read(path):
    return json.loads(path.read_bytes())


def place(home, content, version):
    header = json.loads(content.split(b"\n")[0])
    folder = f"{names.project_key(header.get('cwd'))}/{names.encode_segment(header['id'])}"
    put(home, content, version, folder=folder)
    return header["id"]


def essence(messages):
    """A history of any generation, less what only the generation decides."""
    kept = []
    for message in messages:
        first = message["content"][0] if message["content"] else {}
        body = first if first.get("type") == "tool-result" else message
        if message["role"] != "system":
            kept.append(
                (message["id"], body["content"], body.get("toolCallId"), body.get("isError"))
            )
    return kept


@pytest.mark.parametrize("sessions", cases("recorded/0.*/*/sessions"))
def test_a_recorded_home_gives_the_history_and_closers_that_dsh_gave(sessions, home):
    recorded = read(sessions.parent / "expected.json")["sessions"]
    with turnlog.open(copy_home(sessions.parent, home)) as store:
        assert sorted(e.id for e in store.list()) == sorted(s["id"] for s in recorded)
        for theirs in recorded:
            ours = store.inspect(theirs["id"])
            closers, history = [e.to_json() for e in ours.closers], ours.messages("dsh")
            assert as_closers(closers) == as_closers(theirs["repair"])
            assert sum(1 for _ in store.events(ours.id)) == theirs["event_count"]
            assert store.verify(ours.id).ok

            plain = without_free_wording(history, closers)
            assert as_oracle(plain) == without_free_wording(theirs["messages"], theirs["repair"])
            derived = without_free_wording(theirs["derived"], theirs["repair"])
            assert essence(plain) == essence(derived)
            if ours.header.version == 4:
                assert plain == derived
            if ours.header.version in (0, 4):
                assert store.recover(ours.id).closers == ours.closers
                assert store.inspect(ours.id).messages("dsh") == history
                assert store.inspect(ours.id).status == "clean"


@pytest.mark.parametrize("listing", cases("recorded/read-by-*.json"))
def test_verify_finds_a_fault_in_just_the_old_logs_that_todays_dsh_refuses(listing):
    for name, sessions in read(listing).items():
        for id, verdict in sessions.items():
            assert (not verify(listing.parent / name, id).faults) == verdict["ok"], (name, id)


@pytest.mark.parametrize("folder", cases("recorded/minimal/*"))
def test_a_minimal_log_reads_as_in_each_release_that_takes_it(folder):
    results = read(folder / "expected.json")["results"].values()
    ours = as_oracle(inspect(folder, "demo").messages("dsh"))
    for result in results:
        assert not result["ok"] or ours == result["messages"]
    assert (not verify(folder, "demo").faults) == all(result["ok"] for result in results)


@pytest.mark.parametrize("log", cases("upstream-fixtures/*/session*.jsonl"))
def test_an_upstream_fixture_gives_upstreams_history_in_each_generation(log, home):
    version, expected = names.parse_log_name(log.name).version, read(log.with_name("expected.json"))
    with turnlog.open(home) as store:
        id = place(home, log.read_bytes(), version)
        ours, faults = store.inspect(id), store.verify(id).faults
        count = sum(1 for _ in store.events(id))
    if log.parent.name == "read-image":  # The fixture comes without its picture.
        assert "is missing" in faults[0].cause
        faults = faults[1:]
    closing = {e.data["message"]["id"] for e in ours.closers if e.type == "tool/result"}
    history = [message for message in ours.messages("dsh") if message["id"] not in closing]

    if version in (0, 4):
        assert count == expected[f"v{version}"]["eventCount"]
    if version == 0:
        assert essence(history) == essence(expected["v0"]["messages"])
    if "refused" in expected["v4"]:
        assert faults
    elif version >= 3:
        assert (history, faults) == (expected["v4"]["messages"], ())
    else:
        spoken = [message for message in expected["v4"]["messages"] if message["role"] != "system"]
        assert ([m for m in history if m["role"] != "system"], faults) == (spoken, ())
