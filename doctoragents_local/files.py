"""Finds the files that ship with the package, and writes and locks those that hold patient data."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal

from doctoragents_local.errors import DalError

AUDIT_LOG = "audit.jsonl"
DRAFT = ".dal-draft"  # ends the name of a file until it is whole


def shipped(folder: Literal["models", "prompts", "sql"]) -> Traversable:
    """One of the repository's top-level folders, wherever the package is installed."""
    return files("doctoragents_local") / f"_{folder}"


def write_private(path: Path, content: bytes) -> None:
    """Write an owner-only file that appears whole or not at all."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=DRAFT)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def flush_folder(folder: Path) -> None:
    """Flush a folder to disk, so that what was renamed in it survives a loss of power."""
    with _opened(folder) as handle:
        os.fsync(handle)


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold a folder's exclusive lock. Raises `DalError` if another job has it, unless told to `wait`.

    The lock is on the folder itself: it leaves no file behind, and the kernel frees it however the job ends.
    """
    with _opened(folder) as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise DalError(f"Another dal job is running in {folder}.\nWait for it to end.") from None
        yield


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)
