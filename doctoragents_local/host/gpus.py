"""The NVIDIA GPUs that this process may use, and how a model is spread over them."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from doctoragents_local.errors import DalError

GIB = 2**30
USABLE = 0.9  # the share of a GPU that vLLM takes
SPARE = 1 * GIB  # on each GPU, for activations
CONTEXT_BYTES = 128 * 1024  # for each token of one request; exact for Llama 8B, generous for gpt-oss


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory: int


def gpus() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, numbered as nvidia-smi does."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,name", "--format=csv,noheader,nounits"]
    remedy = "Reload or reinstall NVIDIA's driver."
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        raise DalError(f"nvidia-smi does not answer.\n{remedy}") from None
    rows = [line.split(", ", 3) for line in done.stdout.strip().splitlines()]
    if done.returncode or any(len(row) != 4 for row in rows):
        reason = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise DalError(f"nvidia-smi fails: {reason}\n{remedy}")
    # A GPU that shares the machine's memory gives no size.
    shared = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    found = {
        index: Gpu(uuid, name, int(mib) * 2**20 if mib.isdecimal() else shared)
        for index, uuid, mib, name in rows
    }
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(found.values())
    words = [word.strip() for word in visible.split(",")]
    return [
        gpu
        for word in words
        for index, gpu in found.items()
        if word == index or (word.startswith("GPU-") and gpu.uuid.startswith(word))
    ]


def gpus_a_copy(found: list[Gpu], weights: int, context: int, heads: int) -> int | None:
    """Return the fewest GPUs that hold one copy of a model and share its attention heads equally."""
    room = USABLE * min(gpu.memory for gpu in found) - SPARE
    need = weights + context * CONTEXT_BYTES
    return next((n for n in range(1, len(found) + 1) if heads % n == 0 and n * room >= need), None)
