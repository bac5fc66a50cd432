"""Sizes past which `dal` refuses, rather than run out of time or memory."""

import os
import resource

from doctoragents_local.errors import InputError

TABLE_BYTES = 8 * 2**30  # the files of one table, unpacked
WORKBOOK_BYTES = 2**30  # one Excel file, unpacked
JSON_BYTES = 2**29  # one FHIR bundle, or one line of NDJSON
COLUMNS = 20_000
VARIABLES = 100_000
CELL_CHARACTERS = 1_000_000
NAME_CHARACTERS = 1_000  # a subject, code or unit
SAMPLES = 2_000_000
SAMPLE_EVENTS = 200_000_000  # an event counts once for each sample that sees it


def enforce(size: int, limit: int, what: str, remedy: str) -> None:
    """Raise `InputError` if `size` is over the limit."""
    if size > limit:
        raise InputError(f"{what}: {size:,} is over the limit of {limit:,}.\n{remedy}")


def memory_cap() -> int | None:
    """The bytes to which `ulimit -v` or `ulimit -d` holds this process, if either does."""
    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((cap for cap in caps if cap != resource.RLIM_INFINITY), default=None)


def enforce_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse what cannot fit, before any of it is allocated."""
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > (room := min(host, memory_cap() or host)):
        raise InputError(
            f"{what} need over {needed / 2**30:.1f} GiB of memory, and dal may use {room / 2**30:.1f}."
            f"\n{remedy}"
        )
