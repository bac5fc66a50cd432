import polars as pl
import pytest

from doctoragents_local.data import samples
from tests.trajectory.support import Spy, run


@pytest.mark.parametrize("future", [1, 3])
def test_a_record_whose_time_has_not_come_is_not_read(learned, future, monkeypatch):
    monkeypatch.setattr(samples, "SHIFTED_COHORT", float("inf"))  # or 2200 passes for de-identified time
    cohort = pl.read_csv(learned / "cohort.csv", infer_schema=False).head(3)
    time = pl.col("prediction_time")
    later = pl.when(pl.int_range(3) < future).then("2200" + time.str.slice(4)).otherwise(time)
    data = {"cohort.csv": cohort.with_columns(prediction_time=later)}
    result = run(learned, "predictions", data, llm=(llm := Spy()))
    blank = [row < future for row in range(3)]
    assert result.table["prediction"].is_null().to_list() == blank
    assert result.table["note"].is_not_null().to_list() == blank
    assert bool(llm.requests) == (future < 3)
    assert f"{future} of 3 rows have no prediction" in " ".join(result.facts.warnings)
