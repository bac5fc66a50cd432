"""`Study`: the Python API. Each method imports its own job, so that none pays for the others."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, Unpack

from doctoragents_local.audit import audited, read_audit
from doctoragents_local.errors import DataWarning, InputError
from doctoragents_local.jobs.loading import ReleaseLoader
from doctoragents_local.search.options import SearchOptions

if TYPE_CHECKING:
    import polars as pl

    from doctoragents_local.audit import Audit
    from doctoragents_local.checks.findings import Findings
    from doctoragents_local.drafting.draft import Draft
    from doctoragents_local.erasure.subjects import Forgot
    from doctoragents_local.jobs.evaluate import Evaluated
    from doctoragents_local.jobs.options import (
        Data,
        RefineArguments,
        ReportArguments,
        Sampling,
        SearchArguments,
        SharedIds,
    )
    from doctoragents_local.jobs.releases import Listed
    from doctoragents_local.jobs.report import Reported
    from doctoragents_local.jobs.trajectory.api import Trajectory
    from doctoragents_local.prediction.risks import Predictions
    from doctoragents_local.search.history import History
    from doctoragents_local.search.nightly import RetrainResult
    from doctoragents_local.search.results import Published, Validated


class Study:
    """A folder with a dal.toml, with a method for each command of `dal`.

        with Study.open("my-study") as study:
            study.optimize(backend="none")
            risks = study.predict()

    It keeps a sandbox running between predictions, until it is closed or dropped.

    Every expected failure is a `DalError`, whose message gives the remedy. `InputError` means that an
    argument, dal.toml or the data is wrong, and that nothing stored has changed. `HeldBack` means that the
    data or the new model failed a check.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loader = ReleaseLoader(folder)

    @classmethod
    def open(cls, path: str | Path = ".") -> Self:
        """Return the study in this folder. Nothing is read until a method needs it.

        Raises:
            InputError: `path` is not a folder.
        """
        folder = Path(path).resolve()
        if not folder.is_dir():
            raise InputError(f"{path} is not a folder. Name the folder that holds the study's dal.toml.")
        return cls(folder)

    @staticmethod
    def init(files: Iterable[str | Path], folder: str | Path = ".", *, encoding: str = "utf-8") -> Draft:
        """Draft a dal.toml from a study's files.

        Args:
            files: The tables: the cohort and its events.
            folder: Where to write dal.toml.
            encoding: That of text files, such as "cp1252".

        Returns:
            The draft's `path`, the `questions` that are left to answer, and the `guesses` to check.

        Raises:
            InputError: A file cannot be read, or the folder has a dal.toml already.
        """
        from doctoragents_local.drafting.draft import init

        return init([Path(file) for file in files], Path(folder).resolve(), encoding)

    def check(self) -> Findings:
        """Read the study as `optimize` would, and report what was read, left out and suspect.

        No data is stored, and no LLM is asked.

        Returns:
            The counts, `variables`, `leaks` and `warnings`. A likely leak is listed and not raised;
            the result's `stop_on_leaks()` raises it.

        Raises:
            InputError: dal.toml or the data is wrong, or a question about the outcome is open.
        """
        from doctoragents_local.jobs.check import check

        with audited(self.folder, "check", {}, begin=False):
            return check(self.folder)

    def optimize(self, **options: Unpack[SearchArguments]) -> Published:
        """Search for a pipeline, measure it on unseen subjects, refit it on everyone and release it.

        A study's first release goes live, unless it does no better than chance. One that changes the
        live pipeline is staged until `use` approves it, unless dal.toml has `promote = "auto"`.

        Args:
            backend: Where the LLM runs: "vllm" (a server), "transformers" (this process) or "none" (a
                search without one). By default that of dal.toml's [llm], or else "transformers".
            model: A preset's name, or a folder of weights.
            url: The vLLM server, by default http://127.0.0.1:8000/v1. Giving it implies "vllm".
            llm: Your own back end, in place of those three. It must meet `llm.protocol.LLM`.
            agents: "specialized" (the default) refines the features and the models in turn, and "general"
                both at once.
            steps: Rounds of edits; 0 gives the starting pipeline. By default 15, or 20 for general
                agents, or 4 without an LLM.
            time_limit: In seconds. No step starts that would end later. By default there is none.
            seed: For the folds and the LLM. By default 0.
            code_seconds: The limit on each call of written code. By default 120.
            start: A folder whose features.py or model.py joins the starting pipeline.
            without: Parts of the method to leave out, of "consultant" and "memory".
            resume: Go on with the run that was interrupted. Only `url` and `time_limit` may change.
            progress: A function that is called with each `Progress` event.

        Returns:
            The `release`'s number and `path`, and whether it is `live` or else `staged_because`. Its
            `estimate` of the study's `metric` and its other `metrics` are from unseen subjects, with
            intervals. It also has the `search`'s effort, any `comparison` with the live release, and
            `warnings`.

        Raises:
            InputError: An argument, dal.toml or the data is wrong, or the LLM cannot be started.
            HeldBack: The data has a likely leak.
            DalError: Another job is running, or the LLM failed. Finished steps are kept for `resume`.
        """
        from doctoragents_local.jobs.optimize import optimize

        with audited(self.folder, "optimize", options) as entry:
            result = optimize(self.folder, SearchOptions.of(options))
            entry |= {"run": result.search.run, "release": result.release, "live": result.live}
            return result

    def retrain(self, *, accept: bool = False, **options: Unpack[RefineArguments]) -> RetrainResult:
        """Run the nightly job: check the new extract, score the live release on it, and refit that.

        With unchanged data, nothing is refitted. The result is also written to status.json.

        Args:
            accept: Take in an extract or a refit that would be held back, and stage its release.
            steps: Also refine the live pipeline, for so many steps. By default 0.
            backend, model, url, llm, agents, time_limit, seed, code_seconds, progress: As for `optimize`.

        Returns:
            The night's `status` ("unchanged", "live" or "staged") and `reasons`, the data's `changes` and
            `drift`, the performance on `new_outcomes`, and any `refit` and `refined` release.

        Raises:
            HeldBack: The extract looks broken, or the refit is clearly worse. The live release stays.
            InputError: There is no live release, or dal.toml has changed its meaning since.
            DalError: Another job is running, or the LLM failed.
        """
        from doctoragents_local.jobs.retrain import retrain

        with audited(self.folder, "retrain", {**options, "accept": accept or None}) as entry:
            return retrain(self.folder, SearchOptions.of(options), accept, entry)

    def releases(self) -> list[Listed]:
        """List the releases, oldest first: each with its `state`, `origin` and `summary`, or its `damage`."""
        from doctoragents_local.jobs.releases import list_releases

        return list_releases(self.folder)

    def use(self, release: int) -> list[str]:
        """Make a release live: approve a staged one, or roll back to an earlier one.

        Args:
            release: The release's number.

        Returns:
            Warnings, such as that it was trained on a subject who has since been forgotten.

        Raises:
            InputError: There is no such release.
            DalError: It is damaged, or predicts otherwise with the libraries that are installed now.
        """
        from doctoragents_local.data.ledger import knew_forgotten
        from doctoragents_local.release.releases import Releases

        releases = Releases(self.folder)
        with audited(self.folder, "releases use", {"release": release}):
            if releases.load(release).manifest.changed_libraries():
                self._loader.load(release, None, {})
            releases.use(release)
        if knew_forgotten(self.folder, release):
            return [f"Release {release} was trained on a subject who has since been forgotten."]
        return []

    def report(self, **options: Unpack[ReportArguments]) -> Reported:
        """Write a release's report.html again, with the parts that take too long for `optimize`.

        Args:
            release: The release's number. By default the live one.
            refits: How many refits measure the instability of predictions: 2 to 1,000, or 0 for none.
                By default 4 to 30, by the study's size.
            judge: Have an LLM grade the leading features.
            backend, model, url, llm: The judge's LLM, as for `optimize`.
            progress: A function that is called with each `Progress` event.

        Returns:
            The `path` of the page and of the features' `ranking`, the `judge`'s grades, and `warnings`.

        Raises:
            InputError: There is no such release, or an LLM is named without `judge`.
        """
        from doctoragents_local.jobs.report import report

        with audited(self.folder, "report", options):
            return report(self.folder, **options)

    @property
    def trajectory(self) -> Trajectory:
        """The long-record reader, with a method for each command of `dal trajectory`."""
        from doctoragents_local.jobs.trajectory.api import Trajectory

        return Trajectory(self.folder)

    def audit(self, expect: str | None = None) -> Audit:
        """Read the audit log, and verify its hash chain.

        Args:
            expect: A `head` that you noted earlier, which must still be in the log.

        Returns:
            The `entries`, the `head` hash, and any `problems`. A broken chain is listed and not raised.

        Raises:
            InputError: Nothing has been run in this folder.
        """
        return read_audit(self.folder, expect)

    def forget(self, subject: str) -> Forgot:
        """Erase a subject from all that dal stores, and keep them out of later loads.

        Your own source files are not touched. It is safe to run again.

        Args:
            subject: The subject's ID, as in the cohort.

        Returns:
            The `rows` that were deleted, and the `releases` that were trained on the subject. If the
            `live` one is among them, `retrain` makes one without.

        Raises:
            InputError: The study does not know this subject.
            DalError: Another job is running, or the erasure was cut short. The next job finishes it.
        """
        from doctoragents_local.erasure.subjects import forget

        with audited(self.folder, "forget", {}) as entry:
            result = forget(self.folder, str(subject))
            entry |= result.logged
            return result

    def validate(
        self, *, folds: int | None = None, everyone: bool = False, **options: Unpack[SearchArguments]
    ) -> Validated:
        """Repeat the whole search in outer folds (nested cross-validation). Nothing is released.

        Args:
            folds: The number of outer folds, 2 to 20. By default 5.
            everyone: Also use the locked holdout, as the paper's protocol does.
            **options: Those of `optimize`.

        Returns:
            The `estimate` and `metrics` of the pooled out-of-fold predictions, the metric in each of the
            `folds` with their `mean` and `sd`, the `search`'s effort, and `warnings`.

        Raises:
            InputError, HeldBack, DalError: As for `optimize`. Too few subjects for the folds is bad input.
        """
        from doctoragents_local.jobs.validate import validate

        with audited(self.folder, "validate", {**options, "folds": folds, "everyone": everyone or None}):
            return validate(self.folder, SearchOptions.of({**options, "folds": folds, "everyone": everyone}))

    def evaluate(
        self,
        data: Data,
        *,
        release: int | None = None,
        shared_ids: SharedIds | None = None,
        sampling: Sampling | None = None,
    ) -> Evaluated:
        """Measure a release on labelled patients that it has not seen (external validation).

        Args:
            data: A folder with the same tables as the study, or a Polars or pandas frame for each `path` in
                dal.toml. Tables that are not given come from the study's own files.
            release: The release's number. By default the live one.
            shared_ids: What an ID that the study knows means. With "leave-out" it is the same person,
                who is left out; with "other-patients", another site merely uses the same IDs.
            sampling: How the patients were chosen, "consecutive" or "case-control". It is needed only
                where dal.toml gives a `prevalence`.

        Returns:
            The `estimate` of the study's `metric`, its other `metrics`, and `warnings`.

        Raises:
            InputError: The data cannot be read or has no label, or `shared_ids` or `sampling` is needed.
            DalError: The release is damaged.
        """
        with audited(self.folder, "evaluate", {"shared_ids": shared_ids, "sampling": sampling}) as entry:
            source = self._loader.load(release, data, entry)
            from doctoragents_local.jobs.evaluate import evaluate

            return evaluate(source, shared_ids, sampling)

    def predict(
        self,
        data: Data | None = None,
        *,
        release: int | None = None,
        explain: bool = False,
        accept: bool = False,
    ) -> pl.DataFrame:
        """Predict for each row of a cohort. What is odd about the data is issued as a `DataWarning`.

        Args:
            data: A folder with the same tables as the study, or a Polars or pandas frame for each `path` in
                dal.toml. Tables that are not given come from the study's own files.
            release: The release's number. By default the live one.
            explain: Add each patient's main reasons, and their contributions.
            accept: Predict even from an extract that looks broken.

        Returns:
            A row for each cohort row, in order: its ID and time, the `prediction`, and a `note`.

        Raises:
            HeldBack: The extract looks broken as a whole.
            InputError: There is no such release, or the data cannot be read.
            DalError: The release is damaged.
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
        """Predict as `predict` does, but return the warnings with the table, and perhaps write a file.

        Args:
            data, release, explain, accept: As for `predict`.
            output: A .csv or .parquet file to write the table to.
            format: "table", or "meds" for the schema that meds-evaluation scores.

        Returns:
            The `table`, the number of the `release` that made it, and the `warnings`.

        Raises:
            HeldBack, InputError, DalError: As for `predict`. An `output` that is an input is refused.
        """
        options = {"output": output, "format": format, "explain": explain, "accept": accept or None}
        with audited(self.folder, "predict", options) as entry:
            source = self._loader.load(release, data, entry)
            from doctoragents_local.jobs.predict import deliver

            predictions = deliver(source, output, format, explain=explain, accept=accept)
            entry["rows"] = predictions.table.height
            return predictions

    def history(self, run: int | None = None, search: str | None = None) -> History:
        """Read the steps, edits and memory log of a run. This also works during the run.

        Args:
            run: The run's number. By default the latest.
            search: "main", or an outer fold's search such as "fold 2". By default the run's first.

        Returns:
            The `steps`, each with its score, `trials` and `memory`, and the names of the run's `searches`.

        Raises:
            InputError: There is no such run or search.
        """
        from doctoragents_local.data.store import Store
        from doctoragents_local.search.history import history

        with audited(self.folder, "history", {"run": run}, begin=False):
            return history(Store(self.folder), run, search)

    def close(self) -> None:
        """Stop the sandbox that predictions have kept running. The study can still be used."""
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
