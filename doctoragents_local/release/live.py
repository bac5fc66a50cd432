"""The live release as a later run goes on from it: its source, and the searches behind it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from doctoragents_local.data.config import Config
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.release.contents import read_recipe
from doctoragents_local.release.manifest import Manifest
from doctoragents_local.release.releases import Releases

_MEANING = {"task", "cohort", "events", "variables", "model", "holdout"}
_FREE = {"background", "allow", "comparator", "dictionary"}  # keys that change no feature and no label


class Ancestor(NamedTuple):
    """A run that ended with the live pipeline."""

    run: int
    digest: str
    files: str
    lineage: list[int]  # the runs that took its steps


@dataclass(frozen=True)
class LiveRelease:
    number: int
    path: Path
    manifest: Manifest
    recipe: Recipe
    store: Store
    family: list[Ancestor]  # latest first

    @classmethod
    def of(cls, folder: Path) -> Self:
        releases, store = Releases(folder), Store(folder)
        path = releases.path(number := releases.find(None))
        manifest = releases.manifest(number)
        recipe, rows = read_recipe(path, manifest), []
        if store.exists:
            with store.connect() as db:
                values = {"run": manifest.origin.run, "pipeline": pipeline_hash(recipe.pipeline)}
                rows = db.execute(query("runs_family"), values).fetchall()
        family = [Ancestor(*row) for row in rows]
        if (manifest.origin.run, manifest.origin.data) not in {(each.run, each.digest) for each in family}:
            raise InputError(
                f"{store.path} does not hold the run that made release {number}.\n"
                "Restore the database from a backup, or run  dal optimize"
            )
        return cls(number, path, manifest, recipe, store, family)

    @property
    def lineage(self) -> list[int]:
        return self.family[0].lineage

    def changed_keys(self, config: Config) -> list[str]:
        """The keys of dal.toml whose meaning is no longer the release's."""
        then, now = (_keys(each) for each in (self.manifest.config.spelled_like(config), config))
        return sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))


def pipeline_hash(pipeline: Pipeline) -> str:
    return hashlib.sha256(f"{pipeline.features}\0{pipeline.model}".encode()).hexdigest()


def _keys(config: Config) -> dict[str, Any]:
    tables = config.model_dump(include=_MEANING)
    # These answers only confirm the default.
    if config.cohort.followup_from == "time":
        del tables["cohort"]["followup_from"]
    if config.cohort.index:
        tables["cohort"]["index"]["until"] = config.cohort.until
    tables |= {f"events #{at}": table for at, table in enumerate(tables.pop("events"), 1)}
    return {f"{name} {key}": table[key] for name, table in tables.items() for key in table.keys() - _FREE}
