"""The back end for a running vLLM server."""

import json
import math
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from doctoragents_local.errors import InputError
from doctoragents_local.llm.address import Address
from doctoragents_local.llm.asking import ask
from doctoragents_local.llm.chat import Chat
from doctoragents_local.llm.fingerprint import unmarked
from doctoragents_local.llm.presets import Preset, preset_by_name
from doctoragents_local.llm.protocol import Adapter, Finish, LLMError, Reply, Request
from doctoragents_local.llm.schema import reply_schema
from doctoragents_local.llm.server import Anything, Server

# A CPU server is slow, not dead: it gets this long to queue and read a prompt, and to write each token.
READING_SECONDS = 900.0
TOKEN_SECONDS = 1.0


class _Served(BaseModel):
    id: str
    root: str | None = None  # the repository or folder that the weights came from
    parent: str | None = None  # set for an adapter
    max_model_len: int | None = None

    def preset(self) -> Preset:
        # An operator can serve any weights under any name, so the weights speak first.
        known = preset_by_name(self.root or "") or preset_by_name(self.id)
        return known or Preset(name=unmarked(self.id), repo=self.root or self.id)

    def answers_to(self, model: str) -> bool:
        if wanted := preset_by_name(model):
            return wanted == self.preset()
        model = unmarked(model)  # a release checks the fingerprint itself
        folders = (model, str(Path(model).absolute()), str(Path(model).resolve()))
        return unmarked(self.id) == model or self.root in folders


class _Models(BaseModel):
    data: list[_Served]


class _Tokens(BaseModel):
    count: int


class _Message(BaseModel):
    content: str | None = None  # null when reasoning spent the whole budget


class _Token(BaseModel):
    token: str
    logprob: float
    top_logprobs: list["_Token"] = []


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage


class _Probe(BaseModel):
    """Nothing in the probe's prompt hints at this, so only enforcement can produce it."""

    word: Literal["quillwort-7319"]


class VLLM:
    """An `LLM` that a vLLM server runs. On connecting, it checks that the server enforces schemas."""

    backend = "vllm"

    def __init__(self, address: Address, model: str | None) -> None:
        self._server = Server(address)
        self._chat = Chat(self._count_tokens)
        self._adapters: dict[Adapter, str] = {}  # and the name under which each is served
        try:
            served = self._find(model)
            self.name = served.id
            self.preset = served.preset()
            self._context = served.max_model_len or self.preset.context
            self._overhead = 0  # until the probe has measured it
            self._overhead = self._probe()
        except LLMError as error:
            raise InputError(str(error)) from None

    def room(self, max_tokens: int) -> int:
        """Return the tokens left for a prompt beside the reasoning and a reply of `max_tokens`."""
        return self._context - self._overhead - self.preset.reasoning_tokens - max_tokens

    def count(self, text: str) -> int:
        """Return the tokens in the text, by the server's tokenizer."""
        return self._chat.count(text)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        """Send the requests concurrently, and return their replies in order."""
        return self._server.run([partial(self._answer, self._body(request)) for request in requests])

    def close(self) -> None:
        """Unload this job's adapters from the server, since they hold patient data."""
        while self._adapters:
            body = {"lora_name": self._adapters.popitem()[1]}
            with suppress(LLMError):  # a server that has died holds none
                self._server.run([partial(self._server.ask, "/v1/unload_lora_adapter", Anything, body)])

    def _served(self, adapter: Adapter) -> str:
        if adapter not in self._adapters:
            # A name of its own, so that another job's end cannot unload it.
            name = f"dal-{adapter.digest[:12]}-{secrets.token_hex(4)}"
            body = {"lora_name": name, "lora_path": str(adapter.path.absolute())}
            try:
                self._server.run(
                    [partial(self._server.ask, "/v1/load_lora_adapter", Anything, body, READING_SECONDS)]
                )
            except LLMError:
                raise LLMError(
                    f"The LLM server at {self._server.address.url} did not load the adapter {adapter.path}.\n"
                    "It must be able to read that folder, and run with  --enable-lora --max-lora-rank 32 "
                    "--max-loras 2  and  VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
                ) from None
            self._adapters[adapter] = name
        return self._adapters[adapter]

    def _find(self, model: str | None) -> _Served:
        [models] = self._server.run([partial(self._server.ask, "/v1/models", _Models)])
        for served in models.data:
            if served.parent is None and (model is None or served.answers_to(model)):
                return served
        offered = ", ".join(f"{served.id} ({served.root})" for served in models.data) or "nothing"
        raise InputError(
            f"The LLM server at {self._server.address.url} does not serve {model or 'a model'}: "
            f"it serves {offered}. Leave the model unset to use what it serves, or restart it with yours."
        )

    def _probe(self) -> int:
        """Check that schemas bind, and return the tokens that the chat template adds."""
        request = Request("You answer in JSON.", "Say hello.", _Probe, max_tokens=48, temperature=0, seed=0)
        if self._context < self.preset.reasoning_tokens + 2 * self.preset.reply_tokens:
            raise InputError(
                f"{self.name} is served with a context of {self._context} tokens, too few for a prompt "
                "and its reply. Restart the server with a larger --max-model-len."
            )
        [response] = ask(self, [request])
        if response.value is None:
            raise InputError(
                f"The LLM server at {self._server.address.url} does not enforce JSON schemas. Use a current "
                "vLLM, started with  dal serve"
            )
        # The server's own count, since it may add to the template (gpt-oss gets a preamble).
        [first] = self._server.run([partial(self._send, self._body(request) | {"max_tokens": 1})])
        return self._chat.overhead(request.system, request.user, first.usage.prompt_tokens)

    def _count_tokens(self, text: str) -> int:
        body = {"model": self.name, "prompt": text, "add_special_tokens": False}
        [tokens] = self._server.run([partial(self._server.ask, "/tokenize", _Tokens, body)])
        return tokens.count

    def _body(self, request: Request) -> dict[str, Any]:
        schema = json.loads(reply_schema(request.output).schema)
        body = {
            "model": self._served(request.adapter) if request.adapter else self.name,
            "messages": self._chat.messages(request.system, request.user),
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            "max_tokens": request.max_tokens + self.preset.reasoning_tokens,
            "temperature": request.temperature,
            "seed": request.seed % 2**62,
            # vLLM's own would count the prompt, and so steer a reply from its digits, names and quotes.
            "repetition_penalty": 1.0,
            # Only the server's own flags can forbid whitespace. This ends a reply that drowns in it.
            "repetition_detection": {"max_pattern_size": 4, "min_count": 24},
        }
        if request.ends_in_digit:
            body |= {"logprobs": True, "top_logprobs": 20}  # the most that vLLM gives by default
        else:  # This counts the reply alone. It subtracts, where the preset's divides logits of about 10.
            body["presence_penalty"] = 10 * (self.preset.repetition_penalty - 1)
        if self.preset.reasoning_effort:
            body["reasoning_effort"] = "low" if request.attempt else self.preset.reasoning_effort
        return body

    async def _answer(self, body: dict[str, Any]) -> Reply:
        start = time.monotonic()
        completion = await self._send(body)
        choice, usage, seconds = completion.choices[0], completion.usage, time.monotonic() - start
        return Reply(
            *_outcome(choice), usage.prompt_tokens, usage.completion_tokens, seconds, _digits(choice)
        )

    async def _send(self, body: dict[str, Any]) -> _Completion:
        seconds = READING_SECONDS + TOKEN_SECONDS * body["max_tokens"]
        return await self._server.ask("/v1/chat/completions", _Completion, body, seconds)


def _digits(choice: _Choice) -> tuple[float, ...] | None:
    """The distribution at the reply's last digit. A digit outside the likeliest tokens counts as 0."""
    places = {str(digit): digit for digit in range(10)}
    for token in reversed((choice.logprobs and choice.logprobs.content) or []):
        if token.token.strip() in places:
            chances = [0.0] * 10
            for text, logprob in {each.token: each.logprob for each in (token, *token.top_logprobs)}.items():
                if text.strip() in places:
                    chances[places[text.strip()]] += math.exp(logprob)
            return tuple(chance / sum(chances) for chance in chances) if any(chances) else None
        if any(digit in token.token for digit in places):
            break  # the score shares its token, and any earlier digit is the rationale's
    return None


def _outcome(choice: _Choice) -> tuple[str, Finish]:
    text = (choice.message.content or "").strip()
    if not text:
        return text, "empty"
    return text, "stop" if choice.finish_reason == "stop" else "length"
