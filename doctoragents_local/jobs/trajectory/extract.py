"""`dal trajectory extract`: store each record's findings as events."""

from pathlib import Path

from doctoragents_local.data import export
from doctoragents_local.data.config import load_config
from doctoragents_local.data.export import table_files
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.store import Store
from doctoragents_local.trajectory.extraction import (
    as_event_rows,
    read_findings,
    reader_name,
    records_of,
    wanted_readings,
)
from doctoragents_local.trajectory.options import ReaderOptions
from doctoragents_local.trajectory.session import ReaderResult, open_session


class Extracted(ReaderResult):
    """How many events the records gave."""

    reader: str  # the value for `extracted` in dal.toml
    enabled: bool
    samples: int
    failed: int
    events: int
    variables: int
    data: str


def extract(folder: Path, options: ReaderOptions, *, output: str | Path | None) -> Extracted:
    """Read the records that are new, store their findings, and copy all of them to `output`."""
    config, store = load_config(folder), Store(folder)
    named = config.trajectory.extracted
    if output:
        export.check_target(Path(output), table_files(folder, config, folder / config.data))
    tables = read_extract(config, folder / config.data, labelled=True, stored=store.load)
    records = records_of(store.forgotten().removed_from(tables))
    cohort = records.samples.cohort
    options = {**options, "model": options.get("model") or named}
    with open_session(folder, config, options, cohort["subject"]) as session:
        name = reader_name(session.llm, named)
        found = read_findings(session, records, wanted_readings(records, config, name), config, name)
        events = as_event_rows(found)
        if output:
            given = records.samples.given[events["row"]]
            export.write_table(given.hstack(events.select("ago", "code", "value")), Path(output))
        if failed := found["events"].null_count():
            session.warnings.append(
                f"{failed:,} of {cohort.height:,} records could not be read, and give no events."
            )
        return Extracted(
            **session.facts,
            reader=name,
            enabled=bool(named),
            samples=cohort.height,
            failed=failed,
            events=events.height,
            variables=events["code"].n_unique(),
            data=tables.digest,
        )
