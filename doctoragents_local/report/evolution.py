"""The page of `dal trajectory evaluate`: each arm's metrics, and how the pool and tuning change them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.report.figures import BLUE, GREY, ORANGE, svg
from doctoragents_local.report.page import render

ARMS = {
    "chain": "The chain alone",
    "pool": "With the pool",
    "tuned": "With tuning",
    "both": "With both",
    "latest": "One LLM, latest part",
    "retrieval": "Retrieval over the record",
    "optimize": "dal optimize",
}
METRICS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "brier": "Brier",
}
_POOL = {
    "distance": "Cosine distance to the neighbours",
    "purity": "Neighbours with the same outcome",
    "auroc": "AUROC of the neighbours' vote",
}
Scores = Mapping[str, Sequence[float | None]]


def evolution_page(
    result: Any, tunings: Sequence[Any], labels: Array, scores: Scores, question: str
) -> bytes:
    """Render the page.

    `result` and `tunings` are the trajectory jobs'. `scores` has each arm's mean score for each sample.
    """
    figures = [(caption, svg(draw, caption)) for caption, draw in _plots(result, tunings, labels, scores)]
    overview = svg(partial(_arms, result.arms), "AUROC of each arm", (7, 0.9 + 0.3 * len(result.arms)))
    return render(
        "evolution",
        result=result,
        question=question,
        overview=overview,
        figures=figures,
        arms=ARMS,
        metrics=METRICS,
    )


def _plots(result: Any, tunings: Sequence[Any], labels: Array, scores: Scores) -> Iterator[tuple[str, Any]]:
    for name, caption in _POOL.items() if result.pool_curves else ():
        yield f"{caption}, as the pool grows.", partial(_pool, result.pool_curves, name)
    for tuning in (each for each in tunings if each.number == result.adapters):
        yield f"Each step's loss, for adapters {tuning.number}.", partial(_losses, tuning.losses)
    if tested := sorted((each for each in tunings if each.auroc is not None), key=lambda each: each.samples):
        yield "Validation AUROC of each version of the adapters, with the pool.", partial(_sizes, tested)
    after = next((name for name in ("both", "pool", "tuned") if name in scores), None)
    if after and "chain" in scores:
        yield "Each held-out sample's score, before and after.", partial(_scores, labels, scores, after)


def _arms(arms: Mapping[str, Any], axes: Axes) -> None:
    for at, arm in enumerate(arms.values()):
        if (area := arm.metrics["auroc"]).value is not None:
            axes.plot([area.low, area.high], [at, at], color=BLUE)
            axes.plot(area.value, at, "o", color=BLUE)
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set_yticks(range(len(arms)), [ARMS[name] for name in arms])
    axes.set(xlabel="AUROC, with its 95% interval", xlim=(-0.02, 1.02), ylim=(len(arms) - 0.4, -0.6))


def _pool(points: Sequence[Any], name: str, axes: Axes) -> None:
    for k in sorted({point.k for point in points}):
        own = [point for point in points if point.k == k and getattr(point, name) is not None]
        axes.plot(
            [point.size for point in own], [getattr(point, name) for point in own], "o-", label=f"k = {k}"
        )
    sizes = sorted({point.size for point in points})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set(xlabel="Entries in the pool", ylabel=_POOL[name])
    axes.legend()


def _losses(losses: Mapping[str, Sequence[float]], axes: Axes) -> None:
    for agent, values in losses.items():
        axes.plot(range(1, len(values) + 1), values, ".-", label=agent)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Step", ylabel="Loss on the replies")
    axes.legend()


def _sizes(tunings: Sequence[Any], axes: Axes) -> None:
    areas = [tunings[0].untuned_auroc, *(each.auroc for each in tunings)]
    axes.plot([0, *(each.samples for each in tunings)], areas, "o-")
    axes.set(xlabel="Samples in the tuning set", ylabel="Validation AUROC")


def _scores(labels: Array, scores: Scores, after: str, axes: Axes) -> None:
    old, new = (np.array(scores[name], np.float64) for name in ("chain", after))
    axes.plot([1, 10], [1, 10], ":", color=GREY)
    for label, name, colour in ((0, "controls", BLUE), (1, "cases", ORANGE)):
        axes.plot(old[labels == label], new[labels == label], ".", color=colour, alpha=0.6, label=name)
    axes.set(xlabel=ARMS["chain"], ylabel=ARMS[after])
    axes.legend()
