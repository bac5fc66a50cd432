"""All data here is synthetic, but for the tests that take `real_data`."""

import tomllib
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from doctoragents_local import InputError, Study
from doctoragents_local.data.config import load_config
from doctoragents_local.drafting.writing import Page
from tests.support import ONE_MODEL, dal_here, dal_json, edit_file


def registry(patients=105, variables=8, visits=4):
    """A row a visit, with the label and the prediction time repeated. The last visit is after it."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(patients):
        start, level = date(2020, 1, 1) + timedelta(patient), rng.normal(size=variables)
        fixed = {
            "Patient ID": f"R{patient:03d}",
            "Index date": start + timedelta(30 * visits - 45),
            "Age": int(rng.integers(20, 80)),
            "Sex": "FM"[patient % 2],
            "Seropositive": int(rng.integers(2)),
            "Flare within 1y": ["No", "Yes"][int(level[0] + rng.normal(0, 0.8) > 0.3)],
        }
        for visit in range(visits):
            values = (10 + level + rng.normal(0, 0.3, variables)).round(2)
            measured = {f"marker {at}": value for at, value in enumerate(values)}
            rows.append(fixed | {"Visit date": start + timedelta(30 * visit)} | measured)
    return pl.DataFrame(rows)


def drafted(folder, **tables):
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    draft = Study.init([f"{name}.csv" for name in tables], folder)
    return draft, tomllib.loads(draft.path.read_text())


def features(folder):
    config = load_config(folder)
    return {*config.cohort.static, *(name for t in config.events for name in (*t.columns, t.value, t.text))}


@pytest.fixture
def predicted(tmp_path):
    def run():
        with (tmp_path / "dal.toml").open("a") as file:
            file.write(ONE_MODEL)
        with Study.open(tmp_path) as study:
            return study.optimize(backend="none", steps=0), study.predictions().table

    return run


def test_a_registry_in_one_sheet_goes_from_init_to_predictions(tmp_path, predicted):
    registry().write_excel(tmp_path / "registry.xlsx")
    assert dal_json(tmp_path, "init", "registry.xlsx")["questions"] == []
    assert len(features(tmp_path) - {None}) == 10
    edit_file(tmp_path / "dal.toml", '# "Seropositive"', '"Seropositive"')
    assert "Seropositive" in features(tmp_path)
    result, table = predicted()
    assert result.estimate.subjects == 105 and result.estimate.value > 0.6
    assert table.height == 420 and table["prediction"].is_between(0, 1).all()


def test_a_sheet_of_over_a_thousand_columns_is_drafted(tmp_path):
    drafted(tmp_path, registry=registry(patients=6, variables=1010))
    assert len(features(tmp_path) - {None}) == 1012


def test_outcomes_are_left_out_by_their_data_whatever_their_names(tmp_path):
    visit, case = pl.int_range(pl.len()).over("Patient ID"), pl.col("Flare within 1y") == "Yes"
    table = registry(variables=2).with_columns(
        a=case.cast(int),  # copied onto each row
        b=(case & (visit > 1)).cast(int),  # switches on
        c=pl.when(visit == 3).then(case.cast(int)),  # on the last row
        d=500 - 30 * visit + pl.col("Age"),  # counts down
        e=pl.int_range(pl.len()) + 7000,  # a row's number
        f=pl.when(pl.int_range(pl.len()) % 3 > 0).then(case.cast(int)),  # copied, with gaps
        age_at_death=pl.col("Age") + 1,
    )
    drafted(tmp_path, registry=table)
    assert features(tmp_path) - {None} == {"Age", "Sex", "marker 0", "marker 1"}


@pytest.mark.parametrize(
    ("change", "asked", "answer"),
    [
        ({"died": pl.col("Seropositive")}, "Which column is the label", '# label = "died"'),
        ({"Flare within 1y": pl.col("Sex")}, "Which label is the event", '# positive = "f"'),
        ({"Index date": 75, "Visit date": pl.int_range(pl.len()) % 4 * 30}, "unknown unit", "# time_unit"),
    ],
)
def test_what_cannot_be_known_is_asked_and_does_not_run(tmp_path, change, asked, answer):
    draft, _ = drafted(tmp_path, registry=registry(variables=2).with_columns(**change))
    assert len(draft.questions) == 1 and asked in draft.questions[0]
    with pytest.raises(InputError):
        Study.open(tmp_path).check()
    edit_file(draft.path, answer, answer[2:])
    assert Study.open(tmp_path).check().counts.labelled == 105


@pytest.mark.parametrize(
    ("columns", "outcome"),
    [
        ({"label": pl.col("marker 0")}, "regression"),
        ({"label": pl.format("grade {}", pl.col("Age") // 20)}, "multiclass"),
        ({"died": pl.col("Seropositive"), "followup_days": pl.col("Age") * 9}, "survival"),
        ({"status": pl.col("Seropositive"), "time": pl.col("Age") * 9}, "survival"),
        ({"OS_STATUS": pl.col("Seropositive"), "OS_MONTHS": pl.col("Age")}, "survival"),
    ],
)
def test_the_outcome_type_follows_from_the_label(tmp_path, columns, outcome):
    table = registry(variables=1, visits=1).drop("Flare within 1y").with_columns(**columns)
    draft, written = drafted(tmp_path, cohort=table)
    assert written["task"]["outcome"] == outcome
    assert any("horizon" in question for question in draft.questions) == (outcome == "survival")


def test_a_label_for_each_visit_is_predicted_at_each_visit(tmp_path):
    table = registry(variables=2).drop("Index date", "Flare within 1y")
    _, written = drafted(tmp_path, visits=table.with_columns(label=pl.col("marker 0") > 10))
    assert written["cohort"]["time"] == "Visit date"


def test_long_tables_notes_and_dictionaries_in_one_workbook(tmp_path):
    wide = registry(variables=3)
    labs = wide.unpivot(pl.selectors.starts_with("marker"), index=["Patient ID", "Visit date"])
    note = pl.format("A synthetic note, long enough to be taken for prose, that says {}.", "marker 0")
    sheets = {
        "labs": labs.select(
            mrn="Patient ID",
            drawn="Visit date",
            resulted="Visit date",
            test="variable",
            result="value",
            unit=pl.lit("mg"),
        ),
        "notes": wide.select("Patient ID", "Visit date", note=note),
        "tests": pl.DataFrame({"test": ["marker 0"], "description": ["CRP"]}),
        "patients": wide[:, :6].unique(),
    }
    with xlsxwriter.Workbook(tmp_path / "export.xlsx") as book:
        for name, table in sheets.items():
            table.write_excel(book, name)
        book.add_worksheet("blank")
    study = tmp_path / "new" / "study"
    assert not Study.init([tmp_path / "export.xlsx"], study).questions
    assert load_config(study).events[0].available == "resulted"
    found = {each.name: each for each in Study.open(study).check().variables}
    assert (found["marker 0"].description, found["marker 0"].unit, found["note"].kind) == (
        "CRP",
        "mg",
        "note",
    )


@given(st.text(st.characters(codec="utf-8") | st.sampled_from('"\\\n\r#]\x7f\u2028')))
def test_any_name_stays_a_name(name):
    page = Page()
    page.key("path", name)
    page.key("off", name, on=False)
    page.ask(name)
    page.names("columns", [name], {"Doubtful:": [name]})
    page.left_out({"dates": [name]})
    assert tomllib.loads("\n".join(page.lines)) == {"path": name, "columns": [name]}


def test_init_never_overwrites_and_bad_input_leaves_nothing(tmp_path):
    (tmp_path / "empty.csv").write_text("a,b\n")
    (tmp_path / "old.csv").write_bytes("id,label,Größe\n1,0,2\n".encode("cp1252"))
    for files, message in (
        ("absent.csv", "not a file"),
        ("empty.csv", "No file has"),
        ("old.csv", "--encoding"),
    ):
        with pytest.raises(InputError, match=message):
            Study.init([files], tmp_path)
    assert not (tmp_path / "dal.toml").exists()
    text = Study.init(["old.csv"], tmp_path, encoding="cp1252").path.read_text()
    assert "Größe" in text and 'encoding = "cp1252"' in text
    assert "never overwritten" in dal_here(tmp_path, "init", "empty.csv", code=2).stderr
    assert (tmp_path / "dal.toml").read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["icu_mortality", "sepsis", "pbc", "nafld"])
def test_real_studies_need_at_most_one_edited_line(real_data, tmp_path, name):
    source = real_data / "studies" / name
    draft = Study.init([file for file in source.iterdir() if file.name != "dal.toml"], tmp_path)
    if draft.questions:
        edit_file(draft.path, "# time_unit", "time_unit")
    assert features(tmp_path) <= features(source)
    ours, theirs = (Study.open(folder).check() for folder in (tmp_path, source))
    assert (ours.labels, ours.counts.events, ours.leaks) == (theirs.labels, theirs.counts.events, [])


def test_a_row_a_patient_without_any_time_goes_from_init_to_predictions(tmp_path, predicted):
    registry(visits=1).drop("Index date", "Visit date").write_excel(tmp_path / "registry.xlsx")
    draft = Study.init(["registry.xlsx"], tmp_path)
    assert not draft.questions and "9 column(s) are commented out" in draft.guesses[-1]
    edit_file(draft.path, '# "Seropositive"', '"Seropositive"')
    result, table = predicted()
    assert len(features(tmp_path)) == 11 and table.height == 105 and result.estimate.value > 0.55


def test_without_a_prediction_time_the_first_visit_is_taken(tmp_path):
    draft, _ = drafted(tmp_path, registry=registry(variables=2).drop("Index date"))
    assert any('first "Visit date"' in guess for guess in draft.guesses)
    assert Study.open(tmp_path).check().counts.events == 105 * 2
    edit_file(draft.path, "# offset", "offset")
    assert Study.open(tmp_path).check().counts.events == 105 * 2 * 4


@pytest.mark.parametrize("recorded", ["at a visit", "as a date"])
def test_a_label_is_derived_from_the_outcomes_record(tmp_path, recorded):
    table, case = registry(variables=2), pl.col("Flare within 1y") == "Yes"
    second = pl.col("Visit date").get(1).over("Patient ID")
    outcome = (
        {
            "flare": pl.when(case & (pl.col("Visit date") == second))
            .then(pl.lit("Yes"))
            .otherwise(pl.lit("no"))
        }
        if recorded == "at a visit"
        else {"death_date": pl.when(case).then(second), "last_seen": pl.col("Index date")}
    )
    draft, _ = drafted(tmp_path, registry=table.with_columns(**outcome).drop("Index date", "Flare within 1y"))
    assert len(draft.questions) == 1
    edit_file(draft.path, '# horizon = "1y"', 'horizon = "60d"')
    found = Study.open(tmp_path).check()
    assert found.labels["have the event by the horizon"] == table.filter(case).height / 4
    assert {each.name for each in found.variables} == {"Age", "Sex", "marker 0", "marker 1"}


def test_the_real_sheet_needs_only_an_offset(real_data, tmp_path):
    draft = Study.init((real_data / "formats" / "excel_covid").glob("*.xlsx"), tmp_path)
    with pytest.raises(InputError, match="offset"):
        Study.open(tmp_path).check()
    edit_file(draft.path, 'offset = "?"', 'offset = "24h"')
    found = Study.open(tmp_path).check()
    gone = found.tables[next(iter(found.tables))].left_out["had the outcome or left by the prediction time"]
    assert found.counts.subjects + gone == 375 and 0 < gone < 40
    assert not any(leak.likely for leak in found.leaks)
    assert not features(tmp_path) & {"outcome", "Discharge time"}


def test_a_row_a_prediction_is_not_taken_for_a_visit(tmp_path):
    table = (
        registry(variables=1).drop("Index date", "Flare within 1y").rename({"Visit date": "prediction_time"})
    )
    drafted(tmp_path, cohort=table.with_columns(label=pl.col("marker 0") > 10, aki=pl.col("marker 0") > 11))
    assert features(tmp_path) == {"Age", "Sex"}


def test_a_stays_outcome_and_summary_are_not_dated_at_its_admission(tmp_path):
    stays = registry(variables=1).select(
        "Patient ID",
        admitted="Visit date",
        discharged=pl.col("Visit date") + timedelta(5),
        died=(pl.col("marker 0") > 10.5).cast(int),
        peak_lactate="marker 0",
    )
    draft, written = drafted(tmp_path, stays=stays)
    assert not draft.questions and (written["cohort"]["label"], written["cohort"]["time"]) == (
        "died",
        "admitted",
    )
    found = Study.open(tmp_path).check()
    assert (found.counts.labelled, found.left_out["samples without events"]) == (420, 105)


def test_a_second_label_for_each_visit_is_no_feature(tmp_path):
    table = registry(variables=2).drop("Index date", "Flare within 1y")
    drafted(tmp_path, visits=table.with_columns(label=pl.col("marker 0") > 10, aki=pl.col("marker 1") > 10))
    assert features(tmp_path) - {None} == {"Age", "Sex", "marker 0", "marker 1"}


def test_tables_in_different_units_are_converted(tmp_path):
    table = registry(variables=1).with_columns(day=pl.int_range(pl.len()) % 4)
    cohort = table.select("Patient ID", prediction_hours=36, label="Flare within 1y").unique()
    draft, _ = drafted(tmp_path, cohort=cohort, labs=table.select("Patient ID", "day", "marker 0"))
    found = Study.open(tmp_path).check()
    assert not draft.questions and found.counts.events == 105 * 2
    assert '"day" is read in days, as its name says, and converted to hours.' in found.warnings


@pytest.mark.parametrize(
    ("name", "text"), [("Patient.ndjson", "{}"), ("PERSON.csv", "person_id,gender_concept_id\n1,8507")]
)
def test_standards_are_sent_to_their_recipes(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"formats\.md"):
        Study.init([name], tmp_path)


@pytest.mark.parametrize("span", ["dtime", "stime", "obs_time"])
def test_a_column_that_may_be_follow_up_is_asked_about_and_stands_apart(tmp_path, span):
    table = registry(variables=1, visits=1).select("Patient ID", "Age", "marker 0", death="Seropositive")
    draft, _ = drafted(tmp_path, cohort=table.with_columns((pl.col("Age") * 9).alias(span)))
    assert any(span in guess and "survival" in guess for guess in draft.guesses)
    text = draft.path.read_text()
    assert f'  # "{span}",\n' in text
    edit_file(draft.path, "# index = ", "index = ")
    assert load_config(tmp_path).cohort.index.offset == "90d"
