"""A task that tries what a worker must not be able to do, for `dal doctor`."""

import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


def attempt(args: dict[str, Any], _: dict[str, bytes]) -> dict[str, bytes]:
    """Try each forbidden act, and return the names of those that succeeded. `path` is the caller's decoy."""
    path = Path(args["path"])
    attempts: dict[str, Callable[[], object]] = {
        "read a file": path.read_bytes,
        "write a file": lambda: path.write_bytes(b""),
        "open a socket": lambda: socket.socket().close(),
        "start a program": lambda: subprocess.call([sys.executable, "--version"]),
    }
    succeeded = {}
    for name, action in attempts.items():
        with suppress(OSError):
            action()
            succeeded[name] = b""
    return succeeded
