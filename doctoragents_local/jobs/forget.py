"""Erases a subject from all that dal stores, and keeps them out from then on."""

import json
import secrets
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
from pydantic import BaseModel

from doctoragents_local.data.cells import identifiers
from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.forgotten import Forgotten
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.files import locked
from doctoragents_local.jobs.trajectory import forgetting
from doctoragents_local.release.releases import Releases

ERASED = "[erased]"
LOG = "retrain.log"  # the last night's output, under the units in deploy/. An error can quote a cell


class Forgot(BaseModel):
    hash: str  # stands for the subject in the audit log
    rows: dict[str, int]  # deleted, by table
    releases: list[int]  # that were trained on the subject, and still are
    trajectory: list[str]  # the same for adapters and trajectory releases
    live: bool  # whether the live release is among them


def forget(folder: Path, subject: str) -> Forgot:
    """Safe to run again, which finishes a call that was interrupted."""
    [subject] = identifiers(pl.Series("subject", [subject]), subjects=True)
    store, releases = Store(folder), Releases(folder)
    with locked(folder):
        forgotten = store.forgotten()
        forgotten = forgotten if forgotten.salt else Forgotten(secrets.token_hex(16))
        hashed = forgotten.hash(subject or "")
        if hashed not in forgotten.hashes and not (_stored(store, subject) or _in_files(folder, subject)):
            raise InputError(
                "Neither the study's database nor its files hold a subject with that ID.\n"
                "Write it exactly as the tables do: 007 is not 7."
            )
        with store.connect() as db:
            runs = {run for (run,) in db.execute(query("forgotten_runs"), [subject]).fetchall()}
            trajectory = forgetting.forget(folder, db, subject)
            if runs:
                _unquote(db, min(runs))
            rows = {
                table: db.execute(f'DELETE FROM "{table}" WHERE subject = ?', [subject]).fetchall()[0][0]
                for table in _tables(db)
            }
            db.execute('UPDATE cohort SET "group" = ? WHERE "group" = ?', [hashed, subject])
            db.execute(query("sources_expire"))  # the next load counts what it leaves out
            if hashed not in forgotten.hashes:
                db.execute(query("forgotten_add"), [forgotten.salt, hashed])
        store.rewrite()
        (folder / LOG).unlink(missing_ok=True)
        trained = [number for number in releases.numbers() if _may_hold(releases, number, runs)]
    deleted = {table: count for table, count in rows.items() if count}
    return Forgot(
        hash=hashed, rows=deleted, releases=trained, trajectory=trajectory, live=releases.live() in trained
    )


def _tables(db: duckdb.DuckDBPyConnection) -> list[str]:
    return sorted(name for (name,) in db.execute(query("forgotten_tables")).fetchall())


def _stored(store: Store, subject: str) -> bool:
    if not store.exists:
        return False
    with store.connect() as db:
        asks = (f'SELECT 1 FROM "{table}" WHERE subject = ? LIMIT 1' for table in _tables(db))
        return any(db.execute(ask, [subject]).fetchall() for ask in asks)


def _in_files(folder: Path, subject: str) -> bool:
    config = load_config(folder)
    extract = read_extract(config, folder / config.data, labelled=False)
    return any((table.rows["subject"] == subject).any() for table in (extract.cohort, *extract.events))


def _unquote(db: duckdb.DuckDBPyConnection, since: int) -> None:
    """An error of written code can quote anyone's record, and the agents pass it on."""
    db.execute(query("forgotten_calls"), [since])
    for run, search, first in db.execute(query("forgotten_failures"), [since]).fetchall():
        values = {"run": run, "search": search, "step": first}
        db.execute(query("forgotten_notes"), values | {"text": ERASED})
        for at, step, position, text in db.execute(query("forgotten_trials"), values).fetchall():
            trial = _without_error(json.loads(text))
            trial["edit"]["why"] = ERASED
            if trial["verdict"] != "accepted":  # accepted code is the pipeline's
                trial["edit"]["source"] = trial["diff"] = ""
            db.execute(query("trials_amend"), [json.dumps(trial), at, search, step, position])
        for at, step, text in db.execute(query("forgotten_states"), values).fetchall():
            state = json.loads(text) | {"advice": []}
            state["memory"] = [note for note in state["memory"] if note["step"] < first]
            state["results"] = [
                each if each["step"] < first else _without_error(each) | {"why": ERASED}
                for each in state["results"]
            ]
            db.execute(query("steps_amend"), [json.dumps(state), [at], search, step])


def _without_error(trial: dict[str, Any]) -> dict[str, Any]:
    return trial | {"detail": ERASED} if trial["verdict"] == "failed" else trial


def _may_hold(releases: Releases, number: int, runs: set[int]) -> bool:
    try:
        return releases.manifest(number).origin.run in runs
    except DalError:
        return True
