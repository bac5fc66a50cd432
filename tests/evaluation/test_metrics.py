import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from doctoragents_local.evaluation import metrics
from doctoragents_local.evaluation.estimate import intervals, value_of
from doctoragents_local.evaluation.outcomes.binary import Binary, expit, logit
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.evaluation.splits import assign_folds
from doctoragents_local.release.manifest import Performance

seeds = st.integers(0, 10**6)


def values(outcome, target, margin, weights):
    return {name: metric(weights[None])[0] for name, metric in outcome.metrics(target, margin).items()}


@given(seeds)
def test_binary_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, margin, w = rng.integers(2, size=80), rng.normal(size=80).round(1), rng.integers(3, size=80)
    assert values(Binary(metric="auroc"), y[:, None] * 1.0, margin[:, None], w) == pytest.approx(
        {
            "auroc": reference.roc_auc_score(y, margin, sample_weight=w),
            "auprc": reference.average_precision_score(y, margin, sample_weight=w),
            "brier": reference.brier_score_loss(y, expit(margin), sample_weight=w),
            "log_loss": reference.log_loss(y, expit(margin), sample_weight=w),
            "calibration_slope": LogisticRegression(C=np.inf, tol=1e-10)
            .fit(margin[:, None], y, w)
            .coef_.item(),
            "observed_to_expected": (w @ y) / (w @ expit(margin)),
        },
        abs=1e-5,
    )


@given(seeds)
def test_multiclass_and_regression_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, risks, w = rng.integers(3, size=90), rng.dirichlet([1, 1, 1], 90), rng.integers(1, 3, size=90)
    found = values(Multiclass(metric="auroc", classes=("a", "b", "c")), y[:, None] * 1.0, np.log(risks), w)
    assert found["auroc"] == pytest.approx(
        reference.roc_auc_score(y, risks, multi_class="ovr", sample_weight=w)
    )
    assert found["log_loss"] == pytest.approx(reference.log_loss(y, risks, sample_weight=w))
    assert values(Regression(metric="rmse"), y[:, None] * 1.0, risks[:, :1], w) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(y, risks[:, 0], sample_weight=w),
            "mae": reference.mean_absolute_error(y, risks[:, 0], sample_weight=w),
            "r2": reference.r2_score(y, risks[:, 0], sample_weight=w),
            "calibration_slope": np.polyfit(risks[:, 0], y, 1, w=np.sqrt(w))[0],
        }
    )


@given(seeds)
def test_censoring_weights_give_kaplan_meier_and_concordance_counts_pairs(seed):
    rng = np.random.default_rng(seed)
    event, time, score = rng.integers(2, size=60), rng.integers(15, size=60), rng.integers(5, size=60)
    y, weight = Survival(metric="auroc", horizon=8)._observed(np.c_[event, time] * 1.0)
    surviving = np.prod([1 - event[time == t].sum() / (time >= t).sum() for t in range(9)])
    assert np.average(y, weights=weight) == pytest.approx(1 - surviving)
    weights = rng.integers(3, size=(2, 60)) * 0.7
    pairs = [
        ((np.sign(score[i] - score[j]) + 1) / 2, weights[:, i] * weights[:, j])
        for i in np.flatnonzero(event)
        for j in range(60)
        if time[j] > time[i] or (time[j] == time[i] and not event[j])
    ]
    credit, counted = map(np.array, zip(*pairs, strict=True))
    assert metrics.concordance(event, time, score, weights) == pytest.approx(credit @ counted / sum(counted))


def test_a_case_control_sample_is_scored_as_its_population():
    y, flat = np.r_[np.ones(50), np.zeros(50)][:, None], np.zeros((100, 1))
    assert value_of(Binary(metric="auprc", prevalence=0.01).metrics(y, flat)["auprc"], 100) == pytest.approx(
        0.01
    )


def test_repeating_a_subjects_rows_does_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    y, margin, subjects = rng.integers(2, size=(100, 1)) * 1.0, rng.normal(size=(100, 1)), np.arange(100)
    once, often = (
        intervals(
            Binary(metric="auroc").metrics(y.repeat(k, 0), margin.repeat(k, 0)), pl.Series(subjects.repeat(k))
        )["auroc"]
        for k in (1, 5)
    )
    assert dict(often) == pytest.approx(dict(once))


def test_one_class_is_not_estimable():
    found = intervals(Binary(metric="auroc").metrics(np.ones((9, 1)), np.zeros((9, 1))), pl.Series(range(9)))
    assert str(found["auroc"]) == "not estimable"


def test_nothing_about_a_horizon_that_nobody_reached_is_estimable():
    rng = np.random.default_rng(0)
    target = np.c_[rng.integers(2, size=99), rng.uniform(0, 4.9, 99)]
    found = intervals(
        Survival(metric="auroc", horizon=5).metrics(target, rng.normal(size=(99, 1))), pl.Series(range(99))
    )
    assert [name for name, interval in found.items() if interval.value is not None] == ["concordance"]


def test_on_random_labels_the_outer_fold_interval_covers_chance_as_often_as_it_says():
    rng, subjects, covered = np.random.default_rng(0), pl.Series(range(120)), []
    for seed in range(200):
        x, y = rng.normal(size=(120, 10)), rng.integers(2, size=120)
        parts = assign_folds(subjects, y, 5, seed)
        slopes = np.array([x[parts != fold].T @ (y[parts != fold] - y.mean()) for fold in range(5)])
        metric = Binary(metric="auroc").metrics(
            y[:, None] * 1.0, (x * slopes[parts]).sum(axis=1, keepdims=True)
        )
        interval = intervals({"auroc": metric["auroc"]}, subjects, out_of_fold=True)["auroc"]
        covered.append(interval.low < 0.5 < interval.high)
    assert 0.92 <= np.mean(covered) < 0.995


def aalen_johansen(event, time, horizon):
    """As the product of transition matrices between event-free, the event and the competing event."""
    states = np.eye(3)
    for at in np.unique(time[time <= horizon]):
        moves = [((time == at) & (event == cause)).sum() / (time >= at).sum() for cause in (1, 2)]
        states = states @ np.array([[1 - sum(moves), *moves], [0, 1, 0], [0, 0, 1]])
    return states[0, 1]


@given(seeds)
def test_with_competing_events_the_weights_give_aalen_johansen(seed):
    rng = np.random.default_rng(seed)
    event, time, score = rng.integers(3, size=80), rng.integers(1, 15, size=80), rng.normal(size=(80, 1))
    outcome, target = Survival(metric="auroc", horizon=8, competing=("2",)), np.c_[event, time] * 1.0
    [pair], expected = outcome.pairs(target, score), aalen_johansen(event, time, 8)
    assert np.average(pair.y, weights=pair.weight) == pytest.approx(expected)
    assert outcome.incidence(target) == pytest.approx(expected)
    # Wolbers's pairs: an event against whoever outlasted it, or was ruled out by a competing event.
    agreeing = [
        score[i, 0] > score[j, 0]
        for i in np.flatnonzero(event == 1)
        for j in range(80)
        if event[j] == 2 or time[j] > time[i] or (time[j] == time[i] and event[j] == 0)
    ]
    assert value_of(outcome.metrics(target, score)["concordance"], 80) == pytest.approx(np.mean(agreeing))


@pytest.mark.parametrize("leaving", [-1, 1])
def test_the_true_risk_is_shown_as_calibrated_where_leaving_depends_on_it(leaving):
    rng, outcome = np.random.default_rng(0), Survival(metric="auroc", horizon=1)
    marker = rng.normal(size=20_000)
    event, lost = rng.exponential(3 * np.exp(-marker)), rng.exponential(1.5 * np.exp(-leaving * marker))
    target, margin = np.c_[event <= lost, np.minimum(event, lost)], logit(1 - np.exp(-np.exp(marker) / 3))
    plain, informed = (
        value_of(outcome.metrics(each, margin[:, None])["observed_to_expected"], len(marker))
        for each in (target, outcome.informed(target, margin[:, None]))
    )
    assert informed == pytest.approx(1, abs=0.03) != plain


def test_no_resample_of_a_case_control_study_changes_its_prevalence():
    cohort = pl.DataFrame({"label": ["1"] * 30 + ["0"] * 90, "subject": range(120), "group": range(120)})
    outcome = Binary(metric="auprc", prevalence=0.01)
    for method in ("holdout", "outer_folds"):
        found = Performance.of(outcome, cohort, logit(np.full((120, 1), 0.01)), method).metrics
        assert list(dict(found["auprc"]).values()) == pytest.approx([0.01] * 3)
        assert list(dict(found["brier"]).values()) == pytest.approx([0.0099] * 3)
