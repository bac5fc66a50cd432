"""The starting pipeline on public data. The floors lie well under what it scores, to catch breakage only."""

import shutil

import numpy as np
import polars as pl
import pytest

from doctoragents_local import Study
from tests.support import edit_file

pytestmark = pytest.mark.slow


def copied(real_data, tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    for file in (real_data / "studies" / name).iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def released(folder):
    with Study.open(folder) as study:
        return study.optimize(backend="none", steps=0), study.predictions().table["prediction"]


@pytest.mark.parametrize(
    ("name", "method", "floor", "ceiling"),
    [
        ("icu_mortality", "holdout", 0.84, 0.93),
        ("sepsis", "holdout", 0.7, 0.9),
        ("pbc", "outer_folds", 0.85, 0.95),
        ("nafld", "holdout", 0.84, 0.93),
    ],
)
def test_binary(real_data, tmp_path, name, method, floor, ceiling):
    result, risks = released(folder := copied(real_data, tmp_path, name))
    assert result.estimate.method == method
    assert floor < result.metrics["auroc"].value < ceiling  # above it, later events or outcomes have leaked
    assert len(risks) == pl.read_csv(folder / "cohort.csv", infer_schema=False).height


@pytest.mark.parametrize("name", ["pbc", "nafld"])
def test_survival_risk_is_close_to_kaplan_meier(real_data, tmp_path, name):
    config = copied(real_data, tmp_path, name) / "dal.toml"
    edit_file(config, "[task]", '[task]\noutcome = "survival"\nhorizon = "5y"')
    edit_file(config, "[cohort]", '[cohort]\nlabel = "event"\nfollowup = "followup"')
    result, risks = released(config.parent)
    event, time = pl.read_csv(config.parent / "cohort.csv", columns=["event", "followup"])[
        "event", "followup"
    ]
    event, time = event.to_numpy(), time.to_numpy()
    surviving = np.prod(
        [1 - event[time == t].sum() / (time >= t).sum() for t in set(time[time <= 5 * 365.25])]
    )
    assert risks.mean() == pytest.approx(1 - surviving, rel=0.07)
    assert result.metrics["concordance"].value > 0.78


def test_regression(real_data, tmp_path):
    config = copied(real_data, tmp_path, "icu_mortality") / "dal.toml"
    edit_file(config, 'metric = "auprc"', 'outcome = "regression"')
    edit_file(config, "[cohort]", '[cohort]\nlabel = "stay_days"')
    result, _ = released(config.parent)
    assert 0.05 < result.metrics["r2"].value < 0.4
