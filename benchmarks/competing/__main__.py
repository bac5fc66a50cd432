"""python -m benchmarks.competing: runs each method on the same folds, and prints Markdown tables."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.competing.cohorts import COHORTS, Cohort
from benchmarks.competing.scores import brier, paired
from benchmarks.measure import measure
from benchmarks.runs import ONE_THREAD, ROOT, Bench, Result
from doctoragents_local.evaluation.metrics import Array

BOOSTS = ("boost-31", "boost-4")
ARMS = ("dal", "cox", *BOOSTS)
STUDY = """
[task]
outcome = "survival"
positive = "1"
competing = ["2"]
horizon = "{horizon}d"
time_unit = "days"

[cohort]
path = "cohort.csv"
followup = "followup"
static = {static}
"""


def run_dal(bench: Bench, cohort: Cohort) -> Result:
    """A study for each fold, in which that fold's outcomes are blank."""
    risks, cpu = np.zeros(len(cohort.event)), 0.0
    table = cohort.features.with_row_index("subject_id").with_columns(
        prediction_time=0, label=cohort.event, followup=cohort.time
    )
    settings = STUDY.format(horizon=cohort.horizon, static=json.dumps(cohort.features.columns))
    for held in (cohort.fold == each for each in range(cohort.fold.max() + 1)):
        with tempfile.TemporaryDirectory(dir=bench.out) as study:
            blank = table.filter(held).drop("label", "followup")
            pl.concat([table.filter(~held), blank], how="diagonal").write_csv(Path(study) / "cohort.csv")
            (Path(study) / "dal.toml").write_text(settings)
            answer = bench.call({"arm": "dal-start", "study": study, "tested": blank.height})
        risks[held], cpu = answer["predictions"], cpu + answer["cpu"]
    return {"risks": risks.tolist(), "cpu": cpu}


def run_peer(bench: Bench, cohort: Cohort, peer: str) -> Result:
    command = [
        bench.peers / "bin/python",
        "-P",
        Path(__file__).with_name("peers.py"),
        peer,
        str(cohort.horizon),
    ]
    with tempfile.TemporaryDirectory(dir=bench.out) as scratch:
        table = cohort.features.with_columns(event=cohort.event, duration=cohort.time, fold=cohort.fold)
        table.write_csv(Path(scratch) / "cohort.csv")
        cost = measure(command, Path(scratch), os.environ | ONE_THREAD)
        return {"risks": np.loadtxt(Path(scratch) / "risks.txt").tolist(), "cpu": cost["cpu"]}


def compared(name: str, score: Callable[[Array], Array], subjects: int) -> list[str]:
    """A row of a table. SurvivalBoost is shown at whichever of its settings scores best."""
    scores, intervals = paired(score, subjects)
    best = min(map(ARMS.index, BOOSTS), key=scores.__getitem__)
    differences = [
        "{:+.4f} ({:+.4f} to {:+.4f})".format(scores[0] - scores[peer], *intervals[peer])
        for peer in (1, best)
    ]
    return [f"`{name}`", *(f"{scores[each]:.4f}" for each in (0, 1, best)), *differences]


def rows(name: str, cohort: Cohort, results: list[Any]) -> dict[str, list[str]]:
    """The cohort's row in each table."""
    tested, fits = cohort.fold >= 0, cohort.fold.max() + 1
    risks, size = np.array([each["risks"] for each in results])[:, tested], tested.sum()
    event, time = cohort.event[tested], cohort.time[tested]
    found = {
        "brier": compared(name, lambda at: brier(risks[:, at], event[at], time[at], cohort.horizon), size),
        "cost": [
            f"`{name}`",
            *(f"{each:,}" for each in (size, *np.bincount(event[time <= cohort.horizon])[1:])),
            *(f"{each['cpu'] / fits:.1f}" for each in results[:3]),
        ],
    }
    if cohort.truth is not None:
        squares = (risks - cohort.truth[tested]) ** 2
        found["truth"] = compared(name, lambda at: np.sqrt(squares[:, at].mean(axis=1)), size)
    return found


METHODS = ["`dal`", "Cox", "SurvivalBoost"]
DIFFERENCES = ["`dal` less Cox", "`dal` less SurvivalBoost"]
HEADS = {
    "brier": ["Brier score", *METHODS, *DIFFERENCES],
    "truth": ["RMSE from the true risk", *METHODS, *DIFFERENCES],
    "cost": ["cohort", "tested", "outcomes", "competing events", *(f"{each}, CPU s" for each in METHODS)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "bench-results", help="where results are kept")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="the peers' environment")
    parser.add_argument("--redo", nargs="+", choices=ARMS, default=[], help="arms to run again")
    options = parser.parse_args()
    bench, found = Bench(Path(), options.out.absolute(), options.peers.absolute()), []
    bench.out.mkdir(parents=True, exist_ok=True)
    for name, read in COHORTS.items():
        cohort = read()
        for arm in options.redo:
            bench.path("competing", name, arm).unlink(missing_ok=True)
        for arm in ARMS:
            work = partial(run_dal, bench, cohort) if arm == "dal" else partial(run_peer, bench, cohort, arm)
            if not bench.once(work, "competing", name, arm):
                raise SystemExit(1)
        found.append(rows(name, cohort, [bench.result("competing", name, arm) for arm in ARMS]))
    for key, head in HEADS.items():
        for row in (head, ["---"] * len(head), *(each[key] for each in found if key in each)):
            print(f"| {' | '.join(row)} |")
        print()


if __name__ == "__main__":
    main()
