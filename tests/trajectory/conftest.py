import shutil
from pathlib import Path

import pytest

from benchmarks.trajectory.cohort import write_cohort
from benchmarks.trajectory.scripted import Hashed
from doctoragents_local import Study
from tests.trajectory.support import SETTINGS, Spy


@pytest.fixture
def lung(tmp_path):
    return write_cohort(tmp_path / "lung", 50, visits=5, more=SETTINGS)


@pytest.fixture(scope="session")
def _learned(tmp_path_factory):
    folder = write_cohort(tmp_path_factory.mktemp("learned"), 50, visits=5, more=SETTINGS)
    Study.open(folder).trajectory.learn(llm=Spy(), encoder=Hashed())
    return folder


@pytest.fixture
def learned(_learned, tmp_path):
    """The synthetic cohort with a pool and a release."""
    return Path(shutil.copytree(_learned, tmp_path / "learned", symlinks=True))
