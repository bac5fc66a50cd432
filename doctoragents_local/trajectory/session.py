"""What every trajectory job needs: an LLM, the cache, and a way to run an arm over some samples."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, TypeVar

import polars as pl
from pydantic import BaseModel

from doctoragents_local.context import JobContext
from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.llm.choice import LlmFlags, choose_llm
from doctoragents_local.llm.connect import open_embedder
from doctoragents_local.llm.fingerprint import same_name
from doctoragents_local.llm.protocol import LLM, Embedder, LLMError
from doctoragents_local.trajectory.calls import Calls, Steps, Usage
from doctoragents_local.trajectory.method import Method
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.pool import Pool
from doctoragents_local.trajectory.reader import Arm, Reading, RecordReader
from doctoragents_local.trajectory.record import Record, Records
from doctoragents_local.trajectory.releases import (
    AGENTS,
    ReaderModel,
    TrajectoryManifest,
    TrajectoryStore,
    Tuning,
)

T = TypeVar("T")


class ReaderResult(BaseModel):
    """What every trajectory job reports."""

    model: str
    usage: Usage
    warnings: list[str]


class ReaderFacts(TypedDict):
    """The fields of a `ReaderResult`, as keyword arguments."""

    model: str
    usage: Usage
    warnings: list[str]


@dataclass
class Session:
    """A job's open LLM and cache of replies, with the warnings so far."""

    job: JobContext
    llm: LLM
    model: ReaderModel
    method: Method
    reader: RecordReader
    calls: Calls
    own_embedder: Embedder | None
    warnings: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """The study's folder."""
        return self.job.folder

    @property
    def facts(self) -> ReaderFacts:
        """The model, its usage and the warnings so far, for the job's result."""
        return {
            "model": self.llm.name,
            "usage": self.calls.usage,
            "warnings": list(dict.fromkeys(self.warnings)),
        }

    def embedder(self, name: str) -> Embedder:
        """Return the embedder that a pool names, opened once. The caller's own must be that one."""
        if self.own_embedder is None:
            self.own_embedder = open_embedder(name)
        if not same_name(name, self.own_embedder.name):
            raise InputError(
                f"The pool was embedded by {name}, and this embedder is {self.own_embedder.name}.\n"
                "Use that one, or embed the pool again:  dal trajectory learn"
            )
        return self.own_embedder

    def tunings(self, *, usable: bool = False) -> list[Tuning]:
        """List the adapters for this model and method, oldest first: if `usable`, only the releasable."""
        kept = TrajectoryStore(self.folder)
        suited = (each for each in kept.tunings() if kept.suits(each, self.llm, self.method))
        return [each for each in suited if not usable or kept.tuned_on(each)]

    def arm(
        self, tuning: Tuning | None = None, pool: Pool | None = None, embedder: str = "", k: int = 0
    ) -> Arm:
        """Return the chain with these adapters and this pool. Without arguments, it is the chain alone."""
        worker, manager = (
            TrajectoryStore(self.folder).adapter(tuning, agent) if tuning else None for agent in AGENTS
        )
        return Arm(worker, manager, pool, None if pool is None else self.embedder(embedder), k)

    def each(
        self, doing: str, records: Iterator[Record], count: int, chain: Callable[[Record], Steps[T]]
    ) -> Iterator[tuple[int, T]]:
        """Run `chain` on each record, and yield its position and result as each one ends."""
        return self.calls.run(map(chain, records), self.counting(doing, count))

    def counting(self, doing: str, count: int) -> Callable[[int], None]:
        """Return a function that reports how many of `count` are done."""
        return lambda done: self.job.reporter.doing(doing, f"{done:,} of {count:,}")

    def runs(
        self,
        doing: str,
        records: Records,
        cohort: pl.DataFrame,
        how: Arm | Callable[[Record], Steps[list[Reading]]],
    ) -> list[Reading]:
        """Read each row of the cohort once, and return the readings in order. Troubles join the warnings."""
        chain = (lambda record: self.reader.run(record, how)) if isinstance(how, Arm) else how
        found = dict(
            self.each(doing, records.of(cohort, repeats=not isinstance(how, Arm)), cohort.height, chain)
        )
        runs = [found[at][0] for at in range(cohort.height)]
        failures = [run.failure for run in runs if run.failure]
        for count, trouble in (
            (len(failures), f"failed, such as: {min(failures, default='')}"),
            (
                sum(run.tied for run in runs),
                "got no token probabilities from the server, so their scores tie",
            ),
            (
                sum(run.unseen > 0 for run in runs),
                "had more findings or neighbours than the manager had room for",
            ),
        ):
            if count:
                self.warnings.append(f"{doing}: {count:,} of {len(runs):,} samples {trouble}.")
        return runs


@contextmanager
def open_session(
    folder: Path,
    config: Config,
    options: ReaderOptions,
    subjects: pl.Series,
    *,
    release: TrajectoryManifest | None = None,
    earlier: ReaderModel | None = None,
) -> Iterator[Session]:
    """Start the LLM that will read the records of `subjects`. The study's lock is left to the caller.

    A `release` fixes the model and the method. An `earlier` model is only the default.
    """
    flags = LlmFlags(options.get("backend"), options.get("model"), options.get("url"))
    earlier = release.model if release else earlier
    choice = choose_llm(config.llm, folder, flags, earlier=earlier, pinned=bool(release), required=True)
    with JobContext(
        folder, options.get("progress"), llm=options.get("llm"), config=config, lock=False
    ) as job:
        forgotten = job.store.forgotten()
        unsaved = {
            each
            for each in subjects.unique()
            if forgotten.hashes and forgotten.hash(each) in forgotten.hashes
        }
        llm = job.start_llm(choice)
        if release and not release.model.is_(llm):
            raise InputError(
                f"This release was made with {release.model.name}, and this is {llm.name}.\n"
                "Use that model, or make a release with this one:  dal trajectory learn"
            )
        model = ReaderModel(backend=llm.backend, name=llm.name, preset=llm.preset.name, url=choice.url)
        method = release.method if release else Method.of(config, llm.preset)
        calls, own = Calls(llm, job.store, method.seed, unsaved), options.get("encoder")
        try:
            yield Session(job, llm, model, method, RecordReader(llm, method), calls, own)
        except LLMError as error:
            raise LLMError(
                f"{error}\nThe replies so far are saved: run the command again to go on."
            ) from None
        calls.prune()
