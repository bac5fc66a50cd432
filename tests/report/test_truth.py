"""What the report draws and tabulates, against synthetic patients whose true risks are known."""

import re

import numpy as np
import polars as pl
import pytest

from doctoragents_local.evaluation import estimate
from doctoragents_local.evaluation.baselines import Baseline
from doctoragents_local.evaluation.outcomes.binary import Binary, expit, logit
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.report import counts, plots, tables
from doctoragents_local.report import scored as tested
from doctoragents_local.report.accuracy import accuracy


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(estimate, "RESAMPLES", 100)


def scored(outcome, risk, label, **more):
    who = np.arange(len(risk))
    cohort = pl.DataFrame({"subject": who, "group": who, "time": 0, "label": (label * 1).astype(str), **more})
    return tested.ScoredSamples(outcome, cohort, logit(risk)[:, None])


def by_subgroup(found, level):
    """Each subgroup's estimates, by the heading of their column."""
    levels = {"x": pl.Series(level, dtype=pl.Enum(np.unique(level).tolist()))}
    joint = counts.joint_counts(found.outcome, found.cohort, np.ones(found.size, bool), {}, levels)
    table = tables.subgroups(found, levels, joint.subgroups)
    numbers = ([float(re.match(r"[\d.]+", cell)[0]) for cell in row[3:]] for row in table.rows)
    return [dict(zip(table.head[3:], row, strict=True)) for row in numbers]


def two_sites(size=12_000):
    """The true risk by time 5, at a site that loses most of its patients and one that loses none."""
    rng = np.random.default_rng(0)
    rate, brief = np.exp(rng.normal(-2.5, 0.8, size)), np.arange(size) % 2 == 0
    event, left = rng.exponential(1 / rate), np.where(brief, rng.uniform(0, 8, size), 20)
    risk, outcome = 1 - np.exp(-5 * rate), Survival(metric="brier", horizon=5)
    return scored(outcome, risk, event <= left, followup=np.minimum(event, left)), risk, brief


def test_sites_with_different_follow_up_are_both_found_calibrated():
    found, risk, brief = two_sites()
    for site in by_subgroup(found, np.where(brief, "brief", "long")):
        assert site["Observed / expected"] == pytest.approx(1, abs=0.05)
        assert site["Brier score"] == pytest.approx(np.mean(risk * (1 - risk)), abs=0.007)


def test_a_comparator_that_one_site_has_is_scored_under_that_sites_follow_up():
    found, risk, brief = two_sites()
    margin = np.where(brief, logit(risk.mean()), np.nan)[:, None]
    [contest] = accuracy(found, [Baseline("comparator", margin, margin)]).contests
    assert contest.metrics["brier"][1].value == pytest.approx(risk.mean() * (1 - risk.mean()), abs=0.007)
    assert contest.metrics["auprc"][1].value == pytest.approx(risk.mean(), abs=0.02)


def test_with_a_competing_event_and_the_sick_leaving_sooner_every_figure_shows_the_true_incidence():
    rng, size = np.random.default_rng(0), 12_000
    sickness = rng.normal(size=size)
    rates = np.array([0.1 * np.exp(0.7 * sickness), 0.12 * np.exp(0.8 * sickness), np.full(size, 0.15)])
    times, either = rng.exponential(1 / rates), rates[1:].sum(axis=0)
    risk = rates[1] / either * (1 - np.exp(-5 * either))
    outcome = Survival(metric="brier", horizon=5, positive="1", competing=("2",))
    found = scored(outcome, risk, times.argmin(axis=0), followup=times.min(axis=0))
    drawn = accuracy(found)
    assert drawn.censoring == "Cox" and drawn.prevalence == pytest.approx(risk.mean(), abs=0.012)
    [curve], benefit = drawn.plots["calibration"], drawn.plots["benefit"][0]
    assert curve.y[:25] == pytest.approx(curve.x[:25], abs=0.03)
    true = [np.mean((risk >= at) * (risk - (1 - risk) * at / (1 - at))) for at in benefit.x[:20]]
    assert benefit.y[:20] == pytest.approx(true, abs=0.015)
    for line in drawn.plots["incidence"]:
        assert line.y[-1] == pytest.approx(int(re.search(r"\d+", line.label)[0]) / 100, abs=0.04)
    for row in by_subgroup(found, np.where(np.arange(size) % 2, "a", "b")):
        assert row["Observed / expected"] == pytest.approx(1, abs=0.05)


def test_resamples_of_a_case_control_study_keep_its_prevalence():
    found = scored(Binary(metric="auprc", prevalence=0.01), np.full(300, 0.01), np.arange(300) < 60)
    band = found.bands(found.outcome.metrics(found.target, found.margin))["auprc"]
    assert band == pytest.approx(0.01)


def test_a_case_control_subgroup_keeps_its_own_prevalence():
    rng = np.random.default_rng(0)
    old = rng.random(200_000) < 0.5
    risk = expit(rng.normal(np.where(old, -3, -5), 0.8))
    ill = rng.random(len(risk)) < risk
    kept = ill | (rng.random(len(risk)) < 0.04)
    found = scored(Binary(metric="brier", prevalence=risk.mean()), risk[kept], ill[kept])
    for row, rows in zip(by_subgroup(found, np.where(old, "a", "b")[kept]), (old, ~old), strict=True):
        assert row["Brier score"] == pytest.approx(np.mean((risk * (1 - risk))[rows]), rel=0.1)


@pytest.mark.parametrize(("size", "curved"), [(250, False), (1200, True)], ids=["30 cases", "150 cases"])
def test_what_is_drawn_of_calibration_follows_a_risk_that_levels_off(size, curved):
    """A logistic fit cannot, and the curve is one within each pool."""
    errors, ends = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        risk = expit(rng.normal(-2, 0.9, size))
        found = accuracy(scored(Binary(metric="auroc"), risk, rng.random(size) < np.minimum(risk, 0.18)))
        assert bool(found.plots["calibration"]) == curved
        for line in found.plots["calibration"]:
            ends.append(np.interp([0.03, 0.35], line.x, line.y))
        # The lowest group is the run of lowest predictions that has its mean.
        [points], order = found.plots["groups"], np.sort(risk)
        held = np.abs(order.cumsum() / np.arange(1, size + 1) - points.x[0]).argmin() + 1
        errors.append(points.y[0] - np.minimum(order[:held], 0.18).mean())
    assert abs(np.mean(errors)) < 0.012
    assert not curved or np.mean(ends, axis=0) == pytest.approx([0.03, 0.18], abs=0.011)
    assert ("This model" in plots.calibration(found, True)) == curved
