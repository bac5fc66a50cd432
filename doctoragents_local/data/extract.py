"""An extract: every table of a study, as read at one time."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.cohort import cohort_columns, parse_cohort
from doctoragents_local.data.config import Config
from doctoragents_local.data.deaths import ask_about_censored
from doctoragents_local.data.dictionaries import described
from doctoragents_local.data.events import event_columns, parse_events
from doctoragents_local.data.folder import Folder
from doctoragents_local.data.followup import with_outcomes
from doctoragents_local.data.headers import pick
from doctoragents_local.data.keys import Cohort, Events
from doctoragents_local.data.names import among, suggestion
from doctoragents_local.data.occurrences import Occurrences, note_earlier_events
from doctoragents_local.data.sources import files_of
from doctoragents_local.data.tables import Table, Tally
from doctoragents_local.errors import InputError

READING_RULES = 4  # raise it when a file would be read differently, so that stored tables are read again


@dataclass(frozen=True)
class Extract:
    """A study's config, with its parsed cohort and event tables."""

    config: Config
    labelled: bool
    cohort: Table
    events: tuple[Table, ...]  # in the order of config.events

    @property
    def tallies(self) -> dict[str, Tally]:
        """The rows that were read and left out, by table."""
        return {table.name: table.tally for table in (self.cohort, *self.events)}

    @property
    def names(self) -> dict[str, str]:
        """The description of each code that has one."""
        return {code: name for table in (self.cohort, *self.events) for code, name in table.names.items()}

    @property
    def units(self) -> dict[str, str]:
        """The unit that a dictionary gives each code."""
        return {code: unit for table in (self.cohort, *self.events) for code, unit in table.units.items()}

    @property
    def settled(self) -> list[dict[str, str]]:
        """The decimal marks and date orders that each table's cells settled, the cohort's first."""
        return [table.settled for table in (self.cohort, *self.events)]

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whatever its order and spelling. Another Polars may give another."""
        digest = hashlib.sha256()
        for rows in (
            self.cohort.rows.drop("row", "given_subject", "given_time", "note", strict=False),
            *(t.rows for t in self.events),
        ):
            digest.update(rows.height.to_bytes(8))
            digest.update(rows.hash_rows().sort().to_numpy().tobytes())
        return digest.hexdigest()


def read_extract(
    config: Config,
    root: Path,
    *,
    labelled: bool,
    stored: Callable[[str], Table | None] | None = None,
    frames: Mapping[str, pl.DataFrame] | None = None,
    named: bool = False,
    settled: Sequence[Mapping[str, str]] = (),
) -> Extract:
    """Read the study's tables from `root`, or from `frames` by their `path`. Nothing is written.

    Only LLMs read the descriptions of codes, so prediction leaves them unread unless they are to be `named`.
    `stored` finds a table by its fingerprint, as `Store.load` does, which saves parsing it again.
    `settled` is that of the extract that a release was trained on, and decides what these rows leave open.
    """
    folder, paths = Folder(root, frames or {}), [source.path for source in config.sources]
    for path in folder.frames.keys() - paths:
        raise InputError(f'No table in dal.toml has the path "{path}".{suggestion(path, paths)}')

    def cohort(events: Sequence[Table], learned: dict[str, str]) -> Table:
        table, needed = config.cohort, cohort_columns(config, labelled)
        # New data need not have these. Where it does, they say who is no longer at risk.
        optional = [name for name in (table.label, table.followup, table.until) if name and not labelled]
        raw = pick(folder.table(table, needed, optional, among(optional)), needed, table.path, optional)
        parsed, others = (
            parse_cohort(raw, config, labelled, learned),
            Occurrences(folder, config.task, learned),
        )
        if not labelled:
            parsed = replace(parsed, rows=note_earlier_events(parsed.rows, config, others))
        elif table.outcome:
            parsed = with_outcomes(parsed, events, config, others)
        else:
            parsed = ask_about_censored(
                parsed, events, config, Occurrences(folder, config.task, dict(learned))
            )
        parsed = replace(parsed, clocks=parsed.clocks | others.clocks, settled=learned)
        return described(parsed, table, folder) if labelled else parsed

    def events(table: Events, learned: dict[str, str]) -> Table:
        parsed = parse_events(folder.table(table, event_columns(table)), table, config.task, learned)
        parsed = replace(parsed, settled=learned)
        return described(parsed, table, folder) if labelled or named else parsed

    keys: list[Cohort | Events] = [config.cohort, *config.events]
    fingerprints = [_fingerprint(table, config, folder) if labelled else "" for table in keys]

    def load(at: int, parse: Callable[[dict[str, str]], Table]) -> Table:
        source = keys[at]
        count = sum(each.path == source.path for each in keys[: at + 1])
        name = source.path + (f" ({count})" if count > 1 else "")
        fingerprint = fingerprints[at]
        try:
            known = stored(fingerprint) if stored and labelled else None
            table = known or parse(dict(settled[at]) if settled else {})
        except BadCell as error:
            raise error.within(source.path) from None
        return replace(table, name=name, fingerprint=fingerprint)

    tables = tuple(load(at, partial(events, table)) for at, table in enumerate(config.events, 1))
    extract = Extract(config, labelled, load(0, partial(cohort, tables)), tables)
    _check_clocks(extract)
    return extract


def _fingerprint(source: Cohort | Events, config: Config, folder: Folder) -> str:
    """Taken before the files are read, so that a file that changes meanwhile is read again next time."""
    # A derived label depends on every table, since any event shows that a subject was still followed.
    derived = isinstance(source, Cohort) and source.outcome
    parts = config.sources if derived else source.sources
    if any(part.path in folder.frames for part in parts):
        return uuid.uuid4().hex
    stats = [(path.name, path.stat()) for part in parts for path in files_of(part, folder.root)]
    facts = [
        READING_RULES,
        [table.model_dump(mode="json") for table in ((source, *config.events) if derived else (source,))],
        config.task.model_dump(mode="json", include={"time_unit", "timezone", "positive"}),
        _outcome_keys(config) if isinstance(source, Cohort) else (),
        () if isinstance(source, Events) else config.variables.exclude,
        [(name, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _outcome_keys(config: Config) -> list[object]:
    """The keys of [task] that labels depend on, and whether questions about them have been answered."""
    task, outcome = config.task, config.cohort.outcome
    return [
        task.model_dump(mode="json", include={"outcome", "horizon", "as_of", "prevalence", "competing"}),
        "competing" in task.model_fields_set,
        outcome and "complete" in outcome.model_fields_set,
    ]


def _check_clocks(extract: Extract) -> None:
    where = {clock: table.name for table in (extract.cohort, *extract.events) for clock in table.clocks}
    if len(where) > 1 and not extract.config.task.timezone:
        raise InputError(
            f"{where['offset']} has times with a UTC offset, and {where['local']} has times without one, "
            "so their order is unknown.\nAdd the zone of the latter to [task] in dal.toml, such as  "
            'timezone = "Europe/Berlin"'
        )
