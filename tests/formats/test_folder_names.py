import pytest

import turnlog
from turnlog.formats import names


@pytest.mark.parametrize(
    ("cwd", "key"),
    [
        ("/srv/app", "--srv-app--"),
        ("D:\\work\\demo", "--D-work-demo--"),
        ("/", "--root--"),
        ("/a//b/", "--a-b---"),
        ("/a-b", "--a-b--"),
        ("/a/-b", "--a--b--"),
        ("/-x", "--x--"),
        ("\\\\host\\share", "--host-share--"),
        ("/a b/~c", "--a~0020b-~007Ec--"),
        ("/项目", "--~9879~76EE--"),
        ("/😀", "--~D83D~DE00--"),
        pytest.param("/" + 300 * "a", "--" + 251 * "a" + "--", id="long"),
        pytest.param("/" + 249 * "a" + "é", "--" + 249 * "a" + "~0--", id="cut-in-an-escape"),
        (None, "_no-cwd"),
    ],
)
def test_a_project_folder_has_the_name_that_dsh_gives_it(cwd, key):
    assert names.project_key(cwd) == key


def test_a_session_folder_has_the_name_that_dsh_gives_it_and_leads_back_to_the_id():
    folders = {"session-1": "session-1", ".": "~002E", "..": "~002E~002E", "...": "..."}
    folders |= {"../x": "..~002Fx", "a:b c": "a~003Ab~0020c", "~": "~007E", "\0": "~0000"}
    folders |= {"é": "~00E9", "😀": "~D83D~DE00", "\ud800": "~D800", "~002E": "~007E002E"}
    assert {id: names.encode_segment(id) for id in folders} == folders
    assert [names.decode_segment(folder) for folder in folders.values()] == list(folders)


@pytest.mark.parametrize("id", ["", "a" * 256, "é" * 52], ids=["empty", "long", "long-escaped"])
def test_an_id_that_no_filesystem_could_hold_is_refused(id):
    with pytest.raises(turnlog.UsageError):
        names.encode_segment(id)


def test_only_dshs_own_spellings_name_a_log():
    for name in ("session.jsonl", "session.jsonl.zstd", "session.v4.jsonl", "session.v12.jsonl"):
        assert str(names.parse_log_name(name)) == name
    for name in ("session.v0.jsonl", "session.v04.jsonl", "session.jsonl.tmp", "session.jsonl\n"):
        assert names.parse_log_name(name) is None
