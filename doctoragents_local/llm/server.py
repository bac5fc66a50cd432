"""HTTP to the LLM server: bounded retries, time-outs, and errors that hold no patient data."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import httpx
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, ValidationError

from doctoragents_local.errors import InputError
from doctoragents_local.llm.address import Address
from doctoragents_local.llm.protocol import LLMError

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

PAUSES = (0.5, 2.0, 8.0)  # seconds before each retry
PROMPT_SECONDS = 60.0  # for a call that needs no generation
HEARTBEAT_SECONDS = 30.0
AT_ONCE = 32

_REMEDIES = {
    400: "The prompt may be too long or the schema unsupported; the server's log has the reason.",
    401: "Set VLLM_API_KEY to the server's key.",
    403: "Set VLLM_API_KEY to the server's key.",
    404: "Check that the url is that of a vLLM server, and that it still serves the model.",
}


class Server:
    """A client of one LLM server."""

    def __init__(self, address: Address) -> None:
        self.address = address
        key = os.environ.get("VLLM_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("VLLM_API_KEY holds characters that HTTP cannot carry. Set it again.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def run(self, jobs: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        """Run jobs together. The first failure, or Ctrl-C, drops the others' connections."""
        # The event loop gets a thread of its own, since a notebook already runs one in this thread.
        with start_blocking_portal() as portal:
            return portal.call(self._together, jobs)

    async def ask(
        self, path: str, reply: type[Body], body: dict[str, Any] | None = None, extra_seconds: float = 0
    ) -> Body:
        """POST the body, or GET without one. Bodies can echo a prompt, so no error repeats or chains one."""
        seconds = PROMPT_SECONDS + extra_seconds
        for pause in (0, *PAUSES):
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(seconds), self._client() as client:
                    response = await client.request("POST" if body else "GET", path, json=body)
            except TimeoutError:
                raise self._error(f"gave no answer in {seconds:.0f} s. Restart it.") from None
            except httpx.ConnectError as error:
                trouble = f"cannot be reached ({error}). Start it, or correct the url or ca_file."
                if path == "/v1/models":  # nobody wants to wait to hear that there is no server
                    break
            except httpx.RequestError:
                trouble = "dropped the connection. See its log."
            else:
                if response.status_code != 429 and not response.is_server_error:
                    return self._read(response, reply)
                trouble = f"keeps failing (HTTP {response.status_code}). See its log."
        raise self._error(trouble)

    def _client(self) -> httpx.AsyncClient:
        address = self.address
        return httpx.AsyncClient(
            base_url=address.root,
            headers=self._headers,
            transport=httpx.AsyncHTTPTransport(uds=address.unix_socket, verify=address.tls, trust_env=False),
            timeout=None,
            trust_env=False,
            follow_redirects=False,
        )

    def _read(self, response: httpx.Response, reply: type[Body]) -> Body:
        status = response.status_code
        if 300 <= status < 400:
            raise self._error("redirects, which dal never follows. Give the server's own url.")
        if not response.is_success:
            raise self._error(f"refused a request (HTTP {status}). {_REMEDIES.get(status, 'See its log.')}")
        try:
            return reply.model_validate_json("{}" if reply is Anything else response.content)
        except ValidationError:
            raise self._error("does not answer as vLLM does. Check the url.") from None

    async def _together(self, jobs: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        slots = asyncio.Semaphore(AT_ONCE)

        async def in_turn(job: Callable[[], Awaitable[T]]) -> T:
            async with slots:
                return await job()

        try:
            async with asyncio.TaskGroup() as group:
                heartbeat = group.create_task(self._heartbeat())
                results = await asyncio.gather(*(group.create_task(in_turn(job)) for job in jobs))
                heartbeat.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return results

    async def _heartbeat(self) -> None:
        """A slow server still lists its models, so a frozen one need not be waited out."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self.ask("/v1/models", Anything)

    def _error(self, trouble: str) -> LLMError:
        return LLMError(f"The LLM server at {self.address.url} {trouble}")


class Anything(BaseModel):
    """A reply of which only the status counts."""
