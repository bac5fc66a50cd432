"""What a run hands to its release."""

from dataclasses import dataclass

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Model
from doctoragents_local.evaluation.splits import Rows
from doctoragents_local.jobs.runs import Run
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release.manifest import Method, Summary


@dataclass(frozen=True)
class Measured:
    tested: Samples  # the holdout; or, in outer folds, every sample
    margin: Array  # from searches and fits that never saw these subjects
    folds: Rows | None  # each sample's outer fold; None for a holdout

    @property
    def method(self) -> Method:
        return "holdout" if self.folds is None else "outer_folds"


@dataclass(frozen=True)
class Built(Measured):
    number: int  # of the release
    run: Run
    runner: Runner
    samples: Samples  # every labelled one
    model: Model  # refitted on all of them
    summary: Summary
