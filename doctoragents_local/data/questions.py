"""Questions for the user, where data can be read in several ways that give different risks."""

from collections.abc import Mapping

import polars as pl

from doctoragents_local.data.config import Task
from doctoragents_local.data.incidence import cumulative_incidence

# Two risks differ if they are further apart than either of these.
RELATIVE, ABSOLUTE = 0.1, 0.03


def risk(endings: pl.Series, followup: pl.Series, task: Task) -> float:
    """The cumulative incidence by the horizon, among the samples that were followed at all."""
    rows = pl.DataFrame({"event": endings, "time": followup}).drop_nulls().filter(pl.col("time") > 0)
    if rows.is_empty():
        return 0.0
    event, time = rows.cast(pl.Float64).to_numpy().T
    return cumulative_incidence(event, time, round(task.horizon_span or float("inf"), 10))


def differ(*risks: float) -> bool:
    """Whether it matters which of these risks is the true one."""
    return max(risks) - min(risks) > min(RELATIVE * min(risks), ABSOLUTE)


def question(problem: str, readings: Mapping[str, float]) -> str:
    """A message that shows the risk under each reading. Each reading names the key that chooses it."""
    lines = (f"  {share:6.1%}  {reading}" for reading, share in readings.items())
    return "\n".join([f"{problem}\nThe risk depends on it. Choose a reading in dal.toml:", *lines])
