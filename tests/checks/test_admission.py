"""`predict` on synthetic extracts that are broken as a whole, odd in a row, or merely unusual."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest

from doctoragents_local import HeldBack, InputError, Study
from doctoragents_local.checks.admission import TrainingReference, admit
from doctoragents_local.checks.reference import ReferenceStats
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.samples import build_samples
from tests.checks.extracts import read, reference_stats, where
from tests.support import ONE_MODEL, dal_here, edit_file, edit_table, write_study

ID, VALUE, AGE = pl.col("subject_id"), pl.col("value"), pl.col("age")
V0, FIRST = pl.col("code") == "v0", ID == "01000"
TABLES = ("cohort.csv", "events.csv", "flags.csv")
FLAGS = '[[events]]\npath = "flags.csv"\ncode = "code"\n'


def write(folder, subjects, seed):
    """IDs start with a zero, values have a unit, and a third of the subjects have a diagnosis."""
    write_study(folder, subjects=subjects, seed=seed, more=f'unit = "unit"\n{FLAGS}{ONE_MODEL}')
    ids = ID.str.replace("P0", f"0{seed}")
    cohort = pl.read_csv(folder / "cohort.csv").with_columns(ids)
    events = pl.read_csv(folder / "events.csv").with_columns(ids, unit=pl.lit("mg"))
    flags = cohort[::3].select(ID, time=1, code=pl.lit("E11"))
    tables = dict(zip(TABLES, (cohort, events, flags), strict=True))
    for name, table in tables.items():
        table.write_csv(folder / name)
    return tables


@pytest.fixture(scope="module", params=["current", "older"])
def admitted(request, tmp_path_factory):
    """Checks frames as `predict` does. An older release's statistics lack every field that has a default."""
    write(folder := tmp_path_factory.mktemp("training"), 400, seed=0)
    inputs = read(folder)
    stats, profile = reference_stats(inputs), inputs.profile
    if request.param == "older":
        fields = stats.model_dump(exclude={"events", "baseline", "salt", "trained"})
        for each in fields["variables"]:
            del each["usable"], each["least"], each["most"]
        stats = ReferenceStats(**fields)
    reference = TrainingReference(stats, profile, {each.name for each in profile.variables})

    def check(frames, accept=False):
        extract = read_extract(inputs.extract.config, folder, labelled=False, frames=frames)
        samples = build_samples(extract, elsewhere=True)
        found, order = admit(reference, extract, samples, accept=accept), samples.cohort["row"].arg_sort()
        return replace(found, blank=found.blank[order], notes=found.notes[order])

    return check


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("trained"), 400, seed=0)
    with Study.open(folder) as opened:
        opened.optimize(backend="none", steps=0)
        yield opened


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    tables = write(tmp_path_factory.mktemp("new"), 200, seed=1)
    return lambda **changes: {
        name: changes.get(name.removesuffix(".csv"), pl.DataFrame.clone)(table)
        for name, table in tables.items()
    }


def unpadded(rows=True):
    return where(rows, subject_id=ID.str.strip_chars_start("0"))


BROKEN = {
    "another unit": ({"events": where(V0, value=VALUE * 88.4)}, '"v0" is 8'),
    "a near unit": ({"events": where(V0, value=VALUE * 0.62)}, '"v0" is 0.6'),
    "one site's unit": ({"events": where(V0 & (ID < "01040"), value=VALUE * 4)}, '"v0" is far outside'),
    "a unit that says so": ({"events": where(V0, unit=pl.lit("umol"))}, '"v0" is in a unit'),
    "age in months": ({"cohort": where(True, age=AGE * 12)}, '"age" is 1'),
    "age unknown": ({"cohort": where(True, age=999)}, '"age" is gone'),
    "sex recoded": ({"cohort": where(pl.col("sex") == "F", sex=pl.lit("2"))}, '"sex" is gone'),
    "a test renamed": ({"events": where(V0, code=pl.lit("w"))}, '"v0" is gone'),
    "a diagnosis renamed": ({"flags": where(True, code=pl.lit("E11.9"))}, '"E11" is gone'),
    "values blank": ({"events": where(V0, value=None)}, '"v0" is gone'),
    "times blank": ({"flags": where(True, time=None)}, '"E11" is gone'),
    "cut short": ({"events": lambda table: table.head(table.height // 2)}, "100 of 200"),
    "a table's zeros": ({"flags": unpadded()}, "leading zeros"),
    "the cohort's zeros": ({"cohort": unpadded(ID < "01010")}, "leading zeros"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_extract_stops_unless_accepted(admitted, new, fault):
    change, reason = BROKEN[fault]
    with pytest.raises(HeldBack, match=reason):
        admitted(new(**change))
    accepted = admitted(new(**change), accept=True)
    assert reason in " ".join(accepted.warnings)
    assert not accepted.blank.any()


LATEST = pl.col("time") == pl.col("time").filter(pl.col("time") <= 48).max().over(ID, "code")
ODD = {
    "age in months": ({"cohort": where(FIRST, age=AGE * 12)}, '"age" is far outside'),
    "another unit": ({"events": where(FIRST & V0, value=VALUE * 88.4)}, '"v0" is far outside'),
    "a smaller unit": ({"events": where(FIRST & V0, value=VALUE / 18)}, '"v0" is far outside'),
    "the latest reading": ({"events": where(FIRST & V0 & LATEST, value=VALUE * 5)}, '"v0" is far outside'),
    "a unit that says so": ({"events": where(FIRST & V0, unit=pl.lit("umol"))}, '"v0" is in a unit'),
    "a test renamed": ({"events": where(FIRST & V0, code=pl.lit("w"))}, '"v0" is missing'),
    "zeros": ({"flags": unpadded(FIRST)}, "leading zeros"),
}


@pytest.mark.parametrize("fault", ODD)
def test_an_odd_row_is_blank_alone_and_among_others(admitted, new, fault):
    change, reason = ODD[fault]
    data = new(**change)
    result = admitted(data, accept=True)
    assert result.blank.arg_true().to_list() == [0]
    assert reason in result.notes[0] and result.notes.count() == 1
    assert "1 of 200 rows have no prediction" in result.warnings[0]
    data["cohort.csv"] = data["cohort.csv"].head(1)
    assert admitted(data).blank[0] and not admitted(data, accept=True).blank[0]


def test_a_few_patients_with_an_empty_table_are_blank(admitted, new):
    result = admitted(new(cohort=lambda table: table.head(2), events=pl.DataFrame.clear))
    assert result.blank.all() and "table empty" in result.notes[0]


SOUND = {
    "the oldest": {"cohort": lambda table: table.filter(AGE > 82)},
    "the youngest": {"cohort": lambda table: table.filter(AGE < 26)},
    "women": {"cohort": lambda table: table.filter(sex="F")},
    "no diabetes": {"cohort": lambda table: table[1::3].head(20)},
    "a sicker ward": {"events": where(V0, value=VALUE + 12)},
    "one very ill": {"cohort": where(FIRST, age=104), "events": where(FIRST & V0, value=95)},
    "a lone slip": {"events": where(FIRST & V0 & LATEST, value=7000400)},
    "one age unknown": {"cohort": where(FIRST, age=999)},
    "one without events": {"events": lambda table: table.remove(FIRST)},
}


@pytest.mark.parametrize("group", SOUND)
def test_unusual_patients_are_predicted(admitted, new, group):
    result = admitted(new(**SOUND[group]))
    assert (result.blank.sum(), result.notes.count()) == (0, 0)


def test_an_accepted_extract_is_predicted_with_a_warning(trained, new):
    accepted = trained.predictions(new(**BROKEN["a test renamed"][0]), accept=True)
    assert '"v0" is gone' in accepted.warnings[0]
    assert accepted.table["prediction"].count() == 200


def test_the_command_writes_nothing_and_ignore_settles_it(trained, new, tmp_path):
    folder, output = shutil.copytree(trained.folder, tmp_path / "study", symlinks=True), tmp_path / "out.csv"
    for name, table in new(**BROKEN["another unit"][0]).items():
        table.write_csv(folder / name)
    assert "--accept" in dal_here(folder, "predict", "-o", output, code=3).stderr
    assert not output.exists()
    edit_file(folder / "dal.toml", "[cohort]", '[retrain]\nignore = ["v0"]\n[cohort]')
    dal_here(folder, "predict", "-o", output)
    assert pl.read_csv(output)["prediction"].count() == 200


def test_evaluate_says_first_that_the_extract_is_broken(trained, new):
    assert "LOOKS BROKEN" in trained.evaluate(new(**BROKEN["a near unit"][0])).warnings[0]


def test_a_blank_row_has_no_reasons(trained, new):
    table = trained.predictions(new(**ODD["age in months"][0]), explain=True).table
    assert table.columns[2:5] == ["prediction", "note", "scale"]
    filled = [name for name, value in table.row(0, named=True).items() if value is not None]
    assert filled == ["subject_id", "prediction_time", "note"]
    assert table["reason_1"].count() == 199


def test_rows_that_were_trained_on_are_marked_and_the_release_holds_no_id(trained):
    cohort = pl.read_csv(trained.folder / "cohort.csv", infer_schema=False).head(2)
    later = cohort.with_columns(prediction_time=pl.lit("49"))
    table = trained.predictions({"cohort.csv": pl.concat([later, cohort])}).table
    assert table["note"].str.contains("trained on").to_list() == [None, None, True, True]
    assert table["prediction"].count() == 4
    hashes = json.loads((trained.folder / "releases/0001/intake.json").read_text())["trained"]
    assert len(set(hashes)) == 400 and {len(each) for each in hashes} == {16}


def test_rows_that_the_cohort_rules_out_are_blank_in_every_form_and_are_not_judged(tmp_path):
    folder = write_study(tmp_path / "study", subjects=150)
    edit_file(folder / "dal.toml", 'time_unit = "hours"', "")
    for name, column in (("cohort.csv", "prediction_time"), ("events.csv", "time")):
        dated = pl.datetime(2020, 1, 1) + pl.duration(minutes=(pl.col(column) * 60).cast(int))
        changes = dated.alias(column), ID.str.replace("P", "1").cast(int)
        edit_table(folder / name, lambda table, changes=changes: table.with_columns(changes))
    cohort = pl.read_csv(folder / "cohort.csv")
    future = where(ID < 10060, prediction_time=pl.lit("2200-01-03T00:00:00.000000"), age=AGE * 12)
    with Study.open(folder) as opened:
        opened.optimize(backend="none", steps=0)
        table = opened.predictions({"cohort.csv": future(cohort)}).table
        meds = opened.predictions({"cohort.csv": future(cohort)}, format="meds")
    assert table["prediction"].is_null().to_list() == [True] * 60 + [False] * 90
    assert not table["note"].has_nulls()
    assert meds.table["boolean_value"].to_list() == (cohort["label"][60:] == 1).to_list()
    assert "60 rows were left out" in meds.warnings[-1]


@pytest.mark.parametrize("name", ["cohort.csv", "flags.csv"])
def test_lost_zeros_stop_training(tmp_path, name):
    unpadded(ID >= "00300")(write(tmp_path, 400, seed=0)[name]).write_csv(tmp_path / name)
    with pytest.raises(InputError, match="leading zeros"):
        Study.open(tmp_path).optimize(backend="none", steps=0)


def test_the_check_imports_nothing_slow():
    source = "import sys, doctoragents_local.checks.admission; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True)
    assert not {"duckdb", "scipy", "sklearn"} & set(modules.stdout.split())
