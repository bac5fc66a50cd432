"""The live release as a later run goes on from it: its source, and the searches behind it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from doctoragents_local.data.config import Config
from doctoragents_local.data.store import Store, query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.release.frozen_config import changed_keys
from doctoragents_local.release.manifest import Manifest
from doctoragents_local.release.releases import Releases, read_recipe

_FROZEN_TABLES = {"task", "cohort", "events", "variables", "model", "holdout"}
# These change no feature and no label.
_CHANGEABLE_KEYS = {"background", "allow", "comparator", "dictionary"}


class Ancestor(NamedTuple):
    """A run that ended with the live pipeline."""

    run: int
    digest: str
    files: str
    lineage: list[int]  # the runs that took its steps


@dataclass(frozen=True)
class LiveRelease:
    """The live release's source and history, without its fitted members."""

    number: int
    path: Path
    manifest: Manifest
    recipe: Recipe
    store: Store
    ancestors: list[Ancestor]  # latest first

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read a study's live release. Raises `InputError` if the database lacks the run that made it."""
        releases, store = Releases(folder), Store(folder)
        path = releases.path(number := releases.find(None))
        manifest = releases.manifest(number)
        recipe, rows = read_recipe(path, manifest), []
        if store.exists:
            with store.connect() as db:
                values = {"run": manifest.origin.run, "pipeline": pipeline_hash(recipe.pipeline)}
                rows = db.execute(query("runs_family"), values).fetchall()
        ancestors = [Ancestor(*row) for row in rows]
        if (manifest.origin.run, manifest.origin.data) not in {(each.run, each.digest) for each in ancestors}:
            raise InputError(
                f"{store.path} does not hold the run that made release {number}.\n"
                "Restore the database from a backup, or run  dal optimize"
            )
        return cls(number, path, manifest, recipe, store, ancestors)

    @property
    def lineage(self) -> list[int]:
        """The runs whose steps led to the live pipeline."""
        return self.ancestors[0].lineage

    def changed_keys(self, config: Config) -> list[str]:
        """Return the keys of dal.toml whose meaning is no longer the release's."""
        return changed_keys(self.manifest.config, config, _FROZEN_TABLES, _CHANGEABLE_KEYS)


def pipeline_hash(pipeline: Pipeline) -> str:
    """Return a hash of a pipeline's source."""
    return hashlib.sha256(f"{pipeline.features}\0{pipeline.model}".encode()).hexdigest()
