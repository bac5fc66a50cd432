"""`Study`: the Python API. Each method imports its own job, so that none pays for the others."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypedDict, Unpack

from doctoragents_local.audit import Entry, audited, read_audit
from doctoragents_local.errors import DataWarning, InputError
from doctoragents_local.search.options import SearchOptions

if TYPE_CHECKING:
    import polars as pl

    from doctoragents_local.audit import Audit
    from doctoragents_local.checks.findings import Findings
    from doctoragents_local.drafting.draft import Draft
    from doctoragents_local.erasure.subjects import Forgot
    from doctoragents_local.jobs.evaluate import Evaluated
    from doctoragents_local.jobs.options import Data
    from doctoragents_local.jobs.releases import Listed
    from doctoragents_local.jobs.report import Reported
    from doctoragents_local.jobs.trajectory.api import Trajectory
    from doctoragents_local.llm.protocol import LLM
    from doctoragents_local.pipeline.runner import Runner
    from doctoragents_local.prediction.risks import PredictionInput, Predictions
    from doctoragents_local.progress import Progress
    from doctoragents_local.sandbox import Sandbox
    from doctoragents_local.search.history import History
    from doctoragents_local.search.nightly import RetrainResult
    from doctoragents_local.search.results import Published, Validated


class Refining(TypedDict, total=False):
    """Those of `dal retrain`, with times in seconds. None leaves the default."""

    backend: Literal["vllm", "transformers", "none"] | None
    model: str | None
    url: str | None
    agents: Literal["specialized", "general"] | None
    steps: int | None
    time_limit: float | None
    seed: int | None
    code_seconds: float | None
    llm: LLM | None  # your own back end, in place of `backend`, `model` and `url`
    progress: Callable[[Progress], None] | None


class Options(Refining, total=False):
    """Those of `dal optimize`."""

    start: str | Path | None
    without: Collection[Literal["consultant", "memory"]]
    resume: bool


class Reporting(TypedDict, total=False):
    """Those of `dal report`. The LLM is the judge's."""

    release: int | None
    refits: int | None
    judge: bool
    backend: Literal["vllm", "transformers"] | None
    model: str | None
    url: str | None
    llm: LLM | None
    progress: Callable[[Progress], None] | None


class Study:
    """A folder with a dal.toml. It keeps a sandbox warm between predictions, until closed or dropped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sandboxes: dict[tuple[Path, ...], Sandbox] = {}  # at most one, by its private folders
        self._verified: dict[str, str] = {}  # the hashes of the release that last passed
        weakref.finalize(self, _close, self._sandboxes)

    @classmethod
    def open(cls, path: str | Path = ".") -> Self:
        folder = Path(path).resolve()
        if not folder.is_dir():
            raise InputError(f"{path} is not a folder. Name the folder that holds the study's dal.toml.")
        return cls(folder)

    @staticmethod
    def init(files: Iterable[str | Path], folder: str | Path = ".", *, encoding: str = "utf-8") -> Draft:
        """Draft a dal.toml in `folder` from the files. The result lists what is left to answer and check."""
        from doctoragents_local.drafting.draft import init

        return init([Path(file) for file in files], Path(folder).resolve(), encoding)

    def check(self) -> Findings:
        """What was read, left out and suspect. Nothing is stored, and a likely leak is not raised."""
        from doctoragents_local.jobs.check import check

        with audited(self.folder, "check", {}, begin=False):
            return check(self.folder)

    def optimize(self, **options: Unpack[Options]) -> Published:
        """Search for a pipeline, measure it on unseen subjects, refit it on everyone and release it."""
        from doctoragents_local.jobs.optimize import optimize

        with audited(self.folder, "optimize", options) as entry:
            result = optimize(self.folder, SearchOptions(**options))
            entry |= {"run": result.search.run, "release": result.release, "live": result.live}
            return result

    def retrain(self, *, accept: bool = False, **options: Unpack[Refining]) -> RetrainResult:
        """The nightly job. It raises `HeldBack` for a broken extract, unless told to `accept` it."""
        from doctoragents_local.jobs.retrain import retrain

        with audited(self.folder, "retrain", {**options, "accept": accept or None}) as entry:
            return retrain(self.folder, SearchOptions(**options), accept, entry)

    def releases(self) -> list[Listed]:
        from doctoragents_local.jobs.releases import list_releases

        return list_releases(self.folder)

    def use(self, release: int) -> list[str]:
        """Approve a release or roll back to it, and give any warnings. One that cannot predict is refused."""
        from doctoragents_local.data.ledger import knew_forgotten
        from doctoragents_local.release.releases import Releases

        releases = Releases(self.folder)
        with audited(self.folder, "releases use", {"release": release}):
            if releases.load(release).manifest.changed_libraries():
                self._use(release, None, {})
            releases.use(release)
        if knew_forgotten(self.folder, release):
            return [f"Release {release} was trained on a subject who has since been forgotten."]
        return []

    def report(self, **options: Unpack[Reporting]) -> Reported:
        """Write a release's report.html again, with the parts that take too long for `optimize`."""
        from doctoragents_local.jobs.report import report

        with audited(self.folder, "report", options):
            return report(self.folder, **options)

    @property
    def trajectory(self) -> Trajectory:
        """The long-record reader."""
        from doctoragents_local.jobs.trajectory.api import Trajectory

        return Trajectory(self.folder)

    def audit(self, expect: str | None = None) -> Audit:
        """The audit log, and what is wrong with its hash chain."""
        return read_audit(self.folder, expect)

    def forget(self, subject: str) -> Forgot:
        """Erase a subject, keep them out of later loads, and name what was trained on them."""
        from doctoragents_local.erasure.subjects import forget

        with audited(self.folder, "forget", {}) as entry:
            result = forget(self.folder, str(subject))
            entry |= result.logged
            return result

    def validate(
        self, *, folds: int | None = None, everyone: bool = False, **options: Unpack[Options]
    ) -> Validated:
        """Repeat the whole search in outer folds (5 by default). It releases nothing."""
        from doctoragents_local.jobs.validate import validate

        with audited(self.folder, "validate", {**options, "folds": folds, "everyone": everyone or None}):
            return validate(self.folder, SearchOptions(**options, folds=folds, everyone=everyone))

    def evaluate(
        self,
        data: Data,
        *,
        release: int | None = None,
        shared_ids: Literal["leave-out", "other-patients"] | None = None,
        sampling: Literal["consecutive", "case-control"] | None = None,
    ) -> Evaluated:
        """A release's performance on labelled patients that it has not seen."""
        with audited(self.folder, "evaluate", {"shared_ids": shared_ids, "sampling": sampling}) as entry:
            use = self._use(release, data, entry)
            from doctoragents_local.jobs.evaluate import evaluate

            return evaluate(use, shared_ids, sampling)

    def predict(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        explain: bool = False,
        accept: bool = False,
    ) -> pl.DataFrame:
        """A row for each cohort row, in order. What is odd about the data comes as a `DataWarning`.

        `data` is a folder with the study's tables, or a frame for each `path` in dal.toml.
        It raises `HeldBack` for a broken extract, unless told to `accept` it.
        """
        predictions = self.predictions(data, release=release, explain=explain, accept=accept)
        for warning in predictions.warnings:
            warnings.warn(warning, DataWarning, stacklevel=2)
        return predictions.table

    def predictions(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        output: str | Path | None = None,
        format: Literal["table", "meds"] = "table",
        explain: bool = False,
        accept: bool = False,
    ) -> Predictions:
        """As `predict`, with the release's number and the warnings. The table also goes to `output`."""
        options = {"output": output, "format": format, "explain": explain, "accept": accept or None}
        with audited(self.folder, "predict", options) as entry:
            use = self._use(release, data, entry)
            from doctoragents_local.jobs.predict import deliver

            predictions = deliver(use, output, format, explain=explain, accept=accept)
            entry["rows"] = predictions.table.height
            return predictions

    def history(self, run: int | None = None, search: str | None = None) -> History:
        """The steps, edits and memory log of a run, by default the latest. It works during the run."""
        from doctoragents_local.data.store import Store
        from doctoragents_local.search.history import history

        with audited(self.folder, "history", {"run": run}, begin=False):
            return history(Store(self.folder), run, search)

    def _use(self, release: int | None, data: Data | None, entry: Entry) -> PredictionInput:
        self._runner(self.folder)  # it starts during these imports
        from doctoragents_local.data.digests import source_hashes
        from doctoragents_local.data.folder import as_frames
        from doctoragents_local.prediction.risks import PredictionInput
        from doctoragents_local.release.frozen_config import reading_config
        from doctoragents_local.release.releases import Releases

        loaded = Releases(self.folder).load(release)
        config = reading_config(self.folder, loaded.manifest.config)
        own = self.folder / config.data
        root = Path(data).resolve() if isinstance(data, str | Path) else own
        if root != own and not root.is_dir():
            raise InputError(f"{root} is not a folder. Name the folder that holds the tables.")
        frames = as_frames(data) if isinstance(data, Mapping) else None
        runner = self._runner(self.folder, own, root)
        if self._verified != loaded.manifest.hashes:
            loaded.verify(runner)
            self._verified = loaded.manifest.hashes
        entry |= {"release": loaded.number, "inputs": source_hashes(config, root, frames)}
        return PredictionInput(self.folder, loaded, config, root, frames, runner)

    def _runner(self, *private: Path) -> Runner:
        from doctoragents_local.pipeline.runner import Runner, open_sandbox

        for hidden, sandbox in self._sandboxes.items():
            if all(folder in hidden or sandbox.hides(folder) for folder in private):
                return Runner(sandbox)
        self.close()
        self._sandboxes[private] = open_sandbox(private)
        return Runner(self._sandboxes[private])

    def close(self) -> None:
        _close(self._sandboxes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(sandboxes: dict[tuple[Path, ...], Sandbox]) -> None:
    while sandboxes:
        sandboxes.popitem()[1].close()
