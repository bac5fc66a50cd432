"""Every shell and Python block of the manual runs, each in its own copy of one synthetic study.

What cannot run is named in EXEMPT. The tutorial brings its own data, and has its own test.
"""

import re
import shutil

import pytest

from doctoragents_local import Study
from doctoragents_local.data.synthetic import write_registry
from tests.docs.manual import MANUAL, blocks, run
from tests.support import ONE_MODEL

# A match exempts a shell command, or a whole Python block. test_pages.py still parses each dal command.
EXEMPT = {
    "builds or tests the checkout": r"^(make|\S*pip install|\. \.venv|\S*pytest|export DAL_TEST)|-m venv",
    "runs a benchmark, or needs MIMIC-IV": r"-m benchmarks|studies/icu_death",
    "downloads an LLM, or needs one that was; see tests/cli": r"models (pull|verify)|dal demo",
    "reads records with an LLM; see tests/trajectory": r"dal trajectory",
    "needs a vLLM server or a GPU": r"--backend vllm|dal[ .]serve",
    "makes or installs a bundle; see tests/host": r"dal-bundle|/opt/dal",
    "needs root, systemd or Docker": r"^(useradd|install|systemctl|docker|chown)\b|/etc/|/var/lib/",
    "sets up other machines; see tests/host": r"dal node|\.ray\b|^openssl |-C STUDY",
    "calls a module of the reader's own": r"my_tasks",
}
# Nothing else is run, so that a new example cannot change the host or call another.
HARMLESS = re.compile(r"(dal|python|cat|cp|head|ls|mkdir)\b(?!.*(://|[ =][/~]))")
FITS = re.compile(r"dal (optimize|retrain|validate|report)|\.(retrain|validate)\(")

PAGES = [page for page in MANUAL if page.name != "tutorial.md"]


def exempt(text):
    return any(re.search(pattern, text) for pattern in EXEMPT.values())


def examples():
    for block in blocks(PAGES, "sh", "python"):
        parts = block.commands if block.language == "sh" else [block.text]
        if not block.file and (parts := [part for part in parts if not exempt(part)]):
            slow = [pytest.mark.slow] if any(map(FITS.search, parts)) else []
            yield pytest.param(block.language, parts, id=str(block), marks=slow)


@pytest.fixture(scope="module")
def _registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    write_registry(folder, patients=300)
    write_registry(folder / "new", patients=20, seed=1)
    with (folder / "dal.toml").open("a") as file:
        file.write(ONE_MODEL)
    Study.open(folder).optimize(backend="none", steps=0)
    return folder


@pytest.fixture
def registry(_registry, tmp_path):
    """The demo's study, with a live release, and more patients in new/."""
    return shutil.copytree(_registry, tmp_path / "study", symlinks=True)


@pytest.mark.parametrize(("language", "parts"), list(examples()))
def test_an_example_runs(registry, language, parts):
    if language == "sh":
        unknown = [
            part for line in parts for part in re.split(r" *[&;|]+ *", line) if not HARMLESS.match(part)
        ]
        assert not unknown, "Add these to HARMLESS or to EXEMPT."
        if parts[0].startswith("dal init"):  # it begins with the tables alone, and the reader edits its draft
            shutil.rmtree(registry / "releases")
            for name in ("dal.duckdb", "audit.jsonl"):
                (registry / name).unlink()
            (registry / "dal.toml").rename(registry / "answered.toml")
            parts = [parts[0], "test -s dal.toml", "mv answered.toml dal.toml", *parts[1:]]
    run(language, "\n".join(parts), registry)


def test_the_example_files_join_a_pipeline(registry):
    files = [block for block in blocks(PAGES, "python") if block.file]
    assert [block.file for block in files] == ["features.py", "model.py"]
    for block in files:
        (registry / block.file).write_text(block.text)
    release = Study.open(registry).optimize(backend="none", steps=0, start=registry).path
    assert (release / "stumps.fitted").exists()
    assert "recent_crp__mean" in (release / "manifest.json").read_text()
