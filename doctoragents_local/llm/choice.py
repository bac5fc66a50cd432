"""Which LLM a command uses: what its flags name, then dal.toml's [llm], then what was used before."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol, Self

from doctoragents_local.data.config import Llm, within

Backend = Literal["vllm", "transformers", "none"]
DEFAULT_BACKEND: Backend = "transformers"


@dataclass(frozen=True)
class LlmFlags:
    """What `--backend`, `--model` and `--url` say. None leaves a value to the next source."""

    backend: Backend | None = None
    model: str | None = None
    url: str | None = None

    def over(self, lower: "LlmFlags") -> "LlmFlags":
        """Return these values, with the gaps filled from `lower`. A url with no back end means vLLM."""
        backend = self.backend or ("vllm" if self.url else lower.backend)
        return LlmFlags(backend, self.model or lower.model, self.url or lower.url)


NO_FLAGS = LlmFlags()


class EarlierLlm(Protocol):
    """The LLM that a release or an earlier run recorded."""

    @property
    def backend(self) -> str:
        """The back end that ran it."""

    @property
    def name(self) -> str:
        """Its name on that back end."""

    @property
    def preset(self) -> str:
        """The name of its preset."""

    @property
    def url(self) -> str | None:
        """The server's address, if one was given."""


@dataclass(frozen=True)
class LlmChoice:
    """Everything that `connect.start_llm` needs. None stands for the default back end, model or address."""

    backend: Backend | None = None
    model: str | None = None
    url: str | None = None
    hosts: tuple[str, ...] = ()  # those that may get prompts, besides loopback
    ca_file: str | None = None

    @classmethod
    def exactly(cls, table: Llm, study: Path, named: LlmFlags) -> Self:
        """Return the LLM that is `named`, taking only the allowed hosts and the CA file from `table`."""
        ca_file = str(study / table.ca_file) if table.ca_file else None
        return cls(named.backend, named.model, named.url, table.hosts, ca_file)


def choose_llm(
    table: Llm,
    study: Path,
    flags: LlmFlags = NO_FLAGS,
    *,
    earlier: EarlierLlm | None = None,
    pinned: bool = False,
    required: bool = False,
) -> LlmChoice:
    """Choose the LLM that the `flags` name, or else the study's `table`, or else the `earlier` one.

    If the earlier one is `pinned`, as a release's is, the table gives only the server's address.
    If an LLM is `required`, the table's `backend = "none"` is skipped: that is meant for `dal optimize`.
    """
    configured = LlmFlags(table.backend, table.model and within(study, table.model), table.url).over(NO_FLAGS)
    if pinned:
        configured = LlmFlags(url=table.url)
    elif required and configured.backend == "none":
        configured = replace(configured, backend=None)
    named = flags.over(configured)
    if earlier:
        backend = named.backend or backend_named(earlier.backend)
        # The two back ends name the same weights differently, but share the preset.
        model = earlier.name if backend == earlier.backend else earlier.preset
        named = LlmFlags(backend, named.model or model, named.url or earlier.url)
    return LlmChoice.exactly(table, study, named)


def backend_named(name: str) -> Backend:
    """Return the back end that opens a recorded LLM again: "none" if a Python caller supplied it."""
    known: dict[str, Backend] = {"vllm": "vllm", "transformers": "transformers"}
    return known.get(name, "none")
