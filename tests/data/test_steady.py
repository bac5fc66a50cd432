"""Files that are being written are never read as whole."""

import subprocess
import sys

import pytest

from doctoragents_local.data import sources
from doctoragents_local.errors import InputError
from tests.data.conftest import EVENTS

ROW = "a,2024-03-18,crp,7\n"
CHANGES = {
    "grows": lambda folder: (folder / "events.csv").write_text(EVENTS + ROW),
    "is emptied": lambda folder: (folder / "events.csv").write_text(""),
    "is replaced": lambda folder: (folder / "spare").replace(folder / "events.csv"),
    "gains a part": lambda folder: (folder / "spare").replace(folder / "events2.csv"),
}


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("during", ["events.csv", "cohort.csv"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_table_that_changes_during_any_read_is_refused(study, monkeypatch, change, during, labelled):
    study.write().write(None, path="events*.csv")
    (study.folder / "spare").write_text(EVENTS)
    read = sources.read_file

    def disturbed(path, *more):
        if path.name == during:
            CHANGES[change](study.folder)
        return read(path, *more)

    monkeypatch.setattr(sources, "read_file", disturbed)
    with pytest.raises(InputError, match=r"events\*\.csv changed while"):
        study.extract(labelled)


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_an_export_that_pauses_is_refused_and_an_editor_is_not(study, mode):
    hold = "import sys; file = open(*sys.argv[1:]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, study.write().folder / "events.csv", mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        if mode == "a":
            with pytest.raises(InputError, match=r"still writing events\.csv"):
                study.extract()
        else:
            study.extract()
    assert study.seen("value") == [5]


def test_a_file_that_stops_within_a_row_is_refused(study):
    for end in range(1, ROW.rindex(",") + 1):
        with pytest.raises(InputError, match="middle of a row"):
            study.write(EVENTS + ROW[:end]).extract()
    for whole in (ROW.strip(), "a,2024-03-18,crp\n", 'a,2024-03-18,crp,"two\nlines"'):
        assert len(study.write(EVENTS + whole).seen("code")) == 2
