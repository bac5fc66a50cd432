"""`dal optimize`: search, measure on unseen subjects, compare with the live release, refit, and write."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from doctoragents_local.errors import DalError
from doctoragents_local.evaluation.holdout import record_look
from doctoragents_local.evaluation.model import Model
from doctoragents_local.release.manifest import Performance
from doctoragents_local.release.releases import Releases
from doctoragents_local.search.compare import compare, find_incumbent
from doctoragents_local.search.job import open_plan
from doctoragents_local.search.measure import measure
from doctoragents_local.search.options import SearchOptions
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.publish import publish, summarize
from doctoragents_local.search.results import FinishedRun, Incumbent, Published, Refused
from doctoragents_local.search.searcher import Found


def optimize(folder: Path, options: SearchOptions) -> Published:
    """Search for a pipeline and release it."""
    with open_plan("optimize", folder, options) as plan:
        incumbent = find_incumbent(plan.run)
        return release(plan, plan.search_main(), incumbent)


def release(
    plan: SearchPlan, found: Found, incumbent: Incumbent, *, refuse_a_worse_refit: bool = False
) -> Published:
    """Measure what a search found, compare it with the incumbent, refit it on everyone and write it."""
    run, searcher, samples = plan.run, plan.searcher, plan.run.inputs.samples
    runner, searched = searcher.runner, not plan.refits_only
    recipe, table = found.recipe, found.recipe.table(runner, samples, found.table)
    wait_for_refit = Model.begin(runner, recipe, samples, table)  # the sandbox fits during the next stages
    import_module("doctoragents_local.report.gather")  # slow, so while the sandbox works

    # Measure.
    held_out = measure(plan, replace(found, table=table))
    performance = Performance.of(searcher.outcome, held_out.tested.cohort, held_out.margin, held_out.method)

    # Compare.
    challenge = compare(plan, incumbent, recipe, held_out)
    if held_out.method == "holdout" and (searched or challenge.refit_loss or performance.useless):
        record_look(run.store, run.job, run.number())  # its figures could guide a choice
    warnings = [*searcher.warnings, *incumbent.doubts]
    objections = [*incumbent.doubts, *challenge.objections]
    if loss := challenge.refit_loss:
        if refuse_a_worse_refit:
            raise Refused([loss], "That release stays live. To stage the refit, run  dal retrain --accept")
        warnings.append(loss)
        objections.append(loss)
    if performance.useless:
        objections.append("It does no better than chance.")

    # Refit.
    searcher.reporter.doing("Refitting on everyone")
    model = wait_for_refit()

    # Write.
    effort, number = run.effort(searcher.llm), Releases(run.folder).next_number()
    summary = summarize(
        run, effort, found.state, performance, challenge.comparison, warnings, searched=searched
    )
    searcher.reporter.doing("Writing the release")
    predictions = held_out.tested, held_out.margin, held_out.folds
    finished = FinishedRun(*predictions, number, run, runner, samples, model, summary, table)
    finished, report = _with_report(finished)
    return publish(finished, report, incumbent, objections)


def _with_report(finished: FinishedRun) -> tuple[FinishedRun, dict[str, bytes]]:
    """Draw the report's files. If that fails, the run gets a warning and is released without them."""
    from doctoragents_local.report.gather import report_files  # slow to import

    try:
        return finished, report_files(finished)
    except DalError as error:
        warnings = (*finished.summary.warnings, f"The report could not be written: {error}")
        return replace(finished, summary=finished.summary.model_copy(update={"warnings": warnings})), {}
