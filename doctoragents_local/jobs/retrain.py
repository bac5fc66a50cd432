"""`dal retrain`: check the new extract, score the live release, refit it, and perhaps refine it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import polars as pl

from doctoragents_local.audit import Entry
from doctoragents_local.checks.drift import drift
from doctoragents_local.checks.extract import ExtractCheck
from doctoragents_local.data.store import query
from doctoragents_local.erasure.unlearning import predates_erasure
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.evaluation.holdout import holdout_looks
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.jobs.optimize import release
from doctoragents_local.llm.protocol import LLMError
from doctoragents_local.release.live import LiveRelease, pipeline_hash
from doctoragents_local.release.releases import Release, Releases
from doctoragents_local.release.sealing import Unusable
from doctoragents_local.search.job import SearchJob
from doctoragents_local.search.nightly import RetrainResult, pooled_performance, prospective_performance
from doctoragents_local.search.options import SearchOptions
from doctoragents_local.search.results import Incumbent, Refused

MOST_REASONS = 20
REMEDY = (
    "The extract was held back, and nothing stored has changed.\n"
    "Mend it; or, if this is how the data now is, run  dal retrain --accept"
)


def retrain(folder: Path, options: SearchOptions, accept: bool, entry: Entry) -> RetrainResult:
    """Run one night, and record how it went in status.json and the audit `entry`, however it ends."""
    night = RetrainResult()
    with SearchJob("retrain", folder, replace(options, steps=options.steps or 0)) as job:
        Releases(folder).find(None)  # without a live release, this is bad usage and leaves no status
        try:
            night.save(folder)
            entry["inputs"] = job.files
            status = _run_night(job, night, accept)
            night.holdout_looks = holdout_looks(job.store)
            job.close()  # the pool takes the study's lock itself
            from doctoragents_local.jobs.trajectory.nightly import grow_pool

            night.pool_entries, night.status = grow_pool(folder), status
        except BaseException as error:
            night.fail(error)
            with suppress(OSError):  # on a full disk, the first error is the one to report
                night.save(folder)
            raise
        finally:
            entry |= night.model_dump(include={"status", "reasons", "pruned"})
            entry["releases"] = [each.release for each in night.published]
    night.save(folder)
    return night


def _run_night(job: SearchJob, night: RetrainResult, accept: bool) -> Literal["unchanged", "live", "staged"]:
    """Refit the live release if need be, refine it if asked, and prune old releases."""
    live, releases = LiveRelease.of(job.folder), Releases(job.folder)
    if keys := live.changed_keys(job.config):
        raise InputError(
            f"dal.toml has changed since release {live.number}: {', '.join(keys)}.\n"
            "Put it back, or run  dal optimize  and approve its release."
        )
    loaded = None
    with suppress(Unusable):
        loaded = releases.load(live.number)
    if loaded is None or _is_outdated(job, live):
        _refit(job, night, live, loaded, accept)
    if job.settings.steps and (night.refit is None or night.refit.live):
        _refine(job, night, LiveRelease.of(job.folder))
    if not night.published:
        return "unchanged"
    night.reasons = [reason for each in night.published for reason in each.staged_because]
    # A prediction may be loading the release that was live until now.
    old = [number for number in _old_refits(releases, job.config.retrain.keep) if number != live.number]
    night.pruned = releases.prune(old)
    return "staged" if night.reasons else "live"


def _is_outdated(job: SearchJob, live: LiveRelease) -> bool:
    """Whether the data or the libraries have changed since the live release, or a subject was forgotten."""
    if predates_erasure(live) or live.manifest.changed_libraries():
        return True
    # The latest run's data counts too, so that a rollback stands.
    runs = [each for each in live.ancestors if each.run in (live.ancestors[0].run, live.manifest.origin.run)]
    return not job.has_data_of({digest for each in runs for digest in (each.digest, each.files)})


def _refit(
    job: SearchJob, night: RetrainResult, live: LiveRelease, loaded: Release | None, accept: bool
) -> None:
    """Check the extract, score the live release on its new outcomes, and release the refitted pipeline."""
    runner, check = job.runner, ExtractCheck.of(live, job.inputs)
    job.reporter.doing(f"Comparing the data with that of release {live.number}")
    doubts, night.changes = check.problems(), check.changes

    arrived, margin = job.inputs.samples.take(check.arrived), None
    if loaded and arrived.cohort.height and not doubts:
        job.reporter.doing(f"Scoring release {live.number} on new outcomes")
        with suppress(Unusable):
            loaded.verify(runner)
            margin = loaded.model.margin(runner, arrived)
            night.new_outcomes = prospective_performance(job.inputs.outcome, arrived.cohort, margin)
            doubts += check.surprises(arrived.cohort, margin)
    night.drift = drift(check.readings, check.cohort, live.lineage[0], _class_names(job, check.cohort))
    doubts = doubts[:MOST_REASONS]
    if doubts and not accept:
        raise Refused(doubts, REMEDY)

    plan = job.plan(job.settings.model_copy(update={"steps": 0}), live)
    if margin is not None:
        plan.run.save_prospective_margins(arrived.cohort, margin)
    night.prospective = pooled_performance(live, job.inputs)
    incumbent = Incumbent(live.number, plan.live, tuple(doubts), check.readings)
    night.refit = release(plan, plan.search_main(), incumbent, refuse_a_worse_refit=not accept)


def _refine(job: SearchJob, night: RetrainResult, live: LiveRelease) -> None:
    """Take more steps from the live pipeline, once for each extract: more tries would only find noise."""
    with job.store.connect() as db:
        refined = db.execute(query("runs_refined"), [live.lineage[0]]).fetchall()
    if job.has_data_of({digest for digests in refined for digest in digests}):
        return
    try:
        plan = job.plan(job.settings, live)
    except InputError as error:  # tonight's refit stands, so this is a failure and not bad usage
        raise (LLMError(str(error)) if night.refit else error) from None
    found = plan.search_main()
    if found.recipe.pipeline == live.recipe.pipeline:
        # No release, and no look at the holdout; but the next night goes on from what was tried.
        plan.run.finish(plan.run.effort(plan.searcher.llm), pipeline_hash(live.recipe.pipeline))
        job.reporter.tell("No edit was accepted, so the pipeline stays as it is.")
    else:
        night.refined = release(plan, found, Incumbent(live.number, live))


def _class_names(job: SearchJob, cohort: pl.DataFrame) -> tuple[str, ...]:
    """Return what the outcome's numbers stand for, where there are more than two and they are no scale."""
    outcome = job.inputs.outcome
    if isinstance(outcome, Multiclass):
        return outcome.classes
    if job.config.task.outcome != "regression" and (cohort["outcome"] == 2).any():
        return ("censored", "event", "competing event")
    return ()


def _old_refits(releases: Releases, keep: int) -> list[int]:
    """Return the releases of `retrain` that are not among the `keep` newest."""
    old = []
    for number in releases.numbers()[:-keep]:
        with suppress(DalError):  # one that cannot be read is for a person to look at
            if releases.manifest(number).origin.job == "retrain":
                old.append(number)
    return old
