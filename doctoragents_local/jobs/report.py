"""`dal report`: adds what is costly or came later, and writes the page again."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.files import write_private
from doctoragents_local.llm.choice import LlmFlags
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.pipeline.runner import Runner, open_sandbox
from doctoragents_local.progress import Progress, Reporter
from doctoragents_local.release.frozen_config import reading_config
from doctoragents_local.release.releases import Release, Releases
from doctoragents_local.report import files
from doctoragents_local.report.evidence import Evidence, FeatureGrades
from doctoragents_local.report.external import externals
from doctoragents_local.report.gather import gather
from doctoragents_local.report.judging import judge_llm, judged
from doctoragents_local.report.refits import instability
from doctoragents_local.report.story import nested
from doctoragents_local.search.results import FinishedRun
from doctoragents_local.search.runs import Run, digest, find_run
from doctoragents_local.trajectory.extracted import with_extracted


class Reported(BaseModel):
    release: int
    path: Path
    ranking: Path
    refits: int
    judge: FeatureGrades | None
    warnings: list[str]


def report(
    folder: Path,
    *,
    release: int | None = None,
    refits: int | None = None,
    judge: bool = False,
    llm: LLM | None = None,
    progress: Callable[[Progress], None] | None = None,
    **given: Any,
) -> Reported:
    """`given` chooses the judge: its `backend`, `model` and `url`."""
    loaded, reporter, warnings = Releases(folder).load(release), Reporter(progress), list[str]()
    given = {key: value for key, value in given.items() if value is not None}
    if (given or llm) and not judge:
        raise InputError("--backend, --model and --url choose the judge. Add  --judge, or leave them out.")
    if refits is not None and not (refits == 0 or 2 <= refits <= 1000):
        raise InputError("--refits takes 2 to 1,000, or 0 for none.")
    manifest, store = loaded.manifest, Store(folder)
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits({"libscipy_openblas": 1}))  # more threads would only spin
        flags = LlmFlags(**given)
        grader = (llm or stack.enter_context(judge_llm(folder, manifest.config, flags))) if judge else None
        evidence = _renewed(folder, loaded, refits, reporter, warnings)
        if store.exists:
            holdout = manifest.summary.estimate.method == "holdout"
            evidence.nested = nested(store, manifest.origin.run, holdout=holdout) or evidence.nested
        external = externals(loaded.path, warnings)

        def write() -> None:
            for name, content in files.files(evidence, manifest.config, manifest.summary, external).items():
                write_private(loaded.path / name, content)

        write()  # before the judge too, so that its failure loses no refit
        if grader:
            reporter.doing("Judge", f"grading {len(evidence.drivers.features)} features")
            evidence.judgement = judged(
                grader, manifest.config.task, evidence.drivers.features, evidence.story.models
            )
            write()
    return Reported(
        release=loaded.number,
        path=loaded.path / files.PAGE,
        ranking=loaded.path / files.RANKING,
        refits=evidence.instability.refits if evidence.instability else 0,
        judge=evidence.judgement,
        warnings=warnings + evidence.subgroup_warnings,
    )


def _renewed(
    folder: Path, release: Release, refits: int | None, reporter: Reporter, warnings: list[str]
) -> Evidence:
    """The kept evidence, with what it lacks. The data is read only if something is lacking."""
    evidence, config = files.kept(release.path), reading_config(folder, release.manifest.config)
    if (folder / "dal.toml").exists():
        config = config.model_copy(update={"report": load_config(folder).report})
    stale = not evidence or evidence.subgroup_names != config.report.subgroups
    done = evidence.instability.refits if evidence and evidence.instability else 0
    refit = not done if refits is None else refits not in (0, done)
    if evidence and not (stale or refit):
        return evidence
    with open_sandbox([folder, folder / config.data]) as sandbox:
        reporter.doing("Reading the data")
        try:
            inputs = read_inputs(
                folder, config, Store(folder), add_events=partial(with_extracted, folder), asking=False
            )
        except InputError as error:
            if not evidence:
                raise
            warnings.append(f"Refits and new subgroups need the study's data, which cannot be read: {error}")
            return evidence
        runner, same = Runner(sandbox), digest(inputs.extract) == release.manifest.origin.data
        if stale and same and (built := _built(folder, release, inputs, runner)):
            kept = {"instability": evidence.instability, "judgement": evidence.judgement} if evidence else {}
            evidence = gather(built).model_copy(update=kept | {"written": release.manifest.created[:10]})
        elif not evidence:
            raise InputError(
                f"Release {release.number} has no readable {files.EVIDENCE}, and its data is gone.\n"
                "Restore that file from a backup, or run  dal retrain  for a new release."
            )
        elif evidence.subgroup_names != config.report.subgroups:
            warnings.append(
                "The data has changed since this release, so new subgroups wait for the next one."
            )
        if refit:
            evidence.instability = instability(runner, release.model, inputs.samples, refits, same, reporter)
        return evidence


def _built(folder: Path, release: Release, inputs: Inputs, runner: Runner) -> FinishedRun | None:
    """The run as it stood at its release, if the database still has its predictions."""
    stored = find_run(Store(folder), release.manifest.origin.run)
    if stored is None or stored.digest != release.manifest.origin.data:
        return None
    with Store(folder).connect() as db:
        found: pl.DataFrame = db.sql(query("predictions_tested"), params=[stored.number]).pl()
    rows = inputs.samples.cohort.join(found, on=("subject", "time"), maintain_order="left")
    if rows.height != release.manifest.summary.estimate.samples:
        return None
    run = Run(stored.job, folder, inputs, {}, stored.settings, [], recorded=stored.number)
    folds = None if rows["fold"].has_nulls() else rows["fold"].to_numpy().astype(np.intp)
    tested, margin = inputs.samples.take(rows["sample"]), np.array(rows["margin"].to_list())
    model, summary = release.model, release.manifest.typed_summary()
    return FinishedRun(tested, margin, folds, release.number, run, runner, inputs.samples, model, summary)
