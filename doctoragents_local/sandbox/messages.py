"""What passes between the parent, the fork server and a worker."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

from doctoragents_local.errors import DalError

Confinement = Literal["landlock", "bubblewrap", "none"]
Kind = Literal["error", "time", "memory", "output", "denied", "crash"]

MIB = 2**20
MAX_PRINTS = 16 * MIB
MAX_THREADS = 64
MAX_MESSAGE = 4000  # characters
MAX_HEADER = 16 * MIB


class WorkerError(DalError):
    """A task raised, crashed or hit a limit. The message may quote the task's data."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind: Kind = kind


@dataclass(frozen=True)
class Plan:
    """All that the fork server is told. It holds no data."""

    confinement: Confinement
    preload: list[str]
    readable: list[str]
    seccomp: str  # a BPF program, in hex
    memory: int

    @property
    def max_result(self) -> int:
        """The most bytes that a task may return."""
        return min(1024 * MIB, self.memory // 4)

    @property
    def out_of_memory(self) -> str:
        """The message for a task that passed the memory limit."""
        return f"The code went past the memory limit of {self.memory // MIB:,} MiB."

    @property
    def result_too_large(self) -> str:
        """The message for a task that returned too much."""
        return f"The result went past the output limit of {self.max_result // MIB:,} MiB."


def memory_file() -> IO[bytes]:
    """Open a file that has no path, so only a process that is handed it can reach it."""
    return os.fdopen(os.memfd_create("dal"), "r+b")


def write(file: IO[bytes], head: Mapping[str, Any], blobs: Mapping[str, bytes]) -> None:
    """Write a message: one line of JSON, then the blobs end to end."""
    sizes = {name: len(blob) for name, blob in blobs.items()}
    file.write(json.dumps([head, sizes]).encode() + b"\n")
    file.writelines(blobs.values())
    file.flush()


def read(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Read a message that `write` wrote. A worker can write anything, so all else is a ValueError."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        header = json.loads(file.readline(MAX_HEADER))
    except RecursionError:
        header = None
    match header:
        case [dict(head), dict(sizes)] if (
            all(type(size) is int and size >= 0 for size in sizes.values())
            and sum(sizes.values()) == end - file.tell()
        ):
            return head, {name: file.read(size) for name, size in sizes.items()}
    raise ValueError("malformed message")
