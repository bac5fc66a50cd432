"""Opt-in: the whole job against a real server. See docs/llms.md."""

import os

import pytest

from tests.support import dal_json, sql

URL = os.environ.get("DAL_TEST_VLLM_URL")


@pytest.mark.skipif(not URL, reason="DAL_TEST_VLLM_URL does not name a running vLLM server")
def test_optimize_against_a_real_server(study):
    search = dal_json(study, "optimize", "--backend", "vllm", "--url", URL, "--steps", 1)["search"]
    assert (search["backend"], search["steps"]) == ("vllm", 1)
    assert search["edits_tried"] >= 4
    assert sql(study, "SELECT count(*) FROM llm_calls WHERE finish = 'invalid'") == [(0,)]
    assert len(sql(study, "SELECT DISTINCT role FROM llm_calls WHERE finish = 'stop'")) >= 6
