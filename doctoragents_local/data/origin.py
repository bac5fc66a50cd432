"""The time from which a given `followup` counts, and what is left of it at each prediction."""

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.labels import endings
from doctoragents_local.data.questions import differ, question, risk

FEWEST, NEARLY_ALL = 3, 0.8  # of the subjects with several rows, those whose follow-up is the same on each
CAP = 0.98  # of the longest follow-up. From here it may be a cap, such as 365 or 366 days
READINGS = {
    "time": "from each row's own time",
    "entry": "from the subject's first row",
    "zero": "from time 0",
}


def remaining(rows: pl.DataFrame, every: pl.DataFrame, origin: str, config: Config) -> pl.DataFrame:
    """The rows with `followup` from their prediction time, and whether it was `over` by then."""
    task, index = config.task, config.cohort.index
    elapsed = pl.lit(task.span(index.offset) if index and index.offset else 0.0)
    if origin == "zero":
        elapsed = pl.col("time") / task.ticks
    elif origin == "entry":
        entries = every.group_by("subject").agg(entry=pl.col("time").min())
        entry = rows.join(entries, on="subject", how="left", maintain_order="left")["entry"]
        elapsed = (pl.col("time") - entry) / task.ticks
    left = (pl.col("followup") - elapsed).round(10)
    return rows.with_columns(
        followup=pl.when(elapsed == 0).then("followup").otherwise(left),
        over=((left < 0) | ((left == 0) & (elapsed > 0))).fill_null(False),
    )


def find_origin(rows: pl.DataFrame, every: pl.DataFrame, config: Config) -> tuple[str, tuple[str, ...]]:
    """Where follow-up counts from, and the question to ask if the table leaves that open."""
    if config.cohort.followup_from or not _repeated(every):
        return config.cohort.followup_from or "time", ()
    task, index = config.task, config.cohort.index
    # With one prediction for each subject, its follow-up may stand on all of their rows.
    one_each = index and index.pick == "first"
    origins = ["time", "entry"] if one_each or not _covers_visits(every, task.ticks) else ["entry"]
    if task.time_unit and (every["followup"] >= every["time"]).mean() >= NEARLY_ALL:  # type: ignore[operator]
        origins.append("zero")
    rows, risks = rows.drop_nulls("label"), {}
    for origin in origins:
        left = remaining(rows, every, origin, config)
        events = endings(left["label"], task.positive, task.competing)
        risks[f'followup_from = "{origin}"  in [cohort]: {READINGS[origin]}'] = risk(
            events, left["followup"], task
        )
    if not differ(*risks.values()):
        return origins[0], ()
    problem = f'From when does "{config.cohort.followup}" count? It is the same on each of a subject\'s rows.'
    return origins[0], (question(problem, risks),)


def _repeated(every: pl.DataFrame) -> bool:
    """Whether subjects have one follow-up at several times, as a time to an event cannot be."""
    followup = pl.col("followup")
    rows = every.drop_nulls(("time", "followup")).filter(followup < CAP * followup.max())
    subjects = rows.group_by("subject").agg(pl.col("time", "followup").n_unique()).filter(pl.col("time") > 1)
    same = int((subjects["followup"] == 1).sum())
    return same >= FEWEST and same >= NEARLY_ALL * subjects.height


def _covers_visits(every: pl.DataFrame, ticks: float) -> bool:
    """Whether follow-up lasts to nearly every subject's last row, as it does if it counts from the first."""
    time = pl.col("time")
    spans = every.group_by("subject").agg(pl.col("followup").max(), span=(time.max() - time.min()) / ticks)
    covered = spans.filter(pl.col("span") > 0).select((pl.col("followup") >= CAP * pl.col("span")).mean())
    return bool(covered.item() >= NEARLY_ALL)
