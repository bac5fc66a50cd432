"""The releases of a study, as `dal releases` shows them."""

from pathlib import Path

from pydantic import BaseModel

from doctoragents_local.errors import DalError
from doctoragents_local.release.manifest import Origin, ReleaseSummary
from doctoragents_local.release.releases import Releases
from doctoragents_local.release.store import ReleaseState


class Listed(BaseModel):
    """A release's state, origin and figures."""

    release: int
    state: ReleaseState
    damage: str | None = None  # if so, the rest is empty
    created: str | None = None
    origin: Origin | None = None
    summary: ReleaseSummary | None = None


def list_releases(folder: Path) -> list[Listed]:
    """Describe each release, oldest first, after checking its files."""
    releases = Releases(folder)
    return [_listed(releases, number, state) for number, state in releases.states().items()]


def _listed(releases: Releases, number: int, state: ReleaseState) -> Listed:
    try:
        manifest = releases.load(number).manifest
    except DalError as error:
        return Listed(release=number, state=state, damage=str(error).splitlines()[0])
    return Listed(
        release=number,
        state=state,
        created=manifest.created,
        origin=manifest.origin,
        summary=manifest.summary,
    )
