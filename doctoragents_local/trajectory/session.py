"""What every trajectory job needs: an LLM, the cache, and a way to run an arm over some samples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from pydantic import BaseModel

from doctoragents_local.data.config import Config
from doctoragents_local.data.store import Store
from doctoragents_local.errors import InputError
from doctoragents_local.llm.connect import open_embedder, open_llm
from doctoragents_local.llm.fingerprint import same_name
from doctoragents_local.llm.protocol import LLM, Embedder, LLMError
from doctoragents_local.progress import Reporter
from doctoragents_local.trajectory.calls import Calls, Steps, Usage
from doctoragents_local.trajectory.method import Method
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
Options = dict[str, Any]  # those of `api.Options`


class ReaderResult(BaseModel):
    model: str
    usage: Usage
    warnings: list[str]


@dataclass
class Session:
    folder: Path
    llm: LLM
    model: ReaderModel
    method: Method
    reader: RecordReader
    calls: Calls
    reporter: Reporter
    own_embedder: Embedder | None
    warnings: list[str] = field(default_factory=list)

    @property
    def facts(self) -> dict[str, Any]:
        """Those of a `Result`."""
        return {
            "model": self.llm.name,
            "usage": self.calls.usage,
            "warnings": list(dict.fromkeys(self.warnings)),
        }

    def embedder(self, name: str) -> Embedder:
        if self.own_embedder is None:
            self.own_embedder = open_embedder(name)
        if not same_name(name, self.own_embedder.name):
            raise InputError(
                f"The pool was embedded by {name}, and this embedder is {self.own_embedder.name}.\n"
                "Use that one, or embed the pool again:  dal trajectory learn"
            )
        return self.own_embedder

    def tunings(self, *, usable: bool = False) -> list[Tuning]:
        """The adapters for this model and method, oldest first. Only `usable` ones may join a release."""
        shelf = TrajectoryStore(self.folder)
        suited = (each for each in shelf.tunings() if shelf.suits(each, self.llm, self.method))
        return [each for each in suited if not usable or shelf.tuned_on(each)]

    def arm(
        self, tuning: Tuning | None = None, pool: Pool | None = None, embedder: str = "", k: int = 0
    ) -> Arm:
        worker, manager = (
            TrajectoryStore(self.folder).adapter(tuning, agent) if tuning else None for agent in AGENTS
        )
        return Arm(worker, manager, pool, None if pool is None else self.embedder(embedder), k)

    def each(
        self, doing: str, records: Iterator[Record], count: int, chain: Callable[[Record], Steps[T]]
    ) -> Iterator[tuple[int, T]]:
        """Each record's position and result, in the order in which they end."""
        return self.calls.run(map(chain, records), self.counting(doing, count))

    def counting(self, doing: str, count: int) -> Callable[[int], None]:
        return lambda done: self.reporter.doing(doing, f"{done:,} of {count:,}")

    def runs(
        self,
        doing: str,
        records: Records,
        cohort: pl.DataFrame,
        how: Arm | Callable[[Record], Steps[list[Reading]]],
    ) -> list[Reading]:
        """One for each row of the cohort, in order. Whatever went wrong joins the warnings."""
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
    options: Options,
    subjects: pl.Series,
    *,
    release: TrajectoryManifest | None = None,
    earlier: ReaderModel | None = None,
) -> Iterator[Session]:
    """A `release` fixes the model and the method. An `earlier` model is only the default."""
    store, reporter = Store(folder), Reporter(options.get("progress"))
    forgotten = store.forgotten()
    unsaved = {
        each for each in subjects.unique() if forgotten.hashes and forgotten.hash(each) in forgotten.hashes
    }
    with ExitStack() as stack:
        reporter.doing("Starting the LLM")
        asked = _asked(folder, config, options, release.model if release else earlier, pinned=bool(release))
        llm = options.get("llm") or stack.enter_context(closing(open_llm(config.llm, folder, **asked)))
        if release and not release.model.is_(llm):
            raise InputError(
                f"This release was made with {release.model.name}, and this is {llm.name}.\n"
                "Use that model, or make a release with this one:  dal trajectory learn"
            )
        model = ReaderModel(backend=llm.backend, name=llm.name, preset=llm.preset.name, url=asked["url"])
        method = release.method if release else Method.of(config, llm.preset)
        calls, own = Calls(llm, store, method.seed, unsaved), options.get("encoder")
        try:
            yield Session(folder, llm, model, method, RecordReader(llm, method), calls, reporter, own)
        except LLMError as error:
            raise LLMError(
                f"{error}\nThe replies so far are saved: run the command again to go on."
            ) from None
        calls.prune()


def _asked(
    folder: Path, config: Config, options: Options, earlier: ReaderModel | None, *, pinned: bool
) -> Options:
    """Flags, then dal.toml's [llm], then the earlier model."""
    keys = {"backend", "model", "url"}
    asked = config.llm.overridden(folder).model_dump(include={"url"} if pinned else keys, exclude_none=True)
    if asked.get("backend") == "none":  # that is for `dal optimize`
        del asked["backend"]
    if options.get("url"):
        asked["backend"] = "vllm"
    asked |= {key: options[key] for key in keys if options.get(key)}
    if earlier:
        same = asked.get("backend", earlier.backend) == earlier.backend
        return {
            "backend": earlier.backend,
            "model": earlier.name if same else earlier.preset,
            "url": earlier.url,
        } | asked
    return dict.fromkeys(keys) | asked
