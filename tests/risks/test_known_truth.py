"""Every way to define an outcome gives the simulation's true risks, or stops and names the key."""

from dataclasses import replace
from itertools import product

import polars as pl
import pytest

from tests.risks.simulation import OFFSET, Design, predicted, run, simulate
from tests.support import edit_file

WAYS = (
    ("binary", "survival", "competing"),
    ("given", "derived"),
    ("first", "each", "landmark"),
    ("dropout", "register"),
)
QUICK = {"binary-derived-first-dropout", "survival-given-each-dropout", "competing-derived-landmark-register"}
DESIGNS = [
    pytest.param(design, id=str(design), marks=() if str(design) in QUICK else pytest.mark.slow)
    for seed, way in enumerate(product(*WAYS))
    for design in [Design(*way, seed=seed)]
]


def assert_true_risks(rows):
    """The mean has a standard error of about 0.011. The faults that this guards against are 0.05 to 0.25."""
    rows = rows.drop_nulls("prediction")
    assert rows["prediction"].mean() == pytest.approx(rows["truth"].mean(), abs=0.03)
    assert (rows["prediction"] - rows["truth"]).abs().mean() < 0.045


@pytest.mark.parametrize("design", DESIGNS)
def test_the_risk_is_the_true_one(tmp_path, design):
    subjects = simulate(tmp_path, design)
    if (design.labels, design.recorded) == ("derived", "register"):
        assert "complete = true" in run(tmp_path, "optimize", "--backend", "none", code=2)
        assert not (tmp_path / "dal.duckdb").exists()
        edit_file(tmp_path / "dal.toml", 'time = "flare"', 'time = "flare", complete = true')
    rows = predicted(tmp_path, subjects)
    assert_true_risks(rows)
    gone = (pl.col("ending") > 0) & (pl.col("futime") <= OFFSET) & (design.pick == "landmark")
    assert rows.select(pl.col("prediction").is_null() == gone).to_series().all()


@pytest.mark.parametrize("outcome", ["binary", pytest.param("competing", marks=pytest.mark.slow)])
@pytest.mark.parametrize("leaving", [1.0, pytest.param(-1.0, marks=pytest.mark.slow)])
def test_it_holds_where_dropping_out_depends_on_risk(tmp_path, outcome, leaving):
    design = replace(Design(outcome, "given"), leaving=leaving, subjects=6000)
    assert_true_risks(predicted(tmp_path, simulate(tmp_path, design)))
