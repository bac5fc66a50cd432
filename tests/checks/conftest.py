import shutil

import pytest

from tests.checks.extracts import Nights
from tests.support import write_study


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("source"), subjects=900)


@pytest.fixture
def nights(source, tmp_path):
    return Nights(shutil.copytree(source, tmp_path / "study"), source)
