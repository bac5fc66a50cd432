"""`dal trajectory releases`: list them, approve one, or roll back."""

from pathlib import Path

from pydantic import BaseModel

from doctoragents_local.data.ledger import knew_forgotten
from doctoragents_local.errors import DalError
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.release.store import ReleaseState
from doctoragents_local.trajectory.releases import TrajectoryStore


class TrajectoryListed(BaseModel):
    """A trajectory release's state, parts and figure."""

    release: int
    state: ReleaseState
    damage: str | None = None  # if so, the rest is empty
    created: str | None = None
    model: str | None = None
    pool: int | None = None  # entries
    k: int | None = None
    adapters: int | None = None
    validation_auroc: Interval | None = None  # optimistic, since these patients chose k


def list_releases(folder: Path) -> list[TrajectoryListed]:
    """Describe each trajectory release, oldest first, after checking its files."""
    store = TrajectoryStore(folder)
    return [_listed(store, number, state) for number, state in store.releases.states().items()]


def use(folder: Path, release: int) -> list[str]:
    """Make a release live unless it is damaged, and return any warnings."""
    store = TrajectoryStore(folder)
    store.load_with_adapters(release)
    store.releases.use(release)
    if knew_forgotten(folder, store.name(store.releases.path(release))):
        return [f"Trajectory release {release} learned from a subject who has since been forgotten."]
    return []


def _listed(store: TrajectoryStore, number: int, state: ReleaseState) -> TrajectoryListed:
    try:
        release = store.load_with_adapters(number)
    except DalError as error:
        return TrajectoryListed(release=number, state=state, damage=str(error).splitlines()[0])
    manifest = release.manifest
    return TrajectoryListed(
        release=number,
        state=state,
        created=manifest.created,
        model=manifest.model.name,
        pool=len(release.pool),
        k=manifest.k,
        adapters=manifest.tuning.number if manifest.tuning else None,
        validation_auroc=manifest.validation_auroc,
    )
