"""manifest.json: what a release is, how well it did, and the hashes of its files."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, computed_field

from doctoragents_local.data.config import Config
from doctoragents_local.evaluation.ensemble import Ensemble
from doctoragents_local.evaluation.estimate import Interval, intervals
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import AnyOutcome, Outcome
from doctoragents_local.notices import Notice, NoticeRecord
from doctoragents_local.pipeline.descriptions import Description
from doctoragents_local.pipeline.pipeline import Stage

FORMAT = 2
_LIBRARIES = "cloudpickle doctoragents-local lightgbm numpy pandas polars pyarrow scikit-learn scipy"
CHANCE = {"auroc": 0.5, "concordance": 0.5, "r2": 0.0}  # what a model scores that knows nothing

Method = Literal["holdout", "outer_folds", "external", "prospective"]


class Estimate(Interval):
    """A metric's value and 95% interval, with how and on how many it was measured."""

    method: Method
    samples: int
    subjects: int


class Performance(BaseModel):
    """A model's metrics on subjects that it was not fitted on."""

    model_config = ConfigDict(frozen=True)

    metric: str
    estimate: Estimate  # of that metric
    metrics: dict[str, Interval]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def chance(self) -> str | None:
        """A warning if the interval reaches down to chance, or else None."""
        name, found = self._against_chance
        if found.low is None or found.low > CHANCE[name]:
            return None
        verdict = "is no better than chance" if self.useless else "may be no better than chance"
        title = "R²" if name == "r2" else name.upper()
        return f"This model {verdict}: its {title} is {found}, and chance gives {CHANCE[name]:g}."

    @property
    def useless(self) -> bool:
        """Whether the estimate itself, and not only its interval, is no better than chance."""
        name, found = self._against_chance
        return found.value is not None and found.value <= CHANCE[name]

    @property
    def _against_chance(self) -> tuple[str, Interval]:
        """The study's metric or, where chance has no fixed value in that, the nearest in which it has."""
        name = next(name for name in (self.metric, *CHANCE) if name in CHANCE and name in self.metrics)
        return name, self.metrics[name]

    @staticmethod
    def of(outcome: Outcome, cohort: pl.DataFrame, margin: Array, method: Method) -> "Performance":
        """Score held-out margins against the cohort's outcomes, with bootstrap intervals."""
        target = outcome.informed(outcome.target(cohort), margin)
        metrics = intervals(
            outcome.metrics(target, margin),
            cohort["group"],
            out_of_fold=method == "outer_folds",
            fixed=outcome.fixed_classes(target),
        )
        size = {"samples": cohort.height, "subjects": cohort["subject"].n_unique()}
        estimate = Estimate(**dict(metrics[outcome.metric]), method=method, **size)
        return Performance(metric=outcome.metric, estimate=estimate, metrics=metrics)


class Effort(BaseModel):
    """What a run asked of the LLM."""

    model_config = ConfigDict(frozen=True)

    run: int
    backend: str  # "none" whenever no LLM was asked
    model: str | None
    llm_calls: int
    llm_calls_lost: int  # cut off, empty or invalid
    llm_tokens: int


class SearchEffort(Effort):
    """How the pipeline was found."""

    steps: int
    edits_tried: int
    edits_accepted: int


class Comparison(BaseModel):
    """What a changed pipeline gains over the live one in the study's metric, with both refitted."""

    model_config = ConfigDict(frozen=True)

    live: int
    unseen: Interval  # on outcomes that neither search saw: the holdout, or outer folds
    same_folds: Interval  # on the development samples. It flatters the pipeline that was searched on more


class ReleaseSummary(Performance):
    """What `optimize` reports. The figures describe the pipeline before its final refit on everyone."""

    search: SearchEffort
    holdout_looks: int = 0  # how often its figures could guide a choice, this run's included
    comparison: Comparison | None = None
    warnings: tuple[Notice, ...]


class Origin(BaseModel):
    """The run, the data and the source that a release came from."""

    model_config = ConfigDict(frozen=True)

    job: str
    run: int
    data: str  # a hash of the data and of what dal.toml says it means
    pipeline: str  # a hash of the source
    samples: int  # that it was trained on
    weighed: int  # the development samples there were when the ensemble's weights were fitted


class Manifest(BaseModel):
    """The manifest of a tabular release."""

    model_config = ConfigDict(frozen=True)

    format: int
    created: str
    libraries: dict[str, str]
    hashes: dict[str, str]  # SHA-256 of every other file that prediction reads
    origin: Origin
    summary: ReleaseSummary
    config: Config
    outcome: AnyOutcome
    ensemble: Ensemble
    shift: float
    columns: tuple[str, ...]
    coded: list[tuple[Stage, str]]
    pinned: list[str]
    descriptions: dict[str, tuple[Description, ...]] = {}
    settled: list[dict[str, str]] = []  # for the cohort and each event table: see `Table.settled`
    notices: tuple[NoticeRecord, ...] = ()  # the summary's warnings in parts, for the report

    def typed_summary(self) -> ReleaseSummary:
        """Return the summary with its warnings' codes and counts, if the release kept them."""
        warnings = tuple(Notice(each.code, *each.parts) for each in self.notices)
        return self.summary.model_copy(update={"warnings": warnings or self.summary.warnings})

    def changed_libraries(self) -> list[str]:
        """Describe each library whose version differs from the one that the release was made with."""
        now = libraries()
        return [
            f"{name} {now[name]} (was {was})"
            for name in now
            if (was := self.libraries.get(name)) != now[name]
        ]


@cache
def libraries() -> dict[str, str]:
    """Return the installed versions of Python and of the libraries that predictions depend on."""
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES.split()}}
