"""evidence.json: the aggregates that a release's report is written from. It holds no more than the page."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ValidationInfo

from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.trial import Verdict


def _rewritten(text: str, info: ValidationInfo) -> str:
    return str(info.context(text)) if info.context else text


Quoted = Annotated[str, AfterValidator(_rewritten)]  # may hold words from a record, and is redacted
Numbers = list[float | None]


class Line(BaseModel):
    """A curve, with its confidence band."""

    label: str
    x: Numbers
    y: Numbers
    low: Numbers = []  # the 95% interval, where there is one
    high: Numbers = []
    points: bool = False  # whether nothing is known between them

    @classmethod
    def of(cls, label: str, x: Array, *band: Array) -> Self:
        """Make a line from `x`, `y` and perhaps the band's ends, rounded to four digits."""
        rounded = ([float(f"{v:.4g}") if np.isfinite(v) else None for v in each] for each in (x, *band))
        return cls.model_validate(
            {"label": label, **dict(zip(("x", "y", "low", "high"), rounded, strict=False))}
        )


class ShownTable(BaseModel):
    head: list[str]
    rows: list[list[str]]


class Contest(BaseModel):
    """The model against a baseline, on the samples that both predict."""

    kind: str
    samples: str
    everyone: bool
    metrics: dict[str, tuple[Interval, Interval, Interval]]  # the model's, the baseline's, and the difference


class Accuracy(BaseModel):
    metrics: dict[str, Interval] = {}  # beyond those of the release's summary
    prevalence: float | None = None
    pooled: bool = False  # whether the curves of a risk are drawn from pools of subjects
    # The model of who stays under follow-up, from which the weights come. None: nobody is censored.
    censoring: Literal["Kaplan-Meier", "Cox"] | None = None
    contests: list[Contest] = []
    plots: dict[str, list[Line]] = {}
    tables: dict[str, ShownTable] = {}


class Stage(BaseModel):
    """A box of the participant flow."""

    title: str
    lines: list[str]
    left_out: list[str] = []  # on the way to the next


class People(BaseModel):
    patients: str
    outcomes: list[str]
    flow: list[Stage]
    split: list[Stage]
    characteristics: ShownTable
    missing: ShownTable
    sides: ShownTable | None  # development against holdout
    variables: int
    described: int
    static: list[str]
    needed: int  # by Riley's criteria
    parameters: int
    r2: float


class Grade(BaseModel):
    grade: str
    reason: str


class Feature(BaseModel):
    rank: int
    label: Quoted
    function: Quoted
    words: Quoted
    why: Quoted
    code: Quoted
    built_in: bool
    size: float  # mean absolute SHAP value
    share: float
    coverage: str
    direction: float | None  # the rank correlation of its values with its contributions
    absence: float | None  # what it contributes where it is missing, less what it does elsewhere
    dots: list[tuple[float, float | None]]  # the median contribution and rank of value in each pool


class Drivers(BaseModel):
    samples: int
    scale: str
    shown_class: str
    members: list[tuple[Quoted, Quoted, float, bool]]  # name, purpose, weight, whether its values are exact
    ranked: list[tuple[Quoted, Quoted, float]]  # every column: its label, function and size
    features: list[Feature]


class ShownEdit(BaseModel):
    title: Quoted
    stage: str
    verdict: Verdict
    why: Quoted
    detail: str
    diff: Quoted
    repairs: int


class ShownStep(BaseModel):
    step: int
    score: float
    edits: list[ShownEdit]
    memory: list[tuple[str, Quoted]]


class Story(BaseModel):
    models: list[str]  # the LLMs that answered
    calls: int
    tokens: int
    steps: list[ShownStep]


class Validation(BaseModel):
    kind: Literal["nested", "external"]
    title: str
    patients: str
    metrics: dict[str, Interval]
    folds: str = ""
    warnings: list[str]
    accuracy: Accuracy = Accuracy()


class Instability(BaseModel):
    refits: int
    same_data: bool
    mean: float  # absolute difference from the release's prediction
    most: float  # its 95th percentile
    band: Line


class FeatureGrades(BaseModel):
    """Model-labelled. Nothing in a search reads it."""

    model: str
    same_as_author: bool
    tokens: int
    grades: list[Grade | None]  # for each of the drivers' features; None where no valid reply came
    share: float  # in the top two grades, of those graded


class Evidence(BaseModel):
    """All that a report shows, beyond the release's manifest."""

    study: str
    release: int
    written: str
    warnings: list[Quoted]
    subgroup_warnings: list[Quoted] = []  # of names in dal.toml that are unknown
    accuracy: Accuracy
    subgroup_names: tuple[str, ...]
    subgroups: ShownTable | None
    people: People
    drivers: Drivers
    story: Story
    sources: dict[str, Quoted]
    nested: list[Validation] = []
    instability: Instability | None = None
    judgement: FeatureGrades | None = None


def requoted(evidence: Evidence, rewrite: Callable[[str], str]) -> Evidence:
    """Return the evidence with `rewrite` applied to every quoted text."""
    return Evidence.model_validate(evidence.model_dump(), context=rewrite)
