"""Keeps the experience pool in the database up to date with the known outcomes."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import polars as pl
from pydantic import BaseModel

from doctoragents_local.data.store import Store, query
from doctoragents_local.llm.protocol import Embedder
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.pool import SCHEMA, Pool
from doctoragents_local.trajectory.reader import Arm, Reading
from doctoragents_local.trajectory.roles import Roles
from doctoragents_local.trajectory.session import Session

SAVED_AT_ONCE = 500  # entries


class Growth(BaseModel):
    """How the pool has changed."""

    pool: int  # entries
    added: int
    removed: int
    embedded_again: int
    failed: int
    embedder: str


def sampling(roles: Roles) -> Arm:
    """Return the chain as it is sampled for the pool and for tuning: several runs, at a temperature."""
    return Arm(runs=roles.config.trajectory.runs, temperature=roles.config.trajectory.temperature)


def grow(session: Session, roles: Roles, embedder: Embedder) -> tuple[Pool, Growth]:
    """Read the training samples that the pool lacks, drop stale entries, and return the whole pool.

    An entry stands until its record, its label, the model or the method changes.
    """
    store, arm, key = session.job.store, sampling(roles), ["subject", "time", "digest"]
    roles.save(store)
    how = digest(
        session.method.model_dump(), session.model.preset, session.model.name, arm.runs, arm.temperature
    )
    labels = roles.labels(roles.training).astype(int).tolist()
    records = zip(roles.records.of(roles.training), labels, strict=True)
    wanted = roles.training.with_columns(
        digest=pl.Series([digest(record.digest, label, how) for record, label in records]),
        label=pl.Series(labels),
    )
    stored = _read(store)
    kept, stale = (stored.join(wanted, on=key, how=side) for side in ("semi", "anti"))
    other = kept.filter(pl.col("embedder") != embedder.name)
    _replace(store, stale, SCHEMA.to_frame())
    for part in other.iter_slices(SAVED_AT_ONCE):
        session.job.reporter.doing("Embedding the pool again")
        _replace(store, part, _embedded(part.to_dicts(), embedder))

    new = wanted.join(kept, on=key, how="anti", maintain_order="left")
    chains = session.each("Learning", roles.records.of(new), new.height, partial(session.reader.run, arm=arm))
    entries, added = _entries(new, chains), 0
    while part_entries := list(islice(entries, SAVED_AT_ONCE)):
        _replace(store, SCHEMA.to_frame(), _embedded(part_entries, embedder))
        added += len(part_entries)
    if failed := new.height - added:
        session.warnings.append(
            f"Every run failed for {failed:,} training samples, which are not in the pool."
        )
    pool = Pool(_read(store))
    removed = stale.join(pool.table, on=key[:2], how="anti").height
    counts = {"added": added, "removed": removed, "embedded_again": other.height, "failed": failed}
    return pool, Growth(**counts, pool=len(pool), embedder=embedder.name)


def _entries(samples: pl.DataFrame, chains: Iterator[tuple[int, list[Reading]]]) -> Iterator[dict[str, Any]]:
    """The run with the highest score for a case, and the lowest for a control, right or wrong."""
    for at, runs in chains:
        sample = samples.select("subject", "time", "digest", "label").row(at, named=True)
        if whole := [run for run in runs if not run.failure]:
            best = (max if sample["label"] else min)(whole, key=lambda run: (run.score, run.expected))
            assert best.last
            findings = sorted({each.name for each in best.memory.findings if each.present})
            said = {"score": best.score, "summary": best.last.summary, "rationale": best.rationale}
            yield sample | said | {"findings": findings}


def _embedded(entries: list[dict[str, Any]], embedder: Embedder) -> pl.DataFrame:
    vectors = (
        {"embedder": embedder.name, "embedding": embedder.embed(each["summary"]).tolist()} for each in entries
    )
    return pl.DataFrame(
        [entry | vector for entry, vector in zip(entries, vectors, strict=True)], schema=SCHEMA
    )


def _read(store: Store) -> pl.DataFrame:
    with store.connect() as db:
        table: pl.DataFrame = db.sql(query("trajectory_pool_read")).pl()
    return table


def _replace(store: Store, old: pl.DataFrame, new: pl.DataFrame) -> None:
    with store.connect() as db:
        for rows, name in ((old, "trajectory_pool_remove"), (new, "trajectory_pool_add")):
            db.register("incoming", rows)
            db.execute(query(name))
