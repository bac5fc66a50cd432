"""Thirty nights on the nafld registry, which grows by 150 subjects a night."""

import json
import shutil
import subprocess

import polars as pl
import pytest

from doctoragents_local import HeldBack, Study
from tests.support import ONE_MODEL, command

CUT_SHORT, KILLED, OTHER_UNITS, UNCHANGED = 8, 14, 21, 25


@pytest.mark.slow
def test_thirty_nights(real_data, tmp_path):
    source, study = real_data / "studies/nafld", Study.open(tmp_path)
    shutil.copyfile(source / "dal.toml", tmp_path / "dal.toml")
    with (tmp_path / "dal.toml").open("a") as settings:
        settings.write(ONE_MODEL)
    cohort, labs = pl.read_csv(source / "cohort.csv"), pl.read_parquet(source / "labs.parquet")
    diagnoses = pl.read_csv(source / "diagnoses.csv")

    def export(night):
        rows = cohort.head(6000 + 150 * (night - (night == UNCHANGED)))
        theirs = pl.col("id").is_in(rows["id"].implode())
        factor = pl.when(pl.col("test") == "hdl", night == OTHER_UNITS).then(1 / 38.67).otherwise(1)
        results = labs.filter(theirs).with_columns(pl.col("value") * factor)
        rows.write_csv(tmp_path / "cohort.csv")
        diagnoses.filter(theirs).write_csv(tmp_path / "diagnoses.csv")
        results.head(results.height * (2 if night == CUT_SHORT else 3) // 3).write_parquet(
            tmp_path / "labs.parquet"
        )

    export(0)
    study.optimize(backend="none", steps=0)
    live = [1]
    for night in range(1, 31):
        export(night)
        if night == KILLED:
            with subprocess.Popen(command(tmp_path, "retrain"), stderr=subprocess.PIPE, text=True) as job:
                assert any("Scoring the holdout" in line for line in job.stderr)
                job.kill()
        elif night in (CUT_SHORT, OTHER_UNITS):
            with pytest.raises(HeldBack):
                study.retrain()
        else:
            study.retrain()
        live.append(int((tmp_path / "releases/live").readlink().name))

    assert [night for night in range(1, 31) if live[night] == live[night - 1]] == [8, 14, 21, 25]
    releases, log = study.releases(), study.audit()
    assert [each.release for each in releases] == [1, *range(18, 28)]
    assert (releases[-1].state, releases[-1].origin.samples) == ("live", cohort.head(10_500)["label"].count())
    first, second = (" ".join(each["reasons"]) for each in log.entries if each["outcome"] == "held_back")
    assert "labs.parquet is cut short" in first
    assert '"hdl" is 0.0259 times what it was' in second
    outcomes = [each["outcome"] for each in log.entries]
    assert (outcomes.count("started"), outcomes.count("done"), log.problems) == (28, 28, [])
    assert json.loads((tmp_path / "status.json").read_text())["prospective"]["metrics"]["auroc"]["low"] > 0.75
