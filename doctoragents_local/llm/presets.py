"""What each known model can be asked, read from `models/NAME.toml`."""

import tomllib
from collections.abc import Mapping
from importlib.resources.abc import Traversable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from doctoragents_local.errors import InputError
from doctoragents_local.files import shipped
from doctoragents_local.llm.fingerprint import unmarked

Form = Literal["spec", "code"]


class Preset(BaseModel):
    """What a model can be asked. The defaults are careful ones, for a model of which nothing is known."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    repo: str
    context: int = 8192  # as published; a back end asks the server or the weights for the real one
    forms: tuple[Form, ...] = ("spec",)
    prompt_tokens: int = 4000  # a cap on a prompt, for speed
    reply_tokens: int = 600
    edits: int = 3  # proposals asked for in one stage
    variables: int = 12  # shown in one proposal
    features: int = 2  # the most in one spec
    reasoning_tokens: int = 0  # added to every request's max_tokens
    reasoning_effort: Literal["low", "medium", "high"] | None = None
    repetition_penalty: float = 1.0
    chunk_tokens: int = 3000  # of a record, read by one worker of `dal trajectory`
    summary_characters: int = 800  # a worker's summary; its other fields and the rationale go with it
    chunk_events: int = 5  # the most that one worker adds to the memory
    embedder: str = "nomic-embed-text-v1.5"
    shape: dict[str, str | int] = {}  # values in config.json that tell this model's weights from others


class EmbedderPreset(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    repo: str
    context: int = 256  # the tokens that it was trained to read at once
    query_prefix: str = ""
    document_prefix: str = ""


def presets() -> dict[str, Preset]:
    """Return the LLMs' presets by name."""
    return {each["name"]: Preset(**each) for each in _read(shipped("models"))}


def embedder_presets() -> dict[str, EmbedderPreset]:
    """Return the embedders' presets by name."""
    return {each["name"]: EmbedderPreset(**each) for each in _read(shipped("models") / "embedders")}


def all_presets() -> dict[str, Preset | EmbedderPreset]:
    """Return the presets of LLMs and embedders by name."""
    return {**presets(), **embedder_presets()}


def _read(folder: Traversable) -> list[dict[str, Any]]:
    return [
        {"name": file.name.removesuffix(".toml"), **tomllib.loads(file.read_text(encoding="utf-8"))}
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".toml")
    ]


def load_preset(name: str) -> Preset | EmbedderPreset:
    """Return the preset of this name, or raise an error that lists the known ones."""
    known = all_presets()
    if name not in known:
        raise InputError(f'There is no model preset "{name}". Choose one of: {", ".join(known)}.')
    return known[name]


def preset_by_name(label: str) -> Preset | None:
    """Return the preset that a served name, a repository or a path speaks of, if any."""
    for preset in presets().values():
        if unmarked(label) == preset.name or preset.repo.split("/")[-1].lower() in label.lower():
            return preset
    return None


def preset_by_shape(config: Mapping[str, object]) -> Preset | None:
    """Return the preset whose architecture a `config.json` describes, if any."""
    for preset in presets().values():
        if preset.shape and all(config.get(key) == value for key, value in preset.shape.items()):
            return preset
    return None
