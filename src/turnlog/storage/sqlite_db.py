"""Connections to a database in DSH's schema. Any other file is refused, and left as it was."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from turnlog.errors import StorageError, UnsupportedFormatError, UsageError
from turnlog.log.messages import new_id
from turnlog.storage import disk

APPLICATION_ID = 0x44534850
WRITTEN, READ_ONLY = 15, 17

_OUR_TABLES = 1
_BUSY_SECONDS = 30
_DSH_SCHEMA = (
    """CREATE TABLE persistence_state (
        singleton INTEGER PRIMARY KEY CHECK (singleton = 1), store_id TEXT NOT NULL) STRICT""",
    """CREATE TABLE sessions (
        id TEXT PRIMARY KEY, version INTEGER NOT NULL, created_at INTEGER NOT NULL, cwd TEXT,
        parent_session TEXT, seed_length INTEGER, origin TEXT, delegation_depth INTEGER,
        agent_preset TEXT, incarnation TEXT NOT NULL, revision INTEGER NOT NULL) STRICT""",
    """CREATE TABLE events (
        session_id TEXT NOT NULL REFERENCES sessions(id) ON DELETE CASCADE, seq INTEGER NOT NULL,
        type TEXT NOT NULL, time INTEGER NOT NULL, data TEXT NOT NULL, source_event_seqs TEXT,
        surface_op TEXT, ignorable INTEGER, PRIMARY KEY (session_id, seq)) STRICT""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {WRITTEN}",
)
_OUR_SCHEMA = (
    "CREATE TABLE turnlog_schema (version INTEGER NOT NULL) STRICT",
    f"INSERT INTO turnlog_schema VALUES ({_OUR_TABLES})",
    # `header` is set where DSH's columns cannot hold it. `bytes` is the size of the events before
    # the seq `counted`, so that a listing need not add them all up.
    """CREATE TABLE turnlog_sessions (
        id TEXT PRIMARY KEY REFERENCES sessions(id) ON DELETE CASCADE, header TEXT,
        bytes INTEGER NOT NULL DEFAULT 0, counted INTEGER NOT NULL DEFAULT 0) STRICT""",
    # Rows that were taken out of `events`: a torn tail, or a whole log that was rewritten.
    """CREATE TABLE turnlog_kept (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL REFERENCES sessions(id) ON DELETE CASCADE,
        header TEXT, record TEXT) STRICT""",
    "CREATE INDEX turnlog_kept_by_id ON turnlog_kept (id)",
    """CREATE TABLE turnlog_kept_events (
        number INTEGER NOT NULL REFERENCES turnlog_kept ON DELETE CASCADE, seq INTEGER NOT NULL,
        type TEXT, time INTEGER, data ANY, source_event_seqs ANY, surface_op ANY,
        ignorable INTEGER, PRIMARY KEY (number, seq)) STRICT""",
    """CREATE TABLE turnlog_attachments (
        digest TEXT PRIMARY KEY, touched_at INTEGER NOT NULL, data BLOB NOT NULL) STRICT""",
)


class Database:
    """One connection writes, since SQLite has one writer. Readers take turns on another."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.version = 0
        self.store_id = ""
        self.has_our_tables = False
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._reading = threading.RLock()
        self._writing = threading.RLock()
        self._pid = os.getpid()
        if os.path.exists(path) and not os.path.exists(f"{path}-wal"):
            # Opening it in the ordinary way could leave files beside somebody else's database.
            with (
                self._explaining(),
                closing(self._connect("immutable=1")) as db,
                suppress(sqlite3.OperationalError),
            ):
                self._identify(db)
        with self.reading():
            pass

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        """One consistent view, or None while nothing has been stored."""
        with self._reading, self._explaining():
            self._require_same_process()
            if self._reader is None and os.path.exists(self.path):
                self._reader = self._connect(self._gentlest_mode())
                self._reader.execute("PRAGMA query_only = ON")
            if (db := self._reader) is None:
                yield None
                return
            try:
                db.execute("BEGIN")
                if not self.has_our_tables:
                    self._identify(db)
                yield db if self.version else None
            finally:
                db.rollback()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is durable when the block ends."""
        with self._writing, self._explaining():
            self._require_same_process()
            db = self._writer = self._writer or self._open_writer()
            try:
                db.execute("BEGIN IMMEDIATE")
                yield db
                db.commit()
            finally:
                db.rollback()

    def empty_wal(self) -> None:
        """Deleted rows are zeroed in the database, but linger in the WAL until this."""
        with self._writing, self._explaining():
            if self._writer:
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def require_writable(self) -> None:
        if self.version == READ_ONLY:
            raise UnsupportedFormatError(
                f"{self.path} has DSH's schema {READ_ONLY}, which turnlog reads but does not "
                "write; `turnlog copy` it to a new store"
            )

    def close(self) -> None:
        with self._writing, self._reading:
            self._require_same_process()
            for db in filter(None, (self._reader, self._writer)):  # The last one tidies the WAL.
                db.close()
            self._reader = self._writer = None

    def _require_same_process(self) -> None:
        if self._pid != os.getpid():
            raise UsageError("a SQLite store cannot be carried across a fork; open it in the child")

    def _gentlest_mode(self) -> str:
        if os.path.exists(f"{self.path}-wal"):
            return "mode=ro"  # Or closing would fold a crashed writer's WAL into the database.
        return "mode=rw" if os.access(os.path.dirname(self.path), os.W_OK) else "immutable=1"

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{Path(self.path).as_uri()}?{mode}"
        db = sqlite3.connect(
            uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        db.text_factory = lambda data: data.decode(errors="replace")
        db.execute("PRAGMA trusted_schema = OFF")
        return db

    def _identify(self, db: sqlite3.Connection) -> None:
        (owner,), (version,) = (
            db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
        )
        names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if not (owner or version or names):
            return
        if owner != APPLICATION_ID:
            raise UsageError(f"{self.path} is some other program's database; give a new file")
        ours = (
            db.execute("SELECT version FROM turnlog_schema").fetchone()
            if "turnlog_schema" in names
            else None
        )
        if version not in (WRITTEN, READ_ONLY) or (ours and ours[0] != _OUR_TABLES):
            raise UnsupportedFormatError(
                f"{self.path} has a schema that this turnlog does not know (it reads DSH's "
                f"{WRITTEN} and {READ_ONLY}, and this is {version}); upgrade turnlog"
            )
        (self.store_id,) = db.execute("SELECT store_id FROM persistence_state").fetchone() or ("",)
        self.version, self.has_our_tables = version, bool(ours)

    def _open_writer(self) -> sqlite3.Connection:
        self.require_writable()
        folder = os.path.dirname(self.path)
        with disk.failing_to("create", self.path):
            disk.make_folders(folder, folder)
            # Only if it is new: closing any descriptor of a file drops SQLite's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            disk.sync_folder(folder)
        db = self._connect("mode=rw")
        try:
            for pragma in (
                "synchronous = FULL",
                "fullfsync = ON",
                "foreign_keys = ON",
                "secure_delete = ON",
            ):
                db.execute(f"PRAGMA {pragma}")
            db.execute("BEGIN IMMEDIATE")
            self._identify(db)
            self.require_writable()
            for statement in (() if self.version else _DSH_SCHEMA) + (
                () if self.has_our_tables else _OUR_SCHEMA
            ):
                db.execute(statement)
            db.execute("INSERT OR IGNORE INTO persistence_state VALUES (1, ?)", [new_id()])
            db.commit()
            _use_wal(db)
            self._identify(db)
        except BaseException:
            db.close()
            raise
        return db

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise UsageError(f"{self.path} is not a SQLite database; give a new file") from None
            raise StorageError(
                f"cannot use {self.path}: {error}. Check the file and its disk, and try again."
            ) from error


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes, so rivals that start together must."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
