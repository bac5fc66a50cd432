"""The memory as dated events for `dal optimize`.

The reader is untuned and has no pool, since both have seen labels. An event belongs to the one sample
whose record was read for it, so nothing that was read lies after that sample's prediction time.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.samples import EXTRACTED, UNREAD, Samples, build_samples
from doctoragents_local.data.store import Store, query
from doctoragents_local.data.visibility import SCHEMA, oldest_first
from doctoragents_local.errors import InputError
from doctoragents_local.llm.fingerprint import mark_of, same_name
from doctoragents_local.llm.presets import Preset, preset_by_name, presets
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.memory import Finding
from doctoragents_local.trajectory.method import Method
from doctoragents_local.trajectory.reader import Arm, RecordReader
from doctoragents_local.trajectory.record import Records
from doctoragents_local.trajectory.session import Session, open_session

KEY = ["subject", "time", "digest"]
_EVENTS = pl.List(pl.Struct({"ago": pl.Float64, "code": pl.String, "value": pl.Float64}))


def joined(folder: Path, tables: Extract, samples: Samples, *, read: bool) -> Samples:
    """Return the samples with their extracted events. With `read`, new records are read first."""
    config, name, records = tables.config, tables.config.trajectory.extracted, records_of(tables)
    assert name
    wanted = wanted_readings(records, config, name)
    found = _stored(Store(folder), wanted)
    if read and found.height < wanted.height:
        with open_session(folder, config, {"model": name}, wanted["subject"]) as session:
            found = read_findings(session, records, wanted, config, reader_name(session.llm, name))
    events = as_event_rows(found).remove(pl.col("code").is_in(config.variables.exclude))
    events = events.select(pl.col(each) if each in events else pl.lit(None).alias(each) for each in SCHEMA)
    unread = {UNREAD: count} if (count := wanted.height - found["events"].count()) else {}
    events = oldest_first(pl.concat([samples.events, events.cast(SCHEMA)]))
    return replace(samples, events=events, tallies=samples.tallies | unread)


def records_of(tables: Extract) -> Records:
    """Return the records of an extract, whose samples have the same numbers as a tabular job's."""
    tables = replace(tables, config=tables.config.for_notes())
    return Records(tables, build_samples(tables, elsewhere=True))


def reader_name(llm: LLM, named: str | None) -> str:
    """Return a name by which either back end finds this model. It must agree with dal.toml's, `named`."""
    known = llm.backend == "vllm" and llm.preset.name in presets()
    name = llm.preset.name + mark_of(llm.name) if known else llm.name
    if named and not same_name(named, name):
        raise InputError(f'dal.toml has  extracted = "{named}", and this model is "{name}". Make them agree.')
    return named or name


def _method(config: Config, name: str) -> Method:
    """From the name alone, so that stored events are found without the LLM."""
    return Method.of(config, preset_by_name(name) or Preset(name=name, repo=name))


def wanted_readings(records: Records, config: Config, name: str) -> pl.DataFrame:
    """Return a row for each sample, with the digest of its record and of how it is to be read."""
    cohort, how = records.samples.cohort, digest(_method(config, name).model_dump(), name)
    digests = pl.Series([digest(record.digest, how) for record in records.of(cohort)])
    return cohort.select("sample", "row", "subject", "time", digest=digests)


def _stored(store: Store, wanted: pl.DataFrame) -> pl.DataFrame:
    if not store.exists:
        return wanted.clear().with_columns(events=pl.lit(None, _EVENTS))
    with store.connect() as db:
        db.register("incoming", wanted)
        stored: pl.DataFrame = db.sql(query("trajectory_extracted_find")).pl()
    return wanted.join(stored.unique(KEY), on=KEY)


def read_findings(
    session: Session, records: Records, wanted: pl.DataFrame, config: Config, name: str
) -> pl.DataFrame:
    """Return the events of each `wanted` reading, first reading and storing those that are new."""
    store, reader = session.job.store, RecordReader(session.llm, _method(config, name))
    known = _stored(store, wanted)
    new = wanted.join(known, on="sample", how="anti")
    events: list[list[dict[str, Any]] | None] = [None] * new.height
    for at, [run] in session.each("Extracting", records.of(new), new.height, partial(reader.read, arm=Arm())):
        if not run.failure:
            events[at] = [event for finding in run.memory.findings for event in _as_events(finding)]
    new = new.with_columns(events=pl.Series(events, dtype=_EVENTS))
    with store.connect() as db:
        db.register(
            "incoming",
            new.remove(pl.col("subject").is_in(list(session.calls.unsaved))).select(*KEY, "events"),
        )
        db.execute(query("trajectory_extracted_add"))
    return pl.concat([known, new])


def _as_events(finding: Finding) -> list[dict[str, Any]]:
    """The mention, and its number if the quote holds just one. That comes from the record, not the LLM."""
    code = f"{EXTRACTED}{finding.name}{'' if finding.present else '/absent'}"
    numbers = re.findall(r"(?<![^\W\d])(?<![\d.,])-?\d+(?:[.,]\d+)*", finding.quote)
    events = [{"ago": finding.ago, "code": code, "value": None}]
    if finding.present and len(numbers) == 1 and re.fullmatch(r"\d+(\.\d+)?", numbers[0]):
        events.append({"ago": finding.ago, "code": f"{code}/value", "value": float(numbers[0])})
    return events


def as_event_rows(found: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each event of the readings, in the cohort's order and oldest first."""
    events = found.explode("events").drop_nulls("events").unnest("events")
    return events.sort("row", -pl.col("ago"), "code")
