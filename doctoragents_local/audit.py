"""audit.jsonl: who ran what on which inputs. Each entry's hash covers the entry before it."""

import fcntl
import hashlib
import json
import os
import pwd
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from doctoragents_local.errors import HeldBack, InputError
from doctoragents_local.files import AUDIT_LOG

Entry = dict[str, Any]
FILE = AUDIT_LOG
_TAIL = 1 << 20  # bytes, many times the longest entry
# Any other text, such as a file's name, could name a patient: the log says only that it was given.
_WORDS = ("agents", "backend", "embedder", "format", "judge", "model", "sampling", "shared_ids", "without")


@dataclass(frozen=True)
class Audit:
    """The log's entries, and what is wrong with their chain of hashes."""

    entries: list[Entry]
    problems: list[str]  # none if the chain is whole
    torn: list[int]  # lines that a crash or a full disk cut short
    head: str | None  # the last hash. Keep it elsewhere: only that shows if the end is cut off later


@contextmanager
def audited(folder: Path, command: str, options: Mapping[str, Any], *, begin: bool = True) -> Iterator[Entry]:
    """Record a command when it ends, with any facts put in the entry. Bad input leaves no trace.

    Unless it may `begin` a log, it is recorded only where there is one.
    """
    given = {key: value for key, value in options.items() if value not in (None, ()) and key != "progress"}
    entry: Entry = {
        "options": {
            key: value if isinstance(value, int | float) or key in _WORDS else True
            for key, value in given.items()
        }
    }
    outcome = "done"
    try:
        yield entry
    except BaseException as error:
        outcome = "held_back" if isinstance(error, HeldBack) else "failed"
        outcome = "" if isinstance(error, InputError) else outcome
        raise
    finally:
        try:
            if outcome and (begin or (folder / FILE).exists()):
                record(folder, command, outcome, entry)
        except OSError as error:  # a full disk must not keep a prediction from a patient
            print(f"Warning: this was not recorded in {FILE}: {error.strerror}.", file=sys.stderr)


def record(folder: Path, command: str, outcome: str, facts: Entry) -> None:
    """Append an entry to the log, chained to the one before, and flush it to disk."""
    handle = os.open(folder / FILE, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(handle, "r+b", buffering=0) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL, 0))
        tail = log.readall()
        last = next(filter(None, map(_parsed, reversed(tail.splitlines()))), {})
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"time": now, **_who(), "command": command, "outcome": outcome, **facts}
        entry = json.loads(json.dumps(entry | {"previous": last.get("hash")}, default=str))
        line = json.dumps(entry | {"hash": _hash(entry)}).encode() + b"\n"
        line = line if not tail or tail.endswith(b"\n") else b"\n" + line
        while line:
            line = line[log.write(line) :]
        os.fsync(log.fileno())


def read_audit(folder: Path, expect: str | None = None) -> Audit:
    """Read the log and verify its chain of hashes.

    `expect` is the hash of an entry that must still be there.
    """
    path = folder / FILE
    if not path.exists() and not expect and not (folder / "dal.duckdb").exists():
        raise InputError(f"{folder} has no {FILE}: nothing has been run there.")
    entries: list[Entry] = []
    problems, torn = [], []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        if not (entry := _parsed(line)):
            torn.append(number)
            continue
        if entry["hash"] != _hash({key: value for key, value in entry.items() if key != "hash"}):
            problems.append(f"Line {number} was changed.")
        elif entry.get("previous") != (entries[-1]["hash"] if entries else None):
            problems.append(f"Before line {number}, entries were removed, added or moved.")
        entries.append(entry)
    if not entries:
        problems.append("The log is missing or empty.")
    elif expect and expect not in {entry["hash"] for entry in entries}:
        problems.append("No entry has the expected hash: the log was cut short or rewritten.")
    return Audit(entries, problems, torn, entries[-1]["hash"] if entries else None)


def _parsed(line: bytes) -> Entry | None:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict) and isinstance(entry.get("hash"), str):
            return entry
    return None


def _hash(entry: Entry) -> str:
    return hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()


def _who() -> Entry:
    """The account comes from the kernel, which the caller's environment cannot overrule."""
    user = str(os.getuid())
    with suppress(KeyError):  # a container's account may have no name
        user = pwd.getpwuid(os.getuid()).pw_name
    sudo = {"sudo_user": name} if (name := os.environ.get("SUDO_USER")) else {}
    return {"user": user, **sudo, "host": socket.gethostname(), "version": version("doctoragents-local")}
