"""Read a folder of weights. It gets no network, no code of its own and no pickles."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import torch
import transformers
from jinja2 import TemplateError
from safetensors import SafetensorError

from doctoragents_local.errors import InputError


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Keep the Hub offline within this block, and turn a failure to load `folder` into an `InputError`.

    Otherwise bitsandbytes would ask the Hub for a kernel as soon as peft imports it.
    """
    for name in ("bitsandbytes.backends.cpu.ops", "kernels._internals.hf_hub"):  # they would tell of it
        logging.getLogger(name).setLevel(logging.ERROR)
    offline, hub.constants.HF_HUB_OFFLINE = hub.constants.HF_HUB_OFFLINE, True
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError, TemplateError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model in {folder} cannot be loaded: {reason}\nIt needs safetensors, a tokenizer and, for "
            "an LLM, a chat template, and must fit in memory. `dal models verify` checks pulled models."
        ) from None
    finally:
        hub.constants.HF_HUB_OFFLINE = offline


@contextmanager
def quick_products() -> Iterator[None]:
    """Let torch multiply with oneDNN, which on AMD's newer CPUs is twice as fast as its default."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def load_model(folder: Path, kind: str = "AutoModelForCausalLM", **options: Any) -> tuple[Any, Any]:
    """Load the folder's tokenizer and model, on a GPU if there is one."""
    library: Any = transformers  # its annotations do not cover these calls
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    tokenizer = library.AutoTokenizer.from_pretrained(folder, **local)
    gpu = torch.cuda.is_available()
    # On most CPUs bfloat16 is several times slower than float32.
    model, loaded = getattr(library, kind).from_pretrained(
        folder,
        dtype="auto" if gpu else torch.float32,
        use_safetensors=True,
        output_loading_info=True,
        **local,
        **options,
    )
    # transformers would fill them with noise. Nothing here uses an encoder's pooler.
    if missing := [key for key in loaded["missing_keys"] if not key.startswith("pooler.")]:
        raise ValueError(f"{len(missing)} of its tensors are missing.")
    return tokenizer, model if "device_map" in options else model.to("cuda" if gpu else "cpu")
