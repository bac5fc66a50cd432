"""Every subcommand, on the real SmolLM2-135M and MiniLM, with real adapters."""

import os
from functools import partial

import pytest

from benchmarks.trajectory.cohort import write_cohort
from doctoragents_local.llm.weights import pull
from tests.support import edit_file, sql
from tests.trajectory.support import cli

URL = os.environ.get("DAL_TEST_VLLM_URL")  # of  dal serve --model smollm2-135m --adapters
TINY = """
[trajectory]
summary_characters = 60
chunk_events = 1
runs = 2
neighbours = [1]
validation = 0.1
test = 0.4
baseline_tokens = 100
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_the_whole_cycle(tmp_path, backend):
    if backend == "vllm" and not URL:
        pytest.skip("DAL_TEST_VLLM_URL does not name a vLLM server")

    dal = partial(cli, tmp_path)
    pull("smollm2-135m")
    pull("all-minilm-l6-v2")
    llm = f'[llm]\nbackend = "vllm"\nurl = "{URL}"' if backend == "vllm" else '[llm]\nmodel = "smollm2-135m"'
    write_cohort(tmp_path, 22, visits=1, more=llm + TINY)
    assert dal("learn")["pool"] == 11
    tuned = dal("tune", codes=(0, 3))
    assert min(tuned["accepted_runs"].values()) > 0
    assert (tmp_path / "trajectory/worker-adapters/0001/adapter_model.safetensors").stat().st_size > 10**7
    new = write_cohort(tmp_path / "new", 3, visits=1, seed=1)
    for table in new.glob("*.csv"):
        edit_file(table, "SYN", "NEW")
    assert set(dal("evaluate", "--data", new)["missing"]) == {"optimize"}
    scores = "SELECT digits FROM trajectory_calls WHERE role = 'manager' AND adapter IS {} NULL"
    plain, adapted = (sql(tmp_path, scores.format(word)) for word in ("", "NOT"))
    assert adapted
    assert all(digits and (digits,) not in plain for (digits,) in adapted)
    assert dal("compare", "both", "chain", "--limit", 2)["criteria"]["overall"]["failed"] == 0
    first, again = (dal("predict", "--data", new, "--page", "NEW00000") for _ in range(2))
    assert all(0 < row["prediction"] < 1 and row["rationale"] for row in first["predictions"])
    assert (again["predictions"], again["usage"]["llm_calls"]) == (first["predictions"], 0)
    (tmp_path / "dal.toml").write_text('data = "new"\n' + (tmp_path / "dal.toml").read_text())
    assert dal("extract")["failed"] == 0
