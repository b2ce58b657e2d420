import hashlib
import json
import zipfile

import pytest
from cargo import attach, cargo
from support.commands import chat, cli, cli_json
from support.pictures import picture
from support.talk import chat as converse
from support.talk import stored

import turnlog
from turnlog.transfer import export_markdown, export_zip, import_file


def test_the_zip_has_dshs_layout(any_store, tmp_path):
    attach(any_store, seed="x")
    any_store.fork("s", "a/b")
    any_store.fork("a/b", "a:b")
    with any_store.create("helper", parent="s") as session:
        converse(session)
    stored(any_store, "unrelated")

    export_zip(any_store, "s", tmp_path / "s.zip")

    image, file = (hashlib.sha256(data).hexdigest() for data in (picture("x"), b"x"))
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        assert sorted(archive.namelist()) == [
            f"files/{file[:2]}/{file}/a.txt",
            f"media/sha256:{image}.png",
            "session.v4.jsonl",
            *(f"subagents/{name}/session.v4.jsonl" for name in ("a_b", "a_b_", "helper")),
        ]
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_DEFLATED}
        assert json.loads(archive.open("session.v4.jsonl").readline())["id"] == "s"


def test_an_export_imports_as_the_same_sessions_and_only_once(files, any_store, tmp_path):
    attach(files)
    files.fork("s", "fork")
    export_zip(files, "s", tmp_path / "s.zip")
    for outcome in ("copied", "unchanged"):
        assert [r.outcome for r in import_file(any_store, tmp_path / "s.zip")] == [outcome] * 2
        assert cargo(any_store) == cargo(files)


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_export(files, home, tmp_path):
    attach(files)
    (out := tmp_path / "out").mkdir()
    (path := out / "s.zip").write_text("mine")
    assert "--force" in cli(home, "export", "s", "-o", str(path), status=1).output
    assert path.read_text() == "mine"
    assert cli_json(home, "export", "s", "-o", str(path), "--force")["sessions"] == ["s"]

    whole = path.read_bytes()
    next(home.glob("attachments/v1/objects/*/*")).unlink()
    with pytest.raises(turnlog.AttachmentError):
        export_zip(files, "s", path)
    assert [file.read_bytes() for file in out.iterdir()] == [whole]


def test_markdown_fences_all_that_was_said(any_store, tmp_path):
    chat(any_store, "<b>", prompt="```\n# mine\x1b[2J\ud800", result="seat 42")
    export_markdown(any_store, "<b>", tmp_path / "s.md")
    assert (tmp_path / "s.md").read_text(encoding="utf-8").strip().split("\n\n") == [
        "# \\<b\\>",
        "## Turn 1",
        "### User",
        "````text\n```\n# mine\\u001b[2J\ufffd\n````",
        "### Assistant m",
        "Calls book:",
        "```json\n{}\n```",
        "### Result of book",
        "```text\nseat 42\n```",
        "### Assistant m",
        "```text\nBooked.\n```",
    ]
