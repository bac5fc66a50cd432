"""The whole command against a stand-in server that dies in the middle of a run."""

import json

import pytest

from tests.support import dal, dal_json, plainest


@pytest.mark.slow
def test_the_run_says_so_exits_1_and_can_be_resumed(serve, study):
    def answer(body):
        schema = body["response_format"]["json_schema"]["schema"]
        return {"content": json.dumps(plainest(schema, schema))}

    dying, restarted = serve(), serve()
    dying.answer = lambda body: (
        None if "You are the Evaluator" in body["messages"][-1]["content"] else answer(body)
    )
    restarted.answer = answer
    stderr = dal(study, "optimize", "--backend", "vllm", "--url", dying.url, "--steps", 1, code=1).stderr
    assert "dropped the connection" in stderr
    assert "--resume" in stderr
    assert not (study / "releases").exists()
    search = dal_json(study, "optimize", "--resume", "--url", restarted.url)["search"]
    assert (search["run"], search["backend"], search["steps"]) == (1, "vllm", 1)
    assert not any("You are the Consultant" in chat["messages"][-1]["content"] for chat in restarted.chats)
