import subprocess
import sys

import pytest

from doctoragents_local.data import folder as reading
from doctoragents_local.data import store as storing
from doctoragents_local.data.samples import build_samples
from doctoragents_local.data.store import Store
from doctoragents_local.errors import DalError, InputError

HEADER = "subject_id,time,code,value\n"


@pytest.fixture
def store(study):
    return Store(study.write().folder)


def codes(store):
    with store.connect() as db:
        return db.execute("SELECT code FROM events ORDER BY code").fetchall()


def test_reading_creates_nothing(study, store):
    study.extract(stored=store.load)
    assert sorted(path.name for path in study.folder.iterdir()) == ["cohort.csv", "dal.toml", "events.csv"]


def test_unchanged_files_are_not_read_again(study, store, monkeypatch):
    first = study.extract(stored=store.load)
    store.save(first)
    monkeypatch.delattr(reading, "read_raw")
    second = study.extract(stored=store.load)
    assert (second.digest, second.tallies) == (first.digest, first.tallies)
    assert build_samples(second).cohort.equals(build_samples(first).cohort)
    store.save(second)
    assert codes(store) == [("crp",)]


def test_a_changed_file_or_key_replaces_its_table(study, store):
    store.save(study.extract(stored=store.load))
    study.write(HEADER + "a,2024-03-19,esr,5\n", None)
    store.save(study.extract(stored=store.load))
    assert codes(store) == [("esr",)]
    study.write(None, None, table='columns = ["value"]')
    store.save(study.extract(stored=store.load))
    assert codes(store) == [("value",)]


def test_the_digest_follows_content_not_order(study):
    rows = ["a,2024-03-19,x,1\n", "a,2024-03-18,x,2\n"]
    digests = [study.write(HEADER + "".join(each)).extract().digest for each in (rows, rows[::-1], rows * 2)]
    assert digests[0] == digests[1] != digests[2]


def test_an_error_rolls_back(study, store):
    store.save(study.extract())
    with pytest.raises(KeyboardInterrupt), store.connect() as db:
        db.execute("DELETE FROM events")
        raise KeyboardInterrupt
    assert codes(store) == [("crp",)]


def test_files_are_private_and_extensions_off(study, store):
    store.save(study.extract())
    with store.connect() as db:
        db.execute("DELETE FROM events; COMMIT; BEGIN")
        modes = {path.name: path.stat().st_mode & 0o777 for path in study.folder.glob("dal.duckdb*")}
        settings = db.execute("SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'")
        assert settings.fetchall() == [("false",), ("false",)]
    assert modes == {"dal.duckdb": 0o600, "dal.duckdb.wal": 0o600}


def test_a_newer_or_damaged_database_is_refused(store):
    with store.connect() as db:
        db.execute("INSERT INTO migrations VALUES (9999)")
    with pytest.raises(InputError, match="newer dal"):
        codes(store)
    store.path.write_text("not a database")
    with pytest.raises(DalError, match="is damaged"):
        codes(store)


def test_it_waits_for_another_process(study, store, monkeypatch):
    store.save(study.extract())
    hold = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, store.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with monkeypatch.context() as patch, pytest.raises(DalError, match="keeps"):
            patch.setattr(storing, "PATIENCE", 0)
            codes(store)
        monkeypatch.setattr(storing.time, "sleep", lambda _: (other.stdin.close(), other.wait()))
        assert codes(store) == [("crp",)]
