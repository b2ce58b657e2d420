"""DSH's export: a ZIP of plain logs and their attachments."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnlog.errors import StorageError, UsageError
from turnlog.formats import codec
from turnlog.formats.headers import header_json
from turnlog.formats.names import LogName, parse_log_name
from turnlog.log.messages import attachment_blocks
from turnlog.log.values import Json, as_text
from turnlog.session.reading import descendants, find
from turnlog.session.store import Store
from turnlog.storage import disk
from turnlog.storage.attachments import Ref
from turnlog.storage.backend import Entry, batches, lines_of
from turnlog.storage.saving import saving

MAX_RATIO = 200
MAX_MEMBERS = 100_000

_IF_TRUSTED = "if you trust it, unzip it and import each log"
_ALWAYS_ALLOWED = 64 << 20
_MAX_ATTACHMENT = 1 << 30
_EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/webp": "webp", "image/gif": "gif"}
_ATTACHMENT = re.compile(r"(?:media/sha256.|files/[0-9a-f]{2}/)([0-9a-f]{64})[./].*", re.DOTALL)
_BROKEN = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    UnicodeError,
    OverflowError,
)


def export_zip(
    store: Store,
    id: str | Entry,
    path: str | os.PathLike[str],
    progress: Callable[[str], object] = lambda id: None,
) -> list[str]:
    """Write a session, its subagents and forks, and their attachments. Returns their ids."""
    store.flush()
    family = descendants(store.backend, find(store.backend, id))
    attachments: dict[str, Ref] = {}
    folders: set[str] = set()
    with saving(path) as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
            for entry in family:
                progress(entry.id)
                folder = "" if entry is family[0] else f"subagents/{_folder(entry.id, folders)}/"
                with store.backend.read(entry) as reading:
                    name = folder + str(LogName(reading.header.version, False))
                    with archive.open(name, "w", force_zip64=entry.size > 1 << 20) as log:
                        log.write(codec.encode(header_json(reading.header)) + b"\n")
                        for batch in batches(lines_of(reading.rows())):
                            log.write(b"".join([line.text + b"\n" for line in batch]))
                            blocks = attachment_blocks(
                                [line.row.data for line in batch if b"attachment" in line.text]
                            )
                            attachments |= {_member(block): Ref.of(block) for block in blocks}
            for name, ref in attachments.items():
                archive.writestr(name, ref.verified(store.backend.get_blob(ref)))
        with zipfile.ZipFile(stream) as written:
            if bad := written.testzip():
                raise StorageError(f"{bad} does not read back the same; check the disk")
    return [entry.id for entry in family]


def _folder(id: str, taken: set[str]) -> str:
    """DSH's names are lossy, and a reader takes ids from the headers. They only must not clash."""
    name = re.sub("[^A-Za-z0-9_-]", "_", id)
    while name.lower() in taken:
        name += "_"
    taken.add(name.lower())
    return name


def _member(block: Json) -> str:
    ref = Ref.of(block)
    if ref.file_name is not None:
        return f"files/{ref.digest[:2]}/{ref.digest}/{ref.file_name}"
    return f"media/{ref.id}.{_EXTENSIONS.get(as_text(block['attachment'].get('mediaType')), 'png')}"


class Archive:
    """An export from anywhere. No name in it is ever used as a path."""

    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self._archive = archive
        self._path = path
        members = archive.infolist()
        for member in members:
            if re.search(r"^[/\\]|^[A-Za-z]:|(^|[/\\])\.\.([/\\]|$)", member.filename):
                raise UsageError(
                    f"{path} has a name that climbs out of it, {member.filename!r:.80}; "
                    "export it again"
                )
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UsageError(f"{path} is not compressed as an export is; zip it with deflate")
        # A member yields no more than the size that it declares.
        self._allowed = max(_ALWAYS_ALLOWED, MAX_RATIO * os.path.getsize(path))
        self.spend(sum(member.file_size for member in members))
        if len(members) > MAX_MEMBERS:
            raise UsageError(f"{path} has over {MAX_MEMBERS:,} files; {_IF_TRUSTED}")
        # A session's folder that was zipped by hand may hold older generations too.
        logs = [(n, m) for m in members if (n := parse_log_name(m.filename.rpartition("/")[2]))]
        logs.sort(key=lambda log: log[0])
        self.logs = list({m.filename.rpartition("/")[0]: m for _, m in logs}.values())
        self._attachments = {
            match[1]: m for m in members if (match := _ATTACHMENT.search(m.filename))
        }
        if not self.logs:
            raise UsageError(f"{path} holds no session.jsonl, so it is not a session's export")

    def spend(self, size: int) -> None:
        """Count expanded bytes, which include those of a compressed log inside."""
        self._allowed -= size
        if self._allowed < 0:
            raise UsageError(f"{self._path} expands over {MAX_RATIO} times; {_IF_TRUSTED}")

    def pieces(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        with self._archive.open(member) as stream:
            while piece := stream.read(1 << 20):
                yield piece

    def attachment(self, ref: Ref) -> bytes | None:
        member = self._attachments.get(ref.digest)
        if member and member.file_size > _MAX_ATTACHMENT:
            raise UsageError(f"the attachment {ref.id} is over the limit of 1 GiB")
        return self._archive.read(member) if member else None


@contextmanager
def opened(path: str) -> Iterator[Archive]:
    try:
        with disk.failing_to("read", path), zipfile.ZipFile(path) as archive:
            yield Archive(archive, path)
    except _BROKEN as error:
        raise UsageError(
            f"{path} is a broken or encrypted ZIP ({error}); export it again"
        ) from None
