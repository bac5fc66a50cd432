"""The one way to ask an LLM: validate each reply, and try an unusable one again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from doctoragents_local.llm.protocol import LLM, Finish, Reply, Request

R = TypeVar("R", bound=Request)
ATTEMPTS = 3
RETRY_TEMPERATURE = 0.7  # neither the same reply again, nor a wild one


@dataclass(frozen=True)
class Response:
    """What came of one request, after any retries."""

    value: Any = field(repr=False)  # of the request's output type, or None if no attempt was usable
    reply: Reply  # the last attempt's, with the tokens and seconds of them all

    @property
    def finish(self) -> Finish | Literal["invalid"]:
        """How the last attempt ended: "stop" if it was usable, and "invalid" if it broke its schema."""
        if self.value is not None:
            return "stop"
        return "invalid" if self.reply.finish == "stop" else self.reply.finish


def ask(
    llm: LLM, requests: Sequence[R], complete: Callable[[Sequence[R]], list[Reply]] | None = None
) -> list[Response]:
    """Answer the requests together, in order. A cut-off, empty or invalid reply gets `ATTEMPTS` in all.

    `complete` stands in for `llm.complete`, so that a cache can come between.
    """
    responses: dict[int, Response] = {}
    waiting = dict(enumerate(requests))
    for attempt in range(ATTEMPTS):
        if not waiting:
            break
        sent = [_retry(llm, request, attempt) if attempt else request for request in waiting.values()]
        for (at, request), reply in zip(waiting.items(), (complete or llm.complete)(sent), strict=True):
            total = _with_cost_of(responses[at].reply, reply) if attempt else reply
            responses[at] = Response(_validated(request, reply), total)
        waiting = {at: request for at, request in waiting.items() if responses[at].value is None}
    return list(responses.values())


def _retry(llm: LLM, request: R, attempt: int) -> R:
    """Return the request with a new seed and more tokens, as far as the context has them."""
    free = llm.room(0) - llm.count(request.system) - llm.count(request.user)
    return replace(
        request,
        attempt=attempt,
        seed=request.seed + attempt * 1_000_003,
        temperature=RETRY_TEMPERATURE,
        max_tokens=max(min(request.max_tokens * (1 + attempt), free), request.max_tokens),
    )


def _validated(request: Request, reply: Reply) -> Any:
    try:
        return request.output.model_validate_json(reply.text)
    except ValidationError:
        return None


def _with_cost_of(earlier: Reply, reply: Reply) -> Reply:
    return replace(
        reply,
        prompt_tokens=earlier.prompt_tokens + reply.prompt_tokens,
        reply_tokens=earlier.reply_tokens + reply.reply_tokens,
        seconds=earlier.seconds + reply.seconds,
    )
