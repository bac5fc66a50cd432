"""`dal serve`: vLLM with nothing exposed, nothing reported and nothing downloaded."""

import errno
import json
import os
import re
import shutil
import socket
import sysconfig
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import httpx

from doctoragents_local.data.config import Llm, load_config
from doctoragents_local.errors import InputError
from doctoragents_local.host.gpus import GIB, gpus, gpus_a_copy
from doctoragents_local.host.launch import Launch, check_free
from doctoragents_local.llm.address import DEFAULT_URL, checked_address
from doctoragents_local.llm.choice import LlmFlags, choose_llm
from doctoragents_local.llm.connect import find_weights
from doctoragents_local.llm.fingerprint import mark_of
from doctoragents_local.llm.presets import Preset

DEFAULT_MODEL = "gpt-oss-20b"
CONTEXT = 32768  # holds the largest presets' prompt, reasoning and reply
SETTINGS = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or it probes a public address to find its own
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_SYSTEM_START_DATE": "2025-08-05",  # or gpt-oss's prompt changes every day
    "VLLM_DEBUG_LOG_API_SERVER_RESPONSE": "false",
    "VLLM_LOGGING_LEVEL": "INFO",
    "VLLM_LOGGING_CONFIG_PATH": "",
    "LLGUIDANCE_LOG_LEVEL": "0",  # its warnings quote the reply
    "VLLM_SERVER_DEV_MODE": "0",
}
COMPACT_JSON = json.dumps({"backend": "guidance", "disable_any_whitespace": True})
ADAPTERS = ["--enable-lora", "--max-lora-rank", "32", "--max-loras", "2"]
REFUSED = {
    "could open the server to the network": (
        "host port uds config grpc-port data-parallel-address master-addr"
    ),
    "could send prompts to other machines": (
        "kv-events-config kv-transfer-config ec-transfer-config tool-server"
    ),
    "could put patient data in a log": (
        "enable-log-requests enable-log-outputs otlp-traces-endpoint log-level log-config-file logging-config"
    ),
    "runs code that comes with the weights": "trust-remote-code",
}


def serve(
    model: str | None = None,
    *,
    url: str | None = None,
    context: int | None = None,
    gpus_per_copy: int | None = None,
    adapters: bool = False,
    options: Sequence[str] = (),
    folder: str | Path = ".",
) -> Launch:
    """Return the command that serves a preset or a folder of weights. `options` are further ones of vLLM's.

    `model` and `url` default to the [llm] of the study in `folder`, if there is one.
    """
    folder = Path(folder)
    table = load_config(folder).llm if (folder / "dal.toml").exists() else Llm()
    llm = choose_llm(table, folder, LlmFlags(model=model, url=url))
    _check_options(options)
    url = llm.url or DEFAULT_URL
    path, name, preset = find_weights(llm.model or DEFAULT_MODEL)
    config, served = _config(path), preset.name + mark_of(name)
    context = context or default_context(preset, config)
    environment = SETTINGS | {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(adapters))}
    command = [_program(), "serve", str(path), "--served-model-name", served, *_listen(url)]
    command += ["--max-model-len", str(context)]
    if config.get("model_type") != "gpt_oss":  # Its schemas need xgrammar, the default.
        command += ["--structured-outputs-config", COMPACT_JSON]
    if found := gpus():
        size = gpus_per_copy or gpus_a_copy(found, size_of(path), context, heads_of(config))
        if not size or size > len(found):
            raise InputError(
                f"{preset.name} does not fit: its weights take {size_of(path) / GIB:.0f} GiB, and there "
                f"are {len(found)} GPU(s) of {min(gpu.memory for gpu in found) / GIB:.0f} GiB.\n"
                "Lower --context, serve a smaller model, or insist with --gpus-per-copy."
            )
        # Requests go to whichever copy is least busy. Only a lone API server can load adapters.
        command += ["--tensor-parallel-size", str(size), "--data-parallel-size", str(len(found) // size)]
        command += ["--api-server-count", "1"]
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as nvidia-smi counts
    else:
        # On a CPU, vLLM 0.32 dies when it reads a seeded request's prompt in parts.
        command += ["--no-enable-chunked-prefill"]
        # And it gives a request without an adapter that of another request in its batch.
        command += ["--max-num-seqs", "1"] if adapters else []
    return Launch(url, [*command, *(ADAPTERS if adapters else []), *options], environment)


def weights_of(model: str) -> tuple[Path, Preset, dict[str, Any]]:
    """Return a model's folder, preset and config.json."""
    path, _, preset = find_weights(model)
    return path, preset, _config(path)


def _config(path: Path) -> dict[str, Any]:
    return dict(json.loads((path / "config.json").read_bytes()))


def default_context(preset: Preset, config: dict[str, Any]) -> int:
    """Return the context to serve, in tokens: the model's own, up to `CONTEXT`."""
    return min(CONTEXT, int(config.get("max_position_embeddings", preset.context)))


def size_of(path: Path) -> int:
    """Return the bytes that a folder's weights take."""
    return sum(file.stat().st_size for file in path.glob("*.safetensors"))


def heads_of(config: dict[str, Any]) -> int:
    """Return a model's number of attention heads."""
    return int(config.get("num_attention_heads", 8))


def _program() -> str:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if not (program := shutil.which("vllm", path=path)):
        raise InputError(
            "vLLM is not installed.\nInstall a bundle made with  --extra vllm , put vllm on PATH, "
            "or run  pip install 'doctoragents-local[vllm]'"
        )
    return program


def _check_options(options: Sequence[str]) -> None:
    for option in options:
        name = re.split("[=.]", option)[0].replace("_", "-")  # --a.b sets a part of --a
        for reason, names in REFUSED.items():
            # vLLM takes any start of an option's name.
            if name == "-dpa" or (name[:2] == "--" and any(n.startswith(name[2:]) for n in names.split())):
                raise InputError(f"{name} {reason}. Leave it out; --url says where to listen.")


def _listen(url: str) -> list[str]:
    """Return vLLM's options for a local address. Its key does not cover every path, so no other will do."""
    if url.startswith("unix:///"):
        return ["--uds", str(_socket_path(Path(url.removeprefix("unix://"))))]
    try:
        parts = httpx.URL(checked_address(url).root)
    except InputError:
        parts = httpx.URL()
    if parts.scheme != "http" or parts.path != "/":
        raise InputError(
            f"The server listens only on loopback or a unix socket, such as {DEFAULT_URL} or "
            "unix:///run/dal/llm.sock.\nGive one with --url. For other machines, put a TLS proxy in front."
        )
    host, port = str(ip_address(parts.host.replace("localhost", "127.0.0.1"))), parts.port or 80
    check_free(host, port)
    return ["--host", host, "--port", str(port)]


def _socket_path(path: Path) -> Path:
    if len(os.fsencode(path)) > 107:
        raise InputError("A unix socket's path holds at most 107 bytes. Give a shorter one.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.parent.stat().st_mode & 0o007:
        raise InputError(f"Every user can enter {path.parent}. Put the socket in a folder of mode 700.")
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a server that was killed
                path.unlink()
    if path.exists():
        raise InputError(f"{path} is in use. Stop the server that has it, or give another path.")
    return path
