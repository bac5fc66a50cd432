"""The report's files in a release. Prediction reads none of them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from doctoragents_local.data.config import Config
from doctoragents_local.data.export import as_csv
from doctoragents_local.release.manifest import ReleaseSummary
from doctoragents_local.report import plots, wording
from doctoragents_local.report.drivers import CARDS
from doctoragents_local.report.evidence import Evidence, Validation
from doctoragents_local.report.page import render

PAGE, RANKING, EVIDENCE = "report.html", "importance.csv", "evidence.json"


def files(
    evidence: Evidence, config: Config, summary: ReleaseSummary, external: Sequence[Validation] = ()
) -> dict[str, bytes]:
    """Return the content of the page, the ranking and the evidence, by file name."""
    ranked = pl.DataFrame(
        evidence.drivers.ranked, schema=("feature", "function", "mean_abs_shap"), orient="row"
    ).with_columns(scale=pl.lit(evidence.drivers.scale))
    return {
        EVIDENCE: evidence.model_dump_json().encode(),
        RANKING: as_csv(ranked.with_row_index("rank", offset=1)).encode(),
        PAGE: _page(evidence, config, summary, external),
    }


def kept(release: Path) -> Evidence | None:
    """Read a release's evidence, or return None if it is missing or damaged."""
    try:
        return Evidence.model_validate_json((release / EVIDENCE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _page(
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
