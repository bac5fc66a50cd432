import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.trajectory.cohort import write_cohort
from doctoragents_local import llm
from tests.trajectory.support import SETTINGS, run


@pytest.fixture
def lung(tmp_path):
    return write_cohort(tmp_path / "lung", 50, visits=5, more=SETTINGS)


@pytest.fixture(scope="session")
def _learned(tmp_path_factory):
    folder = write_cohort(tmp_path_factory.mktemp("learned"), 50, visits=5, more=SETTINGS)
    run(folder, "learn")
    return folder


@pytest.fixture
def learned(_learned, tmp_path):
    """The synthetic cohort with a pool and a release."""
    return Path(shutil.copytree(_learned, tmp_path / "learned", symlinks=True))


@pytest.fixture
def trained(monkeypatch, tmp_path):
    """The examples of each adapter that is trained. `tmp_path` stands for weights. Torch is not loaded."""

    def train(weights, examples, *_, **__):
        seen.append(list(examples))
        return {"adapter_config.json": b"{}", "adapter_model.safetensors": str(len(seen)).encode()}, [1.0]

    seen, lora = [], SimpleNamespace(train=train, has_gpu=lambda: False)
    monkeypatch.setitem(sys.modules, "doctoragents_local.llm.lora", lora)
    monkeypatch.setattr(llm, "lora", lora, raising=False)
    (tmp_path / "config.json").write_text("{}")
    return seen
