"""What a run hands to its release."""

from dataclasses import dataclass

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import FeatureTable, Model
from doctoragents_local.evaluation.splits import Rows
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release.manifest import Effort, Method, Performance, ReleaseSummary
from doctoragents_local.search.runs import Run


@dataclass(frozen=True)
class HeldOutPredictions:
    tested: Samples  # the holdout; or, in outer folds, every sample
    margin: Array  # from searches and fits that never saw these subjects
    folds: Rows | None  # each sample's outer fold; None for a holdout

    @property
    def method(self) -> Method:
        return "holdout" if self.folds is None else "outer_folds"


@dataclass(frozen=True)
class FinishedRun(HeldOutPredictions):
    number: int  # of the release
    run: Run
    runner: Runner
    samples: Samples  # every labelled one
    model: Model  # refitted on all of them
    summary: ReleaseSummary
    table: FeatureTable | None = None  # the samples' features, where the run has computed them


class Validated(Performance):
    """The estimate pools the folds. `mean` and `sd` are over the folds' own values, as the paper reports."""

    folds: list[float | None]
    mean: float | None
    sd: float | None
    search: Effort
    warnings: tuple[str, ...]
