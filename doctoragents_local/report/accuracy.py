"""Curves, and comparisons with baselines, from held-out predictions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from doctoragents_local.data.incidence import cumulative_incidence
from doctoragents_local.evaluation import curves, metrics
from doctoragents_local.evaluation.baselines import Baseline, Mask
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Metric, Pair
from doctoragents_local.evaluation.outcomes.survival import LOST, Survival
from doctoragents_local.report import tables
from doctoragents_local.report.evidence import Accuracy, Contest, Line
from doctoragents_local.report.pooled import Pooled
from doctoragents_local.report.privacy import FEWEST, parts, undated
from doctoragents_local.report.scored import ScoredSamples
from doctoragents_local.report.wording import percent

RATES = np.linspace(0, 1, 51)
RECALLS = RATES[1:]
CLASSES = 6  # the commonest, which get a curve
# Within a pool a curve follows the logistic fit. With fewer pools than this, that would hide its true shape.
POOLS = 8
_RANKING = ("auroc", "auprc", "concordance")


def accuracy(tested: ScoredSamples, baselines: Sequence[Baseline] = ()) -> Accuracy:
    """Compute the curves and tables that suit the outcome, and compare the model with each baseline."""
    if tested.outcome.width > 1:
        found = _classes(tested)
    elif tested.outcome.estimator == "regressor":
        found = _number(tested)
    else:
        found = _risk(tested, [baseline for baseline in baselines if not np.isnan(baseline.margin).any()])
    if isinstance(tested.outcome, Survival) and (tested.outcome.strata(tested.target) == LOST).any():
        found.censoring = "Cox" if tested.target.shape[1] > 2 else "Kaplan-Meier"
    found.contests = [_contest(tested, baseline) for baseline in baselines]
    return found


def _risk(tested: ScoredSamples, baselines: Sequence[Baseline]) -> Accuracy:
    [pair] = tested.pairs
    if not tested.enough(pair):
        return Accuracy()
    prevalence, risks = float(np.average(pair.y, weights=pair.weight)), _span(pair)
    thresholds, pooled = np.linspace(0, min(risks[-1], 0.9), 41)[1:], Pooled(tested, pair)
    grids = {"roc": RATES, "precision": RECALLS, "calibration": risks, "benefit": thresholds}

    def joined(weights: Array) -> Array:
        """End to end, so that each resample is pooled once."""
        weights = pooled.weights(weights)
        return np.hstack([_curve(name, pooled, x, weights) for name, x in grids.items()])

    bands = tested.bands({"curves": joined, "intercept": partial(curves.intercept, pair)})
    own = np.split(bands["curves"], np.cumsum([len(x) for x in grids.values()])[:-1], axis=1)
    plots = {name: [Line.of("model", x, *band)] for (name, x), band in zip(grids.items(), own, strict=True)}
    for baseline in baselines:
        theirs = Pooled(tested, tested.outcome.pairs(tested.target, baseline.margin)[0], baseline.order[:, 0])
        for name in ("roc", "precision", "benefit"):
            plots[name].append(_line(baseline.kind, name, theirs, grids[name]))
    plots["benefit"].append(Line.of("all", thresholds, (prevalence - thresholds) / (1 - thresholds)))
    plots["groups"] = [_groups(tested, pair, pooled.groups(10))]
    if pooled.pools < POOLS:
        plots["calibration"] = []
    at = np.linspace(0, min(1.15 * risks[-1], 1), 60)
    plots["density"] = [
        _density(
            name, pooled.pair.predicted, pooled.once[0] * (pooled.pair.y == y), side.sum(), at, risk=True
        )
        for name, y, side in zip(
            ("With the outcome", "Without"), (1, 0), tested.case_control_masks(pair), strict=True
        )
    ]
    if isinstance(tested.outcome, Survival):
        plots["incidence"] = [
            _incidence(tested, rows, tested.outcome.horizon) for rows in reversed(pooled.groups(4))
        ]
    # Under an assumed prevalence, the level of risk is no finding.
    level = (
        {}
        if getattr(tested.outcome, "prevalence", None)
        else {"calibration_intercept": Interval.of(bands["intercept"])}
    )
    return Accuracy(
        metrics=level,
        prevalence=prevalence,
        pooled=True,
        plots=plots,
        tables={"thresholds": tables.thresholds(tested, pair)},
    )


def _curve(name: str, pooled: Pooled, x: Array, weights: Array) -> Array:
    curve, pair = {
        "roc": (curves.sensitivity, pooled.ranked),
        "precision": (curves.precision, pooled.ranked),
        "calibration": (curves.smoothed, pooled.pair),
        "benefit": (curves.net_benefit, pooled.pair),
    }[name]
    return curve(pair, x, weights)


def _line(label: str, name: str, pooled: Pooled, x: Array) -> Line:
    return Line.of(label, x, _curve(name, pooled, x, pooled.once)[0])


def _number(tested: ScoredSamples) -> Accuracy:
    [pair] = tested.pairs
    at, errors = _span(pair), pair.y - pair.predicted
    bands = tested.bands(
        {"curve": partial(curves.smoothed, pair, at), "error": partial(metrics.mean, errors)}
    )
    low, high = np.quantile(errors, [0.02, 0.98]) + errors.std() * np.array([-0.5, 0.5])
    plots = {
        "calibration": [Line.of("model", at, *bands["curve"])],
        "groups": [_groups(tested, pair, tested.grouped(pair, 10))],
        "errors": [
            _density("model", errors, pair.weight, tested.size, np.linspace(low, high, 60), risk=False)
        ],
    }
    return Accuracy(
        metrics={"mean_error": Interval.of(bands["error"])},
        plots=plots,
        tables={"errors": tables.errors(tested, pair)},
    )


def _classes(tested: ScoredSamples) -> Accuracy:
    plots = {name: list[Line]() for name in ("roc", "precision", "calibration")}
    for pair in filter(tested.enough, sorted(tested.pairs, key=lambda pair: -pair.y.sum())[:CLASSES]):
        pooled = Pooled(tested, pair)
        for name, x in zip(plots, (RATES, RECALLS, _span(pair)), strict=True):
            plots[name].append(_line(undated(pair.name), name, pooled, x))
        if pooled.pools < POOLS:
            points = _groups(tested, pair, pooled.groups(POOLS))
            plots["calibration"][-1] = Line(label=undated(pair.name), x=points.x, y=points.y, points=True)
    found = {"classes": tables.classes(tested), "confusion": tables.confusion(tested)}
    return Accuracy(pooled=True, plots=plots, tables=found)


def _contest(tested: ScoredSamples, baseline: Baseline) -> Contest:
    known = ~np.isnan(baseline.margin[:, 0])
    size = str(parts([known.sum(), (~known).sum()])[0])
    if tested.subjects(known) < FEWEST:
        return Contest(kind=baseline.kind, samples=size, everyone=known.all(), metrics={})
    ours, theirs, ranked = (
        tested.metrics_within(known, np.nan_to_num(margin))
        for margin in (tested.margin, baseline.margin, baseline.order)
    )

    def both(name: str) -> Metric:
        def values(weights: Array) -> Array:
            a, b = (each[name](weights) for each in (ours, ranked if name in _RANKING else theirs))
            return np.column_stack([a, b, a - b])

        return values

    names = [
        name for name in tested.outcome.metric_names if name != "log_loss" or name == tested.outcome.metric
    ]
    bands = tested.bands({name: both(name) for name in names})
    return Contest.model_validate(
        {
            "kind": baseline.kind,
            "samples": size,
            "everyone": known.all(),
            "metrics": {name: [Interval.of(each) for each in band.T] for name, band in bands.items()},
        }
    )


def _span(pair: Pair) -> Array:
    """The predictions over which a curve is drawn: not the most extreme, where it would rest on a few."""
    edge = min(max(0.01, 5 / len(pair.y)), 0.25)
    low, high = map(float, np.quantile(pair.predicted, [edge, 1 - edge]))
    return np.linspace(low, high, 40)


def _groups(tested: ScoredSamples, pair: Pair, groups: Sequence[Mask]) -> Line:
    """Mean outcome against mean prediction."""
    weight = np.array(groups) * pair.weight
    band = tested.bands({"": lambda w: metrics.ratio(w @ (weight * pair.y).T, w @ weight.T)})[""]
    return Line.of("groups", metrics.mean(pair.predicted, weight), *band)


def _density(label: str, values: Array, weight: Array, size: int, at: Array, *, risk: bool) -> Line:
    """Smoothed with a Gaussian kernel that is wide enough to hide any one patient."""
    spread = np.sqrt(np.cov(values, aweights=weight, ddof=0))
    width = max(0.8 * spread * size**-0.2, np.ptp(at) / 40, 1e-12)
    mirrored = (values, -values, 2 - values) if risk else (values,)
    height = np.sum(
        [weight @ np.exp(-(((each[:, None] - at) / width) ** 2) / 2) for each in mirrored], axis=0
    )
    return Line.of(label, at, height / (weight.sum() * width * np.sqrt(2 * np.pi)))


def _incidence(tested: ScoredSamples, rows: Mask, horizon: float) -> Line:
    """The cumulative incidence in these samples, at times between which 11 subjects have the event."""
    [pair], (event, time), ends = tested.pairs, tested.target.T[:2], np.linspace(0, horizon, 13)[1:]
    pool = tested.pools(np.searchsorted(ends[:-1], time), [rows & tested.case_control_masks(pair)[0]])
    times = np.r_[0, ends[np.flatnonzero(np.diff(pool))], horizon]
    risks = [0, *(cumulative_incidence(event[rows], time[rows], at) for at in times[1:])]
    return Line.of(f"Predicted {percent(pair.predicted[rows].mean())} on average", times, np.array(risks))
