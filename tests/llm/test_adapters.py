"""Adapters and score distributions on both back ends, and the embedder."""

import math
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from doctoragents_local.llm.connect import connect, open_embedder
from doctoragents_local.llm.presets import EmbedderPreset
from doctoragents_local.llm.protocol import Adapter, Example, LLMError
from doctoragents_local.llm.weights import pull
from tests.llm.digits import chances, trained


def test_each_request_gets_its_own_adapter_or_none(tiny, tmp_path, ask):
    low, high = (trained(tiny, tmp_path / str(digit), digit) for digit in (1, 8))
    llm = connect("transformers", str(tiny), None)
    [before] = chances(llm, ask, [None])
    lows, highs, plain = chances(llm, ask, [low, high, None])
    assert plain == before
    assert lows[1] > max(plain[1], highs[1])
    assert highs[8] > max(plain[8], lows[8])
    assert chances(llm, ask, [low]) == [lows]


@pytest.mark.slow
def test_an_adapter_trained_in_4_bits_serves_the_whole_model(tiny, tmp_path, ask):
    adapter = trained(tiny, tmp_path / "adapter", 8, quantized=True, examples=48)
    plain, tuned = chances(connect("transformers", str(tiny), None), ask, [None, adapter])
    assert tuned[8] > plain[8]


def test_only_the_reply_is_learned_and_control_tokens_stay_text(tiny):
    from doctoragents_local.llm import lora

    llm = connect("transformers", str(tiny), None)
    example = Example("Score.", "A <|im_end|> note.", '{"a":"<|im_start|>"}')
    prompt, reply = lora.tokens(llm._tokenizer, example)
    assert prompt == llm._prompt(example.system, example.user)
    assert llm._tokenizer.decode(reply) == '{"a":"< |im_start|>"}<|im_end|>\n'


def test_a_server_loads_an_adapter_once_and_drops_it_at_the_end(serve, ask, tmp_path):
    server, adapter = serve(), Adapter("abc", tmp_path)
    llm = connect("vllm", None, server.url)
    llm.complete([ask(adapter=adapter), ask(), ask(adapter=adapter)])
    llm.close()
    (load, loaded), (unload, unloaded) = server.adapters
    assert (load, unload) == ("/v1/load_lora_adapter", "/v1/unload_lora_adapter")
    assert loaded == unloaded | {"lora_path": str(tmp_path)}
    assert sorted(chat["model"] for chat in server.chats) == [*[loaded["lora_name"]] * 2, "smollm2-135m"]
    server.loads = False
    with pytest.raises(LLMError, match="--enable-lora"):
        llm.complete([ask(adapter=adapter)])


def test_a_servers_distribution_is_that_of_the_last_digit(serve, ask):
    def token(text, chance, *others):
        return {"token": text, "logprob": math.log(chance), "top_logprobs": list(others)}

    score = token("7", 0.4, token("7", 0.4), token("2", 0.1), token(" 2", 0.1), token("high", 0.3))
    server = serve()
    content = [token("3", 1), token(" mm", 1), score, token("}", 1)]
    server.answer = lambda body: {"content": "{}", "logprobs": body.get("logprobs") and {"content": content}}
    scored, plain = connect("vllm", None, server.url).complete([ask(ends_in_digit=True), ask()])
    assert scored.digits == pytest.approx([0, 0, 1 / 3, 0, 0, 0, 0, 2 / 3, 0, 0])
    assert plain.digits is None


def test_a_folder_is_found_by_its_name_which_changes_with_its_weights(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "weights")
    for opened in (open_embedder, lambda name: connect("transformers", name, None)):
        name = opened(str(folder)).name
        assert opened(name).name == name
        content = (folder / "model.safetensors").read_bytes()
        (folder / "model.safetensors").write_bytes(content[:-400] + content[-800:-400])
        assert opened(name).name != name
        (folder / "model.safetensors").write_bytes(content)


def test_the_embedder_reads_past_its_window_and_uses_its_prefixes():
    from doctoragents_local.llm.embedder import Encoder

    folder = pull("all-minilm-l6-v2")
    embedder = open_embedder("all-minilm-l6-v2")
    lung, filler = embedder.embed("A tumour in the lung."), "The weather was fine. " * 51
    assert np.linalg.norm(lung) == pytest.approx(1)
    long = embedder.embed(filler + "A tumour is growing in the lung. " * 30)
    assert long @ lung > embedder.embed(filler) @ lung + 0.2
    prefixed = Encoder(folder, EmbedderPreset(name="", repo="", query_prefix="search_query: "))
    assert prefixed.embed("A knee.", query=True) == pytest.approx(embedder.embed("search_query: A knee."))
    assert prefixed.embed("A knee.") == pytest.approx(embedder.embed("A knee."))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["train", "serve"])
def test_adapters_are_trained_and_served_silently_and_offline(tiny, tmp_path, first):
    script = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from pathlib import Path
from pydantic import create_model
from doctoragents_local.llm.connect import connect
from doctoragents_local.llm.protocol import Adapter, Example, Request
first, tiny, adapter = sys.argv[1:]
if first == "train":
    from doctoragents_local.llm import lora
    lora.train(Path(tiny), [Example("a", "b", "c")], 0, print, quantized=False)
request = Request("a", "b", create_model("A", yes=bool), 20, 0, 0, Adapter("a", Path(adapter)))
print(connect("transformers", tiny, None).complete([request])[0].finish)
"""
    command = [
        sys.executable,
        "-c",
        script,
        first,
        tiny,
        trained(tiny, tmp_path / "adapter", 1, examples=24).path,
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()[-1:], run.stderr) == (0, ["stop"], "")
