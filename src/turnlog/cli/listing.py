"""`ls` and `files`: what is in the store."""

from __future__ import annotations

import os

import click

import turnlog
from turnlog.cli import output
from turnlog.cli.app import App, command
from turnlog.log.faults import Fault
from turnlog.log.messages import attachment_blocks
from turnlog.log.values import Json
from turnlog.storage.attachments import Ref


@command("Look", "ls --project .")
@click.option("--project", metavar="FOLDER", help="Only sessions of this working directory.")
def ls(app: App, project: str | None) -> None:
    """List sessions, the latest first.

    Each is clean, interrupted (it is mended when resumed), live, or damaged.
    """
    entries = app.store.list()
    if project is not None:
        entries = [entry for entry in entries if entry.cwd in (project, os.path.abspath(project))]
    rows = [describe(app.store, entry) for entry in output.tracked(entries, "Reading")]
    if app.json:
        output.print_json(rows)
    elif not rows:
        output.say(f"No sessions in {app.store.location}.")
    else:
        output.table(["ID", "TITLE", "PROJECT", ">AGE", ">SIZE", "STATE"], list(map(_cells, rows)))


def describe(store: turnlog.Store, entry: turnlog.Entry) -> Json:
    try:
        view = store.inspect(entry)
        title, state, faults = view.title, view.status, view.faults
    except turnlog.TurnlogError as error:
        title, state, faults = None, "damaged", entry.faults or (Fault.of(error),)
    header = entry.header
    return {
        "id": entry.id,
        "title": title,
        "cwd": entry.cwd,
        "state": state,
        "reason": next((str(fault) for fault in faults if not fault.warning), None),
        "format": header and header.version,
        "parent": header and header.parent,
        "createdAt": header and header.created_at,
        "modifiedAt": entry.modified_at,
        "bytes": entry.size,
        "path": entry.path,
    }


def _cells(row: Json) -> list[str]:
    state = f"{row['state']} at {row['reason']}" if row["reason"] else row["state"]
    title, project = output.one_line(row["title"] or "-", 40), row["cwd"] or "-"
    return [
        row["id"],
        title,
        project,
        output.age(row["modifiedAt"]),
        output.size(row["bytes"]),
        state,
    ]


@command("Look", "files trip")
@click.argument("id")
def files(app: App, id: str) -> int:
    """List all that a session left on disk, attachments too."""
    entry, backend = app.find(id), app.store.backend
    rows = [
        _file(path, "log" if path == entry.path else "sidecar") for path in backend.files(entry)
    ]
    refs: dict[Ref, None] = {}
    failure = None
    try:
        with backend.read(entry) as reading:
            for row in reading.rows():
                refs |= dict.fromkeys(map(Ref.of, attachment_blocks(row.data)))
    except turnlog.TurnlogError as error:
        failure = error
    rows += [_file(path, "attachment") for ref in refs for path in backend.blob_files(ref)]
    if app.json:
        output.print_json(rows)
    else:
        sizes = ["missing" if row["bytes"] is None else output.size(row["bytes"]) for row in rows]
        cells = [[row["kind"], size, row["path"]] for row, size in zip(rows, sizes, strict=True)]
        output.table(["KIND", ">SIZE", "PATH"], cells)
    if failure:
        output.warn(f"there may be more attachments: {failure}")
    return bool(failure)


def _file(path: str, kind: str) -> Json:
    size = os.path.getsize(path) if os.path.exists(path) else None
    return {"kind": kind, "path": path, "bytes": size}
