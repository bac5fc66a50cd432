"""The part of `dal forget` that deleting a subject's rows cannot do."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import duckdb
import polars as pl

from doctoragents_local.data.store import query
from doctoragents_local.trajectory.releases import POOL, RETIRED, TrajectoryStore


def pooled(folder: Path) -> set[str]:
    """Return the subjects in the pool of any release."""
    subjects: set[str] = set()
    for path in TrajectoryStore(folder).folder.glob(f"releases/[0-9]*/{POOL}"):
        with suppress(
            pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError
        ):  # `forget` deletes it
            subjects.update(pl.read_parquet(path, columns=["subject"], glob=False)["subject"])
    return subjects


def trained_on(folder: Path, db: duckdb.DuckDBPyConnection, subject: str) -> list[str]:
    """Return the adapters and releases that learned from the subject, as paths within the study."""
    store = TrajectoryStore(folder)
    paths = (*store.folder.glob("*-adapters/[0-9]*"), *map(store.releases.path, store.releases.numbers()))
    return sorted(map(store.name, _holding(store, db, subject, paths)))


def forget(
    folder: Path, db: duckdb.DuckDBPyConnection, subject: str | None, trained: Collection[str]
) -> None:
    """Delete the subject's pages, pool entries and calls, and retire the adapters among the `trained`."""
    store = TrajectoryStore(folder)
    for page in _holding(store, db, subject, filter(Path.is_file, store.folder.glob("patients/*"))):
        page.unlink()
        db.execute(query("trajectory_uses_remove"), [store.name(page)])
    for number in store.releases.numbers():
        store.erase(number, subject)
    adapters = [path for path in store.folder.glob("*-adapters/[0-9]*") if store.name(path) in trained]
    for path in adapters:
        (path / RETIRED).touch(0o600)
    tunings = (each for each in store.tunings() if store.adapter_path("manager", each.number) in adapters)
    digests = [digest for each in tunings for digest in each.digests.values()]
    db.execute(query("trajectory_calls_forget"), [subject, digests])


def _holding(
    store: TrajectoryStore, db: duckdb.DuckDBPyConnection, subject: str | None, paths: Iterable[Path]
) -> list[Path]:
    holds = dict(db.execute(query("trajectory_uses_hold"), [subject]).fetchall())
    # A database that was lost, or restored from a backup, does not know every file.
    return [path for path in paths if holds.get(store.name(path), True)]
