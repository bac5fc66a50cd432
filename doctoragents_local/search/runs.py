"""A run's record in the study's database."""

import hashlib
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
from doctoragents_local.checks import label_history
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import READING_RULES, Extract
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import DalError
from doctoragents_local.evaluation.holdout import Split
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.release.manifest import Effort
from doctoragents_local.release.releases import Releases
from doctoragents_local.search.settings import Settings

JobName = Literal["optimize", "validate", "retrain"]


@dataclass(frozen=True)
class StoredRun:
    number: int
    job: JobName
    started: float
    settings: Settings
    digest: str
    result: dict[str, Any] | None


def find_run(store: Store, number: int | None = None, job: JobName | None = None) -> StoredRun | None:
    """The latest run with this number and of this job, where those are given."""
    if not store.exists:
        return None
    with store.connect() as db:
        rows = db.execute(query("runs_find"), [number, job]).fetchall()
    for run, name, started, settings, data, result in rows:
        return StoredRun(
            run, name, started, Settings.model_validate_json(settings), data, json.loads(result or "null")
        )
    return None


def digest(extract: Extract) -> str:
    """Of all that a run's result depends on, but its settings."""
    return _hash(extract.config, extract.digest)


def files_digest(config: Config, files: dict[str, str], store: Store) -> str:
    """As `digest`, without reading a table. It also changes when the same rows are only written otherwise."""
    return _hash(config, files, READING_RULES, store.forgotten().hashes)


def _hash(config: Config, *data: object) -> str:
    meaning = config.model_dump(mode="json", exclude={"data", "llm", "report", "retrain", "cluster"})
    return hashlib.sha256(json.dumps([meaning, *data]).encode()).hexdigest()


@dataclass
class Run:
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
        return Store(self.folder)

    @property
    def extract(self) -> Extract:
        return self.inputs.extract

    @property
    def split(self) -> Split:
        return self.inputs.split

    def number(self) -> int:
        """Nothing is stored until this is first asked for, which is after every check of the input."""
        with self._recording:
            if self.recorded is None:
                self.recorded = self._record()
            return self.recorded

    def _record(self) -> int:
        values = {
            "job": self.job,
            "started": time.time(),
            "settings": self.settings.model_dump_json(),
            "digest": digest(self.extract),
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

    def margins(self, search: str, cohort: pl.DataFrame) -> Array | None:
        """The predictions that this search has made for the cohort, if it got that far."""
        if self.recorded is None:
            return None
        with self.store.connect() as db:
            found = db.sql(query("predictions_read"), params=[self.recorded, search]).pl()
        ordered = cohort.join(found, on=("subject", "time"), maintain_order="left")
        return np.array(ordered["margin"].to_list()) if found.height else None

    def save_margins(self, search: str, cohort: pl.DataFrame, margins: Array) -> None:
        place = [self.number(), search]
        with self.store.connect() as db:
            db.register("incoming", cohort.select("subject", "time", margin=pl.Series(margins)))
            db.execute(query("predictions_add"), place)

    def models(self) -> set[str]:
        """The LLMs that have answered in this run."""
        if self.recorded is None:
            return set()
        with self.store.connect() as db:
            return {name for (name,) in db.execute(query("runs_models"), [self.recorded]).fetchall()}

    def effort(self, llm: LLM | None) -> Effort:
        number = self.number()
        with self.store.connect() as db:
            [(calls, lost, tokens)] = db.execute(query("runs_usage"), [number]).fetchall()
        backend, model = (llm.backend, llm.name) if llm else ("none", None)
        return Effort(
            run=number, backend=backend, model=model, llm_calls=calls, llm_calls_lost=lost, llm_tokens=tokens
        )

    def finish(self, result: BaseModel, pipeline: str | None = None) -> None:
        """Later runs go on from this one if it names the `pipeline` that is live."""
        values = {"run": self.number(), "result": result.model_dump_json(exclude={"path"})}
        with self.store.connect() as db:
            db.execute(query("runs_finish"), values | {"pipeline": pipeline})
