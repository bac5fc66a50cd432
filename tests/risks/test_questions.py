"""Where labels or follow-up can be read two ways, dal stops and names the key; and only then."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from doctoragents_local import InputError, Study
from tests.risks.simulation import EXTRACT, Design, day, people, run, simulate
from tests.support import edit_file, edit_table

FLARE = 'outcome = { time = "flare" }'


def risk(folder):
    [found] = [value for what, value in Study.open(folder).check().labels.items() if "risk by" in what]
    return found


def asked(folder, *keys):
    with pytest.raises(InputError) as error:
        Study.open(folder).check()
    assert [key for key in keys if key not in str(error.value)] == []
    return str(error.value)


def near(subjects):
    return pytest.approx(subjects["truth"].mean(), abs=0.03)


def with_task(folder, line):
    edit_file(folder / "dal.toml", "[task]", f"[task]\n{line}")


def with_cohort(folder, line):
    edit_file(folder / "dal.toml", "[cohort]", f"[cohort]\n{line}")


def test_a_registers_outcomes_are_asked_about_with_both_risks(tmp_path):
    subjects, config = simulate(tmp_path, Design(recorded="register")), tmp_path / "dal.toml"
    message = asked(tmp_path, "complete = true", "complete = false", "[cohort.end]")
    edit_file(config, FLARE, 'outcome = { time = "flare", complete = false }')
    inflated = risk(tmp_path)
    edit_file(config, "false", "true")
    assert risk(tmp_path) == near(subjects) != inflated
    assert f"{inflated:.1%}" in message and f"{risk(tmp_path):.1%}" in message


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("subjects", [150, 1500])
def test_plain_dropping_out_is_not_asked_about(tmp_path, subjects, seed):
    simulate(tmp_path, Design(subjects=subjects, seed=seed))
    assert 0.2 < risk(tmp_path) < 0.5


@pytest.mark.parametrize("tested_on_admission", [False, True])
def test_readmissions_are_asked_about(tmp_path, tested_on_admission):
    rng, start = np.random.default_rng(0), date(2020, 1, 1)
    stays = [(at, start + timedelta(at)) for at in range(400)]
    stays += [(at, day + timedelta(5 + int(rng.exponential(60)))) for at, day in stays if at % 2]
    table = pl.DataFrame(stays, schema=["subject_id", "admit"], orient="row")
    table = table.with_columns(
        discharge=pl.col("admit") + timedelta(3), age=rng.integers(20, 90, table.height)
    )
    table.write_csv(tmp_path / "stays.csv")
    events = (
        '[[events]]\npath = "stays.csv"\ntime = "admit"\ncolumns = ["age"]' if tested_on_admission else ""
    )
    (tmp_path / "dal.toml").write_text(
        f'[task]\nhorizon = "30d"\n{events}\n[cohort]\npath = "stays.csv"\ntime = "discharge"\n'
        'static = ["age"]\nindex = { pick = "first" }\noutcome = { time = "admit", washout = "0d" }'
    )
    asked(tmp_path, "complete = true")
    edit_file(tmp_path / "dal.toml", '"0d"', '"0d", complete = true')
    soon = sum((day - start).days - at - 3 <= 30 for at, day in stays[400:])
    assert risk(tmp_path) == pytest.approx(soon / 400, abs=0.005)


@pytest.mark.parametrize("blank", [False, True])
def test_outcomes_after_a_named_end_are_asked_about(tmp_path, blank):
    subjects = simulate(tmp_path, Design(recorded="register"))
    last = pl.col("last_visit")
    left = pl.when(last < pl.col("futime")).then(day(last)) if blank else day(last)
    subjects.select(subject_id="id", time=left).write_csv(tmp_path / "left.csv")
    with_cohort(tmp_path, 'end = { path = "left.csv" }')
    asked(tmp_path, "complete = true", "strict = true")
    if not blank:
        edit_file(tmp_path / "dal.toml", '"left.csv"', '"left.csv", strict = true')
        assert risk(tmp_path) == near(subjects)


@pytest.mark.parametrize("kind", ["column", "code"])
def test_deaths_that_dal_toml_does_not_mention_are_asked_about(tmp_path, kind):
    subjects, config = simulate(tmp_path, Design("competing")), tmp_path / "dal.toml"
    incidence = risk(tmp_path)
    edit_file(config, 'competing = { time = "death_date" }', "")
    if kind == "code":
        visits = pl.read_csv(tmp_path / "visits.csv", infer_schema=False)
        deaths = visits.select(subject_id="id", time="death_date", code=pl.lit("MEDS_DEATH"))
        deaths.drop_nulls().unique().write_csv(tmp_path / "codes.csv")
        visits.drop("death_date").write_csv(tmp_path / "visits.csv")
        edit_file(config, "[cohort]", '[[events]]\npath = "codes.csv"\ncode = "code"\n[cohort]')
    asked(tmp_path, "[cohort.competing]", "competing = []")
    with_task(tmp_path, "competing = []")
    assert risk(tmp_path) > incidence + 0.05
    assert incidence == near(subjects)


def test_a_death_register_does_not_lengthen_follow_up_for_an_outcome_seen_at_visits(tmp_path):
    subjects = simulate(tmp_path, Design("competing", subjects=6000))
    register = simulate(tmp_path / "register", Design("competing", recorded="register", subjects=6000))
    deaths = register.filter(ending=2).select(subject_id="id", time=day(pl.col("futime")))
    deaths.write_csv(tmp_path / "deaths.csv")
    edit_file(tmp_path / "dal.toml", '{ time = "death_date" }', '{ path = "deaths.csv" }')
    assert risk(tmp_path) == pytest.approx(subjects["truth"].mean(), abs=0.015)


def relabelled(folder, labels, task):
    subjects = simulate(folder, Design("competing", "given"))
    edit_table(folder / "visits.csv", lambda rows: rows.with_columns(labels))
    edit_file(folder / "dal.toml", 'competing = ["2"]', task)
    return subjects


def test_no_third_label_is_taken_for_censoring(tmp_path):
    words = pl.col("label").replace_strict({0: "alive", 1: "Relapse", 2: "dead"})
    lost = (pl.col("label") == 0) & pl.col("id").str.ends_with("1")
    subjects = relabelled(tmp_path, pl.when(lost).then(pl.lit("moved")).otherwise(words).alias("label"), "#")
    for line, wanted in (('positive = "relapse"', "positive"), ('competing = ["dead"]', "competing")):
        asked(tmp_path, wanted)
        with_task(tmp_path, line)
    asked(tmp_path, "censored = ")
    with_task(tmp_path, 'censored = ["alive", "moved"]')
    assert risk(tmp_path) == near(subjects)
    edit_file(tmp_path / "dal.toml", '["dead"]', '["died"]')
    asked(tmp_path, 'no label is "died"')


def test_the_only_other_label_is_not_taken_for_censoring_if_it_is_death(tmp_path):
    labels = pl.when(pl.col("label") == 1).then(pl.lit("relapse")).otherwise(pl.lit("died")).alias("label")
    relabelled(tmp_path, labels, 'positive = "relapse"')
    asked(tmp_path, 'competing = ["died"]', 'censored = ["died"]')


@pytest.mark.parametrize("column", ["CNSR", "censored", "os_censor", "alive"])
def test_a_column_named_for_censoring_needs_positive(tmp_path, column):
    subjects = simulate(tmp_path, Design(labels="given"))
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns((1 - pl.col("label")).alias(column)))
    with_cohort(tmp_path, f'label = "{column}"')
    asked(tmp_path, 'positive = "0"', 'positive = "1"')
    with_task(tmp_path, 'positive = "0"')
    assert risk(tmp_path) == near(subjects)


def test_init_knows_cdiscs_layout(tmp_path):
    rows = simulate(tmp_path / "other", Design(subjects=300))
    columns = {
        "USUBJID": "id",
        "STARTDT": day(0),
        "AVAL": "futime",
        "CNSR": 1 - pl.col("ending"),
        "AGE": "age",
    }
    rows.select(**columns).write_csv(tmp_path / "adtte.csv")
    run(tmp_path, "init", "adtte.csv")
    edit_file(tmp_path / "dal.toml", '# horizon = "1y"', f'horizon = "{EXTRACT // 2}d"')
    cases = rows.filter(pl.col("futime") <= EXTRACT // 2, ending=1).height
    assert Study.open(tmp_path).check().labels["have the event by the horizon"] == cases


@pytest.mark.parametrize("labels", ["given", "derived"])
def test_init_drafts_competing_events(tmp_path, labels):
    subjects, config = simulate(tmp_path, Design("competing", labels)), tmp_path / "dal.toml"
    config.unlink()
    if labels == "given":
        edit_table(tmp_path / "visits.csv", lambda rows: rows.rename({"label": "status"}))
    edit_table(
        tmp_path / "visits.csv", lambda rows: rows.with_columns(pl.col("marker").shuffle(0))
    )  # a lab result
    questions = run(tmp_path, "init", "visits.csv", "--json")["questions"]
    edit_file(config, '# horizon = "1y"', 'horizon = "2y"')
    if labels == "given":
        assert "competing" in questions[-1]
        edit_file(config, "# competing", "competing")
    assert risk(tmp_path) == near(subjects)


def in_days(folder, start):
    """With times as numbers, each subject's first visit on day `start`."""
    edit_table(
        folder / "visits.csv",
        lambda rows: rows.with_columns(visit=pl.int_range(pl.len()).over("id") * 120 + start),
    )
    with_task(folder, 'time_unit = "days"')


def test_follow_up_that_may_count_from_zero_or_from_the_first_visit_is_asked_about(tmp_path):
    subjects = simulate(tmp_path, Design(labels="given", pick="each"))
    in_days(tmp_path, 300)
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns(pl.col("followup") + 300))
    asked(tmp_path, 'followup_from = "entry"', 'followup_from = "zero"')
    with_cohort(tmp_path, 'followup_from = "zero"')
    assert risk(tmp_path) == near(subjects)


def test_follow_up_from_each_visit_stays_so_though_it_is_capped(tmp_path):
    subjects = simulate(tmp_path, Design(labels="given", pick="each"))
    left = pl.col("followup") - pl.int_range(pl.len()).over("id") * 120
    capped = {"followup": left.clip(upper_bound=730), "label": pl.when(left > 730).then(0).otherwise("label")}
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns(**capped))
    assert risk(tmp_path) == near(subjects)


@pytest.mark.parametrize("shortened", [False, True])
def test_a_landmark_made_by_shifting_the_time_is_asked_about(tmp_path, shortened):
    subjects = simulate(tmp_path, Design(labels="given")).filter(pl.col("futime") > 400)
    in_days(tmp_path, 0)
    followup = pl.col("futime") - (400 if shortened else 0)
    subjects.select("id", "age", visit=400, label="ending", followup=followup).write_csv(tmp_path / "at.csv")
    edit_file(tmp_path / "dal.toml", '[cohort]\npath = "visits.csv"', '[cohort]\npath = "at.csv"')
    if not shortened:
        asked(tmp_path, 'followup_from = "time"', 'followup_from = "zero"')
        with_cohort(tmp_path, 'followup_from = "zero"')
    assert risk(tmp_path) == near(subjects)


def test_a_binary_label_after_unequal_follow_up_is_asked_about(tmp_path):
    simulate(tmp_path, Design(labels="given"))
    edit_file(tmp_path / "dal.toml", 'outcome = "survival"', "as_of = 2020-01-01")
    edit_table(
        tmp_path / "visits.csv", lambda rows: rows.with_columns(pl.col("label") * (pl.col("followup") <= 730))
    )
    asked(tmp_path, 'outcome = "survival"', "no  followup")


def test_asking_more_follow_up_of_controls_needs_a_prevalence(tmp_path):
    simulate(tmp_path, Design("binary"))
    edit_file(tmp_path / "dal.toml", 'time = "flare"', 'time = "flare", followup = "3y"')
    asked(tmp_path, "prevalence = 0.3")


def test_an_open_question_holds_a_night_back_and_its_answer_lets_the_next_go_on(tmp_path):
    simulate(tmp_path, Design(subjects=500))
    run(tmp_path, "optimize", "--backend", "none", "--steps", 0)
    config = (tmp_path / "dal.toml").read_text()
    simulate(tmp_path, Design(subjects=500, recorded="register"))
    assert "complete = true" in run(tmp_path, "retrain", code=3)
    (tmp_path / "dal.toml").write_text(config.replace('time = "flare"', 'time = "flare", complete = false'))
    assert run(tmp_path, "retrain", "--accept", "--json")["refit"]["release"] == 2


@pytest.mark.parametrize("table", ["events", "cohort"])
@pytest.mark.parametrize("years", [(1,), (3, 9)])
def test_mistyped_dates_do_not_move_the_end_of_the_extract(tmp_path, table, years):
    rng, days = np.random.default_rng(0), pl.date_range(date(2012, 1, 1), date(2013, 12, 31), eager=True)
    cohort = pl.DataFrame({"prediction_time": days, "label": rng.integers(2, size=len(days))})
    cohort = cohort.with_row_index("subject_id")
    tables = {
        "cohort": cohort,
        "events": cohort.select("subject_id", time="prediction_time", crp=rng.random(len(days))),
    }
    (tmp_path / "dal.toml").write_text(
        '[task]\nhorizon = "365d"\n[cohort]\npath = "cohort.csv"\n'
        '[[events]]\npath = "events.csv"\ncolumns = ["crp"]'
    )
    time = tables[table].to_series(1).scatter(range(-len(years), 0), [date(2014 + by, 1, 1) for by in years])
    for name, rows in (tables | {table: tables[table].with_columns(time)}).items():
        rows.write_csv(tmp_path / f"{name}.csv")
    assert Study.open(tmp_path).check().counts.labelled in range(366 - len(years), 367)


def test_a_register_that_lags_ends_follow_up_where_it_ends(tmp_path):
    simulate(tmp_path, Design(recorded="register"))
    edit_file(tmp_path / "dal.toml", 'time = "flare"', 'time = "flare", complete = true')
    whole, flare = risk(tmp_path), pl.col("flare")
    edit_table(
        tmp_path / "visits.csv", lambda rows: rows.with_columns(pl.when(flare < "2012-06").then(flare))
    )
    assert risk(tmp_path) == pytest.approx(whole, abs=0.02)
    with_task(tmp_path, "as_of = 2017-01-01")
    assert risk(tmp_path) < whole - 0.04


def test_outcomes_within_an_offset_are_asked_about(tmp_path):
    subjects = simulate(tmp_path, Design(labels="given", recorded="register"))
    since = pl.int_ranges(0, pl.col("futime").clip(upper_bound=900).cast(int), 30)
    stays = subjects.with_columns(since=since).explode("since").with_columns(visit=day(pl.col("since")))
    label = ((pl.col("ending") == 1) & (pl.col("futime") <= 1130)).cast(int)
    stays.select("id", "visit", "age", "marker", label=label, left=day(pl.col("futime"))).write_csv(
        tmp_path / "visits.csv"
    )
    for old, new in (
        ('outcome = "survival"', "as_of = 2020-01-01"),
        ('followup = "followup"', ""),
        ('pick = "first"', 'offset = "400d"'),
    ):
        edit_file(tmp_path / "dal.toml", old, new)
    asked(tmp_path, "until = false", 'until = "COLUMN"')
    edit_file(tmp_path / "dal.toml", '"400d"', '"400d", until = false')
    assert Study.open(tmp_path).check().counts.labelled == 2500
    edit_file(tmp_path / "dal.toml", "false", '"left"')
    cases, controls = Study.open(tmp_path).check().labels.values()
    assert cases / (cases + controls) == near(subjects.filter(pl.col("futime") > 400))


@pytest.mark.parametrize("layout", ["dates", "flags", "status", "numbers", "derived flags"])
def test_deaths_beside_the_outcome_are_asked_about_in_any_layout(tmp_path, layout):
    subjects, dead = people(Design("competing", subjects=800)), pl.col("ending") == 2
    given = 'label = "flare"\nfollowup = "futime"'
    columns, keys = {
        "dates": ({"death_date": pl.when(dead).then("end")}, given),
        "flags": ({"died": dead}, given),
        "status": (
            {"state": pl.col("ending").replace_strict({0: "well", 1: "flare", 2: "Dead"})},
            'outcome = { time = "end", where = { state = "flare" } }',
        ),
        "numbers": ({"status": "ending"}, 'outcome = { time = "end", where = { status = "1" } }'),
        "derived flags": (
            {"died": dead.cast(int), "on": pl.when(ending=1).then("end")},
            'outcome = { time = "on" }\nend = { time = "end" }',
        ),
    }[layout]
    subjects.with_columns(end=day(pl.col("futime"))).select(
        "age",
        "end",
        "futime",
        subject_id="id",
        prediction_time=day(0),
        flare=pl.col("ending") == 1,
        **columns,
    ).write_csv(tmp_path / "cohort.csv")
    task = '[task]\noutcome = "survival"\nhorizon = "4y"'
    (tmp_path / "dal.toml").write_text(f'{task}\n[cohort]\npath = "cohort.csv"\nstatic = ["age"]\n{keys}')
    message = asked(tmp_path, "competing event", "competing = []")
    with_task(tmp_path, "competing = []")
    assert f"{risk(tmp_path):.1%}" in message


def test_a_second_record_of_an_outcome_that_is_death_is_not_asked_about(tmp_path):
    subjects = simulate(tmp_path, Design(subjects=600))
    earlier = pl.col("flare").str.to_date() - timedelta(1)
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns(died_in_hospital=earlier))
    assert risk(tmp_path) == pytest.approx(subjects["truth"].mean(), abs=0.06)


@pytest.mark.parametrize("between", [180, 365])
@pytest.mark.parametrize("after", ["visits stop", "visits go on"])
def test_outcomes_between_rare_visits_do_not_inflate_the_risk(tmp_path, between, after):
    subjects = people(Design(subjects=20_000))
    in_care = pl.col("futime")
    if after == "visits go on":  # dropping out has no memory
        more = np.random.default_rng(1).exponential(1100, subjects.height)
        in_care = (in_care + more * (subjects["ending"] == 1).to_numpy()).clip(0, EXTRACT - pl.col("entry"))
    visits = subjects.with_columns(since=pl.int_ranges(0, in_care.cast(int), between)).explode("since")
    flare = pl.when(ending=1).then(day(pl.col("futime")))
    simulate(tmp_path, Design(subjects=10))
    visits.select("id", "age", "marker", visit=day(pl.col("since")), flare=flare).write_csv(
        tmp_path / "visits.csv"
    )
    edit_file(tmp_path / "dal.toml", '"flare"', '"flare", complete = false')
    assert risk(tmp_path) == pytest.approx(subjects["truth"].mean(), abs=0.015)


def test_a_cap_that_varies_by_a_day_is_not_follow_up_from_entry(tmp_path):
    subjects = simulate(tmp_path, Design(labels="given", pick="each"))
    left = pl.col("followup") - pl.int_range(pl.len()).over("id") * 120
    cap = 730 + pl.col("id").str.ends_with("1").cast(int)
    capped = {"followup": left.clip(upper_bound=cap), "label": pl.when(left > cap).then(0).otherwise("label")}
    edit_table(tmp_path / "visits.csv", lambda rows: rows.with_columns(**capped))
    rows = pl.read_csv(tmp_path / "visits.csv").filter("counted")
    assert Study.open(tmp_path).check().counts.labelled == rows.height
    assert risk(tmp_path) == near(subjects)
