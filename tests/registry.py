import shutil

import polars as pl
import pytest

from doctoragents_local import Study
from tests.support import write_study

FIRST = 600


class Registry:
    """A study whose files hold the first subjects of a larger synthetic registry."""

    def __init__(self, folder, source):
        self.folder, self.source = folder, source

    def export(self, subjects, cohort=lambda table: table, events=lambda table: table):
        for name, change in (("cohort.csv", cohort), ("events.csv", events)):
            rows = pl.read_csv(self.source / name).filter(pl.col("subject_id") < f"P{subjects:04d}")
            change(rows).write_csv(self.folder / name)

    def retrain(self, **options):
        return Study.open(self.folder).retrain(**options)

    @property
    def live(self):
        return int((self.folder / "releases" / "live").readlink().name)


@pytest.fixture(scope="session")
def _registry(tmp_path_factory):
    source = write_study(tmp_path_factory.mktemp("source"), subjects=900)
    registry = Registry(shutil.copytree(source, tmp_path_factory.mktemp("registry") / "study"), source)
    registry.export(FIRST)
    Study.open(registry.folder).optimize(backend="none", steps=0)
    return registry


@pytest.fixture
def registry(_registry, tmp_path):
    """Released on its first 600 subjects."""
    return Registry(shutil.copytree(_registry.folder, tmp_path / "study", symlinks=True), _registry.source)
