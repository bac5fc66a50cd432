import os
import shutil
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from doctoragents_local import Study, context
from doctoragents_local.jobs.loading import ReleaseLoader
from doctoragents_local.pipeline.runner import Runner, open_sandbox
from tests.support import write_study

pytest_plugins = ["tests.registry"]
_own_runner = ReleaseLoader._runner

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
    """Jobs and predictions in this process share a sandbox, which is slow to start.

    That one is told of no private folder, so it serves only those that it cannot read anyway.
    """
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        opened = []

        def hiding(private):
            if not opened or opened[-1]._closed:  # a job that fails in an outer fold closes it
                opened.append(stack.enter_context(open_sandbox([])))
            return opened[-1] if all(map(opened[-1].hides, private)) else None

        def for_job(private, cluster=None):
            shared = None if cluster and cluster.address else hiding(private)
            return nullcontext(shared) if shared else open_sandbox(private, cluster)

        def for_prediction(loader, *private):
            return Runner(shared) if (shared := hiding(private)) else _own_runner(loader, *private)

        patch.setattr(context, "open_sandbox", for_job)
        patch.setattr(ReleaseLoader, "_runner", for_prediction)
        yield


@pytest.fixture
def own_sandboxes(monkeypatch):
    """Jobs and predictions start their own sandboxes, as they do outside the tests."""
    monkeypatch.setattr(context, "open_sandbox", open_sandbox)
    monkeypatch.setattr(ReleaseLoader, "_runner", _own_runner)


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


@pytest.fixture
def with_report():
    """Asks for real reports in a module that otherwise uses `no_report`."""


@pytest.fixture
def no_report(request, monkeypatch):
    """Releases get no report.html, which is slow to draw."""
    if "with_report" not in request.fixturenames:
        monkeypatch.setattr("doctoragents_local.report.gather.report_files", lambda finished: {})
