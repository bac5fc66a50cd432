"""The report's files in a release. Prediction reads none of them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from doctoragents_local.data.config import Config
from doctoragents_local.data.export import as_csv
from doctoragents_local.release.manifest import ReleaseSummary
from doctoragents_local.report.evidence import Evidence, Validation
from doctoragents_local.report.release import page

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
        PAGE: page(evidence, config, summary, external),
    }


def kept(release: Path) -> Evidence | None:
    """Read a release's evidence, or return None if it is missing or damaged."""
    try:
        return Evidence.model_validate_json((release / EVIDENCE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
