"""From readings to the table of predictions, and what a user should be warned of."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

import polars as pl

from doctoragents_local.checks.admission import blank_warnings
from doctoragents_local.data.samples import Samples
from doctoragents_local.data.visibility import SAME_DAY_EVENTS, SAME_DAY_NOTES
from doctoragents_local.errors import DalError
from doctoragents_local.trajectory.reader import Arm, Reading
from doctoragents_local.trajectory.record import Records
from doctoragents_local.trajectory.releases import TrajectoryManifest, TrajectoryRelease, TrajectoryStore
from doctoragents_local.trajectory.session import Session

UNCALIBRATED = "no trajectory release has calibrated the score"


def read_risks(
    session: Session, release: TrajectoryRelease | None, records: Records, cohort: pl.DataFrame
) -> tuple[list[Reading], list[float | None]]:
    """Read each row of the cohort as the release does, and return the readings and their risks.

    Without a release the chain runs alone and no risk is given: only outcomes can calibrate a score.
    """
    arm = Arm()
    if release:
        manifest = release.manifest
        arm = session.arm(manifest.tuning, release.pool, manifest.embedder, manifest.k)
        if manifest.tuning and TrajectoryStore(session.folder).retired(manifest.tuning):
            session.warnings.append(
                "This release's adapters learned from a subject who was forgotten. Run  dal trajectory learn"
            )
    session.warnings += blank_warnings(records.samples.cohort["note"].is_not_null())
    session.warnings += _warnings(release.manifest if release else None, records.samples.tallies)
    runs = session.runs("Reading", records, cohort, arm)
    if runs and all(run.failure for run in runs):
        raise DalError(
            f"{session.warnings[-1]}\nUse a more capable model, or another  seed  in [trajectory]."
        )
    return runs, release.manifest.calibrator.risks(runs) if release else [None] * len(runs)


def prediction_table(
    samples: Samples,
    cohort: pl.DataFrame,
    runs: Sequence[Reading],
    risks: Sequence[float | None],
    *,
    calibrated: bool,
) -> pl.DataFrame:
    """Return a row for each of the samples, in their file's order. Only those in `cohort` were read."""
    read = cohort.select(
        "row",
        prediction=pl.Series(risks, dtype=pl.Float64),
        score=pl.Series([run.score for run in runs], dtype=pl.Int8),
        mean_score=pl.Series([run.expected for run in runs], dtype=pl.Float64),
        rationale=pl.Series([run.rationale for run in runs], dtype=pl.String),
        failure=pl.Series([run.failure for run in runs], dtype=pl.String),
    )
    every_row = samples.cohort.select("row").join(read, on="row", how="left").sort("row").drop("row")
    notes = samples.cohort.sort("row")["note"]
    return samples.given.hstack(every_row).with_columns(
        notes if calibrated else notes.fill_null(UNCALIBRATED)
    )


def _warnings(manifest: TrajectoryManifest | None, tallies: Mapping[str, int]) -> Iterator[str]:
    if manifest is None:
        yield (
            "Without a trajectory release there is no calibrated risk, and  mean_score  only ranks patients. "
            "With labels, run  dal trajectory learn"
        )
    elif manifest.version != version("doctoragents-local"):
        yield f"This release was made by dal {manifest.version}, which may have written records differently."
    if manifest and manifest.forgotten:
        yield f"{manifest.forgotten:,} entries have left this release's pool, as forgotten."
    if lacking := tallies.get("samples without events"):
        yield f"{lacking:,} samples have no event before their prediction time."
    if hidden := tallies.get(SAME_DAY_NOTES, 0) + tallies.get(SAME_DAY_EVENTS, 0):
        yield f"{hidden:,} notes or events of the prediction's day may have come after it, and were not read."
