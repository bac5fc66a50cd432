import os
import shutil
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from doctoragents_local import Study, context
from doctoragents_local.pipeline.runner import Runner, open_sandbox
from tests.support import write_study

pytest_plugins = ["tests.registry"]

# Tests run side by side, and torch's threads spin on busy cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets. Copy a study before running `dal` in it."""
    if not os.environ.get("DAL_DATA"):
        pytest.skip("DAL_DATA does not name the folder of public data sets")
    return Path(os.environ["DAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def runner():
    with open_sandbox([]) as sandbox:
        yield Runner(sandbox)


@pytest.fixture(scope="session", autouse=True)
def _one_sandbox():
    """Jobs in this process share a sandbox, which is slow to start. Commands start their own."""
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        opened = []

        def shared(private, cluster=None):
            if cluster and cluster.address:
                return open_sandbox(private, cluster)
            if not opened or opened[-1]._closed:  # a job that fails in an outer fold closes it
                opened.append(stack.enter_context(open_sandbox([])))
            return nullcontext(opened[-1])

        patch.setattr(context, "open_sandbox", shared)
        yield


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path / "study")


@pytest.fixture(scope="session")
def _released(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("released"), more="")
    Study.open(folder).optimize(backend="none", steps=0)
    return folder


@pytest.fixture
def released(_released, tmp_path):
    """A synthetic study with the whole starting pipeline as its live release."""
    return Path(shutil.copytree(_released, tmp_path / "released", symlinks=True))
