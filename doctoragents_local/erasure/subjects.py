"""Erases a subject from all that dal stores, and keeps them out from then on."""

import shutil
from pathlib import Path

import duckdb
import polars as pl
from pydantic import BaseModel

from doctoragents_local import audit
from doctoragents_local.data.cells import identifiers
from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.forgotten import Forgotten
from doctoragents_local.data.ledger import Erasure, Ledger, logged_erasures
from doctoragents_local.data.store import Store, query
from doctoragents_local.erasure import quotes, trajectory
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.files import DRAFT, locked
from doctoragents_local.release.releases import Releases

LOG = "retrain.log"  # the last night's output, under the units in deploy/. An error can quote a cell


class Forgot(BaseModel):
    """What `dal forget` erased, and what had learned from the subject."""

    hash: str  # stands for the subject in the audit log
    rows: dict[str, int]  # deleted, by table
    releases: list[int]  # that were trained on the subject, and are still there
    trajectory: list[str]  # the same for adapters and trajectory releases
    live: bool  # whether the live release is among them

    @property
    def logged(self) -> audit.Entry:
        """The facts that go in the audit log."""
        return {"subject": self.hash, "releases": self.releases, "trajectory": self.trajectory}


def forget(folder: Path, subject: str) -> Forgot:
    """Erase a subject. It is safe to run again, and names the same releases."""
    [subject] = identifiers(pl.Series("subject", [subject]), subjects=True)
    store, releases = Store(folder), Releases(folder)
    with locked(folder):
        ledger, forgotten = _complete_ledger(store), store.forgotten(lost_ok=True)
        salt, hashed = forgotten.salted(subject or "")
        if hashed not in ledger.erasures:
            # One whose erasure was lost may have left the files since.
            known = hashed in forgotten.hashes or forgotten.lost
            if not subject or not (known or subject in _stored(store) or _in_files(folder, subject)):
                raise InputError(
                    "Neither the study's database nor its files hold a subject with that ID.\n"
                    "Write it exactly as the tables do: 007 is not 7."
                )
            with store.connect() as db:
                ledger.erasures[hashed] = Erasure(
                    salt=salt,
                    releases=_trained_on(releases, db, subject),
                    trajectory=trajectory.trained_on(folder, db, subject),
                    latest=max(releases.numbers(), default=0),
                    done=False,
                )
        # First, since the rows that show what learned from the subject are about to go.
        ledger.erasures[hashed].done = False
        ledger.save(folder)
        return _erase(store, ledger, hashed, subject)


def finish_erasures(store: Store) -> None:
    """Finish what a kill or a full disk left of `forget`. The caller holds the study's lock."""
    ledger = _complete_ledger(store)
    # A database that was restored from a backup may hold the subject again.
    erased = store.erased() if store.exists else ledger.erasures
    for hashed, erasure in ledger.erasures.items():
        if not erasure.done or hashed not in erased:
            stored = pl.Series(list(_stored(store)), dtype=pl.String)
            subject = min(Forgotten((erasure.salt,), (hashed,)).among(stored), default=None)
            result = _erase(store, ledger, hashed, subject)
            audit.record(store.path.parent, "forget", "done", result.logged)


def _complete_ledger(store: Store) -> Ledger:
    """The ledger, after adding those whom only the database knows to be forgotten."""
    folder = store.path.parent
    ledger, numbers = Ledger.read(folder), Releases(folder).numbers()
    if missing := {hashed: salt for hashed, salt in store.erased().items() if hashed not in ledger.erasures}:
        logged = logged_erasures(folder)
        for hashed, salt in missing.items():
            releases, learned = logged.get(hashed, (numbers, []))  # without an entry, it was cut short
            ledger.erasures[hashed] = Erasure(
                salt=salt,
                releases=sorted(set(releases)),
                trajectory=sorted(set(learned)),
                latest=max(numbers, default=0),
                done=hashed in logged,
            )
        ledger.save(folder)
    return ledger


def _erase(store: Store, ledger: Ledger, hashed: str, subject: str | None) -> Forgot:
    """Without a `subject`, their rows are gone already, and only the bytes are left."""
    folder, erasure = store.path.parent, ledger.erasures[hashed]
    try:
        _remove_leftovers(folder)
        with store.connect() as db:
            trajectory.forget(folder, db, subject, erasure.trajectory)
            rows = _delete(db, subject, hashed) if subject else {}
            db.execute(query("sources_expire"))  # the next load counts what it leaves out
            db.execute(query("forgotten_add"), {"salt": erasure.salt, "hash": hashed})
        store.rewrite()
        erasure.done = True
        ledger.save(folder)
    except (DalError, OSError) as error:
        raise DalError(
            f"{error}\nA subject is kept out of every load, but is not yet erased: "
            "dal forget, retrain or optimize will finish that."
        ) from None
    releases = Releases(folder)
    trained = [number for number in erasure.releases if number in releases.numbers()]
    return Forgot(
        hash=hashed,
        rows={table: count for table, count in rows.items() if count},
        releases=trained,
        trajectory=[name for name in erasure.trajectory if (folder / name).exists()],
        live=releases.live() in trained,
    )


def _delete(db: duckdb.DuckDBPyConnection, subject: str, hashed: str) -> dict[str, int]:
    """Delete the subject's rows, and count them by table."""
    if runs := _runs(db, subject):
        quotes.erase(db, subject, since=min(runs))
    rows = {
        table: db.execute(f'DELETE FROM "{table}" WHERE subject = ?', [subject]).fetchall()[0][0]
        for table in _tables(db)
    }
    db.execute('UPDATE cohort SET "group" = ? WHERE "group" = ?', [hashed, subject])
    return rows


def _remove_leftovers(folder: Path) -> None:
    """Remove the last night's log, and the drafts of jobs that were killed."""
    (folder / LOG).unlink(missing_ok=True)
    for pattern in ("releases/.draft", "trajectory/*/.draft"):
        for draft in folder.glob(pattern):
            shutil.rmtree(draft)
    for pattern in (f".*{DRAFT}", "releases/[0-9]*/.*.*", "trajectory/*/[0-9]*/.*.*"):
        for draft in folder.glob(pattern):
            draft.unlink(missing_ok=True)


def _tables(db: duckdb.DuckDBPyConnection) -> list[str]:
    return sorted(name for (name,) in db.execute(query("forgotten_tables")).fetchall())


def _stored(store: Store) -> set[str]:
    """The subjects in the database, and in the pools of trajectory releases."""
    subjects = trajectory.pooled(store.path.parent)
    if store.exists:
        with store.connect() as db:
            for table in _tables(db):
                subjects.update(
                    who for (who,) in db.execute(f'SELECT DISTINCT subject FROM "{table}"').fetchall()
                )
    return subjects


def _in_files(folder: Path, subject: str) -> bool:
    config = load_config(folder)
    extract = read_extract(config, folder / config.data, labelled=False)
    return any((table.rows["subject"] == subject).any() for table in (extract.cohort, *extract.events))


def _runs(db: duckdb.DuckDBPyConnection, subject: str) -> set[int]:
    return {run for (run,) in db.execute(query("forgotten_runs"), [subject]).fetchall()}


def _trained_on(releases: Releases, db: duckdb.DuckDBPyConnection, subject: str) -> list[int]:
    """The releases that learned from the subject, or of which that cannot be ruled out."""
    runs = _runs(db, subject)
    others = db.execute(query("forgotten_other_runs"), [sorted(runs)]).fetchall()

    def may_hold(number: int) -> bool:
        try:
            origin = releases.manifest(number).origin
        except DalError:
            return True
        return (origin.run, origin.data) not in others  # a database that was rebuilt knows no earlier run

    return list(filter(may_hold, releases.numbers()))
