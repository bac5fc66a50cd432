import io
import shutil

import pandas as pd
import polars as pl
import pytest

from doctoragents_local import DalError, DataWarning, InputError, Study
from doctoragents_local.pipeline import runner
from tests.support import dal, dal_here, dal_here_json, edit_file, edit_table, snapshot, write_study


def test_every_row_in_order_from_the_release_and_new_data_alone(released, tmp_path):
    new = write_study(tmp_path / "new", subjects=30, seed=1)
    extra = pl.DataFrame({"subject_id": ["007", "=1+1", "P0003"], "prediction_time": ["48.0", "-1", "48"]})
    cohort = pl.read_csv(new / "cohort.csv", infer_schema=False).drop("label").reverse()
    cohort = pl.concat([cohort, extra], how="diagonal")
    cohort.write_csv(new / "cohort.csv")
    for name in ("dal.toml", "dal.duckdb", "cohort.csv", "events.csv"):
        (released / name).unlink()
    done = dal(released, "predict", "--data", new)
    table = pl.read_csv(io.StringIO(done.stdout), infer_schema=False)
    assert table.columns == ["subject_id", "prediction_time", "prediction", "note"]
    assert table["subject_id"].to_list() == cohort["subject_id"].replace("=1+1", "'=1+1").to_list()
    assert table["prediction_time"].to_list() == cohort["prediction_time"].to_list()
    assert table["prediction"].cast(float).is_between(0, 1, closed="none").all()
    assert "2 of 33 samples have no event" in done.stderr


def test_a_patient_alone_gets_the_same_prediction_as_in_the_cohort(released):
    cohort, events = (pl.read_csv(released / name) for name in ("cohort.csv", "events.csv"))
    with Study.open(released) as study:
        everyone = study.predict()["prediction"]
        for row in (0, 17, 399):
            alone = study.predict({"cohort.csv": cohort[row], "events.csv": events.reverse()})
            assert alone["prediction"][0] == pytest.approx(everyone[row], abs=1e-6)


def test_a_new_code_is_predicted_through_and_counted(released):
    edit_table(
        released / "events.csv",
        lambda table: pl.concat([table, table.head(6).with_columns(code=pl.lit("z"))]),
    )
    with Study.open(released) as study, pytest.warns(DataWarning, match="code"):
        assert study.predict().height == 400


def test_the_output_never_overwrites_an_input(released, tmp_path):
    before = snapshot(released)
    assert "own tables" in dal_here(released, "predict", "-o", released / "cohort.csv", code=2).stderr
    assert snapshot(released) == before
    assert dal_here_json(released, "predict", "-o", tmp_path / "out.parquet")["rows"] == 400
    assert pl.read_parquet(tmp_path / "out.parquet").height == 400


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: edit_file(path / "features.py", "last()", "first()"),
        lambda path: (path / "core_linear.fitted").unlink(),
        lambda path: (path / "manifest.json").write_text("{"),
    ],
)
def test_a_damaged_release_is_refused(released, damage):
    damage(released / "releases" / "0001")
    with pytest.raises(DalError, match="damaged"):
        Study.open(released).predict()


def test_no_release(released):
    assert "no release 9" in dal_here(released, "predict", "--release", 9, code=2).stderr
    shutil.rmtree(released / "releases")
    assert "dal optimize" in dal_here(released, "predict", code=2).stderr


def test_pandas_frames_predict_as_the_files_do_and_other_things_get_one_message(released):
    frames = {name: pd.read_csv(released / name) for name in ("cohort.csv", "events.csv")}
    with Study.open(released) as study:
        assert study.predict(frames)["prediction"].to_list() == study.predict()["prediction"].to_list()
        for wrong in ([1, 2], pd.DataFrame({"age": [1, "old"]})):
            with pytest.raises(InputError, match=r"(?s)cohort\.csv: .*pandas DataFrame"):
                study.predict({"cohort.csv": wrong})
        with pytest.raises(InputError, match="nowhere is not a folder"):
            study.predict(released / "nowhere")


def test_one_sandbox_serves_every_folder_that_it_cannot_read(released, tmp_path, monkeypatch, own_sandboxes):
    library, started = tmp_path / "library", []
    (library / "some.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(library)
    opener = runner.open_sandbox
    monkeypatch.setattr(
        runner, "open_sandbox", lambda private: started.append(opener(private)) or started[-1]
    )
    apart, among = (write_study(place / "new", subjects=3) for place in (tmp_path, library))
    with Study.open(released) as study:
        study.predictions(), study.predictions(apart)
        assert len(started) == 1 and not started[0].hides(among)
        study.predictions(among), study.predictions(apart)
        assert len(started) == 2 and started[1].hides(among)
