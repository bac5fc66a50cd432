"""A server's command line, which can be shown, started as a child, or run in place of this process."""

import os
import shlex
import socket
import subprocess
from dataclasses import dataclass
from typing import Any, NoReturn

from doctoragents_local.errors import InputError


@dataclass(frozen=True)
class Launch:
    """A server's address, and the command and variables that start it."""

    address: str
    command: list[str]
    environment: dict[str, str]  # on top of this process's; it holds no secret

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.command)])

    def start(self, **options: Any) -> "subprocess.Popen[bytes]":
        """Start the server as a child, with `subprocess.Popen`'s options. End it with `terminate()`."""
        return subprocess.Popen(self.command, env=os.environ | self.environment, umask=0o077, **options)

    def become(self) -> NoReturn:
        """Run the server in place of this process, so that a supervisor's signals reach it."""
        os.umask(0o077)
        os.execve(self.command[0], self.command, os.environ | self.environment)


def check_free(host: str, port: int) -> None:
    """Refuse a port that is in use. A server can take minutes to find that out, or share the port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Nothing can listen on {host}:{port}: {os.strerror(error.errno or 0)}.\n"
            "Stop what listens there, or give an address of this machine with a free port."
        ) from None
