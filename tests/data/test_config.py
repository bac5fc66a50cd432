import re
from pathlib import Path

import pytest

from doctoragents_local.data.config import Config, Task, load_config
from doctoragents_local.errors import InputError

BASE = '[cohort]\npath = "c.csv"\n[[events]]\npath = "e.csv"\ncode = "code"\n'


def load(folder, text):
    (folder / "dal.toml").write_text(text)
    return load_config(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + 'availble = "x"', 'events #1: unknown key "availble". Did you mean "available"'),
        (BASE + "[taks]", 'Did you mean "task"'),
        (BASE + 'gap = "5m"', "not a duration"),
        (BASE + "gap = 5", "not a duration"),
        (BASE + 'columns = ["a"]', "either columns"),
        (BASE + 'encoding = "hex"', "unknown encoding"),
        (BASE + '[task]\noutcome = "survival"', "needs a horizon"),
        (BASE + "[task]\nprevalence = 4", "less than 1"),
        (BASE + '[task]\ntimezone = "Europe/Berln"', "Europe/Berlin"),
        (BASE + '[holdout]\nby = "site"', "needs  sites"),
        (BASE.replace("[[events]]", "[events]"), "double brackets"),
        ('[cohort]\npath = "c.csv"\nstatic = ["Label"]', "cannot be a feature"),
        ('[cohort]\npath = "c.csv"\n[[events]]\npath = "c.csv"\ncolumns = ["label"]', "is the outcome"),
        ('[cohort]\npath = "c.csv"', "nothing to predict from"),
        ("[task]", "cohort: this is required"),
        ("[task", "cannot be read as TOML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text)


def test_a_folder_that_is_no_study(tmp_path):
    with pytest.raises(InputError, match=r"no dal\.toml"):
        load_config(tmp_path)


def test_durations_are_in_the_unit_of_the_study():
    assert Task().span("48h") == 2
    assert Task(time_unit="hours", horizon="2 days").horizon_span == 48
    assert Task().span("5y") == Task().span("60mo") == 1826.25


def test_a_release_keeps_its_meaning_and_takes_the_new_spelling(tmp_path):
    frozen = Config.model_validate_json(load(tmp_path, BASE + 'gap = "1d"').model_dump_json())
    moved = BASE.replace("e.csv", "new.csv").replace('"c.csv"', '"c.csv"\nstatic = ["age"]')
    merged = frozen.spelled_like(load(tmp_path, 'data = "in"\n' + moved + 'decimal = ","'))
    (table,) = merged.events
    assert (merged.data, table.path, table.decimal) == ("in", "new.csv", ",")
    assert (table.gap, merged.cohort.static) == ("1d", ())


def test_tables_with_the_same_columns_are_not_confused(tmp_path):
    second = '[[events]]\npath = "f.csv"\ncode = "code"\n'
    frozen = load(tmp_path, BASE + second)
    merged = frozen.spelled_like(load(tmp_path, BASE.replace("e.csv", "f.csv") + 'decimal = ","'))
    assert [(table.path, table.decimal) for table in merged.events] == [("e.csv", None), ("f.csv", ",")]


def test_the_manual_has_a_valid_example_and_every_key(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "study.md").read_text()
    assert load(tmp_path, re.search(r"```toml\n(.*?)```", manual, re.S)[1]).events
    schema = Config.model_json_schema()
    sections = ("Task", "Cohort", "Events", "Dictionary", "Llm", "Variables", "ModelKeys", "Holdout")
    keys = {key for name in sections for key in schema["$defs"][name]["properties"]}
    assert [key for key in keys if f"`{key}`" not in manual] == []
