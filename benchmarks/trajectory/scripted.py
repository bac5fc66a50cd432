"""A SCRIPTED reader of the synthetic cohort, in this process or behind a stand-in for vLLM.

It shows the machinery: caching, concurrency and memory. It never stands for a model in a result.
"""

import json
import math
import random
import re
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from doctoragents_local.llm.presets import Preset
from doctoragents_local.llm.protocol import Reply

SIGNS = {
    "Heavy smoker with": "smoking",
    "Spirometry shows emphysema": "emphysema",
    "A lung nodule of": "nodule",
    "unintended weight loss": "weight loss",
    "coughing up blood": "hemoptysis",
}


def tokens(text: str) -> int:
    return len(re.findall(r"\w+|\S", text))


def answer(user: str, schema: dict, temperature: float, seed: int) -> tuple[dict, list[float] | None]:
    """The reply, and the distribution of its score."""
    fields = schema["properties"]
    if "word" in fields:  # the probe
        return {"word": fields["word"]["const"]}, None
    if "overall" in fields:
        first, second = map(len, re.findall(r"<rationale id=.*?>(.*?)</rationale>", user, re.S))
        longer = "A" if first > second else "B" if first < second else "tie"
        return {
            "reasons": "Length.",
            "detail": longer,
            "reasoning": "A",
            "coherence": "tie",
            "overall": longer,
        }, None
    own = user.rpartition("</similar>")[2]
    found = [name for quote, name in SIGNS.items() if quote in own or f"[{name}]" in own]
    said = " ".join(f"[{name}]" for name in found) or "Nothing of note."
    if "summary" in fields:
        events = [
            {"entry": int(number), "quote": quoted[0], "finding": name, "status": "present"}
            for number, body in re.findall(r'<note n="(\d+)"[^>]*>(.*?)</note>', user, re.S)
            for quote, name in SIGNS.items()
            if (quoted := re.search(rf"{quote}(?: \d+ mm)?", body))
        ]
        return {
            "summary": said,
            "events": events[: fields["events"]["maxItems"]],
            "change": "None.",
            "risk": "low",
        }, None
    others = re.findall(r'outcome="(happened|did not happen)"', user)
    centre = 1 + 1.7 * len(found) + others.count("happened") / max(len(others), 1)
    weights = [math.exp(-((digit - centre) ** 2) / 3) for digit in range(10)]
    score = random.Random(seed).choices(range(10), weights)[0] if temperature else int(np.argmax(weights))
    rationale = said + (" Others agree." if others else "")
    return {"rationale": rationale, "score": score}, [weight / sum(weights) for weight in weights]


@cache
def _schema(output) -> dict:
    return output.model_json_schema()


class Scripted:
    """Meets the LLM protocol."""

    backend = name = "scripted"

    def __init__(self, context: int = 8000) -> None:
        self.preset, self.context = Preset(name="scripted", repo="none"), context

    def room(self, max_tokens: int) -> int:
        return self.context - max_tokens

    def count(self, text: str) -> int:
        return tokens(text)

    def complete(self, requests) -> list[Reply]:
        return [self.reply(request) for request in requests]

    def reply(self, request) -> Reply:
        value, digits = answer(request.user, _schema(request.output), request.temperature, request.seed)
        return Reply(json.dumps(value), "stop", tokens(request.user), 10, 0.0, digits and tuple(digits))

    def close(self) -> None:
        pass


class Hashed:
    """An embedder that counts words."""

    def __init__(self, name: str = "hashed", width: int = 64) -> None:
        self.name, self.width = name, width

    def embed(self, text: str, *, query: bool = False) -> np.ndarray:
        counts = np.bincount(
            [zlib.crc32(word.encode()) % self.width for word in ["", *text.split()]], None, self.width
        )
        return (counts / np.linalg.norm(counts)).astype(np.float32)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._send({"data": [{"id": "scripted", "max_model_len": 32768}]})

    def do_POST(self) -> None:
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.path == "/tokenize":
            return self._send({"count": tokens(body["prompt"])})
        user, schema = body["messages"][1]["content"], body["response_format"]["json_schema"]["schema"]
        value, digits = answer(user, schema, body["temperature"], body["seed"])
        if "word" not in value:
            server.chats.append(body)
            time.sleep(server.seconds)
        choice = {"message": {"content": json.dumps(value)}, "finish_reason": "stop"}
        if digits:
            top = [{"token": str(digit), "logprob": math.log(chance)} for digit, chance in enumerate(digits)]
            choice["logprobs"] = {"content": [top[value["score"]] | {"top_logprobs": top}]}
        usage = {
            "prompt_tokens": 20 + sum(tokens(each["content"]) for each in body["messages"]),
            "completion_tokens": 10,
        }
        return self._send({"choices": [choice], "usage": usage})

    def _send(self, body: dict) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(seconds: float = 0.0) -> Iterator[_Server]:
    """Each reply takes this long, however many are asked for at once."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.seconds, server.chats, server.url = (
            seconds,
            [],
            f"http://127.0.0.1:{server.server_address[1]}/v1",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
