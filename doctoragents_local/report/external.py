"""Keeps the aggregates of an external validation with the release, for its report."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from doctoragents_local.files import write_private
from doctoragents_local.prediction.risks import PredictionInput
from doctoragents_local.release.manifest import Performance
from doctoragents_local.report import people
from doctoragents_local.report.accuracy import accuracy
from doctoragents_local.report.evidence import Validation
from doctoragents_local.report.privacy import FEWEST, mask_counts, undated
from doctoragents_local.report.scored import ScoredSamples

EXTERNAL = "external-{}.json"


def keep_external(
    use: PredictionInput, tested: ScoredSamples, performance: Performance, warnings: Sequence[str]
) -> None:
    """Write an external validation's aggregates into the release.

    There is one file for each set of patients and way of weighting them, so a repeat replaces its result.
    """
    enough = tested.outcome.rarer(tested.target, tested.cohort["group"])[0] >= FEWEST
    # A folder of a few patients may be named after one.
    source = "frames given in Python" if use.frames else undated(use.root.name) if enough else "a folder"
    found = Validation(
        kind="external",
        title=f"{source}, run on {datetime.now(UTC).date()}",
        patients=f"Not shown: fewer than {FEWEST} patients have the rarer outcome",
        metrics={},
        warnings=[mask_counts(warning) for warning in warnings],
    )
    if enough:
        found.accuracy = accuracy(tested)
        found.metrics = performance.metrics | found.accuracy.metrics
        found.patients = ". ".join(people.stage("", tested.outcome, tested.cohort).lines)
    which = (
        tested.outcome.model_dump_json().encode() + tested.target.tobytes() + tested.margin.round(4).tobytes()
    )
    name = EXTERNAL.format(hashlib.sha256(which).hexdigest()[:12])
    write_private(use.release.path / name, found.model_dump_json().encode())


def externals(release: Path, warnings: list[str]) -> list[Validation]:
    """Read the release's external validations. Each that cannot be read adds to `warnings`."""
    found = []
    for file in sorted(release.glob(EXTERNAL.format("*"))):
        try:
            found.append(Validation.model_validate_json(file.read_bytes()))
        except ValidationError:
            warnings.append(f"{file.name} cannot be read. Delete it, and run  dal evaluate  again.")
    return sorted(found, key=lambda each: each.title)
