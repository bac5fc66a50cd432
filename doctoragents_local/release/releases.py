"""The releases of a tabular model: what their files hold, and how they are written and read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.profile import Profile
from doctoragents_local.evaluation.model import Model, Recipe
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release import canary
from doctoragents_local.release.manifest import FORMAT, Manifest, Origin, ReleaseSummary, libraries
from doctoragents_local.release.sealing import MANIFEST, ReleaseKind, Unusable, sha256
from doctoragents_local.release.store import ReleaseStore


def _sealed_text(fields: dict[str, Any]) -> str:
    """All but the library versions, which only decide whether the canary is run."""
    return json.dumps({key: value for key, value in fields.items() if key != "libraries"}, sort_keys=True)


TABULAR = ReleaseKind(
    noun="release",
    folder="releases",
    manifest=Manifest,
    format=FORMAT,
    sealed_text=_sealed_text,
    make="dal optimize",
    use="dal releases use",
)


@dataclass(frozen=True)
class Release:
    """A fitted model with its manifest, read from a release's folder."""

    number: int
    path: Path
    manifest: Manifest
    model: Model

    def verify(self, runner: Runner) -> None:
        """Raise `Unusable` if changed library versions alter the predictions that the release recorded."""
        if changed := self.manifest.changed_libraries():
            recorded = read_file(self.path, self.manifest, "canary.json")
            if not canary.reproduces(self.model, runner, recorded):
                raise Unusable(
                    f"Release {self.number} does not reproduce its recorded predictions under these "
                    f"versions: {', '.join(changed)}.\n"
                    "Run  dal retrain,  which rebuilds the live release from its source."
                )


class Releases(ReleaseStore[Manifest]):
    """The releases of a study's tabular model."""

    def __init__(self, study: Path) -> None:
        super().__init__(study, TABULAR)

    def load(self, number: int | None = None) -> Release:
        """Read a release, by default the live one, and check every file against its hash."""
        number = self.find(number)
        path, manifest = self.path(number), self.manifest(number)
        members = {
            name: read_file(path, manifest, f"{name}.fitted", rebuild="dal retrain")
            for name in manifest.ensemble.weights
        }
        model = Model(read_recipe(path, manifest), manifest.columns, members, manifest.shift)
        return Release(number, path, manifest, model)


def release_files(
    model: Model,
    runner: Runner,
    extract: Extract,
    summary: ReleaseSummary,
    origin: Origin,
    more: Mapping[str, bytes],
) -> dict[str, bytes]:
    """Return a new release's files by name: the model's, `more`, and the manifest with their hashes."""
    recipe = model.recipe
    files = {
        "features.py": recipe.pipeline.features.encode(),
        "model.py": recipe.pipeline.model.encode(),
        "profile.json": recipe.profile.model_dump_json(indent=1).encode(),
        "canary.json": canary.record(model, runner),
        **{f"{name}.fitted": content for name, content in model.members.items()},
        **more,
    }
    manifest = Manifest.model_validate(
        {
            "format": FORMAT,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "libraries": libraries(),
            "hashes": {name: sha256(content) for name, content in files.items()},
            "origin": origin,
            "summary": summary,
            "config": extract.config,
            "settled": extract.settled,
            "notices": [Notice.of(warning).record for warning in summary.warnings],
            "outcome": recipe.outcome,
            "ensemble": recipe.ensemble,
            "shift": model.shift,
            "columns": model.columns,
            "coded": sorted(recipe.pipeline.coded),
            "pinned": sorted(recipe.pipeline.pinned),
            "descriptions": recipe.pipeline.descriptions,
        }
    )
    return files | {MANIFEST: TABULAR.seal(manifest)}


def read_file(path: Path, manifest: Manifest, name: str, *, rebuild: str | None = None) -> bytes:
    """Read a file of the release at `path`, and check it against the manifest's hash."""
    return TABULAR.read_file(path, name, manifest.hashes[name], rebuild=rebuild)


def read_recipe(path: Path, manifest: Manifest) -> Recipe:
    """Read a release's source, from which it can be fitted again under any library versions."""
    pipeline = Pipeline(
        features=read_file(path, manifest, "features.py").decode(),
        model=read_file(path, manifest, "model.py").decode(),
        coded=frozenset(manifest.coded),
        pinned=frozenset(manifest.pinned),
        descriptions=manifest.descriptions,
    )
    profile = Profile.model_validate_json(read_file(path, manifest, "profile.json"))
    return Recipe(manifest.outcome, profile, pipeline, manifest.ensemble)
