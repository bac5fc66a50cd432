"""Fills the template of report.html."""

from collections.abc import Sequence

from doctoragents_local.data.config import Config
from doctoragents_local.release.manifest import ReleaseSummary
from doctoragents_local.report import plots, wording
from doctoragents_local.report.drivers import CARDS
from doctoragents_local.report.evidence import Evidence, Validation
from doctoragents_local.report.page import render


def page(
    evidence: Evidence, config: Config, summary: ReleaseSummary, external: Sequence[Validation]
) -> bytes:
    """Render a release's report from its evidence and its manifest."""
    metrics = summary.metrics | evidence.accuracy.metrics
    # Each sentence on chance, with the title of the external validation that it is of.
    chances = [("", summary.chance)] + [
        (each.title, summary.model_copy(update={"metrics": each.metrics}).chance)
        for each in external
        if each.metrics
    ]
    return render(
        "release",
        **dict(evidence),
        config=config,
        task=config.task,
        summary=summary,
        metric=summary.metric,
        metrics={name: metrics[name] for name in wording.METRICS if name in metrics},
        risk=config.task.outcome in ("binary", "survival"),
        holdout=summary.estimate.method == "holdout",
        # Whether the tested patients were drawn from the same population as those who were learned from.
        alike=summary.estimate.method != "holdout" or config.holdout.by == "random",
        chances=[(title, sentence) for title, sentence in chances if sentence],
        competing=bool(config.task.competing or config.cohort.competing),
        censored=bool(evidence.accuracy.censoring) or config.task.outcome == "survival",
        external=external,
        undated=list(dict.fromkeys(table.path for table in config.events if not table.available)),
        cards=evidence.drivers.features[:CARDS],
        plots=plots,
        w=wording,
    )
