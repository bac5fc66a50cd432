import getpass
import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from doctoragents_local import DalError, InputError, Study, audit
from tests.support import (
    Scripted,
    code,
    dal_here,
    dal_here_json,
    dal_json,
    edit_file,
    edit_table,
    snapshot,
    spec,
    sql,
    write_study,
)


def test_the_log_says_who_ran_what_on_which_bytes_and_nothing_of_a_patient(registry, tmp_path):
    data = shutil.copytree(registry.source, tmp_path / "P0007")
    with Study.open(registry.folder) as study:
        study.predictions(data, output=tmp_path / "P0007.csv")
    log = dal_here_json(registry.folder, "audit")
    assert [(each["command"], each["outcome"]) for each in log["entries"]] == [
        ("optimize", "started"),
        ("optimize", "done"),
        ("predict", "done"),
    ]
    last = log["entries"][-1]
    assert (last["user"], last["release"], last["hash"]) == (getpass.getuser(), 1, log["head"])
    assert last["inputs"]["events.csv"] == hashlib.sha256((data / "events.csv").read_bytes()).hexdigest()
    assert "P0007" not in (registry.folder / "audit.jsonl").read_text()


@pytest.fixture
def logged(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: audit.record(tmp_path, "predict", "done", {"rows": at}), range(6)))
    assert not audit.read_audit(tmp_path).problems
    return tmp_path


@pytest.mark.parametrize("at", range(6))
def test_any_change_removal_or_reordering_shows(logged, at):
    path, head = logged / "audit.jsonl", audit.read_audit(logged).head
    lines = path.read_text().splitlines()
    changed = json.dumps(json.loads(lines[at]) | {"user": "nobody"})
    for middle in ([changed], [], [lines[at]] * 2, [lines[at][:-9]], [lines[at], lines[at - 2]]):
        path.write_text("\n".join([*lines[:at], *middle, *lines[at + 1 :], ""]))
        assert audit.read_audit(logged, head).problems


def test_an_altered_log_fails_the_command_and_a_torn_line_is_no_problem(logged):
    with (logged / "audit.jsonl").open("a") as log:
        log.write('{"time": "20')
    audit.record(logged, "predict", "done", {})
    assert audit.read_audit(logged).torn == [7]
    assert not audit.read_audit(logged).problems
    edit_file(logged / "audit.jsonl", '"rows": 3', '"rows": 4')
    assert "was changed" in dal_here(logged, "audit", code=1).stderr


def test_a_forgotten_subject_is_in_no_byte_of_the_study_and_never_comes_back(registry, tmp_path):
    who, note = "P0610", "Seen with her son Zebedee Quillfeather"
    source, study = write_study(tmp_path / "data", subjects=620), tmp_path / "apart"
    study.mkdir()
    settings = (source / "dal.toml").read_text().replace('value = "value"', 'value = "value"\ntext = "note"')
    (study / "dal.toml").write_text(f'data = "../data"\n{settings}group = "set"\n')
    hers = pl.col("subject_id") == who
    edit_table(source / "events.csv", lambda table: table.with_columns(note=pl.when(hers).then(pl.lit(note))))
    edit_table(
        source / "cohort.csv",
        lambda t: t.with_columns(set=pl.col("subject_id").gather(pl.int_range(620) // 2 * 2)),
    )
    cohort = pl.read_csv(source / "cohort.csv")
    cohort.head(600).write_csv(source / "cohort.csv")
    opened = Study.open(study)
    opened.optimize(backend="none", steps=0)
    cohort.write_csv(source / "cohort.csv")
    # Failing code may quote a record, and its error then reaches prompts and the memory.
    quoting = code(f"def bad(events, static):\n    raise ValueError({note[::-1]!r}[::-1])\n")
    echo = code(f"def echo(events, static):\n    return static.select('sample', x=pl.lit(len({note!r})))\n")
    echo["edit"]["why"] = note
    llm = Scripted(
        features=[quoting, echo], Repair=[{"code": quoting["edit"]["code"] + f"    # {note}\n"}] * 5
    )
    opened.retrain(steps=2, llm=llm)
    (study / "retrain.log").write_text(note)
    assert sql(study, f"SELECT bool_or(contains(prompt, '{note}')) FROM llm_calls") == [(True,)]

    before = snapshot(study)
    with pytest.raises(InputError, match="Neither"):
        opened.forget("P610")
    assert snapshot(study) == before
    result = dal_json(study, "forget", who)
    assert (result["releases"], result["live"], result["rows"]["events"]) == ([2], True, 24)

    for night in range(2):
        # Compression can hide text from a search of the bytes, so every table is searched as well.
        tables = [sql(study, f"SELECT * FROM {name}") for (name,) in sql(study, "SHOW TABLES")]
        for content in (repr(tables).encode(), *snapshot(study).values()):
            assert who.encode() not in content
            assert b"Quillfeather" not in content
        edit_table(source / "events.csv", pl.DataFrame.reverse)
        assert opened.retrain().status == ("unchanged" if night else "live")
    assert opened.releases()[-1].origin.samples == 619
    assert opened.check().tables["cohort.csv"].left_out == {"forgotten": 1}
    assert len(opened.history().steps) == 3
    assert not opened.audit().problems


def test_nothing_that_only_forgotten_subjects_had_is_in_the_next_release(tmp_path):
    study = write_study(tmp_path, subjects=700)
    theirs = [f"P{at:04d}" for at in range(12)]
    with (study / "events.csv").open("a") as events:
        for who in theirs:
            events.write(f"{who},1,son Zebedee,\n{who},1,Quillfeather,{who[1:]}.5\n{who},2,v0,93.21734567\n")
        events.writelines(f"P{at:04d},1,smoker,{'Snuff' if at < 12 else 'no'}\n" for at in range(700))
    hers = pl.col("subject_id").is_in(theirs)
    edit_table(
        study / "cohort.csv",
        lambda t: t.with_columns(sex=pl.when(hers).then(pl.lit("Xanadu")).otherwise("sex")),
    )
    marks = [b"Zebedee", b"Quillfeather", b"93.21734567", b"Snuff", b"Xanadu"]
    feature = {"kind": "summary", "variable": "Quillfeather", "statistic": "last"}
    llm = Scripted(features=[spec("rare", feature)])
    (start := tmp_path / "start").mkdir()
    (start / "features.py").write_text(
        "def son(events, static):\n"
        "    return events.group_by('sample').agg(n=(pl.col('code') == 'son Zebedee').sum())\n"
    )

    def found(release):
        return {mark for mark in marks for content in snapshot(release).values() if mark in content}

    with Study.open(study) as opened:
        first = opened.optimize(llm=llm, steps=1, start=start)
        assert found(first.path) == set(marks)
        for who in theirs:
            opened.forget(who)
        refit = opened.retrain().refit
        assert refit.live and not found(refit.path)
        assert not opened.use(refit.release)
        assert opened.predictions().table.height == 700
        edit_table(study / "cohort.csv", lambda table: table.head(699))
        later = opened.retrain().refit
    assert later.live
    assert (later.path / "profile.json").read_bytes() == (refit.path / "profile.json").read_bytes()


def test_a_subject_who_left_the_files_earlier_is_still_unlearned(registry):
    registry.export(599)
    assert registry.retrain().live == 2
    assert Study.open(registry.folder).forget("P0599").releases == [1, 2]
    assert [registry.retrain().status for _ in range(2)] == ["live", "unchanged"]


@pytest.mark.parametrize("lost", ["dal.duckdb", "forgotten.json", "each in turn", "an older database"])
def test_a_forgotten_subject_stays_out_whichever_file_is_lost(registry, lost):
    study, database = Study.open(registry.folder), registry.folder / "dal.duckdb"
    older = database.read_bytes()
    study.forget("P0007")
    if lost == "an older database":
        database.write_bytes(older)
        study.retrain()
        assert not sql(registry.folder, "SELECT * FROM arrivals WHERE subject = 'P0007'")
    elif lost == "each in turn":  # as in a study from before there was a forgotten.json
        (registry.folder / "forgotten.json").unlink()
        study.retrain()
        database.unlink()
    else:
        (registry.folder / lost).unlink()
    assert study.check().tables["cohort.csv"].left_out == {"forgotten": 1}
    assert study.forget("P0007").releases == [1]


def test_with_both_lists_lost_no_load_goes_on_until_each_subject_is_forgotten_again(registry):
    study, subjects = Study.open(registry.folder), ("P0007", "P0008")
    for who in subjects:
        study.forget(who)
    for name in ("dal.duckdb", "forgotten.json"):
        (registry.folder / name).unlink()
    for who in subjects:
        with pytest.raises(DalError, match="dal forget SUBJECT"):
            study.optimize(backend="none", steps=0)
        assert study.forget(who).releases == [1]
    assert study.check().tables["cohort.csv"].left_out == {"forgotten": 2}
