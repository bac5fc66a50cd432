"""What a feature means, in words. Whatever writes a feature function also writes these."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline.specs import Statistic

_STATISTICS: dict[Statistic, str] = {
    "last": "latest value of",
    "first": "earliest value of",
    "mean": "mean of",
    "median": "median of",
    "min": "lowest value of",
    "max": "highest value of",
    "worst": "value furthest from the cohort's median of",
    "sum": "sum of",
    "sd": "standard deviation of",
    "slope": "least-squares slope over time of",
    "change": "change, from first to last reading, in",
    "change_per_time": "change per unit of time, from first to last reading, in",
    "count": "number of records of",
    "log_count": "logarithm of 1 + the number of records of",
    "time_since_last": "time, in {unit}, since the latest",
    "time_since_first": "time, in {unit}, since the first",
}


class Description(BaseModel):
    """One column of a feature function, in words."""

    model_config = ConfigDict(frozen=True)

    label: str  # the column's name
    words: str
    variables: tuple[str, ...]  # that it reads
    published: bool = False  # a construct of the formulary


def sentence(phrase: str) -> str:
    """Return the phrase with a capital and a full stop."""
    return f"{phrase[0].upper()}{phrase[1:]}."


def named(variable: Variable) -> str:
    """Return the variable's name in quotes, with its description and unit where it has them."""
    more = ", ".join(filter(None, (variable.description, variable.unit)))
    return f"“{variable.name}” ({more})" if more else f"“{variable.name}”"


def listed(variables: Iterable[Variable]) -> str:
    """Name the variables one after another."""
    return ", ".join(map(named, variables))


def summarised(statistic: Statistic, of: str, unit: str) -> str:
    """Word a statistic of something, as in `lowest value of “HR”`. `unit` is the study's unit of time."""
    return f"{_STATISTICS[statistic].format(unit=unit)} {of}"


def during(unit: str, within: float | None, before: float = 0) -> str:
    """Word a window, to follow a phrase. The whole record needs no words."""
    words = f" in the last {within:g} {unit}" if within else ""
    return f"{words} until {before:g} {unit} before the prediction" if before else words


def whether(variable: Variable, word: str, *, ever: bool = False) -> str:
    """Word the test of a variable for one of its values."""
    if variable.static:
        return f"whether {named(variable)} is “{word}”"
    return f"whether {named(variable)} was {'ever' if ever else 'most recently'} “{word}”"
