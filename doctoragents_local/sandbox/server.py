"""The fork server. It imports the libraries once, forks a worker for each task, and enforces the limits.

It passes descriptors on and never reads them, so no worker inherits another task's data.
"""

import gc
import importlib
import json
import os
import re
import select
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from doctoragents_local.sandbox.confine import die_with_parent, has_landlock
from doctoragents_local.sandbox.messages import MAX_PRINTS, MAX_THREADS, MIB, Kind, Plan
from doctoragents_local.sandbox.worker import work

TICK_MS = 10
USAGE = re.compile(rb"\n(VmData|VmPTE|VmSwap|RssAnon|RssShmem|Threads):\s+(\d+)( kB)?")


@dataclass
class Worker:
    """A forked worker, and the files by which the server watches it."""

    pid: int
    seconds: float
    started: float
    status: int  # its /proc/PID/status
    verdict: int  # tells the parent how it ended
    reply: int
    prints: int
    limit: tuple[Kind, str] | None = None
    crowded: bool = False  # It was killed for memory that it might have had alone.

    def kill(self, kind: Kind, message: str) -> None:
        """Kill the worker, and remember the first limit that it passed."""
        self.limit = self.limit or (kind, message)
        os.kill(self.pid, signal.SIGKILL)


def serve(plan: Plan, control: socket.socket, proc: int) -> None:
    """Fork a worker for each task until the parent hangs up.

    `proc` is the host's /proc, which bubblewrap does not mount.
    """
    die_with_parent()
    if plan.confinement == "landlock":
        has_landlock()  # Its first call runs ldconfig, which every worker would otherwise repeat.
    gc.disable()  # Imports make many objects and little garbage.
    for module in plan.preload:
        importlib.import_module(module)
    # Workers may not list a package that holds a private folder, so fill the importer's cache for them.
    for path in map(Path, plan.readable):
        if path.name == "__init__.py":
            PathFinder.find_spec("__init__", [str(path.parent)])
    gc.freeze()  # Or each worker's first collection copies every page of objects.
    gc.enable()
    own_status = os.open("self/status", os.O_RDONLY, dir_fd=proc)
    own = _usage(own_status)

    requests = select.poll()
    requests.register(control, select.POLLIN)
    requests.register(ended := _on_child_exit(), select.POLLIN)
    workers: list[Worker] = []
    while True:
        ready = dict(requests.poll(TICK_MS if workers else None))
        if ended in ready:
            os.read(ended, 4096)
        if control.fileno() in ready:
            seconds, files, _, _ = socket.recv_fds(control, 64, 4)
            if not seconds:
                return
            workers.append(_fork(plan, own["VmData"], proc, float(seconds), files))
        workers = [worker for worker in workers if not _reap(worker)]
        _enforce(plan, workers, own["RssAnon"])


def _on_child_exit() -> int:
    """Return a descriptor that becomes readable when a child ends, so that no result waits for a tick."""
    reading, writing = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    return reading


def _fork(plan: Plan, inherited: int, proc: int, seconds: float, files: list[int]) -> Worker:
    request, reply, prints, verdict = files
    gate = os.eventfd(0)
    server = os.getpid()
    if (pid := os.fork()) == 0:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            die_with_parent()
            if os.getppid() == server:
                os.eventfd_read(gate)
                work(plan, inherited, request, reply, prints)
                os._exit(0)
        finally:
            os._exit(1)
    # Where /proc is mounted with hidepid, a confined worker's status can no longer be opened.
    status = os.open(f"{pid}/status", os.O_RDONLY, dir_fd=proc)
    os.eventfd_write(gate, 1)
    os.close(gate)
    os.close(request)
    return Worker(pid, seconds, time.monotonic(), status, verdict, reply, prints)


def _reap(worker: Worker) -> bool:
    pid, status = os.waitpid(worker.pid, os.WNOHANG)
    if not pid:
        return False
    limit = worker.limit or _too_many_prints(worker)
    with suppress(BrokenPipeError):
        verdict = [os.waitstatus_to_exitcode(status), limit, worker.crowded]
        os.write(worker.verdict, json.dumps(verdict).encode())
    for file in (worker.status, worker.verdict, worker.reply, worker.prints):
        os.close(file)
    return True


def _enforce(plan: Plan, workers: list[Worker], shared: int) -> None:
    held: list[tuple[int, Worker]] = []
    for worker in workers:
        usage = _usage(worker.status)
        if "RssAnon" not in usage:  # Its first thread has ended, and others must not go on unwatched.
            os.kill(worker.pid, signal.SIGKILL)
        elif time.monotonic() - worker.started > worker.seconds:
            worker.kill("time", f"The code went past the time limit of {worker.seconds:g} s.")
        elif usage["Threads"] > MAX_THREADS:
            worker.kill("denied", f"The code went past the limit of {MAX_THREADS} threads.")
        elif limit := _too_many_prints(worker):
            worker.kill(*limit)
        elif not worker.limit:
            size = sum(usage.get(field, 0) for field in ("RssAnon", "RssShmem", "VmPTE", "VmSwap"))
            held.append((max(size - shared, 0) + os.fstat(worker.reply).st_size, worker))
    held.sort(key=lambda pair: pair[0])
    while sum(size for size, _ in held) > plan.memory:
        size, largest = held.pop()
        largest.crowded = size <= plan.memory
        largest.kill("memory", plan.out_of_memory)


def _too_many_prints(worker: Worker) -> tuple[Kind, str] | None:
    if os.fstat(worker.prints).st_size <= MAX_PRINTS:
        return None
    return "output", f"The code printed past the output limit of {MAX_PRINTS // MIB} MiB."


def _usage(status: int) -> dict[str, int]:
    """Read the sizes, in bytes, and the number of threads from a /proc/PID/status."""
    fields = USAGE.findall(os.pread(status, 65536, 0))
    return {name.decode(): int(number) * (1024 if unit else 1) for name, number, unit in fields}
