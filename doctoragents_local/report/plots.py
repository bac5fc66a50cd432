"""The figures of a release's report, each drawn from its evidence."""

from collections.abc import Sequence
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.report.evidence import Accuracy, Feature, Line, Numbers, Story
from doctoragents_local.report.figures import BLUE, GREEN, GREY, ORANGE, svg

_STYLES: dict[str, dict[str, Any]] = {
    "model": {"label": "This model", "color": BLUE, "linewidth": 2, "zorder": 3},
    "last values": {"label": "Last values", "color": ORANGE, "linestyle": "--"},
    "comparator": {"label": "Comparator", "color": GREEN, "linestyle": "-."},
    "all": {"label": "Alert on everyone", "color": GREY, "linewidth": 1},
}
_svg = partial(svg, left=0.75)
_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": ":"}
_VALUES = LinearSegmentedColormap.from_list("values", [BLUE, "#9a6fa8", ORANGE]).with_extremes(bad="#c3c8cd")


def roc(found: Accuracy) -> Markup:
    """Draw the ROC curves of the model and its baselines."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], **_GUIDE)
        _lines(axes, found.plots["roc"], "1 \N{MINUS SIGN} specificity", "Sensitivity", "lower right")
        _shares(axes, 1, 1)

    return _svg(draw, "ROC curve")


def precision(found: Accuracy) -> Markup:
    """Draw the precision-recall curves."""

    def draw(axes: Axes) -> None:
        if found.prevalence:
            axes.axhline(found.prevalence, **_GUIDE)
        _lines(axes, found.plots["precision"], "Recall (sensitivity)", "Precision (PPV)", "best")
        _shares(axes, 1, 1)

    return _svg(draw, "Precision-recall curve")


def calibration(found: Accuracy, risk: bool) -> Markup:
    """Draw observed against predicted, as a smoothed curve and as groups."""

    def draw(axes: Axes) -> None:
        lines, groups = found.plots["calibration"], found.plots.get("groups", [])
        for line in groups:
            axes.vlines(
                _array(line.x), _array(line.low), _array(line.high), color="#333", linewidth=0.8, zorder=4
            )
            axes.plot(
                _array(line.x), _array(line.y), "o", color="#333", markersize=3.5, zorder=4, label="Groups"
            )
        axes.axline((0, 0), slope=1, label="Ideal", **_GUIDE)
        what = "risk" if risk else "value"
        _lines(axes, lines, f"Predicted {what}", f"Observed {what}", "upper left")
        seen = [value for line in (*lines, *groups) for value in (*line.x, *line.y) if value is not None]
        if not lines:  # the points' intervals are then all that there is to read
            seen += [value for line in groups for value in line.high if value is not None]
        low, high = min(seen, default=0), max(seen, default=1)
        if risk:
            _shares(axes, *[min(1.15 * high, 1)] * 2)
        else:
            ends = (low - (high - low or 1) / 10, high + (high - low or 1) / 10)
            axes.set(xlim=ends, ylim=ends)

    return _svg(draw, "Calibration curve")


def benefit(found: Accuracy) -> Markup:
    """Draw the decision curve: net benefit against the risk threshold."""

    def draw(axes: Axes) -> None:
        lines, top = found.plots["benefit"], found.prevalence or 1
        axes.axhline(0, label="Alert on nobody", **_GUIDE)
        _lines(axes, lines, "Risk threshold", "Net benefit", "upper right")
        axes.set(xlim=(0, lines[0].x[-1]), ylim=(-0.15 * top, 1.3 * top))
        axes.xaxis.set_major_formatter(PercentFormatter(1))

    return _svg(draw, "Decision curve")


def density(lines: Sequence[Line], risk: bool) -> Markup:
    """Draw the distribution of predicted risks by outcome, or that of a regression's residuals."""

    def draw(axes: Axes) -> None:
        for line, color in zip(lines, (ORANGE, BLUE) if risk else (BLUE,), strict=True):
            axes.plot(_array(line.x), _array(line.y), color=color, label=line.label)
            axes.fill_between(_array(line.x), _array(line.y), color=color, alpha=0.15, linewidth=0)
        axes.set(xlabel="Predicted risk" if risk else "Observed less predicted", ylabel="Density", yticks=[])
        axes.margins(x=0)
        axes.set_ylim(bottom=0)
        if risk:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.legend()

    return _svg(draw, "Predicted risk by outcome" if risk else "Errors")


def incidence(lines: Sequence[Line], unit: str) -> Markup:
    """Draw the cumulative incidence in each group of predicted risk."""

    def draw(axes: Axes) -> None:
        _lines(axes, lines, f"{unit.capitalize()} after the prediction", "Had the event", "upper left")
        axes.margins(x=0, y=0.2)
        axes.set_ylim(0, min(axes.get_ylim()[1], 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return _svg(draw, "Cumulative incidence by predicted risk")


def instability(band: Line, risk: bool) -> Markup:
    """Draw the predictions of bootstrap refits against the release's own."""

    def draw(axes: Axes) -> None:
        x = _array(band.x)
        axes.plot(x, x, label="No change", **_GUIDE)
        axes.plot(x, _array(band.y), color=BLUE, label="Median of the refits")
        axes.fill_between(
            x, _array(band.low), _array(band.high), color=BLUE, alpha=0.15, linewidth=0, label="95% of them"
        )
        axes.set(xlabel="Prediction of the original fit", ylabel="Prediction after a refit")
        axes.legend(loc="upper left")
        if risk:
            _shares(axes, *[min(1.05 * float(_array(band.high).max()), 1)] * 2)

    return _svg(draw, "Instability of predictions")


def beeswarm(features: Sequence[Feature], scale: str) -> Markup:
    """Draw the SHAP values of the leading features."""
    names = [fill(feature.label[:200], 30, max_lines=2, placeholder="…") for feature in features]

    def draw(axes: Axes) -> None:
        width = np.ptp([x for feature in features for x, _ in feature.dots]) / 70 or 1
        dots = np.hstack([_swarm(feature, row, width) for row, feature in enumerate(features)])
        for level in np.unique(dots[2]):
            x, y, _ = dots[:, np.isclose(dots[2], level, equal_nan=True)]
            axes.plot(x, y, "o", markersize=4.5, markeredgewidth=0, color=_VALUES(level))
        for label, level in (("High value", 1.0), ("Low value", 0.0), ("Missing", np.nan)):
            axes.plot([], [], "o", color=_VALUES(level), markersize=5, label=label)
        axes.set_yticks(range(len(features)), names)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(xlabel=f"Contribution to the prediction ({scale})", ylim=(len(features) - 0.4, -0.6))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    left = 0.4 + 0.08 * max(len(line) for name in names for line in name.split("\n"))
    return svg(draw, "SHAP values of the leading features", (7.5, 1 + 0.36 * len(features)), left)


def _swarm(feature: Feature, row: int, width: float) -> Array:
    """Its dots' x, y and value. Those that would overlap are stacked outwards from the row's middle."""
    x, value = np.array(feature.dots, float).T
    slot = np.floor(x / width)
    place = np.arange(len(x)) - np.searchsorted(slot, slot)
    y = (place + 1) // 2 * (-1.0) ** place
    return np.array([x, row + y * 0.4 / max(np.abs(y).max(), 2.5), value])


def scores(story: Story, metric: str) -> Markup:
    """Draw the search's validation score by step, with its accepted edits."""

    def draw(axes: Axes) -> None:
        axes.plot(
            *zip(*((s.step, s.score) for s in story.steps), strict=True),
            ".-",
            color=BLUE,
            drawstyle="steps-post",
        )
        for stage, marker, color in (("features", "o", GREEN), ("model", "D", ORANGE)):
            changed = [
                s for s in story.steps if any((e.stage, e.verdict) == (stage, "accepted") for e in s.edits)
            ]
            style: dict[str, Any] = {"markersize": 10 if stage == "features" else 6, "color": color}
            axes.plot(
                [s.step for s in changed],
                [s.score for s in changed],
                marker,
                label=f"{stage.capitalize()} changed",
                **style,
            )
        axes.set(xlabel="Step", ylabel=f"Validation {metric} (optimistic)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.margins(y=0.2)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return _svg(draw, "Validation score by step", (7.5, 2.9))


def _lines(axes: Axes, lines: Sequence[Line], x: str, y: str, place: Any) -> None:
    styled = lines[:1] and lines[0].low  # a line for each class has no band, and any name
    handles = []
    for line in lines:
        style = _STYLES[line.label] if styled else {"label": f" {line.label[:40]}"}  # "_" would hide it
        if line.points:
            style = style | {"marker": "o", "linestyle": ""}
        handles += axes.plot(_array(line.x), _array(line.y), **style)
        if line.low:
            axes.fill_between(
                _array(line.x), _array(line.low), _array(line.high), color=BLUE, alpha=0.13, linewidth=0
            )
    guides = [each for each in axes.get_legend_handles_labels()[0] if each not in handles]
    axes.set(xlabel=x, ylabel=y)
    axes.legend(handles=[*handles, *guides], loc=place)


def _shares(axes: Axes, right: float, top: float) -> None:
    axes.set(xlim=(0, right), ylim=(0, top * 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _array(numbers: Numbers) -> Array:
    return np.array(numbers, float)
