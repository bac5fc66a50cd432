"""The presets' weights in the Hugging Face cache. Only `pull` uses the network."""

import hashlib
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.hf_api import RepoFile
from pydantic import BaseModel

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.llm.presets import Form, Preset, all_presets, load_preset

# Repositories also hold the same weights in other formats, several times their size.
_NEEDED = [
    "config.json",
    "generation_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]
_LARGEST_IN_GIT = 100_000_000  # bytes


class ModelStatus(BaseModel):
    name: str
    repo: str
    forms: tuple[Form, ...]  # none for an embedder
    context: int
    path: Path | None  # None until it is pulled
    bytes: int


def list_models() -> list[ModelStatus]:
    """Return every preset, with where its weights are on this machine."""
    found = []
    for name, preset in all_presets().items():
        path = locate(name)
        size = sum(file.stat().st_size for file in path.iterdir() if file.is_file()) if path else 0
        forms = preset.forms if isinstance(preset, Preset) else ()
        found.append(
            ModelStatus(
                name=name, repo=preset.repo, forms=forms, context=preset.context, path=path, bytes=size
            )
        )
    return found


def locate(name: str) -> Path | None:
    """Return the folder of a preset's weights, if all of them are here."""
    try:
        return _snapshot(load_preset(name).repo, download=False)
    except errors.LocalEntryNotFoundError:
        return None


def pull(name: str) -> Path:
    """Download what is missing or damaged, and check it."""
    repo = load_preset(name).repo
    try:
        folder = _snapshot(repo, download=True)
        problems = _problems(repo, folder)
        if problems:
            for file in _listing(repo, folder):
                if file.path in problems:
                    hub.hf_hub_download(repo, file.path, revision=folder.name, force_download=True)
            problems = _problems(repo, folder)
    except errors.GatedRepoError:
        raise InputError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, "
            "then run `hf auth login` or set HF_TOKEN, and pull again."
        ) from None
    except Exception as error:  # the Hub client raises its HTTP library's errors as well as its own
        reason = str(error).strip().partition("\n")[0]
        raise DalError(
            f"{repo} could not be downloaded: {reason}\nPull again to resume. Without a network, "
            "pull on another machine and carry the weights over with  dal bundle --model"
        ) from None
    if problems:
        raise DalError(
            f"{name} fails its check: {'; '.join(problems.values())}. Delete {folder} and pull again."
        )
    return folder


def verify(name: str) -> list[str]:
    """Return what is wrong with a preset's weights, by the checksums that the Hub gave at the pull."""
    repo = load_preset(name).repo
    try:
        folder = _snapshot(repo, download=False)
    except errors.IncompleteSnapshotError as error:
        folder = Path(error.snapshot_path)
    except errors.LocalEntryNotFoundError:
        return [f"{name} has not been pulled"]
    try:
        return list(_problems(repo, folder).values())
    except errors.CachedRepoTreeNotFoundError:
        return [f"the list of checksums is missing from {folder.parents[1] / 'trees'}"]


def _snapshot(repo: str, *, download: bool) -> Path:
    hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return Path(hub.snapshot_download(repo, allow_patterns=_NEEDED, local_files_only=not download))


def _listing(repo: str, folder: Path) -> list[RepoFile]:
    return hub.get_cached_repo_tree(repo, revision=folder.name)


def _problems(repo: str, folder: Path) -> dict[str, str]:
    listed = {file.path: file for file in _listing(repo, folder)}
    present = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    needed = {name for name in listed if any(fnmatchcase(name, pattern) for pattern in _NEEDED)}
    problems = {}
    for name in sorted(present | needed):
        if name not in present:
            problems[name] = f"{name} is missing"
        elif name not in listed:
            problems[name] = f"{name} is not part of {repo}"
        elif not _intact(folder / name, listed[name]):
            problems[name] = f"{name} does not match its checksum"
    return problems


def _intact(path: Path, listed: RepoFile) -> bool:
    """Whether the file has the listed Git id: its own, or that of a pointer that holds its SHA-256."""
    size = path.stat().st_size
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()
    if _git_id(pointer) == listed.blob_id:
        return True
    return size <= _LARGEST_IN_GIT and _git_id(path.read_bytes()) == listed.blob_id


def _git_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
