"""Forgetting a subject in the pool of a trajectory release, when things go wrong."""

import pytest

from doctoragents_local import DalError, Study
from doctoragents_local.trajectory import releases
from tests.trajectory.support import subjects


def pooled(folder):
    return set(releases.TrajectoryStore(folder).load().pool.table["subject"])


def test_a_subject_who_is_left_only_in_a_pool_can_be_forgotten(learned):
    before = subjects(learned, "pool")
    for path in (learned / "dal.duckdb", *learned.glob("*.csv")):
        path.unlink()
    assert Study.open(learned).forget(min(before)).trajectory == ["trajectory/releases/0001"]
    assert pooled(learned) == before - {min(before)}


@pytest.mark.parametrize("last", ["next-pool.parquet", "manifest.json"])
def test_a_failure_after_any_write_loses_nobody_else(learned, monkeypatch, last):
    before, write = subjects(learned, "pool"), releases.write_private

    def failing(path, content):
        write(path, content)
        if path.name == last:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(DalError, match="not yet erased"):
        patch.setattr(releases, "write_private", failing)
        Study.open(learned).forget(min(before))
    assert Study.open(learned).forget(min(before)).trajectory == ["trajectory/releases/0001"]
    assert pooled(learned) == before - {min(before)}
