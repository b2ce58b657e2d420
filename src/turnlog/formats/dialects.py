"""The dialect of each generation."""

from __future__ import annotations

from turnlog.errors import UnsupportedFormatError, command
from turnlog.formats import catalogue
from turnlog.formats.dialect import Dialect, WritableDialect
from turnlog.formats.v0 import V0
from turnlog.formats.v4 import V4
from turnlog.log.header import Header

NEWEST_DIALECT = V4()
DIALECTS = (
    V0(),
    Dialect(1, catalogue.V0_TYPES),
    Dialect(2, catalogue.V2_TYPES),
    Dialect(3, catalogue.V3_TYPES),
    NEWEST_DIALECT,
)
WRITABLE = tuple(d.version for d in DIALECTS if isinstance(d, WritableDialect))


def for_writing(header: Header) -> WritableDialect:
    dialect = DIALECTS[header.version]
    if not isinstance(dialect, WritableDialect):
        raise UnsupportedFormatError(
            f"session {header.id!r} is in format v{header.version}, which turnlog reads but does "
            f"not write. Upgrade it first, with {command('upgrade', header.id)} or "
            "`turnlog.doctor.upgrade`."
        )
    return dialect
