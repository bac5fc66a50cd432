"""`study.trajectory`. Each method imports its own job, so that none pays for the others."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

from doctoragents_local.errors import DataWarning, InputError

if TYPE_CHECKING:
    import polars as pl

    from doctoragents_local.jobs.options import Data
    from doctoragents_local.jobs.trajectory.compare import Compared
    from doctoragents_local.jobs.trajectory.evaluate import TrajectoryEvaluated
    from doctoragents_local.jobs.trajectory.extract import Extracted
    from doctoragents_local.jobs.trajectory.learn import Learned
    from doctoragents_local.jobs.trajectory.predict import TrajectoryPredictions
    from doctoragents_local.jobs.trajectory.tune import Tuned
    from doctoragents_local.llm.protocol import LLM, Embedder
    from doctoragents_local.progress import Progress


class ReaderOptions(TypedDict, total=False):
    """None leaves the default."""

    backend: Literal["vllm", "transformers"] | None
    model: str | None
    url: str | None
    llm: LLM | None  # your own back end, in place of those three
    encoder: Embedder | None  # your own embedder
    progress: Callable[[Progress], None] | None


class Trajectory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def predict(
        self, data: Data | None = None, *, release: int | None = None, **options: Unpack[ReaderOptions]
    ) -> pl.DataFrame:
        """A row for each cohort row, in order. Failures and other troubles come as a `DataWarning`."""
        predictions = self.predictions(data, release=release, **options)
        for warning in predictions.facts.warnings:
            warnings.warn(warning, DataWarning, stacklevel=2)
        return predictions.table

    def predictions(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        output: str | Path | None = None,
        pages: Collection[str] = (),
        **options: Unpack[ReaderOptions],
    ) -> TrajectoryPredictions:
        """As `predict`, with the facts of the run. Each subject in `pages` gets an HTML page."""
        pages = (pages,) if isinstance(pages, str) else pages
        return cast(
            "TrajectoryPredictions",
            self._run("predict", options, data=data, release=release, output=output, pages=pages),
        )

    def learn(
        self, *, embedder: str | None = None, accept: bool = False, **options: Unpack[ReaderOptions]
    ) -> Learned:
        """Bring the experience pool up to date, choose k, calibrate, and make that the live release.

        It raises `HeldBack` for scores that do no better than chance, unless told to `accept` them.
        """
        return cast("Learned", self._run("learn", options, embedder=embedder, accept=accept or None))

    def tune(
        self, *, limit: int | None = None, weights: str | Path | None = None, **options: Unpack[ReaderOptions]
    ) -> Tuned:
        """Train both adapters, on at most `limit` samples. They are released only if `adopted`."""
        return cast("Tuned", self._run("tune", options, limit=limit, weights=weights))

    def evaluate(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        arms: Collection[str] = (),
        **options: Unpack[ReaderOptions],
    ) -> TrajectoryEvaluated:
        """The arms, by default all, on the test patients or on labelled `data`."""
        arms = (arms,) if isinstance(arms, str) else arms
        return cast(
            "TrajectoryEvaluated", self._run("evaluate", options, data=data, release=release, arms=arms)
        )

    def compare(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        judge: str | None = None,
        judge_backend: Literal["vllm", "transformers"] | None = None,
        judge_url: str | None = None,
        limit: int | None = None,
        release: int | None = None,
        **options: Unpack[ReaderOptions],
    ) -> Compared:
        """Two arms' rationales before a judge: by default the release's and the chain's."""
        judged = {"judge": judge, "judge_backend": judge_backend, "judge_url": judge_url}
        return cast(
            "Compared",
            self._run("compare", options, first=first, second=second, limit=limit, release=release, **judged),
        )

    def extract(self, *, output: str | Path | None = None, **options: Unpack[ReaderOptions]) -> Extracted:
        """Store each record's findings as events for `optimize`. A copy goes to `output`."""
        return cast("Extracted", self._run("extract", options, output=output))

    def _run(self, job: str, options: ReaderOptions, **own: Any) -> object:
        from doctoragents_local.audit import audited
        from doctoragents_local.files import locked

        if unknown := options.keys() - ReaderOptions.__annotations__.keys():
            raise TypeError(f"{job}() got an unexpected keyword argument {min(unknown)!r}")
        given = {key: value for key, value in {**options, **own}.items() if value is not None}
        if given.get("limit", 2) < 2:
            raise InputError("limit must be at least 2, for a case and a control.")
        run = getattr(import_module(f"{__package__}.{job}"), job)
        with audited(self.folder, f"trajectory {job}", given) as entry, locked(self.folder):
            result = run(self.folder, given)
            facts = getattr(result, "facts", result)
            entry |= facts.model_dump(
                include={"model", "release", "adapters", "adopted", "data", "rows", "usage"}
            )
        return result
