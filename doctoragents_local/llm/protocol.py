"""What the agents know of an LLM. Every back end meets this protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from doctoragents_local.errors import DalError
from doctoragents_local.llm.presets import Preset

Finish = Literal["stop", "length", "empty"]


@dataclass(frozen=True)
class Adapter:
    """LoRA weights, as peft saves them."""

    digest: str  # of the weights
    path: Path = field(compare=False)


@dataclass(frozen=True)
class Request:
    # Prompts and replies are patient data, so they stay out of reprs and tracebacks.
    system: str = field(repr=False)  # the same for a whole search: the prefix that back ends cache
    user: str = field(repr=False)
    output: type[BaseModel]
    max_tokens: int  # for the answer; the back end adds the preset's reasoning allowance
    temperature: float
    seed: int
    adapter: Adapter | None = None
    ends_in_digit: bool = False  # the output's last field is one digit, whose distribution is wanted
    attempt: int = 0  # how many replies to it were unusable; after one, a model reasons less


@dataclass(frozen=True)
class Reply:
    text: str = field(repr=False)  # the JSON, never reasoning; callers validate it
    finish: Finish
    prompt_tokens: int
    reply_tokens: int
    seconds: float
    digits: tuple[float, ...] | None = None  # the chance of 0 to 9 in that place, at temperature 1


@dataclass(frozen=True)
class Example:
    """A call to learn from."""

    system: str = field(repr=False)
    user: str = field(repr=False)
    reply: str = field(repr=False)


class LLM(Protocol):
    """A model that answers requests in JSON."""

    @property
    def backend(self) -> str:
        """What runs the model, such as "vllm" or "transformers"."""

    @property
    def name(self) -> str:
        """The name of the model that really answers."""

    @property
    def preset(self) -> Preset:
        """What the model can be asked."""

    def room(self, max_tokens: int) -> int:
        """Return the tokens that `count(system) + count(user)` may take beside a reply of `max_tokens`."""

    def count(self, text: str) -> int:
        """Return the tokens that this text takes in a prompt."""

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        """Give each request one reply, in order. Callers use `asking.ask`, which validates and retries."""

    def close(self) -> None:
        """Free what the model holds."""


class Embedder(Protocol):
    """A model that turns text into vectors."""

    @property
    def name(self) -> str:
        """The name of its weights."""

    def embed(self, text: str, *, query: bool = False) -> NDArray[np.float32]:
        """Return a vector of length 1 for the whole text, however long."""


class LLMError(DalError):
    """The model died, hangs or refuses. The message never holds a prompt or a response body."""
