"""`dal trajectory predict`: a risk, a score and a rationale for each row, and pages that explain them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from doctoragents_local.data import export
from doctoragents_local.data.export import table_files
from doctoragents_local.errors import InputError
from doctoragents_local.jobs.options import Data
from doctoragents_local.release.frozen_config import reading_config
from doctoragents_local.report.trajectory_pages import write_patient
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.predicting import prediction_table, read_risks
from doctoragents_local.trajectory.record import data_root, read_records
from doctoragents_local.trajectory.releases import TrajectoryStore
from doctoragents_local.trajectory.roles import notes_config
from doctoragents_local.trajectory.session import ReaderResult, open_session


class Predicted(ReaderResult):
    """The facts of a run of `predict`."""

    release: int | None
    rows: int
    failed: int
    findings: int  # whose citations held
    unsupported: int  # claims that were dropped, since the record does not hold their quote
    pages: list[Path]
    data: str


@dataclass(frozen=True)
class TrajectoryPredictions:
    """The table of predictions, and the facts of the run."""

    table: pl.DataFrame
    facts: Predicted


def predict(
    folder: Path,
    options: ReaderOptions,
    *,
    data: Data | None,
    release: int | None,
    output: str | Path | None,
    pages: Collection[str],
) -> TrajectoryPredictions:
    """Read every record with a release, or with the chain alone if the study has none."""
    store = TrajectoryStore(folder)
    released = release is not None or store.releases.live() or store.releases.staged()
    loaded = store.load(release) if released else None
    manifest = loaded.manifest if loaded else None
    config = reading_config(folder, manifest.config) if manifest else notes_config(folder)
    if output:
        export.check_target(Path(output), table_files(folder, config, data_root(folder, config, data)))
    records = read_records(folder, config, data, labelled=False)
    samples, shown = records.samples, set(pages)
    if unknown := shown - set(samples.cohort["subject"]):
        raise InputError(f'There can be no page for "{min(unknown)}", who is not in the cohort.')
    cohort = samples.cohort.sort("row").filter(pl.col("note").is_null())
    with open_session(folder, config, options, samples.cohort["subject"], release=manifest) as session:
        if shown & set(session.calls.unsaved):
            raise InputError("A subject who was forgotten can have no page: it would be stored in the study.")
        runs, risks = read_risks(session, loaded, records, cohort)
        table = prediction_table(samples, cohort, runs, risks, calibrated=bool(loaded))
        if output:
            export.write_table(table, Path(output))
        rows = [at for at, subject in enumerate(cohort["subject"]) if subject in shown]
        written = [
            write_patient(session, record, runs[at], risks[at], loaded, samples.unit)
            for at, record in zip(rows, records.of(cohort[rows]), strict=True)
        ]
        facts = Predicted(
            **session.facts,
            release=loaded.number if loaded else None,
            rows=table.height,
            failed=sum(bool(run.failure) for run in runs),
            findings=sum(len(run.memory.findings) for run in runs),
            unsupported=sum(run.memory.unsupported for run in runs),
            pages=list(dict.fromkeys(written)),
            data=records.extract.digest,
        )
        return TrajectoryPredictions(table, facts)
