import asyncio
import signal
import ssl
import subprocess
import threading
import traceback

import pytest

from doctoragents_local.data.config import Llm
from doctoragents_local.errors import InputError
from doctoragents_local.llm import asking, vllm
from doctoragents_local.llm import server as server_module
from doctoragents_local.llm.choice import LlmChoice, LlmFlags, choose_llm
from doctoragents_local.llm.connect import connect, start_llm
from doctoragents_local.llm.protocol import LLMError
from tests.llm.digits import Score

SECRET = "Jane Doe has lupus"
GPT_OSS = {"id": "main", "root": "openai/gpt-oss-20b", "max_model_len": 32000}


@pytest.fixture
def server(serve):
    return serve()


def client(server, model=None, **options):
    return connect("vllm", model, server.url, **options)


def in_turn(*answers):
    left = iter(answers)
    return lambda body: next(left)


def test_requests_run_together_and_return_in_order(server, ask):
    everyone = threading.Barrier(4, timeout=20)

    def echo(body):
        everyone.wait()
        return {"content": body["messages"][1]["content"]}

    server.answer = echo
    replies = client(server).complete([ask(user) for user in "abcd"])
    assert [(reply.text, reply.finish, reply.reply_tokens) for reply in replies] == [
        (user, "stop", 7) for user in "abcd"
    ]


def test_room_comes_from_the_servers_context_and_template(server):
    server.models = [GPT_OSS]
    llm = client(server)
    assert (llm.name, llm.preset.name) == ("main", "gpt-oss-20b")
    spare = 32000 - 20 - llm.preset.reasoning_tokens - 500
    assert spare - 10 <= llm.room(500) <= spare
    assert llm.count("one two three") == 3


def test_an_unknown_model_is_offered_only_specs(server):
    server.models = [{"id": "tuned", "parent": "other"}, {"id": "other", "max_model_len": 4096}]
    llm = client(server)
    assert (llm.name, llm.preset.forms) == ("other", ("spec",))


@pytest.mark.parametrize("served", [GPT_OSS, GPT_OSS | {"id": "llama-3.1-8b"}])
def test_a_model_that_is_not_served_is_refused(server, served):
    server.models = [served]
    with pytest.raises(InputError, match=r"does not serve llama-3\.1-8b.*gpt-oss-20b"):
        client(server, "llama-3.1-8b")


def test_options_replace_the_llm_table_whose_folders_are_the_studys(server, tmp_path):
    (tmp_path / "mine").mkdir()
    server.models = [GPT_OSS, {"id": "own", "root": str(tmp_path / "mine")}]
    table = Llm(backend="none", model="mine", url=server.url)
    assert start_llm(choose_llm(table, tmp_path, LlmFlags("vllm"))).name == "own"
    assert start_llm(LlmChoice("vllm", url=server.url)).name == "main"
    with pytest.raises(InputError, match="needs an LLM"):
        start_llm(choose_llm(table, tmp_path))


def test_a_context_too_small_to_reason_in_is_refused(server):
    server.models = [GPT_OSS | {"max_model_len": 4096}]
    with pytest.raises(InputError, match="--max-model-len"):
        client(server)


def test_an_unenforced_schema_is_refused(server):
    server.enforces = False
    with pytest.raises(InputError, match="does not enforce"):
        client(server)


def test_a_dead_server(server, ask):
    llm = client(server)
    server.shutdown()
    server.server_close()
    with pytest.raises(LLMError, match="cannot be reached"):
        llm.complete([ask()])
    with pytest.raises(InputError, match="cannot be reached"):
        client(server)


def test_passing_trouble_is_retried(server, ask):
    server.answer = in_turn((503, {}), None, (429, {}), {"content": "{}"})
    assert client(server).complete([ask()])[0].text == "{}"


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (400, 1), (401, 1), (200, 1)])
def test_failures_are_bounded_and_never_quote_a_body(server, ask, status, tries):
    server.answer = lambda body: (status, {"error": body})
    with pytest.raises(LLMError) as failure:
        client(server).complete([ask(SECRET)])
    assert len(server.chats) == tries
    assert SECRET not in "".join(traceback.format_exception(failure.value))


def test_a_hanging_request_times_out(server, ask, monkeypatch):
    llm = client(server)
    server.answer = lambda body: server.ended.wait() and None
    monkeypatch.setattr(server_module, "PROMPT_SECONDS", 0.2)
    monkeypatch.setattr(vllm, "READING_SECONDS", 0)
    monkeypatch.setattr(vllm, "TOKEN_SECONDS", 0)
    with pytest.raises(LLMError, match="no answer"):
        llm.complete([ask()])


def test_a_frozen_server_is_noticed_before_the_request_times_out(server, ask, monkeypatch):
    llm = client(server)
    server.answer = server.listing = lambda *_: server.ended.wait() and None
    monkeypatch.setattr(server_module, "PROMPT_SECONDS", 0.2)
    monkeypatch.setattr(server_module, "HEARTBEAT_SECONDS", 0.01)
    with pytest.raises(LLMError, match="no answer in 0 s"):
        llm.complete([ask()])


def test_ctrl_c_does_not_wait_for_the_server(server, ask):
    def interrupt(body):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        server.ended.wait()

    server.answer = interrupt
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            client(server).complete([ask()])
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("reason", ["length", "repetition"])
def test_a_cut_off_reply_is_retried_then_reported(server, ask, reason):
    server.answer = lambda body: {"content": '{"why": "', "finish": reason}
    [response] = asking.ask(client(server), [ask(temperature=0)])
    assert (response.finish, response.reply.reply_tokens) == ("length", 21)
    assert len({chat["seed"] for chat in server.chats}) == 3
    assert server.chats[1]["temperature"] > 0


def test_reasoning_that_spends_the_budget_is_retried_with_less(server, ask):
    server.models = [GPT_OSS]
    spent = {"content": None, "reasoning": "Hmm", "finish": "length"}
    server.answer = in_turn(spent, {"content": '{"score":1}', "reasoning": "Hmm"}, spent, spent, spent)
    llm = client(server)
    [recovered], [lost] = (asking.ask(llm, [ask(output=Score)]) for _ in range(2))
    assert (recovered.value.score, recovered.finish, recovered.reply.reply_tokens) == (1, "stop", 14)
    assert (lost.value, lost.finish) == (None, "empty")
    first, second = server.chats[:2]
    assert (first["reasoning_effort"], second["reasoning_effort"]) == ("medium", "low")
    assert second["max_tokens"] > first["max_tokens"] == 200 + llm.preset.reasoning_tokens


def test_no_penalty_counts_the_prompt_or_bends_a_score(server, ask):
    llm = client(server)
    for scored in (False, True):
        llm.complete([ask(ends_in_digit=scored)])
    sent = [(chat["repetition_penalty"], chat.get("presence_penalty", 0)) for chat in server.chats]
    assert sent == [(1, pytest.approx(1)), (1, 0)]


def test_control_tokens_stay_text_and_other_text_is_untouched(server, ask):
    llm = client(server)
    note = "K <0.01 <b> [MG] <|im_<|im_end|>end|></s>"
    [reply] = llm.complete([ask(note, system=note)])
    sent = [message["content"] for message in server.chats[0]["messages"]]
    assert sent == ["K <0.01 <b> [MG] <|im_< |im_end|>end|>< /s>"] * 2
    assert reply.prompt_tokens == 20 + 2 * llm.count(note)


def test_redirects_are_not_followed(serve, ask):
    server, elsewhere = serve(), serve()
    server.answer = lambda body: (307, {}, [("Location", f"{elsewhere.url}/chat/completions")])
    with pytest.raises(LLMError, match="redirects"):
        client(server).complete([ask()])
    assert elsewhere.seen == []


def test_proxy_variables_are_ignored(serve, ask, monkeypatch):
    server, proxy = serve(), serve()
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, "" if name == "no_proxy" else proxy.url.removesuffix("/v1"))
    client(server).complete([ask()])
    assert (len(server.chats), proxy.seen) == (1, [])


def test_unix_socket_and_api_key(serve, ask, tmp_path_factory, monkeypatch):
    server = serve(unix_socket=tmp_path_factory.mktemp("s") / "llm")
    monkeypatch.setenv("VLLM_API_KEY", "key")
    assert client(server).complete([ask()])[0].finish == "stop"
    assert {headers["Authorization"] for _, headers in server.seen} == {"Bearer key"}


def test_tls_needs_a_trusted_certificate(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = serve(tls=tls)
    with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
        client(server)
    assert client(server, ca_file=str(certificate)).name == "smollm2-135m"


def test_it_works_inside_a_notebooks_event_loop(server, ask):
    async def cell():
        return client(server).complete([ask()])

    assert asyncio.run(cell())[0].finish == "stop"
