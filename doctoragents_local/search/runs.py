"""A run's record in the study's database."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from doctoragents_local import audit
from doctoragents_local.agents.journal import MAIN, SearchId
from doctoragents_local.checks import label_history
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.data.digests import data_digest, files_digest
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import DalError
from doctoragents_local.evaluation.holdout import Split
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.release.manifest import Effort
from doctoragents_local.release.releases import Releases
from doctoragents_local.search.settings import MOST_FOLDS, Settings

JobName = Literal["optimize", "validate", "retrain"]
_FOLD_NAMES = [SearchId(fold=fold).name for fold in range(1, MOST_FOLDS + 1)]


@dataclass(frozen=True)
class StoredRun:
    """A run as the database has it. Its `result` is None until it has finished."""

    number: int
    job: JobName
    started: float
    settings: Settings
    digest: str
    result: dict[str, Any] | None


def find_run(store: Store, number: int | None = None, job: JobName | None = None) -> StoredRun | None:
    """Return the latest run with this number and of this job, where those are given."""
    if not store.exists:
        return None
    with store.connect() as db:
        rows = db.execute(query("runs_find"), [number, job]).fetchall()
    for run, name, started, settings, data, result in rows:
        return StoredRun(
            run, name, started, Settings.model_validate_json(settings), data, json.loads(result or "null")
        )
    return None


def held_out_margins(store: Store, run: int) -> pl.DataFrame:
    """Return a run's predictions for unseen samples, each with its outer `fold` from 0, or null."""
    with store.connect() as db:
        values = {"run": run, "main": MAIN.name, "folds": _FOLD_NAMES}
        margins: pl.DataFrame = db.sql(query("predictions_tested"), params=values).pl()
    return margins


def first_folds(store: Store, origin: int) -> pl.DataFrame:
    """Return the outer `fold`, from 0, that each subject first had in run `origin` or one after it."""
    with store.connect() as db:
        values = {"origin": origin, "folds": _FOLD_NAMES}
        folds: pl.DataFrame = db.sql(query("predictions_folds"), params=values).pl()
    return folds


@dataclass
class Run:
    """A run in progress, which is recorded in the database when it first has something to store."""

    job: JobName
    folder: Path
    inputs: Inputs
    files: dict[str, str]
    settings: Settings
    lineage: list[int]  # the earlier runs whose steps it continues
    recorded: int | None = None
    _recording: Lock = field(default_factory=Lock)

    @property
    def store(self) -> Store:
        """The study's database."""
        return Store(self.folder)

    @property
    def extract(self) -> Extract:
        """The tables that the run has read."""
        return self.inputs.extract

    @property
    def split(self) -> Split:
        """Which samples are for development, and which are held out."""
        return self.inputs.split

    def number(self) -> int:
        """Return the run's number. The first call stores the run and its data, so check the input first."""
        with self._recording:
            if self.recorded is None:
                self.recorded = self._record()
            return self.recorded

    def _record(self) -> int:
        values = {
            "job": self.job,
            "started": time.time(),
            "settings": self.settings.model_dump_json(),
            "digest": data_digest(self.extract),
            "files": files_digest(self.extract.config, self.files, self.store),
            "lineage": self.lineage,
            "tables": [table.fingerprint for table in (self.extract.cohort, *self.extract.events)],
        }
        live = None
        with suppress(DalError):  # there is none, or it cannot be read
            live = Releases(self.folder).manifest().origin.run
        self.store.save(self.extract, live)
        with self.store.connect() as db:
            self.split.save(db)
            [(number,)] = db.execute(query("runs_add"), values).fetchall()
            label_history.save(db, number, self.inputs)
            # Inside the transaction, so that the audit log knows of every run, even one that is killed.
            audit.record(self.folder, self.job, "started", {"run": number, "inputs": self.files})
        return int(number)

    def margins(self, search: SearchId, cohort: pl.DataFrame) -> Array | None:
        """Return the predictions that this search has made for the cohort, if it got that far."""
        if self.recorded is None:
            return None
        with self.store.connect() as db:
            found = db.sql(query("predictions_read"), params=[self.recorded, search.name]).pl()
        ordered = cohort.join(found, on=("subject", "time"), maintain_order="left")
        return np.array(ordered["margin"].to_list()) if found.height else None

    def save_margins(self, search: SearchId, cohort: pl.DataFrame, margins: Array) -> None:
        """Store a search's predictions for samples that it has not seen."""
        self._save_margins(search.name, cohort, margins)

    def save_prospective_margins(self, cohort: pl.DataFrame, margins: Array) -> None:
        """Store the live release's predictions for outcomes that arrived after its training."""
        self._save_margins("arrived", cohort, margins)

    def _save_margins(self, name: str, cohort: pl.DataFrame, margins: Array) -> None:
        place = [self.number(), name]
        with self.store.connect() as db:
            db.register("incoming", cohort.select("subject", "time", margin=pl.Series(margins)))
            db.execute(query("predictions_add"), place)

    def models(self) -> set[str]:
        """Return the names of the LLMs that have answered in this run."""
        if self.recorded is None:
            return set()
        with self.store.connect() as db:
            return {name for (name,) in db.execute(query("runs_models"), [self.recorded]).fetchall()}

    def effort(self, llm: LLM | None) -> Effort:
        """Return the run's count of LLM calls and tokens so far."""
        number = self.number()
        with self.store.connect() as db:
            [(calls, lost, tokens)] = db.execute(query("runs_usage"), [number]).fetchall()
        backend, model = (llm.backend, llm.name) if llm else ("none", None)
        return Effort(
            run=number, backend=backend, model=model, llm_calls=calls, llm_calls_lost=lost, llm_tokens=tokens
        )

    def finish(self, result: BaseModel, pipeline: str | None = None) -> None:
        """Store the result. Later runs go on from this one while the `pipeline` with this hash is live."""
        values = {"run": self.number(), "result": result.model_dump_json(exclude={"path"})}
        with self.store.connect() as db:
            db.execute(query("runs_finish"), values | {"pipeline": pipeline})
