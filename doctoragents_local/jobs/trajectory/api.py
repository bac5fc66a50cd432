"""`study.trajectory`. Each method imports its own job, so that none pays for the others."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from inspect import cleandoc
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, Unpack

from doctoragents_local.audit import Entry, audited
from doctoragents_local.errors import DataWarning, InputError
from doctoragents_local.files import locked
from doctoragents_local.trajectory.options import ReaderBackend, ReaderOptions

if TYPE_CHECKING:
    import polars as pl

    from doctoragents_local.jobs.options import Data
    from doctoragents_local.jobs.trajectory.compare import Compared
    from doctoragents_local.jobs.trajectory.evaluate import TrajectoryEvaluated
    from doctoragents_local.jobs.trajectory.extract import Extracted
    from doctoragents_local.jobs.trajectory.learn import Learned
    from doctoragents_local.jobs.trajectory.predict import TrajectoryPredictions
    from doctoragents_local.jobs.trajectory.releases import TrajectoryListed
    from doctoragents_local.jobs.trajectory.tune import Tuned
    from doctoragents_local.trajectory.session import ReaderResult

F = TypeVar("F", bound=Callable[..., object])
_READER_OPTIONS = """

Options of every job that reads records:
    backend: "vllm" or "transformers". By default the release's, dal.toml's, or "transformers".
    model: A preset or a folder of weights. A release refuses any model but its own.
    url: The address of a vLLM server. It implies `backend="vllm"`.
    llm: Your own back end, in place of those three.
    encoder: Your own embedder.
    progress: A function that is called with a `Progress` as the job goes on."""


def _with_reader_options(method: F) -> F:
    """Add the shared options to a method's `help()`."""
    method.__doc__ = cleandoc(method.__doc__ or "") + _READER_OPTIONS
    return method


class Trajectory:
    """The long-record reader of a study: LLM agents that read whole records and learn from outcomes.

    Start with `learn`, then `evaluate` and `predict`. Replies are cached, so an interrupted call can be
    repeated. Bad input raises `InputError`, and a second job in the same study raises `DalError`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @_with_reader_options
    def predict(
        self, data: Data | None = None, *, release: int | None = None, **options: Unpack[ReaderOptions]
    ) -> pl.DataFrame:
        """Read each record, and return a row for each cohort row, in order.

        Args:
            data: A folder with the study's tables, or a frame for each `path` in dal.toml.
                By default the study's own data.
            release: A trajectory release. By default the live one.

        Returns:
            The subject and time, with `prediction` (the risk), `score` (1 to 10), `mean_score`, `rationale`,
            `failure` and `note`. The risk is null if reading failed, if `note` gives a reason, or if the
            study has no release. Such troubles also come as a `DataWarning`.
        """
        predictions = self.predictions(data, release=release, **options)
        for warning in predictions.facts.warnings:
            warnings.warn(warning, DataWarning, stacklevel=2)
        return predictions.table

    @_with_reader_options
    def predictions(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        output: str | Path | None = None,
        pages: Collection[str] = (),
        **options: Unpack[ReaderOptions],
    ) -> TrajectoryPredictions:
        """Predict as `predict` does, and also return the facts of the run.

        Args:
            data: A folder with the study's tables, or a frame for each `path` in dal.toml.
                By default the study's own data.
            release: A trajectory release. By default the live one.
            output: A .csv or .parquet file to write the table to.
            pages: Subjects who each get an HTML page, under trajectory/patients/.

        Returns:
            `table`, and `facts` with the `release`, `warnings`, `pages`, `failed` samples and LLM `usage`.
        """
        from doctoragents_local.jobs.trajectory.predict import predict

        pages = _names(pages)
        with self._job("predict", options, data=data, release=release, output=output, pages=pages) as entry:
            result = predict(self.folder, options, data=data, release=release, output=output, pages=pages)
            entry |= _logged(result.facts)
            return result

    @_with_reader_options
    def learn(
        self,
        *,
        embedder: str | None = None,
        accept: bool = False,
        stage: bool = False,
        **options: Unpack[ReaderOptions],
    ) -> Learned:
        """Bring the experience pool up to date, choose k, calibrate, and make that the live release.

        Args:
            embedder: A preset or a folder. Changing it embeds the pool again, without LLM calls.
            accept: Release it even if it does no better than chance.
            stage: Leave the live release as it is, until `use` approves the new one.

        Returns:
            The `release` and whether it is `live`, with `k`, `validation_auroc`, the size of the `pool`, the
            entries `added` and `removed`, and `warnings`.

        Raises:
            HeldBack: Most records could not be read, or the scores do no better than chance.
        """
        from doctoragents_local.jobs.trajectory.learn import learn

        with self._job("learn", options, embedder=embedder, accept=accept, stage=stage) as entry:
            result = learn(self.folder, options, embedder=embedder, accept=accept, stage=stage)
            entry |= _logged(result)
            return result

    @_with_reader_options
    def tune(
        self,
        *,
        limit: int | None = None,
        weights: str | Path | None = None,
        stage: bool = False,
        **options: Unpack[ReaderOptions],
    ) -> Tuned:
        """Train a worker and a manager adapter, and release them if they beat the live release.

        It needs a release from `learn`, and the extra `tune`.

        Args:
            limit: Train on at most this many samples.
            weights: The folder with a served model's weights, if they were not pulled.
            stage: Leave the live release as it is, until `use` approves the new one.

        Returns:
            The number of the `adapters`, whether they were `adopted`, the `release` and whether it is `live`,
            and the validation patients' `metric` `before` and `after`.

        Raises:
            HeldBack: No run of the cases, or none of the controls, agreed with the outcome.
        """
        from doctoragents_local.jobs.trajectory.tune import tune

        with self._job("tune", options, limit=limit, weights=weights, stage=stage) as entry:
            _check_limit(limit)
            result = tune(self.folder, options, limit=limit, weights=weights, stage=stage)
            entry |= _logged(result)
            return result

    @_with_reader_options
    def evaluate(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        arms: Collection[str] = (),
        **options: Unpack[ReaderOptions],
    ) -> TrajectoryEvaluated:
        """Measure a release and its baselines on patients whom none of them has learned from.

        Args:
            data: Other labelled patients: a folder, or a frame for each `path` in dal.toml.
                By default the study's test patients.
            release: A trajectory release, which may be the staged one. By default the live one.
            arms: Any of "chain", "pool", "tuned", "both", "latest", "retrieval" and "optimize".
                By default all.

        Returns:
            `arms`, each with 95% intervals of its `metrics`, overall and in `subgroups`; the `missing` arms
            and why; and the HTML `page` with the curves.
        """
        from doctoragents_local.jobs.trajectory.evaluate import evaluate

        arms = _names(arms)
        with self._job("evaluate", options, data=data, release=release, arms=arms) as entry:
            result = evaluate(self.folder, options, data=data, release=release, arms=arms)
            entry |= _logged(result)
            return result

    @_with_reader_options
    def compare(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        judge: str | None = None,
        judge_backend: ReaderBackend | None = None,
        judge_url: str | None = None,
        limit: int | None = None,
        release: int | None = None,
        **options: Unpack[ReaderOptions],
    ) -> Compared:
        """Have an LLM judge which of two arms writes the better rationales for the test patients.

        Args:
            first: "chain", "pool", "tuned", "both", "latest" or "retrieval". By default the release's arm.
            second: Another of those. By default "chain".
            judge: The judging model. By default the reader's own.
            judge_backend: The judge's back end. By default the reader's.
            judge_url: The judge's vLLM server. By default the reader's.
            limit: Judge at most this many samples.
            release: A trajectory release. By default the live one.

        Returns:
            `criteria`, each with the first arm's `wins`, `losses` and `ties`, and a sign test's `p`.
        """
        from doctoragents_local.jobs.trajectory.compare import compare
        from doctoragents_local.llm.choice import LlmFlags

        named = {"judge": judge, "judge_backend": judge_backend, "judge_url": judge_url}
        with self._job(
            "compare", options, first=first, second=second, limit=limit, release=release, **named
        ) as entry:
            _check_limit(limit)
            flags = LlmFlags(judge_backend, judge, judge_url)
            result = compare(self.folder, options, first, second, judge=flags, limit=limit, release=release)
            entry |= _logged(result)
            return result

    @_with_reader_options
    def extract(self, *, output: str | Path | None = None, **options: Unpack[ReaderOptions]) -> Extracted:
        """Store each record's findings as dated events, for `Study.optimize` to use.

        Args:
            output: A .csv or .parquet file for a copy of the events.

        Returns:
            The counts of `events`, `variables` and `failed` samples. To use the events, set `extracted` in
            dal.toml's [trajectory] to `reader`.
        """
        from doctoragents_local.jobs.trajectory.extract import extract

        with self._job("extract", options, output=output) as entry:
            result = extract(self.folder, options, output=output)
            entry |= _logged(result)
            return result

    def releases(self) -> list[TrajectoryListed]:
        """List the trajectory releases, oldest first.

        Returns:
            For each `release`, its `state` ("live", "staged" or "kept"), `model`, `pool` size, `k`,
            `adapters` and `validation_auroc`; or its `damage`, if it cannot be used.
        """
        from doctoragents_local.jobs.trajectory.releases import list_releases

        return list_releases(self.folder)

    def use(self, release: int) -> list[str]:
        """Make a trajectory release live: approve the staged one, or roll back. It works while a job runs.

        Returns:
            Warnings, such as that the release learned from a subject who has since been forgotten.

        Raises:
            DalError: There is no such release, or it or its adapters are damaged.
        """
        from doctoragents_local.jobs.trajectory.releases import use

        with audited(self.folder, "trajectory releases use", {"release": release}):
            return use(self.folder, release)

    @contextmanager
    def _job(self, name: str, options: ReaderOptions, /, **own: object) -> Iterator[Entry]:
        """Hold the study's lock, and record the job in the audit log with the options that were given."""
        if unknown := options.keys() - ReaderOptions.__annotations__.keys():
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        given = {key: value for key, value in {**options, **own}.items() if value is not False}
        with audited(self.folder, f"trajectory {name}", given) as entry, locked(self.folder):
            yield entry


def _logged(result: ReaderResult) -> Entry:
    return result.model_dump(
        include={"model", "release", "live", "adapters", "adopted", "data", "rows", "usage"}
    )


def _names(names: Collection[str]) -> tuple[str, ...]:
    """One name may be given without a list."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 2:
        raise InputError("limit must be at least 2, for a case and a control.")
