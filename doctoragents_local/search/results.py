"""What the stages of a run hand to each other, and what the run returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from doctoragents_local.data.samples import Samples
from doctoragents_local.errors import HeldBack
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import FeatureTable, Model
from doctoragents_local.evaluation.splits import Rows
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.release.manifest import Effort, Method, Performance, ReleaseSummary
from doctoragents_local.search.runs import Run


@dataclass(frozen=True)
class Incumbent:
    """What a new release would replace."""

    number: int | None  # None: there is no live release
    live: LiveRelease | None = None  # None: it cannot be read
    doubts: tuple[str, ...] = ()  # about the data, which a person must settle
    readings: pl.DataFrame | None = None  # of the data, under its profile


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predictions from searches and fits that never saw these subjects."""

    tested: Samples  # the holdout; or, in outer folds, every sample
    margin: Array
    folds: Rows | None  # each sample's outer fold; None for a holdout

    @property
    def method(self) -> Method:
        """How the subjects were kept from the search."""
        return "holdout" if self.folds is None else "outer_folds"


@dataclass(frozen=True)
class FinishedRun(HeldOutPredictions):
    """All that a release and its report are written from."""

    number: int  # of the release
    run: Run
    runner: Runner
    samples: Samples  # every labelled one
    model: Model  # refitted on all of them
    summary: ReleaseSummary
    table: FeatureTable | None = None  # the samples' features, where the run has computed them


class Published(ReleaseSummary):
    """A new release: its figures, its folder, and whether it went live."""

    release: int
    path: Path
    live: bool  # or else staged
    staged_because: tuple[str, ...]


class Validated(Performance):
    """The estimate pools the folds. `mean` and `sd` are over the folds' own values, as the paper reports."""

    folds: list[float | None]
    mean: float | None
    sd: float | None
    search: Effort
    warnings: tuple[str, ...]


class Refused(HeldBack):
    """The extract or the refit failed a check. The `reasons` quote no patient, so they can go on record."""

    def __init__(self, reasons: Sequence[str], remedy: str) -> None:
        super().__init__("\n".join([*reasons, remedy]))
        self.reasons = list(reasons)
