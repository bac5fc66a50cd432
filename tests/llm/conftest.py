import json
import re
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from doctoragents_local.llm import server as server_module
from doctoragents_local.llm.protocol import Request
from doctoragents_local.llm.weights import pull
from tests.llm.tiny import write_tiny


class Aggregate(BaseModel):
    kind: Literal["aggregate"] = "aggregate"
    variable: Literal["crp", 'Na "serum"', "µ-albumin"]
    window: Literal[30, 90, 365.5]


class Ratio(BaseModel):
    kind: Literal["ratio"] = "ratio"
    top: Literal["crp", "esr"]
    points: int = Field(ge=1, le=5)


class Spec(BaseModel):
    why: str = Field(min_length=5, max_length=40)
    features: list[Annotated[Aggregate | Ratio, Field(discriminator="kind")]] = Field(
        min_length=1, max_length=2
    )


@pytest.fixture
def ask():
    """Make a request whose output has a union, number enums and bounded strings."""

    def request(user="Propose a feature.", **changes):
        usual = {"system": "You predict flares.", "max_tokens": 200, "temperature": 0.7, "seed": 1}
        return Request(user=user, **{"output": Spec, **usual, **changes})

    return request


@pytest.fixture(scope="session")
def small_weights():
    return pull("smollm2-135m")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("tiny"))


def tokens(text):
    return len(re.findall(r"<\|im_end\|>|</s>|\w+|\S", text))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        self.send(*(self.server.listing() or (200, {"data": self.server.models})))

    def do_POST(self):
        self.server.seen.append((self.path, dict(self.headers)))
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.send(200, {"count": tokens(body["prompt"])})
        if self.path.endswith("_lora_adapter"):
            self.server.adapters.append((self.path, body))
            return self.send(200 if self.server.loads else 404, "Success")
        word = body["response_format"]["json_schema"]["schema"]["properties"].get("word")
        if word:
            answer = {"content": json.dumps({"word": word["const"] if self.server.enforces else "hello"})}
        else:
            self.server.chats.append(body)
            answer = self.server.answer(body)
        if answer is None:
            return None
        if isinstance(answer, tuple):
            return self.send(*answer)
        prompt = 20 + sum(tokens(message["content"]) for message in body["messages"])
        choice = {"message": answer, "finish_reason": answer.get("finish", "stop")}
        choice["logprobs"] = answer.get("logprobs")
        usage = {"prompt_tokens": prompt, "completion_tokens": 7}
        return self.send(200, {"choices": [choice], "usage": usage})

    def send(self, status, body, headers=()):
        content = json.dumps(body).encode()
        self.send_response(status)
        for header in [("Content-Length", len(content)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Start a stand-in for vLLM. Its `answer(body)` gives a message, (status, body), or None to hang up."""
    monkeypatch.setattr(server_module, "PAUSES", (0, 0, 0))
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    started = []

    def start(unix_socket=None, tls=None):
        if unix_socket:
            server = socketserver.ThreadingUnixStreamServer(str(unix_socket), Handler)
            server.url = f"unix://{unix_socket}"
        else:
            server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_address[1]}/v1"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # clients hang up on purpose
        server.seen, server.chats, server.enforces = [], [], True
        server.adapters, server.loads = [], True
        server.models = [{"id": "smollm2-135m", "root": "/weights", "max_model_len": 8000}]
        server.listing = lambda: None
        server.answer = lambda body: {"content": "{}"}
        server.ended = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.ended.set()
        server.shutdown()
        server.server_close()
