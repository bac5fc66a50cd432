"""Tries one edit on the best pipeline so far."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ConfigDict

from doctoragents_local.evaluation.acceptance import PROMISING
from doctoragents_local.evaluation.cross_validation import CrossValidator, Score
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.pipeline import Edit, Pipeline
from doctoragents_local.pipeline.runner import FunctionError
from doctoragents_local.pipeline.source import SourceError

Verdict = Literal["accepted", "rejected", "screened", "outranked", "failed", "repeat"]

FINALISTS = 3  # of the functions that one stage would add to features.py, so many are fitted


class Trial(BaseModel):
    """An edit, and how it fared."""

    model_config = ConfigDict(frozen=True)

    edit: Edit
    verdict: Verdict
    detail: str  # why, in words and with figures from cross-validation
    gain: float | None = None
    z: float | None = None
    diff: str = ""
    repairs: int = 0

    def __str__(self) -> str:
        return f"{self.edit.title}: {self.verdict}. {self.detail}"


class EditSelector:
    """Holds the best pipeline, and what has been tried on the way to it."""

    def __init__(self, validator: CrossValidator, best: Pipeline, tried: dict[str, str], tries: int) -> None:
        self.validator, self.best = validator, best
        self.tried = dict(tried)  # each edit's fingerprint, and how it ended
        self.tries = tries  # edits that were tested against the labels
        self.score: Score = validator.score(best)
        validator.runner.prove(best)

    def shortlist(self, edits: Sequence[Edit]) -> tuple[list[Edit], list[Trial]]:
        """Return the edits to run, most promising first, and trials of new features that were outranked."""
        promise: dict[Edit, float] = {}
        seen = set(self.tried)
        for edit in edits:
            with suppress(SourceError, FunctionError):  # `run` reports these, and repeats
                placed, candidate, fingerprint = self._apply(edit)
                if (
                    fingerprint not in seen
                    and (z := self._promise(placed, candidate)) is not None
                    and z >= PROMISING
                ):
                    promise[edit] = z
                    seen.add(fingerprint)
        ranked = sorted(promise, key=promise.__getitem__, reverse=True)
        # These were never fitted, so they may be proposed again.
        detail = "Promising (z {:.1f}), but others were more so."
        outranked = [
            Trial(edit=e, verdict="outranked", detail=detail.format(promise[e])) for e in ranked[FINALISTS:]
        ]
        self.tries += len(outranked)
        return ranked[:FINALISTS] + [edit for edit in edits if edit not in promise], outranked

    def run(self, edit: Edit) -> Trial:
        """Screen and cross-validate an edit. If it is accepted, the edited pipeline becomes the best."""
        try:
            edit, candidate, fingerprint = self._apply(edit)
        except SourceError as error:
            return Trial(edit=edit, verdict="failed", detail=str(error))
        if fingerprint in self.tried:
            return Trial(
                edit=edit, verdict="repeat", detail=f"Not run again; it was {self.tried[fingerprint]}."
            )
        diff = self.best.diff(candidate)
        try:
            z = self._promise(edit, candidate)
            if z is not None and z < PROMISING:
                self.tries += 1
                detail = f"Too weakly associated with the residuals (z {z:.2f}, needs {PROMISING})."
                trial = Trial(edit=edit, verdict="screened", detail=detail)
            else:
                trial = self._race(edit, candidate)
        except FunctionError as error:
            detail = error.reason if error.name == edit.name else str(error)
            trial = Trial(edit=edit, verdict="failed", detail=detail)
        self.tried[fingerprint] = trial.verdict
        return trial.model_copy(update={"diff": diff})

    def _apply(self, edit: Edit) -> tuple[Edit, Pipeline, str]:
        edit = self.best.placed(edit)
        candidate = self.best.edited(edit)
        return edit, candidate, candidate.fingerprint(edit)

    def _promise(self, edit: Edit, candidate: Pipeline) -> float | None:
        """The largest z of an added function's features against the residuals. This fits no model."""
        if edit.stage != "features" or edit.action != "add":
            return None
        new = self.validator.features.parts(candidate)[edit.name]
        if all(column.n_unique() == 1 for column in new.get_columns()):
            raise FunctionError(
                "features", edit.name, "Its features are missing or the same for every sample."
            )
        if edit.form == "code":  # its author should hear of a fault, even if the features are weak
            self.validator.features.check(candidate)
        return float(self.validator.association(self.score, new).max())

    def _race(self, edit: Edit, candidate: Pipeline) -> Trial:
        comparison, score = self.validator.compare(self.best, candidate, self.tries + 1)
        self.tries += 1
        detail = (
            f"{self.validator.outcome.metric} gain {comparison.gain:+.4f}, "
            f"z {comparison.z:.1f} (needs {comparison.needed:.1f})."
        )
        ranks = [i for i, column in enumerate(score.importance, 1) if column_parts(column)[0] == edit.name]
        if edit.stage == "features" and ranks:
            detail += f" Its best feature ranks {ranks[0]} of {len(score.importance)} by SHAP."
        if comparison.accepted:
            self.best, self.score = candidate, score
            self.validator.runner.prove(candidate)
        verdict: Verdict = "accepted" if comparison.accepted else "rejected"
        return Trial(edit=edit, verdict=verdict, detail=detail, gain=comparison.gain, z=comparison.z)
