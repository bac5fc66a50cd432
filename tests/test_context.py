"""What a job holds, and what its sandbox hides."""

import shutil

import pytest

from doctoragents_local import InputError, Study
from doctoragents_local.files import locked
from tests.support import edit_file

PEEK = """
import os

def peek(events, static):
    read = []
    for path in {paths!r}:
        try:
            with open(path, "rb") as file:
                read.append(os.path.basename(path))
        except OSError:
            pass
    raise ValueError("It read: " + " and ".join(read) + ".")
"""


def test_written_code_cannot_read_a_study_that_lies_among_libraries(
    registry, tmp_path, monkeypatch, own_sandboxes
):
    """Only the job's naming of its folders hides them there, as the file beside them shows."""
    library, start = tmp_path / "library", tmp_path / "start"
    (library / "some.dist-info").mkdir(parents=True)
    (library / "beside.txt").touch()
    monkeypatch.syspath_prepend(library)
    study = shutil.copytree(registry.folder, library / "study", symlinks=True)
    data = shutil.copytree(registry.source, library / "data")
    edit_file(study / "dal.toml", "[task]", 'data = "../data"\n[task]')
    paths = [data / "cohort.csv", library / "beside.txt", study / "dal.duckdb"]
    start.mkdir()
    (start / "features.py").write_text(PEEK.format(paths=list(map(str, paths))))
    with pytest.raises(InputError, match=r"It read: beside\.txt\."):
        Study.open(study).optimize(backend="none", steps=0, start=start)


@pytest.mark.parametrize("options", [{"seed": -1}, {"resume": True}, {"start": "nowhere"}, {"step": 3}])
def test_a_job_with_bad_options_frees_the_study(study, options):
    with pytest.raises(InputError) as raised:  # which keeps the job alive
        Study.open(study).optimize(backend="none", **options)
    with locked(study):
        assert raised.value.exit_code == 2
