"""The tables of performance. A figure that would give away a count under 11 is shown as a range."""

from collections.abc import Mapping
from functools import partial
from itertools import compress, product

import numpy as np
import polars as pl

from doctoragents_local.evaluation import curves
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes.base import Metric, Pair
from doctoragents_local.evaluation.outcomes.binary import Binary, Risk, logit
from doctoragents_local.report.crosstab import Crosstab
from doctoragents_local.report.evidence import ShownTable
from doctoragents_local.report.privacy import FEWEST, count, parts, undated
from doctoragents_local.report.scored import ScoredSamples
from doctoragents_local.report.wording import METRICS, NOT_ESTIMABLE, estimate, figure

_ROUND = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90]) / 100
_RATES = ("Sensitivity, %", "Specificity, %", "PPV, %", "NPV, %")
_BRIEF = ("auroc", "mae", "calibration_slope", "observed_to_expected")  # beside the study's own metric


def thresholds(tested: ScoredSamples, pair: Pair) -> ShownTable:
    """Tabulate alerts, sensitivity and the other rates at round risks, chosen by no label."""
    unit = "predictions" if tested.cohort["subject"].is_duplicated().any() else "patients"
    head = ["Alert from a risk of", f"Alerts per 100 {unit}", *_RATES]
    risks = _splitting(tested, pair, _ROUND)
    if len(risks) < 3:  # a weak model's risks lie close together
        quartiles = [float(f"{each:.2g}") for each in np.quantile(pair.predicted, [0.25, 0.5, 0.75])]
        risks = _splitting(tested, pair, np.union1d(risks, quartiles))
    if not len(risks):
        return ShownTable(head=head, rows=[])
    rates = partial(curves.alerted, pair, risks)
    band = tested.bands({"": lambda weights: curves.consequences(*rates(weights))})[""]
    found, spared, prevalence = (each[0] for each in rates(np.ones((1, tested.size))))
    (cases, controls), rows = tested.case_control_masks(pair), []
    counted = [cases, controls]  # those alerted at the last row that gave their number exactly
    for i, risk in enumerate(risks):
        alerts = pair.predicted >= risk
        ranges = (_blurred(tested, found[i], cases, alerts), _blurred(tested, spared[i], controls, ~alerts))
        exact = [low == high for low, high in ranges]
        if any(0 < tested.subjects(before & ~alerts) < FEWEST for before in compress(counted, exact)):
            continue  # one row less another would be a small count
        counted = [before & alerts if shown else before for before, shown in zip(counted, exact, strict=True)]
        corners = np.array(list(product(*ranges))).T
        possible = 100 * curves.consequences(corners[0], corners[1], prevalence)
        cells = [
            _per_hundred(np.nanmin(each), np.nanmax(each), 100 * interval)
            for each, interval in zip(possible.T, band[:, i].T, strict=True)
        ]
        rows.append([f"{100 * risk:.3g}%", *cells])
    return ShownTable(head=head, rows=rows)


def _splitting(tested: ScoredSamples, pair: Pair, risks: Array) -> Array:
    sides = ((pair.predicted >= risk, pair.predicted < risk) for risk in risks)
    return risks[[min(map(tested.subjects, each)) >= FEWEST for each in sides]]


def _blurred(tested: ScoredSamples, share: float, among: Mask, rows: Mask) -> tuple[float, float]:
    """The range of a share of `among`, if those in it or those not in it may only be called under 11."""
    most = (FEWEST - 1) / tested.subjects(among)
    few_in, few_out = (0 < tested.subjects(among & each) < FEWEST for each in (rows, ~rows))
    if few_in and few_out:
        return 0, 1
    return (0, max(most, share)) if few_in else (min(1 - most, share), 1) if few_out else (share, share)


def _per_hundred(least: float, most: float, interval: Array) -> str:
    if most - least > 1e-9:
        digits = 1 if most < 10 or (least > 90 and most - least < 3) else 0
        low, high = np.floor(least * 10**digits + 1e-9), np.ceil(most * 10**digits - 1e-9)
        return f"[{low / 10**digits:g} to {high / 10**digits:g}]"
    if np.isnan(interval).any():
        return NOT_ESTIMABLE
    if np.ptp(interval) < 1e-9:  # no resample differs, which is no sign of certainty
        return f"{interval[0]:.0f}"
    digits = 1 if 0 < interval[0] < 10 or 97 < interval[0] < 100 else 0
    return "{0:.{3}f} ({1:.{3}f} to {2:.{3}f})".format(*interval, digits)


def errors(tested: ScoredSamples, pair: Pair) -> ShownTable:
    """Tabulate a regression's observed values and errors, by fifth of the prediction."""
    rows = []
    for group in tested.grouped(pair, 5):
        y, predicted = pair.y[group], pair.predicted[group]
        low, high = map(figure, np.quantile(y, [0.1, 0.9]))
        means = (predicted.mean(), y.mean(), np.abs(y - predicted).mean())
        rows.append(
            [figure(means[0]), f"{group.sum():,}", figure(means[1]), f"{low} to {high}", figure(means[2])]
        )
    return ShownTable(
        head=["Mean predicted", "Samples", "Mean observed", "80% of the observed", "MAE"], rows=rows
    )


def classes(tested: ScoredSamples) -> ShownTable:
    """Tabulate each class's discrimination and calibration against the rest."""
    names, rows = ("auroc", "auprc", "calibration_slope", "observed_to_expected"), []
    for pair, size in zip(tested.pairs, parts([pair.y.sum() for pair in tested.pairs]), strict=True):
        metrics = Binary(metric="auroc").metrics(pair.y[:, None], logit(pair.predicted)[:, None])
        shown = [NOT_ESTIMABLE] * len(names)
        if tested.enough(pair):
            shown = _estimates(tested, {name: metrics[name] for name in names})
        rows.append([undated(pair.name), size.of(tested.size), *shown])
    return ShownTable(head=["Class", "Samples", *(METRICS[name][0] for name in names)], rows=rows)


def confusion(tested: ScoredSamples) -> ShownTable:
    """Tabulate the likeliest class against the true one."""
    said, names = tested.margin.argmax(axis=1), [undated(pair.name) for pair in tested.pairs]
    rows = [
        [name, *map(str, parts(np.bincount(said[pair.y == 1], minlength=len(names)).tolist()))]
        for name, pair in zip(names, tested.pairs, strict=True)
    ]
    return ShownTable(head=["True class", *(f"Predicted {name}" for name in names)], rows=rows)


def subgroups(
    tested: ScoredSamples, levels: Mapping[str, pl.Series], counts: Mapping[str, Crosstab]
) -> ShownTable:
    """Tabulate performance within each subgroup.

    `levels` has, for each name, an enum of the tested samples' levels.
    """
    everyone = tested.outcome.metrics(tested.target, tested.margin)
    names = [name for name in dict.fromkeys((tested.outcome.metric, *_BRIEF)) if name in everyone]
    risk, rows = isinstance(tested.outcome, Risk), []
    for name, column in levels.items():
        for level in column.unique().sort():
            group = (column == level).to_numpy()
            sizes = [counts[name].count(group)]
            if risk:
                cases = counts[name].count(group & (tested.pairs[0].y == 1))
                sizes.append(cases if sizes[0].low >= FEWEST else count(1))  # nor that a few all lack it
            shown = [NOT_ESTIMABLE] * len(names)
            if all(tested.enough(pair, group) for pair in tested.pairs):
                metrics = tested.metrics_within(group, tested.margin)
                shown = _estimates(tested, {each: metrics[each] for each in names})
            rows.append([f"{name}: {level}", *map(str, sizes), *shown])
    head = [
        "Subgroup",
        "Samples",
        *(["With the outcome"] if risk else []),
        *(METRICS[name][0] for name in names),
    ]
    return ShownTable(head=head, rows=rows)


def _estimates(tested: ScoredSamples, metrics: Mapping[str, Metric]) -> list[str]:
    return [estimate(Interval.of(band), name) for name, band in tested.bands(metrics).items()]
