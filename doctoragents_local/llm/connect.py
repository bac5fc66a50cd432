"""Choose a back end and a model. Nothing here downloads."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from doctoragents_local.errors import InputError
from doctoragents_local.llm.address import DEFAULT_URL, checked_address
from doctoragents_local.llm.choice import DEFAULT_BACKEND, LlmChoice
from doctoragents_local.llm.extras import extra
from doctoragents_local.llm.fingerprint import fingerprint, unmarked
from doctoragents_local.llm.presets import EmbedderPreset, Preset, embedder_presets, preset_by_shape, presets
from doctoragents_local.llm.protocol import LLM, Embedder
from doctoragents_local.llm.weights import locate

EMBEDDED_DEFAULT = "smollm2-1.7b"


def start_llm(choice: LlmChoice) -> LLM:
    """Load the chosen model, or connect to its server. The caller closes it."""
    backend = choice.backend or DEFAULT_BACKEND
    if backend not in ("vllm", "transformers"):
        raise InputError('This needs an LLM. Choose the back end "vllm" or "transformers".')
    return connect(backend, choice.model, choice.url, hosts=choice.hosts, ca_file=choice.ca_file)


def connect(
    backend: Literal["vllm", "transformers"],
    model: str | None,
    url: str | None,
    *,
    hosts: Sequence[str] = (),
    ca_file: str | None = None,
) -> LLM:
    """Open a back end. `model` is a preset's name, a folder of weights, or None for the default."""
    # Each back end takes seconds to import, so only the chosen one is.
    if backend == "vllm":
        address = checked_address(url or DEFAULT_URL, hosts, ca_file)
        from doctoragents_local.llm.vllm import VLLM

        return VLLM(address, model)

    model = model or EMBEDDED_DEFAULT
    if model in presets():
        _refuse_reasoning(presets()[model])
    backend_class = embedded()  # first, or a user would pull weights that cannot run
    folder, name, preset = find_weights(model)
    _refuse_reasoning(preset)
    return backend_class(folder, name, preset)


def embedded() -> Callable[[Path, str, Preset], LLM]:
    """Import and return the class of the transformers back end."""
    with extra("transformers", "The transformers back end"):
        from doctoragents_local.llm.embedded import Embedded
    return Embedded


def open_embedder(model: str) -> Embedder:
    """Load an embedder: a preset's name, or a folder with an encoder whose tokens are averaged."""
    if preset := embedder_presets().get(model):
        folder = _pulled(model)
    elif ((folder := _folder(model)) / "config.json").is_file():
        preset = EmbedderPreset(name=f"{folder}{fingerprint(folder)}", repo=str(folder))
    else:
        raise InputError(
            f'The embedder "{model}" is neither a preset ({", ".join(embedder_presets())}) '
            "nor a folder of weights with a config.json."
        )
    with extra("transformers", "The embedder"):
        from doctoragents_local.llm.embedder import Encoder
    return Encoder(folder, preset)


def _pulled(name: str) -> Path:
    if folder := locate(name):
        return folder
    raise InputError(f"The weights of {name} are not on this machine. Run: dal models pull {name}")


def _folder(model: str) -> Path:
    """Return the folder that `model` names, with or without the fingerprint that a release adds."""
    return Path(model if Path(model).is_dir() else unmarked(model)).expanduser().resolve()


def find_weights(model: str) -> tuple[Path, str, Preset]:
    """Return a model's folder, the name that tells its weights from others, and its preset."""
    if preset := presets().get(model):
        return _pulled(model), model, preset
    folder = _folder(model)
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, TypeError, ValueError):
        raise InputError(
            f'The model "{model}" is neither a preset ({", ".join(presets())}) '
            "nor a folder of weights with a readable config.json."
        ) from None
    preset = preset_by_shape(config) or Preset(name=folder.name, repo=str(folder))
    return folder, f"{folder}{fingerprint(folder)}", preset


def _refuse_reasoning(preset: Preset) -> None:
    if preset.reasoning_tokens:
        raise InputError(
            f"{preset.name} reasons before it answers, which the transformers back end does not support. "
            "Serve it with vLLM and use --backend vllm."
        )
