"""What the study's database knows of a release: its search, and the nested validations of its data."""

import re

from doctoragents_local.data.store import Store, query
from doctoragents_local.report.evidence import ShownEdit, ShownStep, Story, Validation
from doctoragents_local.report.wording import point
from doctoragents_local.search.history import history
from doctoragents_local.search.results import Validated
from doctoragents_local.search.settings import Settings

HOLDOUT_USED = "The locked holdout took part, so let this result guide no choice about the model."
HOLDOUT_UNUSED = "The samples of the locked holdout took no part. --everyone includes them."
# An error can quote any record, and the memory log repeats errors.
_ERROR = re.compile(r"(: failed\.|^Failed \d+ times).*", re.M)


def story(store: Store, run: int) -> Story:
    """Return the steps and edits of a run's main search, without errors, which can quote a record."""
    with store.connect() as db:
        authors = db.execute(query("runs_authors"), [run]).fetchall()
    steps = [
        ShownStep(
            step=step.step,
            score=step.score,
            edits=[
                ShownEdit(
                    title=trial.edit.title,
                    stage=trial.edit.stage,
                    verdict=trial.verdict,
                    why=trial.edit.why,
                    detail="" if trial.verdict == "failed" else trial.detail,
                    diff=trial.diff,
                    repairs=trial.repairs,
                )
                for trial in step.trials
            ],
            memory=[(note.kind, _ERROR.sub(r"\1", note.text)) for note in step.memory],
        )
        for step in history(store, run, "main").steps
    ]
    return Story(
        models=[model for model, *_ in authors],
        calls=sum(calls for _, calls, _ in authors),
        tokens=sum(tokens for *_, tokens in authors),
        steps=steps,
    )


def nested(store: Store, run: int, *, holdout: bool) -> list[Validation]:
    """Return what `dal validate` found on the data of this run. `holdout` is whether the study has one."""
    with store.connect() as db:
        rows = db.execute(query("runs_validations"), [run]).fetchall()
    runs = [
        (Validated.model_validate_json(result), Settings.model_validate_json(how)) for result, how in rows
    ]
    return [
        Validation(
            kind="nested",
            title=f"run {result.search.run}, {settings.steps} steps, {result.search.model or 'no LLM'}",
            patients=f"{result.estimate.subjects:,}",
            metrics=result.metrics,
            folds=f"{', '.join(point(fold, result.metric) for fold in result.folds)}; "
            f"mean {point(result.mean, result.metric)}, SD {point(result.sd, result.metric)}",
            warnings=[HOLDOUT_USED if settings.everyone else HOLDOUT_UNUSED] if holdout else [],
        )
        for result, settings in runs
    ]
