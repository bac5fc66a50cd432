"""External validation: a release's performance on labelled patients that it has not seen."""

import polars as pl

from doctoragents_local.checks.admission import TrainingReference, inspect
from doctoragents_local.data.samples import has_outcome
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.holdout import MIN_LOCKED
from doctoragents_local.evaluation.outcomes import Outcome, scoring_outcome
from doctoragents_local.jobs.options import Sampling, SharedIds
from doctoragents_local.notices import Notice
from doctoragents_local.prediction.risks import PredictionInput
from doctoragents_local.release.manifest import Performance
from doctoragents_local.report.external import keep_external
from doctoragents_local.report.scored import ScoredSamples


class Evaluated(Performance):
    """A release's performance on external data."""

    release: int
    warnings: list[Notice]


def evaluate(
    source: PredictionInput,
    shared_ids: SharedIds | None,
    sampling: Sampling | None,
) -> Evaluated:
    """Score the release on the labelled samples of new subjects, and keep the result for its report."""
    outcome, prevalence = _outcome(source, sampling), source.config.task.prevalence
    extract, samples = source.read(labelled=True)
    cohort = samples.cohort.filter(has_outcome(source.config))
    warnings = [f"The figures assume a prevalence of {prevalence}."] if sampling == "case-control" else []
    if unlabelled := samples.cohort.height - cohort.height:
        warnings.append(Notice("unlabelled", unlabelled, " samples have no usable label, and were left out."))
    cohort = _new_subjects(Store(source.folder), cohort, shared_ids, warnings)
    if cohort.is_empty():
        raise InputError(
            "No labelled patient is left to evaluate on. Give data with new patients and their labels."
        )
    samples = samples.take(cohort["sample"])
    # The figures are true of this extract, sound or not, so they are given.
    checked = inspect(TrainingReference.of(source.release), extract, samples)
    if doubted := checked.doubts["sample"].n_unique():
        warnings.insert(
            0, Notice("doubted", doubted, " samples were scored that  dal predict  would not give a risk.")
        )
    warnings[:0] = [
        f"THE EXTRACT LOOKS BROKEN, so the figures may mislead: {each}" for each in checked.faults
    ]
    subjects, what = outcome.rarer(outcome.target(cohort), cohort["group"])
    if subjects < MIN_LOCKED:
        warnings.append(
            Notice("few_outcomes", "Only ", subjects, f" subjects {what}, so these figures are unreliable.")
        )
    margin = source.release.model.margin(source.runner, samples)
    performance = Performance.of(outcome, cohort, margin, "external")
    result = Evaluated(
        **dict(performance),
        release=source.release.number,
        warnings=warnings + checked.warnings + source.warnings(samples),
    )
    try:
        keep_external(source, ScoredSamples(outcome, cohort, margin), performance, result.warnings)
    except OSError as error:
        result.warnings.append(
            Notice("not_kept", f"This result was not kept for the release's report: {error.strerror}.")
        )
    return result


def _outcome(source: PredictionInput, sampling: Sampling | None) -> Outcome:
    """Return the outcome to score by, which assumes the study's prevalence only for a case-control sample."""
    outcome = scoring_outcome(source.config, source.release.model.recipe.outcome)
    prevalence = source.config.task.prevalence
    if prevalence and not sampling:
        raise InputError(
            "This release was trained on a case-control sample. Say how the new patients were chosen:\n"
            "--sampling consecutive  or  --sampling case-control"
        )
    if sampling == "case-control" and not prevalence:
        raise InputError("--sampling case-control needs a release whose study gave `prevalence`.")
    if prevalence and sampling == "consecutive":
        outcome = outcome.model_copy(update={"prevalence": None})
    return outcome


def _new_subjects(
    store: Store, cohort: pl.DataFrame, shared_ids: SharedIds | None, warnings: list[str]
) -> pl.DataFrame:
    """Return the cohort without the subjects whom the study knows, and add to `warnings` what was done."""
    if not store.exists:
        warnings.append("The study's database is not here, so dal cannot check that these patients are new.")
    elif shared_ids != "other-patients":
        with store.connect() as db:
            known = db.sql(query("splits_read")).pl()["subject"]
        shared = cohort.filter(pl.col("subject").is_in(known.implode()))
        if shared.height and shared_ids is None:
            raise InputError(
                f"{shared['subject'].n_unique():,} subjects have the ID of someone in the study.\n"
                "If they are the same people, add  --shared-ids leave-out\n"
                "If another site merely uses the same IDs, add  --shared-ids other-patients"
            )
        if shared.height:
            warnings.append(
                Notice("shared", shared.height, " samples of subjects whom the study knows were left out.")
            )
            cohort = cohort.join(shared, on="sample", how="anti", maintain_order="left")
    return cohort
