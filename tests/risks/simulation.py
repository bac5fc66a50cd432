"""A synthetic registry whose true risks are known, written in each way that defines an outcome."""

import json
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from click.testing import CliRunner

from doctoragents_local.cli import main

HORIZON, OFFSET, BETWEEN_VISITS, EXTRACT = 730, 200, 120, 2600  # days
ZERO = date(2010, 1, 1)


@dataclass(frozen=True)
class Design:
    outcome: str = "survival"  # or binary, or competing
    labels: str = "derived"  # or given
    pick: str = "first"  # or each, or landmark
    recorded: str = "dropout"  # outcomes go unrecorded after it; or register
    subjects: int = 2500
    leaving: float = 0  # the log hazard ratio of dropping out, for each SD of the marker
    seed: int = 0

    def __str__(self):
        return f"{self.outcome}-{self.labels}-{self.pick}-{self.recorded}"


def people(design):
    """Hazards are constant, so whoever is still at risk has the same `truth` at any time."""
    rng, count = np.random.default_rng(design.seed), design.subjects
    marker, frailty = rng.normal(size=(2, count))
    own = np.exp(0.8 * marker) / 2000
    other = np.exp(0.6 * frailty) / 1200 if design.outcome == "competing" else np.full(count, 1e-12)
    event, death, dropout = (
        np.ceil(rng.exponential(1 / rate)) for rate in (own, other, np.exp(design.leaving * marker) / 1100)
    )
    entry = rng.integers(0, 700, count)
    dropout = np.minimum(dropout, EXTRACT - entry)
    watched = dropout if design.recorded == "dropout" else EXTRACT - entry
    followup = np.minimum.reduce([event, death, watched])
    return pl.DataFrame(
        {
            "id": [f"S{at}" for at in range(count)],
            "entry": entry,
            "marker": marker.round(4),
            "age": (65 + 10 * frailty).round(),
            "ending": np.select([event == followup, death == followup], [1, 2], 0),
            "futime": followup,
            "last_visit": np.minimum(followup, dropout),
            "truth": own / (own + other) * (1 - np.exp(-(own + other) * HORIZON)),
        }
    )


def day(days):
    return pl.lit(ZERO) + pl.duration(days=(pl.col("entry") + days).cast(pl.Int64))


def simulate(folder, design):
    """Write the study. Gives each subject's true risk."""
    subjects, futime, ending = people(design), pl.col("futime"), pl.col("ending")
    visits = subjects.with_columns(since=pl.int_ranges(0, pl.col("last_visit").cast(int), BETWEEN_VISITS))
    visits = visits.explode("since").with_columns(visit=day(pl.col("since")))
    if design.pick == "each":  # but not of every visit, which would only take longer
        visits = visits.with_columns(counted=pl.col("since") % (3 * BETWEEN_VISITS) == 0)
    task, cohort = [f'horizon = "{HORIZON}d"'], []
    if design.outcome != "binary":
        task.append('outcome = "survival"')
    if design.labels == "derived":
        dates = {"flare": 1, "death_date": 2}
        columns = {name: pl.when(ending == code).then(day(futime)) for name, code in dates.items()}
        cohort.append('outcome = { time = "flare" }')
        if design.outcome == "competing":
            cohort.append('competing = { time = "death_date" }')
    elif design.outcome == "binary":
        left = futime - {"first": 0, "each": pl.col("since"), "landmark": OFFSET}[design.pick]
        label = pl.when(left > HORIZON).then(0).when(ending == 1).then(1)
        columns = {"label": label, "followup": left if design.pick == "each" else futime}
        cohort.append('followup = "followup"')
    else:  # as registries have it: from entry, on each of the subject's rows
        columns = {"label": ending, "followup": futime}
        cohort.append('followup = "followup"')
        if design.outcome == "competing":
            task.append('competing = ["2"]')
    cohort.append(
        {
            "first": 'index = { pick = "first" }',
            "each": 'index = { pick = "each" }\nwhere = { counted = "true" }',
            "landmark": f'index = {{ offset = "{OFFSET}d" }}',
        }[design.pick]
    )
    folder.mkdir(parents=True, exist_ok=True)
    kept = [name for name in ("id", "visit", "age", "marker", "counted") if name in visits]
    visits.select(*kept, **columns).write_csv(folder / "visits.csv")
    table = 'path = "visits.csv"\nsubject = "id"\ntime = "visit"'
    lines = ["[task]", *task, '[model]\nlearners = ["logistic"]', "[[events]]", table, 'columns = ["marker"]']
    (folder / "dal.toml").write_text("\n".join([*lines, "[cohort]", table, 'static = ["age"]', *cohort, ""]))
    return subjects


def run(folder, *args, code=0):
    """The command line, in this process. Gives its output, as an object with --json."""
    done = CliRunner().invoke(main, ["-C", str(folder), *map(str, args)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout) if "--json" in args and not code else done.output


def predicted(folder, subjects):
    """Train and predict. Gives each row with its subject's truth."""
    run(folder, "optimize", "--backend", "none", "--steps", 0)
    run(folder, "predict", "-o", folder / "risks.csv")
    return pl.read_csv(folder / "risks.csv", infer_schema_length=None).join(subjects, on="id")
