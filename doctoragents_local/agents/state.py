"""All that a search carries from one step to the next. It is saved after each, so a run can resume."""

from typing import Any, Literal

from pydantic import BaseModel, model_validator

from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.trial import Verdict
from doctoragents_local.pipeline.pipeline import Pipeline, Stage


class Note(BaseModel):
    """An entry of the memory log."""

    step: int
    kind: Literal["advice", "note", "summary"]
    text: str


class TrialResult(BaseModel):
    """A trial, less its code."""

    step: int
    stage: Stage
    title: str
    verdict: Verdict
    why: str
    detail: str
    gain: float | None

    @model_validator(mode="before")
    @classmethod
    def _with_stage(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Add the stage to a result that was stored without one, whose title ends in its file's name."""
        if "stage" in stored:
            return stored
        return stored | {"stage": "model" if stored["title"].endswith("model.py") else "features"}

    def __str__(self) -> str:
        return f"Step {self.step}, {self.title}: {self.verdict}. {self.detail}"


class State(BaseModel):
    """A search's best pipeline, what it has tried, and the agents' memory."""

    pipeline: Pipeline
    ensemble: Ensemble | None = None  # the pipeline's
    weighed: int = 0  # the samples that its weights were fitted on
    step: int = -1  # the last one finished; step 0 gives the first pipeline
    ended: bool = False  # by the time limit. What was measured after that holds only for this pipeline
    tried: dict[str, str] = {}
    tries: int = 0
    results: list[TrialResult] = []
    advice: list[str] = []
    key_variables: list[str] = []
    offered: int = 0  # how far the variables have been offered in turn
    memory: list[Note] = []  # as the agents see it: a summary, then the notes since

    @property
    def stale(self) -> int:
        """The number of finished steps since the last accepted edit."""
        return self.step - max((r.step for r in self.results if r.verdict == "accepted"), default=0)
