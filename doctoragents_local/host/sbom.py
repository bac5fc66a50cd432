"""The bundle's software bill of materials, in CycloneDX 1.6."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from doctoragents_local.host.wheels import NAME, Wheel


def bill(wheels: Sequence[Wheel], models: Mapping[str, Path], hashes: Mapping[Path, str]) -> dict[str, Any]:
    """Return the bill of the wheels and the weights. `models` gives each repository's snapshot."""
    libraries = {library["bom-ref"]: library for library in (_library(w, hashes[w.path]) for w in wheels)}
    [own] = (ref for ref, library in libraries.items() if library["name"] == NAME)
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "component": libraries.pop(own) | {"type": "application"},
        },
        "components": [*libraries.values(), *(_model(repo, path, hashes) for repo, path in models.items())],
    }


def _library(wheel: Wheel, sha256: str) -> dict[str, Any]:
    metadata = wheel.metadata
    name = re.sub(r"[-_.]+", "-", metadata["Name"]).lower()
    purl = f"pkg:pypi/{name}@{quote(metadata['Version'])}"
    if expression := metadata["License-Expression"]:
        licenses: list[dict[str, Any]] = [{"expression": expression}]
    else:
        classes = [c.rpartition(" :: ")[2] for c in metadata.get_all("Classifier", []) if c[:7] == "License"]
        stated = str(metadata["License"] or "").strip().splitlines()[:1]  # It may be the whole text.
        licenses = [{"license": {"name": text}} for text in classes or stated]
    return {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": metadata["Version"],
        "purl": purl,
        "licenses": licenses,
        "hashes": _hashes(sha256),
    }


def _model(repo: str, snapshot: Path, hashes: Mapping[Path, str]) -> dict[str, Any]:
    purl = f"pkg:huggingface/{repo}@{snapshot.name}"
    return {
        "type": "machine-learning-model",
        "bom-ref": purl,
        "name": repo,
        "version": snapshot.name,
        "purl": purl,
        "components": [
            {"type": "file", "name": str(path.relative_to(snapshot)), "hashes": _hashes(sha256)}
            for path, sha256 in hashes.items()
            if path.is_relative_to(snapshot)
        ],
    }


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]
