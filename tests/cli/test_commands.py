"""Whole commands, in processes of their own."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from doctoragents_local import models
from tests.support import command, dal, dal_here, dal_here_json, dal_json, sql


@pytest.mark.slow
def test_one_step_on_the_real_135m_model(study):
    models.pull("smollm2-135m")
    result = dal_json(study, "optimize", "--backend", "transformers", "--model", "smollm2-135m", "--steps", 1)
    assert (result["release"], result["metric"], result["search"]["model"]) == (1, "auroc", "smollm2-135m")
    assert result["estimate"]["low"] < result["estimate"]["value"] < result["estimate"]["high"]
    assert result["search"]["edits_tried"] >= 4
    assert sql(study, "SELECT count(*) FROM llm_calls WHERE finish = 'invalid'") == [(0,)]
    assert len(sql(study, "SELECT DISTINCT role FROM llm_calls WHERE finish = 'stop'")) == 6
    assert "Step 1: validation auroc" in dal(study, "history").stdout
    assert dal_json(study, "predict")["rows"] == 400
    assert dal_json(study, "models", "verify", "smollm2-135m") == {"problems": {"smollm2-135m": []}}


def test_models_list(tmp_path):
    names = {model["name"] for model in dal_here_json(tmp_path, "models", "list")["models"]}
    assert names >= {"gpt-oss-20b", "llama-3.1-8b", "smollm2-135m", "smollm2-1.7b"}
    assert "Choose one of" in dal_here(tmp_path, "models", "pull", "nonesuch", code=2).stderr


def test_the_demo_is_synthetic_and_overwrites_nothing(tmp_path):
    result = dal_here_json(tmp_path, "demo", "--steps", 0)
    assert result["synthetic"]
    assert result["estimate"]["method"] == "holdout"
    assert 0.6 < result["estimate"]["value"] < 0.9  # above that, the visits after the first dose have leaked
    assert "only shows the machinery" in result["warnings"][-1]
    assert "not empty" in dal_here(tmp_path, "demo", ".", code=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_loses_only_the_step_in_hand(study, stop):
    arguments = command(study, "optimize", "--backend", "none", "--steps", 4)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        next(line for line in job.stderr if "step 2/4" in line)
        job.send_signal(stop)
        rest = job.stderr.read()
    assert "Traceback" not in rest
    assert stop == signal.SIGKILL or (job.returncode == 1 and "--resume" in rest)
    saved = dal_here_json(study, "history")
    assert saved["release"] is None
    assert len(saved["steps"]) >= 2
    assert dal_here_json(study, "optimize", "--resume")["search"]["steps"] == 4
    assert dal_here_json(study, "history")["steps"][: len(saved["steps"])] == saved["steps"]


def test_help_loads_no_heavy_library():
    probe = "import sys, doctoragents_local.cli; print({'polars', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"


def heed_ctrl_c():
    """A suite that runs in the background passes on that it ignores the signal."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def descendants(pid):
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield process.name()


@pytest.mark.parametrize("job", ["optimize", "validate"])
def test_ctrl_c_does_not_wait_for_a_worker(study, tmp_path, job):
    (tmp_path / "features.py").write_text(
        "import ctypes, time\n"
        "def slow(events, static):\n"
        "    ctypes.CDLL(None).prctl(15, b'asleep')\n"  # names the process
        "    time.sleep(3000)\n"
    )
    arguments = command(study, job, "--backend", "none", "--start", tmp_path, "--code-seconds", "1h")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as running:
        try:
            next(line for line in running.stderr if "the starting pipeline" in line)
            while "asleep" not in descendants(running.pid):
                assert running.poll() is None
                time.sleep(0.05)
            running.send_signal(signal.SIGINT)
            assert running.wait(timeout=120) == 1
            assert running.stderr.read().endswith("--resume\n")
        finally:
            running.kill()
