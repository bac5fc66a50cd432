"""Writes a finished run as the next release, and makes that live or stages it."""

from collections.abc import Sequence

from doctoragents_local.agents.state import State
from doctoragents_local.checks import reference
from doctoragents_local.data.digests import data_digest
from doctoragents_local.evaluation.holdout import holdout_looks
from doctoragents_local.notices import Notice
from doctoragents_local.release.live import pipeline_hash
from doctoragents_local.release.manifest import (
    Comparison,
    Effort,
    Origin,
    Performance,
    ReleaseSummary,
    SearchEffort,
)
from doctoragents_local.release.releases import Releases, release_files
from doctoragents_local.search.results import FinishedRun, Incumbent, Published
from doctoragents_local.search.runs import Run


def summarize(
    run: Run,
    effort: Effort,
    state: State,
    performance: Performance,
    comparison: Comparison | None,
    warnings: Sequence[str],
    *,
    searched: bool,
) -> ReleaseSummary:
    """Return what a release says of itself. A run that `searched` is warned of a reused holdout."""
    search = SearchEffort(
        **dict(effort),
        steps=state.step,
        edits_tried=len(state.results),
        edits_accepted=sum(result.verdict == "accepted" for result in state.results),
    )
    looks, warnings = holdout_looks(run.store), list(warnings)
    if looks > 1 and searched:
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


def publish(
    finished: FinishedRun, report: dict[str, bytes], incumbent: Incumbent, objections: Sequence[str]
) -> Published:
    """Write the release with its `report`, and finish the run. With any `objections`, it is only staged."""
    run, number, reasons = finished.run, finished.number, list(objections)
    releases = Releases(run.folder)
    releases.add(number, report | _files(finished, incumbent))
    if not reasons and not releases.promote(number, instead_of=incumbent.number):
        reasons.append("Someone chose another release while this job ran.")
    if reasons:
        releases.stage(number)
    else:
        run.store.save(run.extract, live=run.number())  # lets the previous extract be deleted
    place = {"release": number, "path": releases.path(number), "live": not reasons, "staged_because": reasons}
    result = Published.model_validate(dict(finished.summary) | place)
    run.finish(result, None if reasons else pipeline_hash(finished.model.recipe.pipeline))
    return result


def _files(finished: FinishedRun, incumbent: Incumbent) -> dict[str, bytes]:
    """Return the release's files, with the reference statistics that later extracts are checked against."""
    run, model, recipe = finished.run, finished.model, finished.model.recipe
    live, readings = incumbent.live, incumbent.readings
    if readings is None or not live or live.recipe.profile != recipe.profile:
        readings = reference.typical(recipe.profile, run.inputs.everyone)
    errors = reference.Errors.of(recipe.outcome, finished.tested.cohort, finished.margin - model.shift)
    same_weights = live and live.recipe.ensemble == recipe.ensemble
    origin = Origin(
        job=run.job,
        run=run.number(),
        data=data_digest(run.extract),
        pipeline=pipeline_hash(recipe.pipeline),
        samples=finished.samples.cohort.height,
        # The number of samples when the ensemble's weights were last fitted.
        weighed=live.manifest.origin.weighed if live and same_weights else len(run.split.development),
    )
    stats = reference.ReferenceStats.of(run.inputs, readings, errors, live if run.job == "retrain" else None)
    more = {reference.FILE: stats.model_dump_json().encode()}
    return release_files(model, finished.runner, run.extract, finished.summary, origin, more)
