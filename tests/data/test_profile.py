"""All values here are synthetic."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.data.samples import build_samples

CONFIG = Config.model_validate(
    {
        "task": {"time_unit": "days"},
        "cohort": {"path": "c", "static": ["s"]},
        "events": [{"path": "e", "code": "code", "value": "value", "unit": "unit"}],
    }
)


def samples_of(events, cohort=None, labelled=False):
    """Events are (subject, time, code, value, unit); cohort rows are (subject, time, label, s)."""
    cohort = cohort or [(subject, 10, 0, None) for subject in dict.fromkeys(row[0] for row in events)]

    def frame(rows, *names):
        cells = [[None if cell is None else str(cell) for cell in row] for row in rows]
        return pl.DataFrame(cells, schema=dict.fromkeys(names, pl.String), orient="row")

    frames = {
        "c": frame(cohort, "subject_id", "prediction_time", "label", "s"),
        "e": frame(events, "subject_id", "time", "code", "value", "unit"),
    }
    return build_samples(read_extract(CONFIG, None, labelled=labelled, frames=frames))


def readings(values, code="x", unit=None):
    return [(subject, 0, code, value, unit) for subject, value in enumerate(values)]


def around(median, spread, digits, n=200):
    return np.random.default_rng(0).lognormal(np.log(median), spread, n).round(digits).tolist()


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        ([16, 18], [7000400]),
        ([16, 18, 20, 14], [-1, 999]),
        (around(18, 0.2, 0), [7000400, -1, -1, 999, 999]),
        ([*around(7.4, 0.01, 2), 6.6], [735, 74.1, 0]),
        ([*around(0.8, 0.4, 1), 47], []),
        ([*around(30, 0.4, 0), 11000], []),
        ([*around(60, 1.2, 0, 2000), 999, 11000], []),
        ([*around(1.4, 0.3, 1), 29], []),
        ([*around(1.0, 0.15, 1), 15], []),
        ([*around(60, 0.15, 0), 99], []),
        ([0] * 500 + [1], []),
        ([0, 1] * 100, [-1, -9, 99]),
        ([-1, 0, 1] * 30, []),
        ([-6, -3, -2, -1, -1, -1, 0, 0, 1, 2, 4] * 9, [-999]),
        ([0.01] * 190 + [0.02, 0.03, 0.04, 0.05, 48], []),
        ([20] * 190 + [400_000, 900_000, 2_000_000], []),
        ([0] * 50 + around(100, 0.03, 0), []),
        ([999, 999], []),
    ],
)
def test_extremes_stay_and_slips_go(kept, dropped):
    samples = samples_of(readings(kept + dropped))
    profile = build_profile(samples)
    assert sorted(profile.prepare(samples)[0]["value"]) == sorted(kept)
    variable = profile.variables[1]
    assert (variable.implausible, variable.quantiles[0], variable.quantiles[-1]) == (
        len(dropped),
        min(kept),
        max(kept),
    )


def test_kinds():
    events = readings([1, 2, 3, "NEG", "neg", "NEG"], "titre") + readings([None] * 5, "stroke")
    events += readings(["mild", "Mild", "mild", "bad", "bad", "Jane Doe"], "grade")
    events += readings([f"letter {at}" for at in range(4)], "letter")
    profile = build_profile(samples_of(events))
    assert [(each.name, each.kind, each.categories) for each in profile.variables[1:]] == [
        ("grade", "category", ("mild", "bad")),
        ("titre", "number", ("NEG",)),
        ("stroke", "flag", ()),
        ("letter", "note", ()),
    ]
    assert Profile.model_validate_json(profile.model_dump_json()) == profile
    assert "Jane" not in profile.model_dump_json()


def test_two_units_are_two_variables():
    events = (
        readings([1.0, 1.1], "crea", "mg/dL")
        + readings([1.2], "crea", "MG/DL")
        + readings([90], "crea", "umol/L")
    )
    profile = build_profile(samples_of(events))
    later = samples_of(
        readings([80], "crea", "µmol/l") + readings([1], "crea", "mg/dl") + readings([9], "crea", "mg/L")
    )
    assert profile.prepare(later)[0].select("code", "value").rows() == [("crea", 1), ("crea [umol/L]", 80)]
    assert "1 events are in units that were not seen" in profile.surprises(later)[0]


def test_surprises_at_prediction():
    known = (
        readings(around(18, 0.2, 0, 30), "rr")
        + readings(["yes", "no"] * 15, "cough")
        + readings([1] * 30, "gone")
    )
    training = samples_of(known)
    profile = build_profile(training)
    assert profile.surprises(training) == []
    later = samples_of(
        readings([999, 20], "RR") + readings(["YES", "maybe"], "cough") + readings([1, 1], "new")
    )
    assert set(profile.prepare(later)[0].select("code", "value", "text").rows()) == {
        ("rr", 20, None),
        ("cough", None, "yes"),
        ("cough", None, "maybe"),
    }
    assert [(warning.split()[0], warning.split()[-1]) for warning in profile.surprises(later)] == [
        ("2", "new."),
        ("1", "cough."),
        ("1", "rr."),
        ("These", "gone."),
    ]


@pytest.mark.parametrize(
    ("training", "cell", "prepared"),
    [
        (["50", "61,5", "unknown"], ">89", 89.0),
        (["50", "61", "70"], "unknown", None),
        (["50", "61", "70", "-1"], "-1", None),
        (["E11", "E11", "250.10"], "250.10", "250.10"),
        (["007", "012", "100"], "100", "100"),
        (["1", "2", "3a"] * 2, "3a", "3a"),
        (["F", "F", "M"], None, None),
    ],
)
def test_training_fixes_what_a_static_column_is(training, cell, prepared):
    profile = build_profile(samples_of([], [(at, 10, 0, each) for at, each in enumerate(training)]))
    static = profile.prepare(samples_of([], [("new", 10, 0, cell)]))[1]
    assert static["s"].to_list() == [prepared]
    assert static["s"].dtype == (pl.Float64 if training[0] == "50" else pl.String)


def test_twenty_thousand_rare_codes_stay_long():
    samples = samples_of([(at % 2000, 0, f"c{at % 20_000}", None, None) for at in range(40_000)])
    profile = build_profile(samples)
    assert len(profile.variables) == 20_001
    assert profile.prepare(samples)[0].estimated_size("mb") < 5


def events_of(subjects, times):
    values = st.sampled_from([None, 1, 2.5, "1,5", -1, 7000400, "<1", "NEG", "neg"])
    parts = (
        st.sampled_from(subjects),
        times,
        st.sampled_from("xyXz"),
        values,
        st.sampled_from([None, "g", "mg"]),
    )
    return st.lists(st.tuples(*parts), max_size=12)


LEARNED = build_profile(
    samples_of(readings([1, 2, 3, "NEG", "NEG"], "x", "g") + readings([5], "x", "mg") + readings([1], "y"))
)


@given(
    own=events_of("a", st.integers(8, 10)),
    later=events_of("a", st.sampled_from([10.0001, 11, 99])),
    others=events_of("bc", st.integers(0, 20)),
    label=st.sampled_from([None, 0, 1]),
    data=st.data(),
)
def test_nothing_but_its_own_past_changes_a_sample(own, later, others, label, data):
    def prepared(events, cohort):
        samples = samples_of([("a", 0, "y", 1, None), *events], cohort, labelled=True)
        mine = samples.cohort.filter(subject="a", time=10)["sample"]
        return [frame.filter(sample=mine.item()).drop("sample").rows() for frame in LEARNED.prepare(samples)]

    cohort = [("a", 10, label, 5), ("a", 50, 1, 6), ("b", 10, 1, "word"), ("c", 15, 0, None)]
    shuffled = data.draw(st.permutations(own + later + others)), data.draw(st.permutations(cohort))
    assert prepared(*shuffled) == prepared(own, [("a", 10, 1, 5)])


@given(events=events_of("abc", st.integers(8, 10)), data=st.data())
def test_row_order_changes_neither_samples_nor_profile(events, data):
    cohort = [(subject, 10, 0, subject) for subject in "abc"]
    first = samples_of(events, cohort)
    second = samples_of(data.draw(st.permutations(events)), data.draw(st.permutations(cohort)))
    assert first.events.equals(second.events) and first.static.equals(second.static)
    assert build_profile(first) == build_profile(second)
