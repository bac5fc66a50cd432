"""A column's name stays a name, and what training settled about a file is kept. The data is synthetic."""

import polars as pl
import pytest

from doctoragents_local import Study
from tests.risks.simulation import Design, run, simulate
from tests.support import edit_file, edit_table


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_that_polars_would_take_for_patterns(tmp_path, suffix):
    simulate(tmp_path, Design(labels="given", subjects=400))
    before = run(tmp_path, "check", "--json")
    names = {name: f"^{name}$" for name in ("id", "visit", "marker", "label", "followup")} | {"age": "^.*$"}
    visits = pl.read_csv(tmp_path / "visits.csv").with_columns(unread=1).rename(names | {"unread": "^x$"})
    getattr(visits, f"write_{suffix}")(tmp_path / f"visits.{suffix}")
    edit_file(tmp_path / "dal.toml", "[cohort]", '[cohort]\nlabel = "label"')
    for old, new in (names | {"visits.csv": f"visits.{suffix}"}).items():
        edit_file(tmp_path / "dal.toml", f'"{old}"', f'"{new}"')
    with Study.open(tmp_path) as study:
        assert study.check().labels == before["labels"]
        assert study.optimize(backend="none", steps=0).path.joinpath("report.html").exists()
        for data in (None, {f"visits.{suffix}": visits}):
            assert study.predictions(data, explain=True).table["prediction"].count() == 400
    assert Study.init([tmp_path / f"visits.{suffix}"], tmp_path / "draft").path.exists()


@pytest.mark.parametrize("order", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_release_keeps_the_date_order_and_decimal_mark_that_training_settled(tmp_path, order):
    simulate(tmp_path, Design(pick="landmark", subjects=400))
    dates, marker = pl.col("visit", "flare").str.to_date(), pl.col("marker")
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns(marker=marker.round(3) + 5))
    plain = pl.read_csv(tmp_path / "visits.csv", infer_schema=False)
    spelled = plain.with_columns(dates.dt.to_string(order), marker.str.replace(".", ",", literal=True))
    spelled.write_csv(tmp_path / "visits.csv", separator=";")
    one = {
        "id": ["new"],
        "visit": ["2012-04-03"],
        "age": ["60"],
        "marker": ["5.125"],
        "flare": ["2013-01-02"],
    }
    clear = pl.DataFrame(one)
    doubtful = clear.with_columns(dates.dt.to_string(order), marker=pl.lit("5,125"))
    with Study.open(tmp_path) as study:
        study.optimize(backend="none", steps=0)
        first, second = (study.predictions({"visits.csv": rows}).table for rows in (clear, doubtful))
    assert first["prediction"].count() == 1
    assert first.equals(second)
