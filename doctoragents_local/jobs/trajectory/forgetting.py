"""The part of `dal forget` that deleting a subject's rows cannot do."""

import shutil
from pathlib import Path

import duckdb

from doctoragents_local.data.store import query
from doctoragents_local.trajectory.releases import POOL, RETIRED, Shelf


def forget(folder: Path, db: duckdb.DuckDBPyConnection, subject: str) -> list[str]:
    """Gives the adapters and releases that learned from the subject, as paths within the study."""
    shelf, holds = Shelf(folder), dict(db.execute(query("trajectory_uses_hold"), [subject]).fetchall())

    def may_hold(path: Path) -> bool:
        """A database that was lost, or restored from a backup, does not know every file."""
        return bool(holds.get(shelf.name(path), True))

    for draft in shelf.folder.glob("*/.draft"):  # left by a job that was killed
        shutil.rmtree(draft)
    for draft in shelf.folder.glob(f"releases/*/.{POOL}.*"):
        draft.unlink()
    for page in filter(may_hold, [path for path in shelf.folder.glob("patients/*") if path.is_file()]):
        page.unlink()
        db.execute(query("trajectory_uses_remove"), [shelf.name(page)])
    for number in shelf.releases.numbers():
        shelf.erase(number, subject)
    adapters = list(filter(may_hold, shelf.folder.glob("*-adapters/[0-9]*")))
    for path in adapters:
        (path / RETIRED).touch(0o600)
    tunings = (each for each in shelf.tunings() if shelf.adapter_path("manager", each.number) in adapters)
    digests = [digest for each in tunings for digest in each.digests.values()]
    db.execute(query("trajectory_calls_forget"), [subject, digests])
    releases = filter(may_hold, map(shelf.releases.path, shelf.releases.numbers()))
    return sorted(map(shelf.name, (*adapters, *releases)))
