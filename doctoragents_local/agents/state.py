"""All that a search carries from one step to the next. It is saved after each, so a run can resume."""

from typing import Literal

from pydantic import BaseModel

from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.trial import Verdict
from doctoragents_local.pipeline.pipeline import Pipeline


class Note(BaseModel):
    step: int
    kind: Literal["advice", "note", "summary"]
    text: str


class TrialResult(BaseModel):
    """A trial, less its code."""

    step: int
    title: str
    verdict: Verdict
    why: str
    detail: str
    gain: float | None

    def __str__(self) -> str:
        return f"Step {self.step}, {self.title}: {self.verdict}. {self.detail}"


class State(BaseModel):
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
        """Finished steps since the last gain."""
        return self.step - max((r.step for r in self.results if r.verdict == "accepted"), default=0)
