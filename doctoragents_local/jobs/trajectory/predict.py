"""A risk, a score and a rationale for every row of a cohort, and pages that show how they came about."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import polars as pl

from doctoragents_local.checks.admission import blank_warnings
from doctoragents_local.data import export
from doctoragents_local.data.export import table_files
from doctoragents_local.data.visibility import SAME_DAY_EVENTS, SAME_DAY_NOTES
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.release.frozen_config import reading_config
from doctoragents_local.report.trajectory_pages import write_patient
from doctoragents_local.trajectory.calibration import Calibrator
from doctoragents_local.trajectory.inputs import data_root, read_records
from doctoragents_local.trajectory.reader import Arm
from doctoragents_local.trajectory.releases import TrajectoryManifest, TrajectoryStore
from doctoragents_local.trajectory.roles import notes_config
from doctoragents_local.trajectory.session import Options, ReaderResult, open_session

UNCALIBRATED = "no trajectory release has calibrated the score"


class Predicted(ReaderResult):
    release: int | None
    rows: int
    failed: int
    findings: int  # whose citations held
    unsupported: int  # claims that were dropped, since the record does not hold their quote
    pages: list[Path]
    data: str


@dataclass(frozen=True)
class TrajectoryPredictions:
    table: pl.DataFrame
    facts: Predicted


def predict(folder: Path, options: Options) -> TrajectoryPredictions:
    release = TrajectoryStore(folder).load(options.get("release"))
    manifest = release.manifest if release else None
    config = reading_config(folder, manifest.config) if manifest else notes_config(folder)
    data, output = options.get("data"), options.get("output")
    if output:
        export.check_target(Path(output), table_files(folder, config, data_root(folder, config, data)))
    records = read_records(folder, config, data, labelled=False)
    samples, shown = records.samples, set(map(str, options.get("pages") or ()))
    cohort = samples.cohort.sort("row")
    if unknown := shown - set(cohort["subject"]):
        raise InputError(f'There can be no page for "{min(unknown)}", who is not in the cohort.')
    notes = cohort["note"]
    cohort = cohort.filter(notes.is_null())
    with open_session(folder, config, options, samples.cohort["subject"], release=manifest) as session:
        if shown & set(session.calls.unsaved):
            raise InputError("A subject who was forgotten can have no page: it would be stored in the study.")
        arm, calibrator = Arm(), Calibrator()
        if release and manifest:
            arm = session.arm(manifest.tuning, release.pool, manifest.embedder, manifest.k)
            calibrator = manifest.calibrator
            if manifest.tuning and TrajectoryStore(folder).retired(manifest.tuning):
                session.warnings.append(
                    "This release's adapters learned from a subject who was forgotten. "
                    "Run  dal trajectory learn"
                )
        session.warnings += [*blank_warnings(notes.is_not_null()), *_warnings(manifest, samples.tallies)]
        runs = session.runs("Reading", records, cohort, arm)
        failed, risks = sum(bool(run.failure) for run in runs), calibrator.risks(runs)
        if not release:  # a score is no risk until outcomes have calibrated it
            risks, notes = [None] * len(runs), notes.fill_null(UNCALIBRATED)
        if runs and failed == len(runs):
            raise DalError(
                f"{session.warnings[-1]}\nUse a more capable model, or another  seed  in [trajectory]."
            )
        read = cohort.select(
            "row",
            prediction=pl.Series(risks, dtype=pl.Float64),
            score=pl.Series([run.score for run in runs], dtype=pl.Int8),
            mean_score=pl.Series([run.expected for run in runs], dtype=pl.Float64),
            rationale=pl.Series([run.rationale for run in runs], dtype=pl.String),
            failure=pl.Series([run.failure for run in runs], dtype=pl.String),
        )
        every_row = samples.cohort.select("row").join(read, on="row", how="left").sort("row").drop("row")
        table = samples.given.hstack(every_row).with_columns(notes)
        if output:
            export.write_table(table, Path(output))
        rows = [at for at, subject in enumerate(cohort["subject"]) if subject in shown]
        pages = [
            write_patient(session, record, runs[at], risks[at], release, samples.unit)
            for at, record in zip(rows, records.of(cohort[rows]), strict=True)
        ]
        facts = Predicted(
            **session.facts,
            release=release.number if release else None,
            rows=table.height,
            failed=failed,
            findings=sum(len(run.memory.findings) for run in runs),
            unsupported=sum(run.memory.unsupported for run in runs),
            pages=list(dict.fromkeys(pages)),
            data=records.extract.digest,
        )
        return TrajectoryPredictions(table, facts)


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
