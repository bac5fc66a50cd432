"""Names and numbers as the report prints them."""

import math
from collections.abc import Mapping

from doctoragents_local.data.durations import SECONDS, seconds
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.evaluation.outcomes.base import LOSSES

NOT_ESTIMABLE = "not estimable"
_UNITS = ("years", "months", "days", "hours", "minutes")
# Each metric's name, and how to read it.
METRICS = {
    "concordance": ("Concordance", "Harrell's C, over all follow-up. 0.5 is chance and 1 is perfect."),
    "auroc": ("AUROC", "0.5 is chance and 1 is perfect."),
    "auprc": ("AUPRC", "Average precision. Chance gives the share with the outcome."),
    "accuracy": ("Accuracy", "How often the likeliest class is the true one."),
    "brier": ("Brier score", "Mean squared error of the probabilities. Lower is better."),
    "log_loss": ("Log loss", "Lower is better."),
    "rmse": ("RMSE", "Root mean squared error, in the label's units. Lower is better."),
    "mae": ("MAE", "Mean absolute error, in the label's units. Lower is better."),
    "r2": ("R²", "The share of the variance that is explained."),
    "calibration_slope": ("Calibration slope", "1 is ideal. Under 1, predictions are too extreme."),
    "calibration_intercept": ("Calibration intercept", "0 is ideal. Under 0, risks are too high."),
    "observed_to_expected": ("Observed / expected", "1 is ideal. Under 1, risks are too high."),
    "mean_error": ("Mean error", "Observed less predicted. 0 is ideal."),
}


def figure(value: float) -> str:
    """Format a number to three significant digits, which is too few to be anyone's own value."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    return _minus(f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}")


def point(value: float | None, metric: str = "", *, signed: bool = False) -> str:
    """Format a point estimate with the digits that suit its metric."""
    if value is None:
        return NOT_ESTIMABLE
    if metric in ("rmse", "mae", "mean_error"):
        return f"+{figure(value)}" if signed and value > 0 else figure(value)
    digits = 2 if metric in ("calibration_slope", "calibration_intercept", "observed_to_expected") else 3
    if signed:  # a small difference keeps its sign, and a digit to show for it
        return _minus(f"{value:+.{digits + (abs(value) < 0.001)}f}")
    return _minus(f"{value:z.{digits}f}")


def ends(interval: Interval, metric: str = "", *, signed: bool = False) -> str:
    """Format an interval's ends, as "0.71 to 0.83"."""
    return "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(
        point(end, metric, signed=signed) for end in (interval.low, interval.high)
    )


def estimate(interval: Interval, metric: str = "", *, signed: bool = False) -> str:
    """Format a point estimate with its interval."""
    if interval.value is None:
        return NOT_ESTIMABLE
    return f"{point(interval.value, metric, signed=signed)} ({ends(interval, metric, signed=signed)})"


def side(interval: Interval, ideal: float = 0) -> int:
    """1 if the whole interval lies above the ideal, -1 if below, and otherwise 0."""
    if interval.low is None or interval.high is None:
        return 0
    return (interval.low > ideal) - (interval.high < ideal)


def miscalibration(metrics: Mapping[str, Interval]) -> list[str]:
    """A sentence for each way in which the predictions are clearly off."""

    def off(name: str, ideal: float) -> int:
        return side(metrics[name], ideal) if name in metrics else 0

    faults = []
    if level := off("observed_to_expected", 1) or off("calibration_intercept", 0) or off("mean_error", 0):
        faults.append(f"Predictions are too {'low' if level > 0 else 'high'} on average.")
    if spread := off("calibration_slope", 1):
        faults.append(f"Predictions are too {'cautious' if spread > 0 else 'extreme'}.")
    return faults


def advantage(difference: Interval, metric: str) -> int:
    """1 if a difference in this metric shows the model clearly better, -1 if clearly worse, or else 0."""
    return -side(difference) if metric in LOSSES else side(difference)


def change(gain: Interval, metric: str) -> Interval:
    """A gain as a change in the metric itself: a loss falls where the model gains."""
    if metric not in LOSSES:
        return gain
    value, low, high = (each and -each for each in (gain.value, gain.high, gain.low))
    return Interval(value=value, low=low, high=high)


def duration(text: str) -> str:
    """Spell out a duration from dal.toml, such as "5y", in the largest unit that it fills evenly."""
    spans = {unit: round(seconds(text) / SECONDS[unit], 9) for unit in _UNITS}
    unit = next((unit for unit, span in spans.items() if span.is_integer() and span > 1), "hours")
    unit = next((unit for unit in _UNITS[:2] if spans[unit] == 1), unit)
    return f"{spans[unit]:,g} {unit[:-1] if spans[unit] == 1 else unit}"


def percent(share: float) -> str:
    """Format a share as a percentage, which rounding never makes 0% or 100%."""
    if 0.995 <= share < 1:  # rounding must not make it certain
        return "over 99%"
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share * 100:.2g}%"


def _minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
