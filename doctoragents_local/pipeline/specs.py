"""The temporal vocabulary: features that an LLM can ask for without writing code.

Windows are in `ago`: `within` is the far end (None: the whole record) and `before` the near end.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from doctoragents_local.data.durations import SECONDS
from doctoragents_local.data.profile import Profile

Statistic = Literal[
    "last",
    "first",
    "mean",
    "median",
    "min",
    "max",
    "worst",
    "sum",
    "sd",
    "slope",
    "change",
    "change_per_time",
    "count",
    "log_count",
    "time_since_last",
    "time_since_first",
]
Operator = Literal["ratio", "difference", "product"]
Side = Literal["above", "below"]


class _Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Term(_Spec):
    """One number for each sample. Of a static variable it is the value itself."""

    variable: str
    statistic: Statistic
    within: float | None = None
    before: float = 0


class Summary(_Spec):
    kind: Literal["summary"]
    variable: str
    statistic: Statistic
    within: float | None = None
    before: float = 0
    cap: float | None = None


class Beyond(_Spec):
    """Time spent, or the share of readings, strictly beyond a threshold."""

    kind: Literal["beyond"]
    variable: str
    side: Side
    threshold: float
    measure: Literal["time", "share"]
    within: float | None = None
    before: float = 0


class Paired(_Spec):
    """Each reading against the latest reading of another variable, at most `apart` earlier."""

    kind: Literal["paired"]
    variable: str
    operator: Operator
    other: str
    apart: float | None
    statistic: Literal["last", "mean", "min", "max", "slope"]
    within: float | None = None
    before: float = 0


class Category(_Spec):
    """Whether a variable was, at last or ever, this word or number."""

    kind: Literal["category"]
    variable: str
    equals: str = Field(max_length=80)
    when: Literal["last", "ever"]
    within: float | None = None
    before: float = 0


class Combination(_Spec):
    kind: Literal["combination"]
    left: Term
    operator: Operator
    right: Term


class Rule(_Spec):
    variable: str
    statistic: Statistic
    side: Side
    threshold: float
    points: int = Field(ge=-4, le=4)


class Points(_Spec):
    """A clinical score. A rule whose variable is missing gives no points."""

    kind: Literal["points"]
    rules: list[Rule] = Field(min_length=2, max_length=12)
    within: float | None = None


Feature = Summary | Beyond | Paired | Category | Combination | Points


_HOURS = (1, 2, 3, 4, 6, 8, 12, 24, 36, 48, 72)
_DAYS = (5, 7, 14, 30, 60, 90, 180, 365, 730, 1095, 1825, 3650, 7300)


def windows(profile: Profile) -> list[float]:
    """Return the lengths of window that suit a study: round figures, up to its whole span."""
    unit = next(seconds for name, seconds in SECONDS.items() if name == profile.unit)
    ladder = [float(f"{hours * 3600 / unit:.4g}") for hours in (*_HOURS, *(24 * days for days in _DAYS))]
    fitting = [length for length in ladder if profile.span / 400 <= length <= profile.span * 1.1]
    return [int(length) if length.is_integer() else length for length in fitting or ladder[:1]]
