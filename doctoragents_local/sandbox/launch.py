"""The parent's side of the fork server: choose a confinement, start it, hand it tasks, stop it."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from doctoragents_local.errors import DalError
from doctoragents_local.sandbox import bubblewrap, libraries, messages, syscalls
from doctoragents_local.sandbox.confine import has_landlock
from doctoragents_local.sandbox.messages import MAX_MESSAGE, Confinement, Plan, WorkerError, memory_file
from doctoragents_local.sandbox.worker import SETTINGS

INHERITED = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "LD_LIBRARY_PATH")
# What Rust, C++, OpenBLAS and libc print before they abort.
NO_MEMORY = (b"memory allocation", b"bad_alloc", b"cannot allocate memory")
MAX_PACKET = 65536
BOOT = """
import importlib, json, os, socket, sys
settings, control, proc = map(int, sys.argv[1:])
sys.path[:], module, plan = json.loads(os.pread(settings, os.fstat(settings).st_size, 0))
from doctoragents_local.sandbox.messages import Plan
importlib.import_module(module).serve(Plan(**plan), socket.socket(fileno=control), proc)
"""


class Crowded(WorkerError):
    """The workers together passed the memory budget, and this was the largest."""


def choose(
    preload: Sequence[str], private: Sequence[Path], memory: int, only: Confinement | None
) -> tuple[Plan, list[str]]:
    """Return the plan with the strongest confinement that works here, and what to put before its command."""
    paths = libraries.libraries(preload)
    readable = libraries.readable(paths, private)
    seccomp = syscalls.program() or b""
    confinement: Confinement = "none"
    wrapper: list[str] = []
    if seccomp and only in (None, "landlock") and has_landlock():
        confinement = "landlock"
    elif seccomp and only in (None, "bubblewrap") and (command := bubblewrap.command(paths, readable)):
        confinement, wrapper = "bubblewrap", command
    return Plan(confinement, list(preload), list(map(str, readable)), seccomp.hex(), memory), wrapper


def why_unconfined() -> str:
    """Say why nothing confines workers on this machine, with the remedy on a second line."""
    if not syscalls.program():
        return "libseccomp is missing.\nInstall it: libseccomp on RHEL, libseccomp2 on Debian and Ubuntu."
    if not shutil.which("bwrap"):
        return (
            "The kernel offers no Landlock, and bubblewrap is missing.\n"
            "Install the package bubblewrap, or use Linux 5.13 or later with landlock in its lsm= list."
        )
    return (
        "The kernel offers no Landlock, and bubblewrap cannot make its namespaces.\n"
        "Allow them:  sysctl user.max_user_namespaces=15000 . A container's or a service's own limits "
        "must allow them too."
    )


class ForkServer:
    """Starts a fork server, and hands it tasks. Another `module` can stand in, if its `serve` acts alike."""

    def __init__(
        self,
        plan: Plan,
        wrapper: list[str],
        module: str = "doctoragents_local.sandbox.server",
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.plan, self._module = plan, module
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self._environment = {**inherited, **SETTINGS, "PYTHONHASHSEED": "0", **(environment or {})}
        self._errors = memory_file()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        started: Future[subprocess.Popen[bytes]] = Future()
        # The death signal comes when the thread that started a process ends, so that thread must stay.
        self._keeper = threading.Thread(target=self._keep, args=(wrapper, theirs, started), daemon=True)
        self._keeper.start()
        self._process = started.result()

    def _keep(
        self, wrapper: list[str], control: socket.socket, started: "Future[subprocess.Popen[bytes]]"
    ) -> None:
        try:
            with control:
                process = self._spawn(wrapper, control)
        except Exception as error:
            started.set_exception(DalError(f"The sandbox could not start: {error}"))
        else:
            started.set_result(process)
            process.wait()

    def _spawn(self, wrapper: list[str], control: socket.socket) -> "subprocess.Popen[bytes]":
        proc = os.open("/proc", os.O_PATH)
        try:
            with memory_file() as settings:
                settings.write(
                    json.dumps([libraries.search_path(), self._module, asdict(self.plan)]).encode()
                )
                settings.flush()
                files = (settings.fileno(), control.fileno(), proc)
                return subprocess.Popen(
                    [*wrapper, sys.executable, "-BPs", "-Xutf8", "-c", BOOT, *map(str, files)],
                    env=self._environment,
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._errors,
                    pass_fds=files,
                    start_new_session=True,  # No terminal, and no Ctrl-C.
                )
        finally:
            os.close(proc)

    def run(self, head: Mapping[str, Any], inputs: Mapping[str, bytes], seconds: float) -> dict[str, bytes]:
        """Run one task and return its result, or raise the `WorkerError` that ended it."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, memory_file() as reply, memory_file() as prints:
            with theirs, memory_file() as request, suppress(ConnectionError):
                messages.write(request, head, inputs)
                files = [file.fileno() for file in (request, reply, prints, theirs)]
                socket.send_fds(self._control, [str(float(seconds)).encode()], files)
            if not (verdict := ours.recv(MAX_PACKET)):
                raise self.stopped()
            code, limit, crowded = json.loads(verdict)
            if limit:
                raise (Crowded if crowded else WorkerError)(*limit)
            return self._result(code, reply, prints)

    def greeting(self, seconds: float) -> Any:
        """Wait for the message that a stand-in sends before it takes tasks, and return it."""
        waiting = select.poll()
        waiting.register(self._control, select.POLLIN)
        if not waiting.poll(seconds * 1000):
            raise TimeoutError
        if not (words := self._control.recv(MAX_PACKET)):
            raise self.stopped()
        return json.loads(words)

    def stopped(self) -> DalError:
        """Return the error for a server that has ended, with the last line that it printed."""
        reason = _tail(self._errors).decode(errors="replace").strip().rpartition("\n")[2]
        return DalError(f"The sandbox has stopped. {reason}".strip())

    def _result(self, code: int, reply: IO[bytes], prints: IO[bytes]) -> dict[str, bytes]:
        if os.fstat(reply.fileno()).st_size > self.plan.max_result:
            raise WorkerError("output", self.plan.result_too_large)
        if code != 0:
            if any(words in _tail(prints).lower() for words in NO_MEMORY):
                raise WorkerError("memory", self.plan.out_of_memory)
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerError("crash", f"The worker crashed ({cause}).")
        with suppress(ValueError):
            match messages.read(reply):
                case {"kind": "error" | "memory" | "output" | "denied" as kind, "message": str(text)}, _:
                    safe = (c if c.isprintable() or c == "\n" else " " for c in text[:MAX_MESSAGE])
                    raise WorkerError(kind, "".join(safe))
                case head, blobs if not head:
                    return blobs
        raise WorkerError("crash", "The worker ended without a valid result.")

    def kill(self) -> None:
        """Kill the server. Its workers die with it, and every `run` raises."""
        self._process.kill()
        self._keeper.join()

    def close(self) -> None:
        """Close the files that lead to the server."""
        self._control.close()
        self._errors.close()


def _tail(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), 2000, max(os.fstat(file.fileno()).st_size - 2000, 0))
