"""The queue of tasks."""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from doctoragents_local.errors import DalError
from doctoragents_local.sandbox import machine
from doctoragents_local.sandbox.launch import Crowded, ForkServer, choose
from doctoragents_local.sandbox.messages import Confinement

FILES_A_WORKER = 8
UNCONFINED = (
    "Generated code cannot be confined on this machine, so it was not run. Confinement needs libseccomp, "
    "and either Landlock or bubblewrap.\nInstall libseccomp, and either use Linux 5.13 or later with "
    "Landlock enabled, or install bubblewrap and allow user namespaces."
)


class Sandbox:
    """Runs each task in a fresh, confined worker. Thread-safe.

    The modules in `preload` are imported once, in the background, and must run no query as they load.
    The `private` folders stay unreadable wherever they lie. All workers share `memory` bytes.
    `only` tries just that confinement.
    """

    def __init__(
        self,
        preload: Sequence[str],
        *,
        private: Sequence[Path] = (),
        workers: int | None = None,
        memory: int | None = None,
        only: Confinement | None = None,
    ) -> None:
        plan, wrapper = choose(preload, private, memory or machine.usable_memory() // 2, only)
        self._open(ForkServer(plan, wrapper), plan.confinement, workers or machine.usable_cores())

    def hides(self, folder: Path) -> bool:
        """Whether workers can read nothing in this folder, whether or not it was named as private."""
        folder = folder.resolve()
        return not any(
            folder.is_relative_to(path) or path.is_relative_to(folder)
            for path in map(Path, self._server.plan.readable)
        )

    def _open(self, server: ForkServer, confinement: Confinement, workers: int) -> None:
        self.confinement: Confinement = confinement
        self.workers: int = min(workers, os.sysconf("SC_OPEN_MAX") // FILES_A_WORKER)
        self._threads = ThreadPoolExecutor(self.workers, "sandbox")
        self._server = server
        self._free = threading.Semaphore(self.workers)
        self._turn = threading.Lock()
        self._state = threading.Lock()
        self._futures: WeakSet[Future[dict[str, bytes]]] = WeakSet()
        self._closed = False

    def submit(
        self,
        task: str,
        args: Mapping[str, Any],
        inputs: Mapping[str, bytes],
        *,
        seconds: float,
        trusted: bool,
    ) -> Future[dict[str, bytes]]:
        """Queue `task`, a "module:function" that is called as function(args, inputs).

        `seconds` counts from the worker's start. Only `trusted` tasks run where nothing can confine them.
        """
        if self.confinement == "none" and not trusted:
            raise DalError(UNCONFINED)
        head = {"task": task, "args": json.loads(json.dumps(dict(args)))}  # The caller may go on to edit it.
        with self._state:
            if self._closed:
                raise DalError("The sandbox has stopped.")
            future = self._threads.submit(self._run, head, dict(inputs), seconds)
            self._futures.add(future)
        return future

    def _run(self, head: dict[str, Any], inputs: dict[str, bytes], seconds: float) -> dict[str, bytes]:
        with self._places(1), suppress(Crowded):
            return self._server.run(head, inputs, seconds)
        # Whether a task fits in memory must not depend on what happened to run beside it.
        with self._places(self.workers):
            return self._server.run(head, inputs, seconds)

    @contextmanager
    def _places(self, count: int) -> Iterator[None]:
        with self._turn:
            for _ in range(count):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(count)

    def close(self) -> None:
        """Cancel the queue and kill the running workers."""
        with self._state:
            self._closed = True
            futures = list(self._futures)
        for future in futures:  # shutdown(cancel_futures=True) would leave as_completed() waiting.
            future.cancel()
        self._server.kill()
        self._threads.shutdown()
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
