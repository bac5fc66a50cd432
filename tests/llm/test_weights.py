import os
import shutil

import httpx
import huggingface_hub as hub
import pytest

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.llm.connect import connect
from doctoragents_local.llm.presets import preset_by_name, preset_by_shape, presets
from doctoragents_local.llm.weights import list_models, locate, pull, verify

NAME = "smollm2-135m"


@pytest.fixture
def cache(small_weights, tmp_path, monkeypatch):
    """An empty cache on a machine with no network."""
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def moved(small_weights, cache):
    """The weights, carried to that machine on a disk that has no links."""
    repo = small_weights.parents[1]
    shutil.copytree(repo, cache / repo.name, ignore=shutil.ignore_patterns("blobs"))
    return locate(NAME)


def test_each_preset_is_told_from_the_others():
    assert set(presets()) == {"gpt-oss-20b", "llama-3.1-8b", "smollm2-135m", "smollm2-1.7b"}
    for preset in presets().values():
        assert preset_by_name(preset.repo) == preset_by_shape(preset.shape) == preset
        assert preset.prompt_tokens + preset.reasoning_tokens + preset.reply_tokens < preset.context


def test_moved_weights_pass_until_files_are_changed_missing_or_added(moved):
    [status] = [status for status in list_models() if status.path]
    assert (status.name, status.path) == (NAME, moved)
    assert status.bytes > 269_000_000
    assert verify(NAME) == []
    for name in ("model.safetensors", "config.json"):
        with (moved / name).open("r+b") as file:
            file.seek(500)
            file.write(b"\x01")
    (moved / "tokenizer.json").unlink()
    (moved / "chat_template.jinja").write_text("{{ messages }}")
    assert verify(NAME) == [
        "chat_template.jinja is not part of HuggingFaceTB/SmolLM2-135M-Instruct",
        "config.json does not match its checksum",
        "model.safetensors does not match its checksum",
        "tokenizer.json is missing",
    ]
    assert locate(NAME) is None


def test_without_checksums_nothing_passes(small_weights, cache):
    repo = small_weights.parents[1]
    ignored = shutil.ignore_patterns("blobs", "trees")
    shutil.copytree(repo, cache / repo.name, ignore=ignored, copy_function=os.symlink)
    assert "checksums is missing" in verify(NAME)[0]


def test_weights_that_were_never_pulled(cache):
    assert locate(NAME) is None
    assert verify(NAME) == [f"{NAME} has not been pulled"]
    with pytest.raises(InputError, match=r"dal models pull smollm2-1\.7b"):
        connect("transformers", None, None)
    with pytest.raises(DalError, match="pull on another machine"):
        pull(NAME)


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    def gated(*_, **__):
        response = httpx.Response(403, request=httpx.Request("GET", "http://hub.invalid"))
        raise hub.errors.GatedRepoError("gated", response=response)

    monkeypatch.setattr(hub, "snapshot_download", gated)
    with pytest.raises(InputError, match="HF_TOKEN"):
        pull("llama-3.1-8b")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match=NAME):
        pull("smol")
