"""The releases of a study, as `dal releases` shows them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from doctoragents_local.errors import DalError
from doctoragents_local.release.manifest import Origin, ReleaseSummary
from doctoragents_local.release.releases import Releases


class Listed(BaseModel):
    release: int
    state: Literal["live", "staged", "kept"]
    damage: str | None = None  # if so, the rest is empty
    created: str | None = None
    origin: Origin | None = None
    summary: ReleaseSummary | None = None


def list_releases(folder: Path) -> list[Listed]:
    releases = Releases(folder)
    states = {releases.staged(): "staged", releases.live(): "live"}
    found = []
    for number in releases.numbers():
        try:
            manifest = releases.load(number).manifest
            facts = {"created": manifest.created, "origin": manifest.origin, "summary": manifest.summary}
        except DalError as error:
            facts = {"damage": str(error).splitlines()[0]}
        found.append(Listed.model_validate({"release": number, "state": states.get(number, "kept"), **facts}))
    return found
