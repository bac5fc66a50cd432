"""What a night of `retrain` reports, also in status.json: its outcome, and prospective performance."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from doctoragents_local.checks.changes import Changes
from doctoragents_local.checks.drift import Drift
from doctoragents_local.checks.extract import JUDGED
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.data.store import query
from doctoragents_local.errors import HeldBack
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.files import write_private
from doctoragents_local.llm.protocol import LLMError
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.release.manifest import Performance
from doctoragents_local.release.releases import Releases
from doctoragents_local.release.sealing import Unusable
from doctoragents_local.search.results import Published, Refused

FILE = "status.json"


class RetrainResult(BaseModel):
    """How a night went, for monitoring. It holds no patient's value."""

    status: Literal["running", "unchanged", "live", "staged", "held_back", "failed"] = "running"
    time: str = ""
    reasons: list[str] = []  # why it was held back, staged or failed
    live: int | None = None
    staged: int | None = None  # perhaps by an earlier job
    changes: Changes | None = None
    new_outcomes: Performance | None = None  # of the release that was live, on outcomes since its training
    prospective: Performance | None = None  # those of every night since `optimize`, pooled
    drift: Drift | None = None
    refit: Published | None = None
    refined: Published | None = None  # a changed pipeline
    holdout_looks: int | None = None
    pruned: list[int] = []
    pool_entries: int | None = None  # added to the experience pool, where there is one

    @property
    def published(self) -> list[Published]:
        """The releases that the night has made."""
        return [each for each in (self.refit, self.refined) if each]

    def fail(self, error: BaseException) -> None:
        """Record what ended the night. A message that may quote a cell goes to standard error alone."""
        self.status = "held_back" if isinstance(error, HeldBack) else "failed"
        if isinstance(error, Refused):
            self.reasons = error.reasons
        elif isinstance(error, HeldBack):
            self.reasons = [
                "The extract cannot be read or trained on, or has a likely leak: dal check says why."
            ]
        elif isinstance(error, LLMError | OSError | Unusable):
            self.reasons = [str(error)]
        else:
            self.reasons = [f"{type(error).__name__}: see the job's standard error."]

    def save(self, folder: Path) -> None:
        """Write status.json, with the time and the releases that are live and staged now."""
        releases = Releases(folder)
        self.live, self.staged = releases.live(), releases.staged()
        self.time = datetime.now(UTC).isoformat(timespec="seconds")
        write_private(folder / FILE, self.model_dump_json(indent=1).encode())


def prospective_performance(outcome: Outcome, cohort: pl.DataFrame, margin: Array) -> Performance | None:
    """Score these margins. Return None for one class, or for so few that it would give outcomes away."""
    if cohort["subject"].n_unique() < JUDGED or not outcome.rarer(outcome.target(cohort), cohort["group"])[0]:
        return None
    return Performance.of(outcome, cohort, margin, "prospective")


def pooled_performance(live: LiveRelease, inputs: Inputs) -> Performance | None:
    """Score what each night's live release predicted for that night's new outcomes, since `optimize`."""
    with live.store.connect() as db:
        predicted = db.sql(query("predictions_prospective"), params=[live.lineage[0]]).pl()
    cohort = inputs.samples.cohort.join(predicted, on=KEY, maintain_order="left")
    return prospective_performance(inputs.outcome, cohort, np.array(cohort["margin"].to_list()))
