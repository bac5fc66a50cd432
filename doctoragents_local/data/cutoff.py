"""The last moment that an extract covers, where `as_of` does not say."""

import time
from collections.abc import Sequence
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from doctoragents_local.data.config import Task
from doctoragents_local.data.durations import DAY

PACE = 10  # the latest times of so many subjects show how closely such times follow each other
STRAY_GAP = 3  # times the span of those: a gap this wide parts a mistyped date from the real ones
SHORTEST_GAP = 7 * DAY
EXPECTED = 10  # outcomes. A stretch that should have had so many, and has none, is not in the register


def present(zone: str | None) -> float:
    """What the clock reads now in that zone, or else on this host, in a table's stored time steps."""
    now = datetime.fromtimestamp(time.time(), ZoneInfo(zone) if zone else None)
    return now.replace(tzinfo=UTC).timestamp()


def extract_end(task: Task, cohort: pl.DataFrame, others: Sequence[pl.DataFrame]) -> float:
    """The latest time in these tables of subjects and times, but for stray and future dates."""
    if task.as_of:
        return ((task.as_of - date(1970, 1, 1)).days + 1) * DAY - 1
    # A date in the future is a placeholder or a booking, unless the whole cohort was shifted there.
    now = time.time() if np.median(cohort["time"].to_numpy()) <= time.time() else np.inf
    rows = pl.concat(each.lazy().select("subject", "time") for each in (cohort, *others))
    latest = rows.filter(pl.col("time") <= now).group_by("subject").agg(pl.col("time").max())
    times = latest.collect(engine="streaming")["time"].sort(descending=True).to_numpy()
    return float(times[0 if task.time_unit else _strays(times)])


def _strays(times: np.ndarray) -> int:
    """How many of the subjects' latest times, latest first, stand apart from all the others.

    An end that is too early only costs the newest labels. One that is too late biases every risk.
    """
    most = max(3, len(times) // 100)
    pace = max(PACE, most)
    if len(times) < 2 * (most + pace):
        return 0
    widest = max(STRAY_GAP * (times[most] - times[most + pace]), SHORTEST_GAP)
    gaps = np.flatnonzero(times[:most] - times[1 : most + 1] > widest)
    return int(gaps[-1]) + 1 if len(gaps) else 0


def register_end(outcomes: pl.DataFrame, end: float) -> float:
    """The time up to which a register of outcomes is complete, which may lag behind the other tables."""
    times = outcomes.filter(pl.col("time") <= end).unique(("subject", "time"))["time"].to_numpy()
    if not len(times):
        return end
    last = float(times.max())
    lags = end - last > SHORTEST_GAP and (times > last - (end - last)).sum() >= EXPECTED
    return last if lags else end
