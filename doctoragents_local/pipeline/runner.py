"""Sends a pipeline's functions to the sandbox."""

import math
import signal
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from doctoragents_local.data.config import Cluster
from doctoragents_local.errors import DalError
from doctoragents_local.pipeline.pipeline import Pipeline, Stage
from doctoragents_local.sandbox import Sandbox, WorkerError
from doctoragents_local.sandbox.cluster import ClusterSandbox

LONG_SECONDS = 3600.0  # for code that is built in, rendered from a spec, or already accepted

_PRELOAD = (
    "doctoragents_local.pipeline.worker",
    "doctoragents_local.evaluation.worker",
    "doctoragents_local.pipeline.preload",
)


class FunctionError(DalError):
    """A function of the pipeline failed, hit a limit or broke the contract."""

    def __init__(self, stage: Stage, name: str, reason: str) -> None:
        super().__init__(f"{name} in {stage}.py: {reason}")
        self.stage, self.name, self.reason = stage, name, reason


@dataclass(frozen=True)
class Job:
    """One function's part of a worker's result."""

    stage: Stage
    name: str
    future: Future[dict[str, bytes]]

    def output(self, key: str) -> bytes:
        """Wait for the worker and return one of its outputs. A failure is a `FunctionError`."""
        try:
            return self.future.result()[f"{self.name}/{key}"]
        except WorkerError as error:
            raise FunctionError(self.stage, self.name, str(error)) from None
        except KeyError:
            raise FunctionError(self.stage, self.name, "It returned no result.") from None


@dataclass(frozen=True)
class Runner:
    """Runs functions of a pipeline in the sandbox, under their time limits."""

    sandbox: Sandbox
    code_seconds: float = LONG_SECONDS  # for each call of a function that was written as code
    _proven: set[str] = field(default_factory=set)

    def prove(self, pipeline: Pipeline) -> None:
        """Lift the time limit from an accepted pipeline's code, so that a busy machine cannot fail it."""
        self._proven.update(pipeline.module(stage).unit(name) for stage, name in pipeline.coded)

    def submit(
        self,
        task: str,
        pipeline: Pipeline,
        stage: Stage,
        names: Iterable[str],
        inputs: Mapping[str, bytes],
        alongside: int = 1,
        **args: Any,
    ) -> list[Job]:
        """Run the task for each named function. `alongside` such calls are being made at once.

        Written code gets a worker to itself. The rest share as few as will keep the cores busy,
        since a fork and a copy of the inputs cost as much as a small fit.
        """
        names, module = list(names), pipeline.module(stage)
        coded = [name for name in names if (stage, name) in pipeline.coded]
        trusted = [name for name in names if name not in coded]
        shares = min(math.ceil(self.sandbox.workers / alongside), len(trusted))
        futures: dict[str, Future[dict[str, bytes]]] = {}
        for group in [[name] for name in coded] + [trusted[i::shares] for i in range(shares)]:
            on_trial = group[0] in coded and module.unit(group[0]) not in self._proven
            future = self.sandbox.submit(
                "doctoragents_local.pipeline.worker:each",
                {
                    "task": task,
                    "stage": stage,
                    "sources": {name: module.unit(name) for name in group},
                    **args,
                },
                inputs,
                seconds=self.code_seconds if on_trial else LONG_SECONDS,
                trusted=group[0] not in coded,
            )
            futures |= dict.fromkeys(group, future)
        return [Job(stage, name, futures[name]) for name in names]


def open_sandbox(private: Iterable[Path], cluster: Cluster | None = None) -> Sandbox:
    """Start a sandbox, here or on the cluster, that cannot read the `private` folders."""
    # Polars' own handler of Ctrl-C resumes any wait, be it for a worker or for a server.
    signal.siginterrupt(signal.SIGINT, True)
    if cluster and cluster.address:
        return ClusterSandbox(_PRELOAD, cluster.address, private=list(private))
    return Sandbox(_PRELOAD, private=list(private))


@contextmanager
def cancelling(jobs: Iterable[Job]) -> Iterator[None]:
    """Cancel the jobs that have not started on leaving. After a failure, each would meet the same limit."""
    try:
        yield
    finally:
        for job in jobs:
            job.future.cancel()
