"""What `dal retrain` does for the experience pool."""

from pathlib import Path


def grow_pool(folder: Path) -> int | None:
    """Add new outcomes to the pool, and return how many: None without a pool. No release changes."""
    if not (folder / "trajectory" / "releases" / "live").exists():
        return None
    from doctoragents_local.files import locked
    from doctoragents_local.trajectory.growth import grow
    from doctoragents_local.trajectory.releases import TrajectoryStore
    from doctoragents_local.trajectory.roles import read_roles
    from doctoragents_local.trajectory.session import open_session

    with locked(folder):
        store, roles = TrajectoryStore(folder), read_roles(folder)
        live = store.releases.manifest()
        with open_session(folder, roles.config, {}, roles.training["subject"], release=live) as session:
            return grow(session, roles, session.embedder(live.embedder))[1].added
