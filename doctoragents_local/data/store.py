"""The study's database, opened for one short transaction at a time so that other processes get their turn."""

import json
import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.forgotten import Forgotten
from doctoragents_local.data.ledger import FILE, Ledger, logged_erasures
from doctoragents_local.data.tables import Table, Tally
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.files import flush_folder, shipped

ROW_GROUP = 122_880  # DuckDB's
PATIENCE = 120.0  # seconds to wait for another process
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Threads of one process would share a database, where their transactions could conflict.
_TURN = threading.RLock()


def query(name: str) -> str:
    """The SQL that stands under `-- name: NAME` in sql/queries/."""
    return _queries()[name]


@cache
def _queries() -> dict[str, str]:
    text = "".join(file.read_text(encoding="utf-8") for file in (shipped("sql") / "queries").iterdir())
    return dict(named.split("\n", 1) for named in text.split("-- name: ")[1:])


class Store:
    """A study's dal.duckdb."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.absolute() / "dal.duckdb"

    @property
    def exists(self) -> bool:
        """Whether the database has been created."""
        return self.path.exists()

    @contextmanager
    def connect(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Open one transaction. This creates the database: check `exists` first where you only read."""
        with self._guarded():
            if not self.exists:
                _remove(self.path)  # the log of a database that was deleted would be replayed into this one
                with self._drafted() as draft:
                    duckdb.connect(draft, config=_SETTINGS).close()
            with self._open() as db:
                db.execute("SET enable_progress_bar = false")  # it would print to stdout
                db.begin()  # closing without a commit rolls back
                self._migrate(db)
                yield db
                db.commit()

    def rewrite(self) -> None:
        """Replace the database with a copy, since deleted rows stay in a DuckDB file's bytes."""
        with self._guarded(), self._drafted() as draft, self._open() as db:
            shutil.rmtree(f"{self.path}.tmp", ignore_errors=True)  # what a job that was killed had spilled
            db.execute("CHECKPOINT")  # a log that outlived its file would be replayed into the new one
            db.execute(f"ATTACH {duckdb.ConstantExpression(str(draft))} AS fresh")
            db.execute("COPY FROM DATABASE dal TO fresh")
            db.execute("CHECKPOINT fresh")

    @contextmanager
    def _drafted(self) -> Iterator[Path]:
        """A file that takes the database's place once it is whole."""
        draft = self.path.with_name(".draft.duckdb")
        try:
            _remove(draft)
            yield draft
            draft.replace(self.path)
            flush_folder(self.path.parent)
        finally:
            _remove(draft)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with _TURN, _owner_only():
                yield
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.Error, OSError) as error:  # Arrow reports a failed read as an OSError
            if self.exists and not self._readable():
                raise self._damaged(error) from None
            if not isinstance(
                error, duckdb.IOException | duckdb.TransactionException | duckdb.FatalException
            ):
                raise
            raise DalError(
                f"{self.path} could not be written, and holds what it held: {error}\n"
                "Free some disk space, and run the command again."
            ) from None

    def _readable(self) -> bool:
        """Read every row. DuckDB raises the same errors for a damaged file as for a full disk."""
        try:
            with _TURN, self._open(read_only=True) as db:
                for (table,) in db.execute("SHOW TABLES").fetchall():
                    db.execute(f'SELECT max(hash(entire)) FROM "{table}" AS entire').fetchall()
        except duckdb.Error:
            return False
        return True

    def _damaged(self, error: Exception) -> DalError:
        reason = str(error).partition("\n")[0]
        return DalError(
            f"{self.path} is damaged: {reason}\n"
            "Restore it from a backup, or delete it and run  dal optimize.  Prediction does not need it."
        )

    def _open(self, *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return duckdb.connect(self.path, read_only=read_only, config=_SETTINGS)
            except (duckdb.Error, UnicodeError) as error:  # a message may quote damaged bytes
                if not os.access(self.path, os.R_OK | os.W_OK):
                    raise DalError(f"{self.path} cannot be opened: {error}\nCheck its permissions.") from None
                if "lock" not in str(error).replace(str(self.path), "").lower().split():
                    raise self._damaged(error) from None
                if time.monotonic() > deadline:
                    raise DalError(
                        f"Another program keeps {self.path} open.\nClose it and try again."
                    ) from None
                time.sleep(0.05)

    def _migrate(self, db: duckdb.DuckDBPyConnection) -> None:
        scripts = {
            int(file.name[:4]): file
            for file in (shipped("sql") / "migrations").iterdir()
            if file.name.endswith(".sql")
        }
        db.execute(query("migrations_create"))
        applied = {number for (number,) in db.execute(query("migrations_applied")).fetchall()}
        if applied - scripts.keys():
            raise InputError(f"{self.path} was written by a newer dal.\nUpgrade dal to use this study.")
        for number in sorted(scripts.keys() - applied):
            db.execute(scripts[number].read_text(encoding="utf-8"))
            db.execute(query("migrations_add"), [number])

    def load(self, fingerprint: str) -> Table | None:
        """The stored table that was read from exactly these files, under these keys."""
        if not self.exists:
            return None
        with self.connect() as db:
            found = db.execute(query("sources_find"), [fingerprint]).fetchall()
            if not found:
                return None
            [(source, kind, facts)] = found
            rows = db.sql(query(f"{kind}_read"), params=[source]).pl()
        facts = json.loads(facts)
        tally, clocks = Tally(**facts["tally"]), frozenset(facts["clocks"])
        return Table(rows, tally, clocks, facts["names"], facts["units"], facts.get("settled", {}))

    def replaced(self, kind: str, run: int, tables: Sequence[Table]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows that a run had, and those of these tables; both without the tables that are unchanged."""
        with self.connect() as db:
            stored = dict(db.execute(query("sources_of_run"), [run, kind]).fetchall())
            sources = [stored[name] for name in stored.keys() - {table.fingerprint for table in tables}]
            old = pl.concat(db.sql(query(f"{kind}_read"), params=[at]).pl() for at in (-1, *sources))
        new = (table.rows.select(old.columns) for table in tables if table.fingerprint not in stored)
        return old, pl.concat([old.clear(), *new])

    def erased(self) -> dict[str, str]:
        """The database's own list of forgotten subjects: each hash, with its salt."""
        if not self.exists:
            return {}
        with self.connect() as db:
            return {hashed: salt for salt, hashed in db.execute(query("forgotten_read")).fetchall()}

    def forgotten(self, *, lost_ok: bool = False) -> Forgotten:
        """Those whom the database, the ledger or the audit log knows to be forgotten."""
        folder = self.path.parent
        forgotten = Forgotten.of(self.erased() | self._listed(), list(logged_erasures(folder)))
        if forgotten.lost and not lost_ok:
            raise DalError(
                f"The audit log shows {forgotten.lost:,} forgotten subject(s) whom {folder} can no longer "
                f"recognise, so they would be stored again.\nRestore {FILE} or {self.path.name} from a "
                "backup, or run  dal forget SUBJECT  again for each."
            )
        return forgotten

    def _listed(self) -> dict[str, str]:
        return {hashed: each.salt for hashed, each in Ledger.read(self.path.parent).erasures.items()}

    def save(self, extract: Extract, live: int | None = None) -> None:
        """Make the stored tables those of `extract`, all or nothing. Unchanged tables are left alone.

        The tables of the live release stay too. `live` is its run, if that may have changed.
        """
        if not extract.labelled:
            raise ValueError("An extract that was read for prediction is never stored.")
        tables = [("cohort", extract.cohort), *(("events", table) for table in extract.events)]
        with self.connect() as db:
            for hashed, salt in self._listed().items():  # each list stands in for the other, if that is lost
                db.execute(query("forgotten_add"), {"salt": salt, "hash": hashed})
            db.execute(query("sources_live"), [live])
            stored = db.execute(query("sources_list")).fetchall()
            wanted = {table.fingerprint for _, table in tables}
            for source in (at for fingerprint, at, kept in stored if not kept and fingerprint not in wanted):
                for name in ("events", "cohort", "sources"):
                    db.execute(query(f"{name}_remove"), [source])
            for kind, table in tables:
                if table.fingerprint not in (row[0] for row in stored):
                    _insert(db, kind, table, extract.config.task.time_unit)


def _insert(db: duckdb.DuckDBPyConnection, kind: str, table: Table, time_unit: str | None) -> None:
    facts = {"tally": asdict(table.tally), "clocks": sorted(table.clocks), "names": table.names}
    facts |= {"units": table.units, "settled": table.settled}
    values = [kind, table.name, table.fingerprint, time_unit, json.dumps(facts), time.time()]
    [(source,)] = db.execute(query("sources_add"), values).fetchall()
    # A stream, so that the table is never held twice.
    arrow = partial(pl.DataFrame.to_arrow, compat_level=pl.CompatLevel.newest())
    batches = (batch for rows in table.rows.iter_slices(ROW_GROUP) for batch in arrow(rows).to_batches())
    db.register("incoming", pa.RecordBatchReader.from_batches(arrow(table.rows.clear()).schema, batches))
    db.execute("SET preserve_insertion_order = false")  # lets every core write
    db.execute(query(f"{kind}_add"), [source])
    db.unregister("incoming")


def _remove(database: Path) -> None:
    for path in (database, database.with_name(f"{database.name}.wal")):
        path.unlink(missing_ok=True)


@contextmanager
def _owner_only() -> Iterator[None]:
    """DuckDB creates its file, its log and its spill files itself, under the process's mask."""
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)
