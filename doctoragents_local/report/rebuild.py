"""Brings the evidence of an existing release up to date, and writes its report again."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.context import JobContext
from doctoragents_local.data.config import Cluster, Config, load_config
from doctoragents_local.data.digests import is_same_data
from doctoragents_local.data.store import Store
from doctoragents_local.errors import InputError
from doctoragents_local.files import write_private
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release.frozen_config import reading_config
from doctoragents_local.release.releases import Release
from doctoragents_local.report import files
from doctoragents_local.report.evidence import Evidence, Validation
from doctoragents_local.report.gather import gather
from doctoragents_local.report.refits import instability
from doctoragents_local.report.story import nested
from doctoragents_local.search.results import FinishedRun
from doctoragents_local.search.runs import Run, find_run, held_out_margins
from doctoragents_local.trajectory.extracted import with_extracted


def report_config(folder: Path, release: Release) -> Config:
    """Return the release's config, with today's [report] table. Refits run on this host."""
    config = reading_config(folder, release.manifest.config).model_copy(update={"cluster": Cluster()})
    if not (folder / "dal.toml").exists():
        return config
    return config.model_copy(update={"report": load_config(folder).report})


def updated_evidence(job: JobContext, release: Release, refits: int | None) -> tuple[Evidence, list[str]]:
    """Return the release's evidence with all that it lacked, and warnings of what could not be added.

    That is bootstrap refits, new subgroups and nested validations. The data is read only if it is needed.
    """
    evidence, warnings = _with_data(job, release, refits)
    if job.store.exists:
        holdout = release.manifest.summary.estimate.method == "holdout"
        evidence.nested = nested(job.store, release.manifest.origin.run, holdout=holdout) or evidence.nested
    return evidence, warnings


def write_report(release: Release, evidence: Evidence, external: Sequence[Validation]) -> None:
    """Replace the report's files in the release."""
    manifest = release.manifest
    for name, content in files.files(evidence, manifest.config, manifest.summary, external).items():
        write_private(release.path / name, content)


def _with_data(job: JobContext, release: Release, refits: int | None) -> tuple[Evidence, list[str]]:
    evidence, warnings = files.kept(release.path), []
    stale = not evidence or evidence.subgroup_names != job.config.report.subgroups
    done = evidence.instability.refits if evidence and evidence.instability else 0
    refit = not done if refits is None else refits not in (0, done)
    if evidence and not (stale or refit):
        return evidence, []
    runner = job.runner  # it starts while the data is read
    job.reporter.doing("Reading the data")
    try:
        add_events = partial(with_extracted, job.folder)
        inputs = read_inputs(job.folder, job.config, job.store, add_events=add_events, asking=False)
    except InputError as error:
        if not evidence:
            raise
        return evidence, [f"Refits and new subgroups need the study's data, which cannot be read: {error}"]
    same = is_same_data([release.manifest.origin.data], lambda: inputs.extract)
    if stale and same and (finished := _finished_run(job.folder, release, inputs, runner)):
        kept = {"instability": evidence.instability, "judgement": evidence.judgement} if evidence else {}
        evidence = gather(finished).model_copy(update=kept | {"written": release.manifest.created[:10]})
    elif not evidence:
        raise InputError(
            f"Release {release.number} has no readable {files.EVIDENCE}, and its data is gone.\n"
            "Restore that file from a backup, or run  dal retrain  for a new release."
        )
    elif stale:
        warnings.append("The data has changed since this release, so new subgroups wait for the next one.")
    if refit:
        evidence.instability = instability(runner, release.model, inputs.samples, refits, same, job.reporter)
    return evidence, warnings


def _finished_run(folder: Path, release: Release, inputs: Inputs, runner: Runner) -> FinishedRun | None:
    """The run as it stood at its release, if the database still has its predictions."""
    stored = find_run(Store(folder), release.manifest.origin.run)
    if stored is None or stored.digest != release.manifest.origin.data:
        return None
    found = held_out_margins(Store(folder), stored.number)
    rows = inputs.samples.cohort.join(found, on=("subject", "time"), maintain_order="left")
    if rows.height != release.manifest.summary.estimate.samples:
        return None
    run = Run(stored.job, folder, inputs, {}, stored.settings, [], recorded=stored.number)
    folds = None if rows["fold"].has_nulls() else rows["fold"].to_numpy().astype(np.intp)
    tested, margin = inputs.samples.take(rows["sample"]), np.array(rows["margin"].to_list())
    model, summary = release.model, release.manifest.typed_summary()
    return FinishedRun(tested, margin, folds, release.number, run, runner, inputs.samples, model, summary)
