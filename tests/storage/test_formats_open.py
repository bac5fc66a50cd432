"""Small synthetic studies from each storage format open whole, predict the same, and retrain."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

from doctoragents_local import Study
from doctoragents_local.report.files import kept
from tests.risks.simulation import Design, people
from tests.storage import archives
from tests.support import edit_file, edit_table
from tests.trajectory.support import Spy, run


def each(*kinds):
    """Each kind's archive of the first released format, which must exist, and any of later formats."""
    here = Path(__file__).parent
    released = {here / f"database-5-release-1-{kind}.tar.xz" for kind in kinds}
    found = sorted(released | {path for kind in kinds for path in here.glob(f"*-{kind}.tar.xz")})
    return pytest.mark.parametrize("study", found, ids=lambda path: path.name, indirect=True)


@pytest.fixture
def study(request, tmp_path):
    with tarfile.open(request.param) as tar:
        tar.extractall(tmp_path, filter="data")
    with Study.open(tmp_path) as opened:
        assert not opened.audit().problems
        listed = [*opened.releases(), *opened.trajectory.releases()]
        assert [(each.state, each.damage) for each in listed] == [("live", None)]
        yield opened


def assert_as_it_was(study, table):
    expected = pl.read_csv(study.folder / "expected.csv")["prediction"].to_list()
    assert len(set(expected) - {None}) > 1
    assert table["prediction"].to_list() == pytest.approx(expected, abs=1e-5)


def test_the_present_format_is_kept_too():
    assert archives.path("holdout").exists(), archives.__doc__


@each("holdout")
def test_a_searched_study_keeps_its_history_and_its_erasures(study):
    assert any(trial.verdict == "accepted" for step in study.history().steps for trial in step.trials)
    assert_as_it_was(study, study.predict())
    assert not study.report(refits=0).warnings
    assert kept(study.folder / "releases/live").accuracy.pooled
    edit_table(study.folder / "cohort.csv", lambda cohort: cohort[:-1])
    refit = study.retrain().refit
    assert (refit.live, refit.holdout_looks) == (True, 1)
    assert study.releases()[-1].origin.samples == 398  # one left, and one stays forgotten
    assert "def joint" in (refit.path / "features.py").read_text()


@each("folds", "survival")
def test_outer_folds_and_survival(study):
    assert_as_it_was(study, study.predict(explain=True))
    assert not study.report(refits=0).warnings
    before = study.releases()[0].summary.estimate
    edit_table(study.folder / "cohort.csv", lambda cohort: cohort[:-1])
    refit = study.retrain().refit
    assert (refit.live, refit.estimate.method) == (True, before.method)
    assert refit.estimate.value == pytest.approx(before.value, abs=0.03)


@each("dropout")
def test_a_risk_that_left_out_the_lost_is_put_right_by_a_refit(study):
    truth, inflated = people(Design("binary", subjects=900))["truth"].mean(), study.predict()
    assert_as_it_was(study, inflated)
    night = study.retrain()
    assert (night.status, night.new_outcomes) == ("live", None)
    assert inflated["prediction"].mean() > truth + 0.04
    assert study.predict()["prediction"].mean() == pytest.approx(truth, abs=0.04)


@each("trajectory")
def test_a_trajectory_release(study):
    assert_as_it_was(study, run(study.folder, "predictions", llm=(llm := Spy())).table)
    assert not llm.requests
    edit_file(study.folder / "dal.toml", "[3, 5]", "[1]")
    learned = run(study.folder, "learn")
    assert (learned.added, learned.release, learned.live) == (0, 2, True)
    assert study.trajectory.use(1) == []
    assert_as_it_was(study, run(study.folder, "predictions").table)
