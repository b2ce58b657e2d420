"""Looking at one session, and changing nothing."""

from __future__ import annotations

from functools import partial

from msgspec import Struct

from turnlog.context.exchange import sendable
from turnlog.doctor.findings import Finding, Notes
from turnlog.doctor.pipeline import Rewrite, rewrites
from turnlog.doctor.places import Places, Remedy, guess_header
from turnlog.doctor.source import Source
from turnlog.errors import SessionExistsError, TurnlogError
from turnlog.formats.headers import check_version
from turnlog.formats.replay import Replay
from turnlog.formats.salvage import Damage
from turnlog.log.faults import Fault
from turnlog.log.header import Header
from turnlog.session.reading import attachment_faults, find
from turnlog.session.store import Store
from turnlog.storage import disk
from turnlog.storage.attachments import Ref
from turnlog.storage.backend import Backend, Entry
from turnlog.storage.files import Files
from turnlog.storage.logfile import name_of
from turnlog.storage.shelf import Shelf


class Diagnosis(Struct, frozen=True):
    id: str
    path: str | None
    findings: tuple[Finding, ...]

    @property
    def repairable(self) -> bool:
        return any(finding.repair for finding in self.findings)


def examine(store: Store, id: str | Entry, *, arguments: bool = False) -> Diagnosis:
    """Every fault of a session at once. `arguments` counts tool arguments that are not JSON."""
    entry = find(store.backend, id)
    return Diagnosis(
        entry.id, entry.path, tuple(Examination(store.backend, entry, arguments).findings)
    )


class Examination:
    """A healthy log is read once, by the same rules as `verify`. Only a sick one is rebuilt."""

    def __init__(
        self, backend: Backend, entry: Entry, arguments: bool = False, rebuild: bool = False
    ) -> None:
        self.remedies: list[Remedy] = []
        self.rewrites: list[Rewrite] = []
        self.header: Header | None = None
        self.notes = Notes()
        self._backend = backend
        self._entry = entry
        self._unmendable: list[Finding] = []
        try:
            self._examine(arguments, rebuild)
        except TurnlogError as error:
            fault = Fault.of(error)
            self.notes, self.rewrites = Notes(), []
            self._unmendable.append(Finding("unreadable", fault.place, fault.cause, None))

    @property
    def findings(self) -> list[Finding]:
        return [remedy.finding for remedy in self.remedies] + self.notes.findings + self._unmendable

    def _examine(self, arguments: bool, rebuild: bool) -> None:
        backend, entry, notes = self._backend, self._entry, self.notes
        source = Source(backend, entry)
        if isinstance(backend, Files):
            check_version(name_of(entry.path or "").version, f"session {entry.id!r}")
        header = stored = source.header(notes)
        if isinstance(backend, Files):
            header = self.header = stored or guess_header(backend, entry)
            self.remedies = Places(backend, entry, header, partial(store_new, backend)).remedies()
            if stored is None and not self._lost_header(backend, source):
                return
        if header is None:
            raise TurnlogError("its header cannot be read")
        self.header = header
        faults, unclean = self._check()
        if not (faults or unclean or rebuild or arguments or notes.findings):
            return
        found = Notes() if not (faults or unclean or rebuild or notes.findings) else notes
        made = rewrites(source, header, found, clean=unclean, arguments=arguments)
        if found is not notes:  # Looked at only for its arguments.
            if not any(finding.kind == "bad-request" for finding in found.findings):
                return
            self.notes = found
        self.rewrites = made
        if faults and not self.notes.findings:
            for fault in faults:
                notes.place = fault.place
                old = header.version < 4
                notes.add(
                    "old-log" if old else "malformed",
                    fault.cause,
                    "publish it as v4, which allows that" if old else "write it again correctly",
                )

    def _lost_header(self, files: Files, source: Source) -> bool:
        """Note it, and say whether there is any log left to mend."""
        entry, header = self._entry, self.header
        if any(not isinstance(row, Damage) for row in source.rows(Notes())):
            self.notes.place = "the header"
            where = (
                f"cwd {header.cwd!r}"
                if header and header.cwd
                else "no cwd, since that cannot be known"
            )
            self.notes.add("bad-framing", "the header is gone", f"make one, with {where}")
            return True
        finding = Finding(
            "bad-framing",
            entry.path or "",
            "the file holds nothing that can be read",
            "move it out of DSH's way",
            "whatever it held",
        )
        self.remedies = [
            Remedy(finding, partial(Shelf(files, entry.id).put, disk.native(entry.path or "")))
        ]
        return False

    def _check(self) -> tuple[list[Fault], bool]:
        """What DSH would refuse, and whether the model would be sent half an emoji."""
        checked: set[Ref] = set()
        faults: list[Fault] = []
        replay = None
        try:
            with self._backend.read(self._entry) as reading:
                replay = Replay(reading.header, thorough=True)
                for row in replay.feed(reading.rows()):
                    for fault in attachment_faults(self._backend, row, checked):
                        self._unmendable.append(
                            Finding("attachment", fault.place, fault.cause, None, "the attachment")
                        )
                faults += reading.faults + replay.faults_at_end()
                cold = not self._backend.is_live(self._entry)
                if reading.extent.torn and cold and self._has_bad_tail():
                    faults.append(Fault("the end", "its tail is not one that DSH takes for torn"))
        except TurnlogError as error:
            return [Fault.of(error)], True
        life, history = replay.state.lifecycle, replay.state.history()
        if life.compaction and life.in_turn and cold:
            faults.append(Fault("the end", "a compaction is open inside a turn"))
        return faults, bool(faults) or any(sendable(message) != message for message in history)

    def _has_bad_tail(self) -> bool:
        return any(isinstance(item, Damage) for item in self._backend.salvage(self._entry))


def store_new(backend: Backend, made: list[Rewrite]) -> None:
    """One that is there already was stored by a repair that a crash stopped."""
    for rewrite in made:
        there = backend.stat(rewrite.header.id)
        if there is None:
            backend.add(rewrite.header, rewrite.lines())
        elif there.header != rewrite.header:
            raise SessionExistsError.of(rewrite.header.id)
