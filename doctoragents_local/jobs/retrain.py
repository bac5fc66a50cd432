"""The nightly job: check the new extract, score the live release, refit it, and perhaps refine it."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from doctoragents_local.audit import Entry
from doctoragents_local.checks.drift import drift
from doctoragents_local.checks.extract import JUDGED, ExtractCheck
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.data.store import query
from doctoragents_local.erasure.unlearning import predates_erasure
from doctoragents_local.errors import DalError, HeldBack, InputError
from doctoragents_local.evaluation.holdout import holdout_looks
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.llm.protocol import LLMError
from doctoragents_local.release.live import LiveRelease, pipeline_hash
from doctoragents_local.release.manifest import Performance
from doctoragents_local.release.releases import Release, Releases
from doctoragents_local.release.sealing import Unusable
from doctoragents_local.search.context import SearchJob
from doctoragents_local.search.publish import Incumbent, Refused, publish
from doctoragents_local.search.runs import digest, files_digest
from doctoragents_local.search.status import RetrainResult

MOST_REASONS = 20
REMEDY = (
    "The extract was held back, and nothing stored has changed.\n"
    "Mend it; or, if this is how the data now is, run  dal retrain --accept"
)


def retrain(folder: Path, options: dict[str, Any], accept: bool, entry: Entry) -> RetrainResult:
    night = RetrainResult()
    with SearchJob("retrain", folder, options | {"steps": options.get("steps") or 0}) as work:
        _ = work.settings
        Releases(folder).find(None)
        try:
            night.save(folder)
            entry["inputs"] = work.files
            status = _work(work, night, accept)
            night.holdout_looks = holdout_looks(work.store)
            work.close()  # the pool takes the study's lock itself
            from doctoragents_local.jobs.trajectory.nightly import grow_pool

            night.pool_entries, night.status = grow_pool(folder), status
        except BaseException as error:
            night.status = "held_back" if isinstance(error, HeldBack) else "failed"
            night.reasons = _reasons(error)
            with suppress(OSError):  # on a full disk, the first error is the one to report
                night.save(folder)
            raise
        finally:
            entry |= night.model_dump(include={"status", "reasons", "pruned"})
            entry["releases"] = [each.release for each in (night.refit, night.refined) if each]
    night.save(folder)
    return night


def _reasons(error: BaseException) -> list[str]:
    """For the record. Most messages may quote a cell of the data, and go to standard error alone."""
    if isinstance(error, Refused):
        return error.reasons
    if isinstance(error, HeldBack):
        return ["The extract cannot be read or trained on, or has a likely leak: dal check says why."]
    plain = isinstance(error, LLMError | OSError | Unusable)
    return [str(error) if plain else f"{type(error).__name__}: see the job's standard error."]


def _work(work: SearchJob, night: RetrainResult, accept: bool) -> Literal["unchanged", "live", "staged"]:
    live, releases = LiveRelease.of(work.folder), Releases(work.folder)
    if keys := live.changed_keys(work.config):
        raise InputError(
            f"dal.toml has changed since release {live.number}: {', '.join(keys)}.\n"
            "Put it back, or run  dal optimize  and approve its release."
        )
    release = None
    with suppress(Unusable):
        release = releases.load(live.number)
    sound = release is not None and not live.manifest.changed_libraries()
    # The latest run's data too, so that a rollback stands.
    own = [each for each in live.family if each.run in (live.family[0].run, live.manifest.origin.run)]
    taken = {name for each in own for name in (each.digest, each.files)}
    if predates_erasure(live) or not (sound and _known(work, taken)):
        _refit(work, night, live, release, accept)
    if work.settings.steps and (night.refit is None or night.refit.live):
        _refine(work, night, LiveRelease.of(work.folder))
    made = [each for each in (night.refit, night.refined) if each]
    if not made:
        return "unchanged"
    night.reasons = [reason for each in made for reason in each.staged_because]
    # A prediction may be loading the release that was live until now.
    night.pruned = releases.prune([n for n in _old(releases, work.config.retrain.keep) if n != live.number])
    return "staged" if night.reasons else "live"


def _known(work: SearchJob, digests: set[str]) -> bool:
    """Whether the data is one of these. Its tables are read only if its bytes are new."""
    if files_digest(work.config, work.files, work.store) in digests:
        return True
    _ = work.runner  # it starts while the data is read
    return digest(work.inputs.extract) in digests


def _refit(
    work: SearchJob, night: RetrainResult, live: LiveRelease, release: Release | None, accept: bool
) -> None:
    runner, guard = work.runner, ExtractCheck.of(live, work.inputs)
    work.reporter.doing(f"Comparing the data with that of release {live.number}")
    doubts, night.changes = guard.problems(), guard.changes
    arrived, margin = work.inputs.samples.take(guard.arrived), None
    if release and arrived.cohort.height and not doubts:
        work.reporter.doing(f"Scoring release {live.number} on new outcomes")
        with suppress(Unusable):
            release.verify(runner)
            margin = release.model.margin(runner, arrived)
            night.new_outcomes = _scored(work, arrived.cohort, margin)
            doubts += guard.surprises(arrived.cohort, margin)
    night.drift = drift(guard.readings, guard.cohort, live.lineage[0], _classes(work, guard.cohort))
    doubts = doubts[:MOST_REASONS]
    if doubts and not accept:
        raise Refused(list(doubts), REMEDY)
    searcher = work.searcher(work.settings.model_copy(update={"steps": 0}), live)
    if margin is not None:
        searcher.run.save_margins("arrived", arrived.cohort, margin)
    night.prospective = _prospective(work, live)
    rival = Incumbent(live.number, searcher.live, tuple(doubts), guard.readings, accepted=accept)
    night.refit = publish(searcher, *searcher.main(), rival)


def _classes(work: SearchJob, cohort: pl.DataFrame) -> tuple[str, ...]:
    """What the outcome's numbers stand for, where there are more than two and they are no scale."""
    outcome = work.inputs.outcome
    if isinstance(outcome, Multiclass):
        return outcome.classes
    if work.config.task.outcome != "regression" and (cohort["outcome"] == 2).any():
        return ("censored", "event", "competing event")
    return ()


def _refine(work: SearchJob, night: RetrainResult, live: LiveRelease) -> None:
    """Once for each extract: more tries on the same patients would only find noise."""
    with work.store.connect() as db:
        done = db.execute(query("runs_refined"), [live.lineage[0]]).fetchall()
    if _known(work, {name for pair in done for name in pair}):
        return
    try:
        searcher = work.searcher(work.settings, live)
    except InputError as error:  # tonight's refit stands, so this is a failure and not bad usage
        raise (LLMError(str(error)) if night.refit else error) from None
    recipe, state, table = searcher.main()
    if recipe.pipeline == live.recipe.pipeline:
        # No release, and no look at the holdout; but the next night goes on from what was tried.
        searcher.run.finish(searcher.run.effort(searcher.llm), pipeline_hash(recipe.pipeline))
        work.reporter.tell("No edit was accepted, so the pipeline stays as it is.")
    else:
        night.refined = publish(searcher, recipe, state, table, Incumbent(live.number, live))


def _prospective(work: SearchJob, live: LiveRelease) -> Performance | None:
    with work.store.connect() as db:
        predicted = db.sql(query("predictions_prospective"), params=[live.lineage[0]]).pl()
    cohort = work.inputs.samples.cohort.join(predicted, on=KEY, maintain_order="left")
    return _scored(work, cohort, np.array(cohort["margin"].to_list()))


def _scored(work: SearchJob, cohort: pl.DataFrame, margin: Array) -> Performance | None:
    """None for so few subjects that the figures would give their outcomes away, or for one class."""
    outcome = work.inputs.outcome
    if cohort["subject"].n_unique() < JUDGED or not outcome.rarer(outcome.target(cohort), cohort["group"])[0]:
        return None
    return Performance.of(outcome, cohort, margin, "prospective")


def _old(releases: Releases, keep: int) -> list[int]:
    """The releases of `retrain` that are not among the newest."""
    old = []
    for number in releases.numbers()[:-keep]:
        with suppress(DalError):  # one that cannot be read is for a person to look at
            old += [number] * (releases.manifest(number).origin.job == "retrain")
    return old
