"""From a searched pipeline to a release: measure it, refit it on everyone, and make it live or stage it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from doctoragents_local.agents.state import State
from doctoragents_local.checks import reference
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.data.store import query
from doctoragents_local.errors import DalError, HeldBack, InputError
from doctoragents_local.evaluation.holdout import holdout_looks, record_look
from doctoragents_local.evaluation.model import FeatureTable, Model, Recipe
from doctoragents_local.evaluation.paired import difference
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.runner import FunctionError
from doctoragents_local.release.live import LiveRelease, pipeline_hash
from doctoragents_local.release.manifest import Comparison, Origin, Performance, ReleaseSummary, SearchEffort
from doctoragents_local.release.releases import Releases, release_files
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.results import FinishedRun, HeldOutPredictions
from doctoragents_local.search.runs import digest

MATERIAL = 0.02  # the share of the metric that a refit must lose, beyond chance, to be held back
_QUESTION = ("task", "cohort")  # the tables of dal.toml that say what is predicted, and for whom


class Refused(HeldBack):
    """Its reasons quote no patient's value, so they can go on record."""

    def __init__(self, reasons: list[str], remedy: str) -> None:
        super().__init__("\n".join([*reasons, remedy]))
        self.reasons = reasons


class Published(ReleaseSummary):
    release: int
    path: Path
    live: bool  # or else staged
    staged_because: tuple[str, ...]


@dataclass(frozen=True)
class Incumbent:
    """What a new release would replace."""

    number: int | None  # None: there is no live release
    live: LiveRelease | None = None  # None: it cannot be read
    doubts: tuple[str, ...] = ()  # about the data, which a person must settle
    readings: pl.DataFrame | None = None  # of the data, under its profile
    accepted: bool = False  # whether a person has asked for a release in spite of the checks


def publish(
    searcher: SearchPlan, recipe: Recipe, state: State, known: FeatureTable | None, rival: Incumbent
) -> Published:
    run, reporter, live = searcher.run, searcher.reporter, rival.live
    inputs, releases = run.inputs, Releases(run.folder)
    table = recipe.table(searcher.runner, inputs.samples, known)
    refitted = Model.begin(searcher.runner, recipe, inputs.samples, table)
    from doctoragents_local.report.gather import report_files  # slow to import, so while the sandbox works

    measured = searcher.measure(recipe, table)
    performance = Performance.of(searcher.outcome, measured.tested.cohort, measured.margin, measured.method)
    comparison, loss, reasons = None, None, list(rival.doubts)
    searcher.warnings.extend(rival.doubts)
    if live and (recipe.pipeline != live.recipe.pipeline or live.changed_keys(inputs.extract.config)):
        reporter.doing(f"Comparing with release {live.number}")
        comparison = _compared(searcher, live, recipe, measured)
        reasons += _objections(comparison, inputs.extract.config.retrain.promote)
    elif live and not reasons:
        loss = _loss(searcher, live, measured)
    if measured.method == "holdout" and (searcher.searches or loss or performance.useless):
        record_look(run.store, run.job, run.number())
    if loss:
        if run.job == "retrain" and not rival.accepted:
            raise Refused([loss], "That release stays live. To stage the refit, run  dal retrain --accept")
        reasons.append(loss)
        searcher.warnings.append(loss)
    if performance.useless:
        reasons.append("It does no better than chance.")

    reporter.doing("Refitting on everyone")
    model = refitted()
    number, summary = releases.next_number(), _summary(searcher, state, performance, comparison)
    reporter.doing("Writing the release")
    tested = measured.tested, measured.margin, measured.folds
    built = FinishedRun(*tested, number, run, searcher.runner, inputs.samples, model, summary, table)
    try:
        report = report_files(built)
    except DalError as error:
        report, note = {}, f"The report could not be written: {error}"
        summary = summary.model_copy(update={"warnings": (*summary.warnings, note)})
    releases.add(number, report | _files(replace(built, summary=summary), rival))

    if not reasons and not releases.promote(number, instead_of=rival.number):
        reasons.append("Someone chose another release while this job ran.")
    if reasons:
        releases.stage(number)
    else:
        run.store.save(run.extract, live=run.number())  # the extract before it can go
    place = {"release": number, "path": releases.path(number), "live": not reasons, "staged_because": reasons}
    result = Published.model_validate(dict(summary) | place)
    run.finish(result, None if reasons else pipeline_hash(recipe.pipeline))
    return result


def _summary(
    searcher: SearchPlan, state: State, performance: Performance, comparison: Comparison | None
) -> ReleaseSummary:
    run = searcher.run
    search = SearchEffort(
        **dict(run.effort(searcher.llm)),
        steps=state.step,
        edits_tried=len(state.results),
        edits_accepted=sum(result.verdict == "accepted" for result in state.results),
    )
    looks, warnings = holdout_looks(run.store), searcher.warnings
    if looks > 1 and searcher.searches:
        warnings.append(
            Notice(
                "holdout_looks",
                f"This holdout had {looks - 1} earlier look(s). Choosing by it makes it optimistic.",
            )
        )
    return ReleaseSummary(
        **dict(performance),
        search=search,
        holdout_looks=looks,
        comparison=comparison,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _files(built: FinishedRun, rival: Incumbent) -> dict[str, bytes]:
    run, model, recipe = built.run, built.model, built.model.recipe
    live, readings = rival.live, rival.readings
    if readings is None or not live or live.recipe.profile != recipe.profile:
        readings = reference.typical(recipe.profile, run.inputs.everyone)
    errors = reference.Errors.of(recipe.outcome, built.tested.cohort, built.margin - model.shift)
    kept = live and live.recipe.ensemble == recipe.ensemble
    origin = Origin(
        job=run.job,
        run=run.number(),
        data=digest(run.extract),
        pipeline=pipeline_hash(recipe.pipeline),
        samples=built.samples.cohort.height,
        weighed=live.manifest.origin.weighed if live and kept else len(run.split.development),
    )
    taken = reference.ReferenceStats.of(run.inputs, readings, errors, live if run.job == "retrain" else None)
    more = {reference.FILE: taken.model_dump_json().encode()}
    return release_files(model, built.runner, run.extract, built.summary, origin, more)


def _compared(
    searcher: SearchPlan, live: LiveRelease, recipe: Recipe, measured: HeldOutPredictions
) -> Comparison | None:
    """None where the live pipeline answers another question, or cannot run on this data."""
    inputs, outcome = searcher.run.inputs, searcher.outcome
    changed = set(live.changed_keys(inputs.extract.config)) - {
        "task metric",
        "task lookback",
        "cohort static",
    }
    static = {each.name for each in live.recipe.profile.variables if each.static}
    if any(key.startswith(_QUESTION) for key in changed) or static - set(inputs.samples.static.columns):
        return None
    if not outcome.model_copy(update={"metric": live.recipe.outcome.metric}).predicts_as(live.recipe.outcome):
        return None
    other = replace(searcher, live=live, steps=0, llm=None, prefix="live ", warnings=[])
    try:
        old, _, known = other.search("main", searcher.development, searcher.holdout)
        theirs = other.measure(old, known).margin
        in_folds = [searcher.cross_validated(each) for each in (recipe, old)]
    except (FunctionError, InputError):
        return None
    cohort, out_of_fold = measured.tested.cohort, measured.folds is not None
    return Comparison(
        live=live.number,
        unseen=difference(outcome, cohort, measured.margin, theirs, out_of_fold=out_of_fold),
        same_folds=difference(outcome, searcher.development.cohort, *in_folds, out_of_fold=True),
    )


def _objections(comparison: Comparison | None, promote: str) -> list[str]:
    if comparison is None:
        return [
            "It cannot be compared with the live release, which reads other data or predicts another thing."
        ]
    if promote == "manual":
        return ["The pipeline has changed."]
    # The development samples choose. Unseen ones can only veto, or the figure from them would be flattered.
    gain, unseen = comparison.same_folds.value, comparison.unseen.high
    if gain is None or unseen is None or gain < 0 or unseen < 0:
        return ["The comparison shows a loss."]
    return []


def _loss(searcher: SearchPlan, live: LiveRelease, measured: HeldOutPredictions) -> str | None:
    """Whether a refit does clearly worse than the live release's own fit did on the same unseen samples."""
    with live.store.connect() as db:
        earlier = db.sql(query("predictions_tested"), params=[live.manifest.origin.run]).pl()
    both = measured.tested.cohort.with_row_index("at").join(earlier, on=KEY, maintain_order="left")
    if both.is_empty():
        return None
    margins = measured.margin[both["at"].to_numpy()], np.array(both["margin"].to_list())
    gain = difference(searcher.outcome, both, *margins, out_of_fold=measured.folds is not None)
    material = MATERIAL * abs(live.manifest.summary.estimate.value or 0)
    if gain.value is None or gain.high is None or gain.high >= 0 or gain.value > -material:
        return None
    return Notice(
        "worse", f"The refit is worse than release {live.number}: {searcher.outcome.metric} gains {gain}."
    )
