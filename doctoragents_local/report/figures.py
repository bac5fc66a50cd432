"""Matplotlib figures as SVG that stands inside a page."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PURPLE, SKY, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#77808a"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "dal",  # the same figure gives the same bytes
    "text.parse_math": False,  # a $ in a variable's name is no formula
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9.5,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, SKY, GREY]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.titley": 1,  # or every tick is measured, to place a title that there is not
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#333",
    "ytick.labelcolor": "#333",
}


def svg(
    draw: Callable[[Axes], object],
    label: str,
    size: tuple[float, float] = (4.8, 3.6),
    left: float | None = None,
) -> Markup:
    """Return what `draw` puts on one pair of axes, as inline SVG.

    `label` is for screen readers, and lengths are in inches. Given the `left` margin, it takes half the time,
    since nothing is drawn twice to be measured.
    """
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure(figsize=size, layout=None if left else "constrained")
        axes = figure.subplots()
        if left:
            figure.subplots_adjust(left / size[0], 0.5 / size[1], 1 - 0.25 / size[0], 1 - 0.3 / size[1])
            axes.xaxis.set_label_coords(0.5, -0.3 / (size[1] - 0.8))
            axes.yaxis.set_label_coords((0.2 - left) / (size[0] - left - 0.25), 0.5)
        draw(axes)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    box, body = re.findall(r'<svg [^>]*viewBox="([^"]*)"[^>]*>(.*)', text.getvalue(), re.S)[0]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # every figure would repeat these
    return Markup('<svg role="img" aria-label="{}" viewBox="{}">').format(label, box) + Markup(body)
