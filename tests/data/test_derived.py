"""Derived cohorts, `where` and `query`, on synthetic tables."""

import os
from datetime import date, datetime

import polars as pl
import pytest

from doctoragents_local.data import queries
from doctoragents_local.data.config import Config, load_config
from doctoragents_local.data.store import Store
from doctoragents_local.errors import InputError

VISITS = """subject_id,seen,sex,das28,died,death
case,2020-01-01,F,3,,
case,2020-06-01,,5.2,,
control,2020-01-01,M,3,,
control,2021-06-01,,2,,
late,2020-01-01,F,3,,
late,2022-06-01,,>6,,
lost,2020-01-01,,3,1,2020-09-01
lost,2020-06-01,F,3,1,2020-09-01
prevalent,2020-01-01,M,3,,
prevalent,2020-01-31,,6,,
prevalent,2021-06-01,,2,,
gone,2020-01-01,M,3,1,
edge,2020-01-01,M,3,,
edge,2021-01-30,,7,,
"""
INDEX = 'time = "seen"\nstatic = ["sex"]\n[cohort.index]\noffset = "30d"\n'
FLARE = '[cohort.outcome]\nwhere = { das28 = ">5.1" }\n'


def registry(study, keys=INDEX + FLARE, task="", visits=VISITS, columns='["das28"]'):
    table = f'time = "seen"\ncolumns = {columns}'
    return study.write(
        None, visits, task=f'horizon = "365d"\n{task}', keys=keys, table=table, path="cohort.csv"
    )


def by_subject(study, *columns):
    cohort = study.samples().cohort
    return {row[0]: row[1:] if len(columns) > 1 else row[1] for row in cohort["subject", *columns].rows()}


def test_binary_labels_leave_out_the_prevalent_and_never_guess_the_lost(study):
    labels = by_subject(registry(study), "label")
    assert labels == {"case": "1", "control": "0", "late": "0", "lost": None, "gone": None, "edge": "1"}
    tallies = study.samples().tallies
    assert tallies["prevalent cases"] == 1
    assert by_subject(study, "followup")["lost"] == 122  # it counts for that long
    assert tallies["samples without follow-up"] == 1
    tally = study.extract().cohort.tally
    assert tally.read - sum(tally.left_out.values()) == len(labels)


def test_survival_censors_at_the_last_contact_and_at_the_extracts_date(study):
    found = by_subject(registry(study, task='outcome = "survival"'), "label", "followup")
    assert [found[who] for who in ("case", "lost", "late")] == [("1", 122), ("0", 122), ("1", 852)]
    found = by_subject(registry(study, task='outcome = "survival"\nas_of = 2021-12-31'), "label", "followup")
    assert found["late"] == ("0", pytest.approx(701, abs=0.01))


def test_prediction_needs_no_outcome_and_sees_no_later_static_value(study):
    registry(study, INDEX + '[cohort.outcome]\npath = "absent.csv"')
    samples = study.samples(labelled=False)
    assert samples.given.columns == ["subject_id", "prediction_time"]
    assert samples.given["prediction_time"].to_list() == [date(2020, 1, 31)] * 7
    sex = dict(zip(samples.cohort["subject"], samples.static["sex"], strict=True))
    assert (sex["case"], sex["lost"]) == ("F", None)


def test_each_visit_with_a_washout(study):
    registry(study, INDEX.replace('offset = "30d"', 'pick = "each"') + FLARE + 'washout = "90d"')
    samples = study.samples()
    rows = samples.cohort.hstack(samples.static[:, 1:]).filter(subject="prevalent").sort("time")
    assert rows["label", "sex"].rows() == [("1", "M"), (None, "M")]


@pytest.mark.parametrize(
    ("more", "gone", "edge"),
    [
        ("complete = true", "0", "0"),
        ("where = { died = 1 }", None, "0"),
        ('[cohort.end]\nwhere = { sex = "*" }', None, None),
    ],
)
def test_a_date_column_as_the_outcome(study, more, gone, edge):
    labels = by_subject(registry(study, f'{INDEX}[cohort.outcome]\ntime = "death"\n{more}'), "label")
    assert (labels["lost"], labels["gone"], labels["edge"]) == ("1", gone, edge)


def test_a_repeated_outcome_column_is_never_a_feature(study):
    registry(study, INDEX + '[cohort.outcome]\ntime = "death"\nwhere = { died = 1 }', columns='["died"]')
    with pytest.raises(InputError, match='"died" is the outcome'):
        study.extract()


def test_a_label_may_stand_on_any_row_but_must_not_change(study):
    visits = "subject_id,seen,sex,das28,label\na,,F,,\na,2020-01-01,,1,\na,2022-01-01,,2,1\n"
    samples = registry(study, INDEX, visits=visits).samples()
    assert (samples.cohort["label"].item(), samples.static["sex"].item()) == ("1", "F")
    with pytest.raises(InputError, match="data row 4: an earlier row"):
        registry(study, INDEX, visits=visits + "a,2022-02-01,,2,0\n").samples()


def test_an_outcome_that_never_occurs_is_an_error(study):
    with pytest.raises(InputError, match=r"no row that fits.*\n.*cohort.outcome"):
        registry(study, INDEX + FLARE.replace("5.1", "50")).extract()


def test_an_offset_in_hours_and_numeric_times(study):
    study.write(keys='[cohort.index]\noffset = "6h"')
    assert study.samples(labelled=False).given["prediction_time"].item() == datetime(2024, 3, 20, 6)
    visits = "subject_id,seen,sex,das28\na,0,F,1\na,395,F,6\nb,5,F,1\nb,400,F,1\n"
    assert by_subject(registry(study, task='time_unit = "days"', visits=visits), "label") == {
        "a": "1",
        "b": "0",
    }


def test_stored_labels_follow_the_horizon(study):
    store = Store(study.folder)
    store.save(registry(study).extract(stored=store.load))
    assert study.extract(stored=store.load).tallies == study.extract().tallies
    toml = study.folder / "dal.toml"
    toml.write_text(toml.read_text().replace("365d", "30d"))
    assert "1" not in study.extract(stored=store.load).cohort.rows["label"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ('code = ["i21*", "250.1"]', ["250.1", "I21.0"]),
        ('value = ">6"', ["250.10", "I21.0"]),
        ('value = "<=6"', ["250.1"]),
        ('value = ""', ["x"]),
        ('code = "ra"', ["\uff32\uff21."]),
        ('value = 6, code = "*"', ["250.1"]),
    ],
)
def test_where(study, where, kept):
    rows = ["I21.0,>6", "250.1,6.0", "250.10,7", "x,NA", "y,<9", "\uff32\uff21.\0,NEG"]
    events = "subject_id,time,code,value\n" + "".join(f"a,2024-03-19,{row}\n" for row in rows)
    assert study.write(events, more=f"where = {{ {where} }}").seen("code") == kept


def joined(study, query="SELECT subject_id, time, code, value FROM data JOIN stays USING (stay)"):
    (study.folder / "stays.csv").write_text("stay;subject_id;time\n007;a;2024-03-19\n7;a;2024-03-21\n")
    more = f'tables = {{ stays = "stays.csv" }}\nquery = """{query}"""'
    return study.write("stay,code,value\n007,250.10,1\n7,x,2\n", more=more)


def test_a_query_joins_files_and_keeps_text(study):
    assert joined(study).seen("code", "value") == [("250.10", 1)]
    stays = pl.DataFrame({"stay": ["7"], "subject_id": ["a"], "time": ["2024-01-01"]})
    assert study.extract(frames={"stays.csv": stays}).events[0].rows["code"].to_list() == ["x"]


def test_a_query_runs_again_only_when_one_of_its_files_changes(study, monkeypatch):
    store = Store(study.folder)
    store.save(joined(study).extract(stored=store.load))
    ran, run = [], queries.run_query
    monkeypatch.setattr(queries, "run_query", lambda *given: ran.append(1) or run(*given))
    study.extract(stored=store.load)
    assert not ran
    os.utime(study.folder / "stays.csv", (0, 0))
    study.extract(stored=store.load)
    assert ran


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM read_csv('{folder}/cohort.csv')", "disabled"),
        ("COPY data TO '{folder}/copy.csv'", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT nothing FROM data", "nothing"),
        ("SELECT code::INT FROM data", "Conversion"),
        ("SELECT code FROM data WHERE false", 'no column "subject_id"'),
    ],
)
def test_a_bad_query_gets_one_message(study, query, message):
    with pytest.raises(InputError, match=message):
        joined(study, query.format(folder=study.folder)).extract()
    assert not (study.folder / "copy.csv").exists()


def test_a_query_may_name_the_label_that_new_data_lacks(study):
    keys = 'query = "SELECT subject_id, prediction_time, label::INT AS label FROM data"'
    study.write(cohort="subject_id,prediction_time\na,2024-03-20\n", keys=keys)
    assert study.seen("code") == ["crp"]


def test_a_release_keeps_its_query_and_takes_new_paths(study):
    frozen = Config.model_validate_json(load_config(joined(study).folder).model_dump_json())
    toml = study.folder / "dal.toml"
    toml.write_text(toml.read_text().replace("stays.csv", "new.csv").replace("JOIN", "LEFT JOIN"))
    [table] = frozen.spelled_like(load_config(study.folder)).events
    assert (table.query, table.tables["stays"].path) == (frozen.events[0].query, "new.csv")


STAYS = """subject_id,seen,sex,das28,label,left,f
early,2020-01-01,F,3,1,,30
early,2020-01-20,F,3,1,2020-01-31 18:00,30
late,2020-01-01,F,3,1,2020-02-01,31
open,2020-01-01,F,3,0,,100
"""


def test_an_offset_leaves_out_those_whose_outcome_came_first(study):
    assert by_subject(registry(study, INDEX + 'until = "left"', visits=STAYS), "label").keys() == {
        "late",
        "open",
    }
    assert study.extract().cohort.tally.left_out["had the outcome or left by the prediction time"] == 1
    registry(study, INDEX + 'until = "left"', visits=STAYS.replace(",left,", ",other,"))
    assert study.samples(labelled=False).cohort.height == 3
    assert by_subject(
        registry(study, 'followup = "f"\n' + INDEX, "as_of = 2022-01-01", STAYS), "followup"
    ) == {
        "late": 1,
        "open": 70,
    }


@pytest.mark.parametrize("others", ["", "b,2020-01-01,M,1\n"])
@pytest.mark.parametrize(("undated", "sex"), [("a,,F,\n", "F"), ("a,,F,\na,,M,\n", None)])
def test_a_static_value_does_not_depend_on_other_subjects(study, others, undated, sex):
    visits = f"subject_id,seen,sex,das28\n{undated}a,2020-01-01,,1\n{others}"
    samples = registry(study, INDEX, visits=visits).samples(labelled=False)
    assert samples.static.filter(samples.cohort["subject"] == "a")["sex"].item() == sex


@pytest.mark.parametrize("empty", ["\n", ",\n", " , \n\n"])
@pytest.mark.parametrize("more", ["", "fill_subject = true"])
def test_a_query_does_not_make_patients_of_empty_rows(study, empty, more):
    keys = f"query = \"SELECT *, '2024-03-20' AS prediction_time FROM data\"\n{more}"
    study.write(cohort=f"subject_id,label\na,1\n{empty}b,0\n{empty}", keys=keys)
    assert study.in_file_order("subject", labelled=False) == ["a", "b"]
