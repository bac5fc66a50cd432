"""status.json: how the latest night went, for monitoring. It holds no patient's value."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from doctoragents_local.checks.changes import Changes
from doctoragents_local.checks.drift import Drift
from doctoragents_local.files import write_private
from doctoragents_local.release.manifest import Performance
from doctoragents_local.release.releases import Releases
from doctoragents_local.search.publish import Published

FILE = "status.json"


class RetrainResult(BaseModel):
    status: Literal["running", "unchanged", "live", "staged", "held_back", "failed"] = "running"
    time: str = ""
    reasons: list[str] = []  # why it was held back, staged or failed
    live: int | None = None
    staged: int | None = None  # perhaps by an earlier job
    changes: Changes | None = None
    new_outcomes: Performance | None = None  # of the release that was live, on outcomes since its training
    prospective: Performance | None = None  # those of every night since `optimize`, pooled
    drift: Drift | None = None
    refit: Published | None = None
    refined: Published | None = None  # a changed pipeline
    holdout_looks: int | None = None
    pruned: list[int] = []
    pool_entries: int | None = None  # added to the experience pool, where there is one

    def save(self, folder: Path) -> None:
        releases = Releases(folder)
        self.live, self.staged = releases.live(), releases.staged()
        self.time = datetime.now(UTC).isoformat(timespec="seconds")
        write_private(folder / FILE, self.model_dump_json(indent=1).encode())
