"""A new model against the live release: what it gains, and whether it may take that one's place."""

from dataclasses import dataclass

import numpy as np

from doctoragents_local.checks.extract import ExtractCheck
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.cross_validation import CrossValidator
from doctoragents_local.evaluation.estimate import difference
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.runner import FunctionError
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.release.manifest import Comparison
from doctoragents_local.release.releases import Releases
from doctoragents_local.release.sealing import Unusable
from doctoragents_local.search.measure import measure
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.results import HeldOutPredictions, Incumbent
from doctoragents_local.search.runs import Run, held_out_margins

MATERIAL = 0.02  # the share of the metric that a refit must lose, beyond chance, to be held back
_QUESTION = ("task", "cohort")  # the tables of dal.toml that say what is predicted, and for whom
_NOT_THE_QUESTION = {"task metric", "task lookback", "cohort static"}


@dataclass(frozen=True)
class Challenge:
    """How a new model fared against the live release."""

    comparison: Comparison | None = None  # of two pipelines
    objections: tuple[str, ...] = ()  # to a changed pipeline's going live unasked
    refit_loss: str | None = None  # where the same pipeline does clearly worse than it did


def find_incumbent(run: Run) -> Incumbent:
    """Read the live release, and check the run's extract against that release's.

    Call this before the run stores its extract, which replaces the one that it is compared with.
    """
    if (number := Releases(run.folder).live()) is None:
        return Incumbent(None)
    try:
        live = LiveRelease.of(run.folder)
        if live.changed_keys(run.extract.config):
            return Incumbent(number, live)
        check = ExtractCheck.of(live, run.inputs)
        return Incumbent(number, live, tuple(check.problems()), check.readings)
    except (InputError, Unusable):
        return Incumbent(
            number, doubts=(f"It cannot be compared with release {number}, which cannot be read.",)
        )


def compare(
    plan: SearchPlan, incumbent: Incumbent, recipe: Recipe, held_out: HeldOutPredictions
) -> Challenge:
    """Compare a changed pipeline with the live one, or a refit with the live release's own fit."""
    live, config = incumbent.live, plan.run.extract.config
    if live is None:
        return Challenge()
    if recipe.pipeline != live.recipe.pipeline or live.changed_keys(config):
        plan.searcher.reporter.doing(f"Comparing with release {live.number}")
        comparison = _compare_pipelines(plan, live, recipe, held_out)
        return Challenge(comparison, tuple(objections(comparison, config.retrain.promote)))
    if incumbent.doubts:
        return Challenge()
    return Challenge(refit_loss=_refit_loss(plan.searcher.outcome, live, held_out))


def objections(comparison: Comparison | None, promote: str) -> list[str]:
    """Return why a changed pipeline must wait for approval, under dal.toml's rule to `promote` by."""
    if comparison is None:
        return [
            "It cannot be compared with the live release, which reads other data or predicts another thing."
        ]
    if promote == "manual":
        return ["The pipeline has changed."]
    # The development samples choose. Unseen ones can only veto, or the figure from them would be optimistic.
    gain, unseen = comparison.same_folds.value, comparison.unseen.high
    if gain is None or unseen is None or gain < 0 or unseen < 0:
        return ["The comparison shows a loss."]
    return []


def _compare_pipelines(
    plan: SearchPlan, live: LiveRelease, recipe: Recipe, held_out: HeldOutPredictions
) -> Comparison | None:
    """Refit the live pipeline and return the paired gains over it, or None where it cannot compete."""
    if not _answers_the_same_question(live, plan.run):
        return None
    refit = plan.for_incumbent(live)
    try:
        old = refit.search(None, refit.main_data)
        old_margin = measure(refit, old).margin
        in_folds = [_cross_validate(plan, each) for each in (recipe, old.recipe)]
    except (FunctionError, InputError):
        return None
    outcome, out_of_fold = plan.searcher.outcome, held_out.folds is not None
    return Comparison(
        live=live.number,
        unseen=difference(
            outcome, held_out.tested.cohort, held_out.margin, old_margin, out_of_fold=out_of_fold
        ),
        same_folds=difference(outcome, plan.main_data.samples.cohort, *in_folds, out_of_fold=True),
    )


def _answers_the_same_question(live: LiveRelease, run: Run) -> bool:
    """Whether the live release predicts this run's outcome, for its cohort and from columns that it has."""
    changed = set(live.changed_keys(run.extract.config)) - _NOT_THE_QUESTION
    static = {each.name for each in live.recipe.profile.variables if each.static}
    if any(key.startswith(_QUESTION) for key in changed) or static - set(run.inputs.samples.static.columns):
        return False
    then = live.recipe.outcome
    return run.inputs.outcome.model_copy(update={"metric": then.metric}).predicts_as(then)


def _cross_validate(plan: SearchPlan, recipe: Recipe) -> Array:
    """Return out-of-fold margins for the development samples, in folds that are the same for any recipe."""
    searcher, samples = plan.searcher, plan.main_data.samples
    validator = CrossValidator(
        searcher.runner, searcher.outcome, recipe.profile, samples, searcher.settings.seed, searching=False
    )
    return validator.score(recipe.pipeline).margin + searcher.outcome.shift(validator.target)


def _refit_loss(outcome: Outcome, live: LiveRelease, held_out: HeldOutPredictions) -> str | None:
    """Describe the loss, if a refit does clearly worse than the live release on the same unseen samples."""
    earlier = held_out_margins(live.store, live.manifest.origin.run)
    both = held_out.tested.cohort.with_row_index("at").join(earlier, on=KEY, maintain_order="left")
    if both.is_empty():
        return None
    margins = held_out.margin[both["at"].to_numpy()], np.array(both["margin"].to_list())
    gain = difference(outcome, both, *margins, out_of_fold=held_out.folds is not None)
    material = MATERIAL * abs(live.manifest.summary.estimate.value or 0)
    if gain.value is None or gain.high is None or gain.high >= 0 or gain.value > -material:
        return None
    return Notice(
        "worse",
        f"The refit is worse than release {live.number}. On the same unseen samples, "
        f"its gain in {outcome.metric} is negative: {gain}.",
    )
