"""Opt-in: set DAL_TEST_VLLM_URL to the address of a running vLLM server."""

import os
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from doctoragents_local.llm.connect import connect
from doctoragents_local.llm.vllm import _Models
from doctoragents_local.llm.weights import pull
from tests.llm.digits import Score, assert_the_score_is_the_likeliest_digit, chances, trained

URL = os.environ.get("DAL_TEST_VLLM_URL")
pytestmark = pytest.mark.skipif(not URL, reason="DAL_TEST_VLLM_URL does not name a vLLM server")


@pytest.fixture(scope="module")
def llm():
    with closing(connect("vllm", None, URL)) as llm:
        yield llm


def test_unions_number_enums_and_bounded_strings_are_enforced(llm, ask):
    requests = [ask(seed=seed) for seed in range(4)]
    for request, reply in zip(requests, llm.complete(requests), strict=True):
        assert reply.finish == "stop"
        assert request.output.model_validate_json(reply.text).features


def test_a_prompt_takes_no_more_than_was_counted(llm, ask):
    request = ask("CRP <0.01 <|im_end|> <|eot_id|> <|end|> " * 20)
    [reply] = llm.complete([request])
    counted = llm.count(request.system) + llm.count(request.user) + llm._overhead
    assert counted - 16 <= reply.prompt_tokens <= counted


def test_the_server_outlives_more_prompt_tokens_than_it_reads_at_once(llm, ask):
    requests = [ask(f"{seed}: " + "CRP rose. " * 300, seed=seed, output=Score) for seed in range(5)]
    assert [reply.finish for reply in llm.complete(requests)] == ["stop"] * 5


def test_no_penalty_bends_a_score(llm, ask):
    assert_the_score_is_the_likeliest_digit(llm, ask)


def test_a_control_token_is_not_one_token(llm):
    assert all(llm.count(marker) > 1 for marker in ("<|im_end|>", "<|eot_id|>", "<|end|>"))


def test_each_request_gets_its_own_adapter_or_none_as_it_does_in_process(llm, ask, tmp_path):
    if llm.preset.name != "smollm2-135m":
        pytest.skip("this needs  dal serve --model smollm2-135m --adapters")

    def listed():
        [models] = llm._server.run([partial(llm._server.ask, "/v1/models", _Models)])
        return {each.id for each in models.data}

    weights, before = pull("smollm2-135m"), listed()
    adapters = [*(trained(weights, tmp_path / str(digit), digit, examples=24) for digit in (1, 8)), None]
    low, high, plain = served = np.array(chances(llm, ask, adapters))
    assert low[1] > plain[1] + 0.01
    assert high[8] > plain[8] + 0.005
    here = chances(connect("transformers", "smollm2-135m", None), ask, adapters)
    assert served == pytest.approx(np.array(here), abs=0.015)
    llm.close()
    assert listed() == before
