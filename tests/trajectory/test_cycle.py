"""Every subcommand, on the real SmolLM2-135M and MiniLM, with real adapters."""

import json
import os

import pytest
from click.testing import CliRunner

from benchmarks.trajectory.cohort import write_cohort
from doctoragents_local.cli import main
from doctoragents_local.llm.weights import pull
from tests.support import sql

URL = os.environ.get("DAL_TEST_VLLM_URL")  # of  dal serve --model smollm2-135m --adapters
TINY = """
[trajectory]
summary_characters = 60
chunk_events = 1
runs = 2
neighbours = [1]
validation = 0.1
test = 0.1
baseline_tokens = 100
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_the_whole_cycle(tmp_path, small_embedder, backend):
    if backend == "vllm" and not URL:
        pytest.skip("DAL_TEST_VLLM_URL does not name a vLLM server")

    def dal(*args, codes=(0,)):
        done = CliRunner().invoke(main, ["-C", str(tmp_path), "trajectory", *map(str, args), "--json"])
        assert done.exit_code in codes, done.output
        return json.loads(done.stdout)

    pull("smollm2-135m")
    llm = f'[llm]\nbackend = "vllm"\nurl = "{URL}"' if backend == "vllm" else '[llm]\nmodel = "smollm2-135m"'
    write_cohort(tmp_path, 22, visits=1, more=llm + TINY)
    assert dal("learn")["pool"] == 18
    tuned = dal("tune", "--limit", 10, codes=(0, 3))
    assert min(tuned["accepted_runs"].values()) > 0
    assert (tmp_path / "trajectory/worker-adapters/0001/adapter_model.safetensors").stat().st_size > 10**7
    assert set(dal("evaluate")["missing"]) == {"optimize"}
    scores = "SELECT digits FROM trajectory_calls WHERE role = 'manager' AND adapter IS {} NULL"
    plain, adapted = (sql(tmp_path, scores.format(word)) for word in ("", "NOT"))
    assert adapted
    assert all(digits and (digits,) not in plain for (digits,) in adapted)
    assert dal("compare", "both", "chain")["criteria"]["overall"]["failed"] == 0
    new = write_cohort(tmp_path / "new", 2, visits=1, seed=1)
    first, again = (dal("predict", "--data", new, "--page", "SYN00000") for _ in range(2))
    assert all(0 < row["prediction"] < 1 and row["rationale"] for row in first["predictions"])
    assert (again["predictions"], again["usage"]["llm_calls"]) == (first["predictions"], 0)
    (tmp_path / "dal.toml").write_text('data = "new"\n' + (tmp_path / "dal.toml").read_text())
    assert dal("extract")["failed"] == 0
