"""The files of one release."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.profile import Profile
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.evaluation.model import Model, Recipe
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import Runner
from doctoragents_local.release import canary
from doctoragents_local.release.manifest import FORMAT, Manifest, Origin, ReleaseSummary, libraries


class Unusable(DalError):
    """The release cannot predict as it did when it was validated."""


@dataclass(frozen=True)
class Release:
    number: int
    path: Path
    manifest: Manifest
    model: Model

    def verify(self, runner: Runner) -> None:
        """Under other library versions, it must give the predictions that it recorded."""
        if changed := self.manifest.changed_libraries():
            recorded = read_file(self.path, self.manifest, "canary.json")
            if not canary.reproduces(self.model, runner, recorded):
                raise Unusable(
                    f"Release {self.number} does not reproduce its recorded predictions under these "
                    f"versions: {', '.join(changed)}.\n"
                    "Run  dal retrain,  which rebuilds the live release from its source."
                )


def release_files(
    model: Model,
    runner: Runner,
    extract: Extract,
    summary: ReleaseSummary,
    origin: Origin,
    more: Mapping[str, bytes],
) -> dict[str, bytes]:
    """All that the manifest vouches for, and the manifest."""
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
            "hashes": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
            "origin": origin,
            "summary": summary,
            "config": extract.config,
            "settled": extract.settled,
            "outcome": recipe.outcome,
            "ensemble": recipe.ensemble,
            "shift": model.shift,
            "columns": model.columns,
            "coded": sorted(recipe.pipeline.coded),
            "pinned": sorted(recipe.pipeline.pinned),
        }
    ).model_dump(mode="json")
    return files | {"manifest.json": json.dumps(manifest | {"seal": _seal(manifest)}, indent=1).encode()}


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads((path / "manifest.json").read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"Release {int(path.name)} was written by a newer dal. Upgrade dal to use it.")
        if fields.pop("seal") != _seal(fields):
            raise _damaged(path, "manifest.json has changed since it was validated")
        return Manifest.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise _damaged(path, "manifest.json cannot be read") from None


def read_file(path: Path, manifest: Manifest, name: str) -> bytes:
    try:
        content = (path / name).read_bytes()
    except FileNotFoundError:
        raise _damaged(path, f"{name} is missing") from None
    if hashlib.sha256(content).hexdigest() != manifest.hashes[name]:
        raise _damaged(path, f"{name} has changed since it was validated")
    return content


def read_recipe(path: Path, manifest: Manifest) -> Recipe:
    """The source, from which the release can be fitted again under any library versions."""
    pipeline = Pipeline(
        features=read_file(path, manifest, "features.py").decode(),
        model=read_file(path, manifest, "model.py").decode(),
        coded=frozenset(manifest.coded),
        pinned=frozenset(manifest.pinned),
    )
    profile = Profile.model_validate_json(read_file(path, manifest, "profile.json"))
    return Recipe(manifest.outcome, profile, pipeline, manifest.ensemble)


def read_release(path: Path) -> Release:
    manifest = read_manifest(path)
    members = {name: read_file(path, manifest, f"{name}.fitted") for name in manifest.ensemble.weights}
    model = Model(read_recipe(path, manifest), manifest.columns, members, manifest.shift)
    return Release(int(path.name), path, manifest, model)


def _seal(fields: dict[str, Any]) -> str:
    """The manifest holds the ensemble's weights. Its library versions only decide whether to test it."""
    sealed = {key: value for key, value in fields.items() if key != "libraries"}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()


def _damaged(path: Path, how: str) -> Unusable:
    rebuild = "dal retrain" if how.partition(" ")[0].endswith(".fitted") else "dal optimize"
    return Unusable(
        f"Release {int(path.name)} is damaged: {how}.\n"
        f"Restore {path} from a backup, choose another with  dal releases use N,  or run  {rebuild}"
    )
