"""Specs can say each feature that the DoctorAgents paper found, and give the right number."""

import ast
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from doctoragents_local.data.profile import build_profile
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.render import feature_edit
from doctoragents_local.pipeline.source import SourceError, docstring
from doctoragents_local.pipeline.specs import Feature
from doctoragents_local.pipeline.start import starting_pipeline

AWKWARD = "^a\"b'); {import os} \\ .*$"
RECORD = [
    *[("hr", hour, value) for hour, value in [(0, 80), (20, 100), (30, 130), (44, 90), (46, 94), (49, 999)]],
    *[("spo2", hour, value) for hour, value in [(10, 90), (31, 96), (40, 92), (47, 88)]],
    *[("fio2", hour, value) for hour, value in [(30, 0.4), (45, 0.8), (47.5, 1.0)]],
    *[("crp", hour, value) for hour, value in [(0, 1), (1, 2), (10, 11)]],
    ("lactate", 5, 2),
    ("urine", 3, "cloudy"),
    ("urine", 9, "clear"),
    (AWKWARD, 1, 7),
]


@pytest.fixture(scope="module")
def samples(samples_of):
    events = [(f"s{i}", hour, code, value) for i in range(20) for code, hour, value in RECORD]
    return samples_of(events, [(f"s{i}", 48, 0, 60, "FM"[i % 2]) for i in range(21)])


def rendered(samples, feature):
    features = [TypeAdapter(Feature).validate_python(feature)]
    return Pipeline(features="", model="").edited(feature_edit("f", "Why.", features, build_profile(samples)))


def summary(variable, statistic, **more):
    return {"kind": "summary", "variable": variable, "statistic": statistic, **more}


def rule(variable, statistic, side, threshold, points):
    return {
        "variable": variable,
        "statistic": statistic,
        "side": side,
        "threshold": threshold,
        "points": points,
    }


PAIRED = {"kind": "paired", "variable": "spo2", "operator": "ratio", "other": "fio2", "apart": 2}
BEYOND = {"kind": "beyond", "variable": "hr", "side": "above", "threshold": 95}
RULES = [
    rule("hr", "max", "above", 120, 2),
    rule("age", "last", "above", 50, 1),
    rule("crp", "min", "below", 0, 4),
]
AGE, HR = {"variable": "age", "statistic": "last"}, {"variable": "hr", "statistic": "last"}


@pytest.mark.parametrize(
    ("feature", "expected", "without_events"),
    [
        (summary("hr", "last"), 94, None),
        (summary("hr", "worst"), 130, None),
        (summary("hr", "sd", within=4), math.sqrt(8), None),
        (summary("lactate", "sd"), None, None),
        (summary("hr", "mean", within=24), (130 + 90 + 94) / 3, None),
        (summary("hr", "mean", within=48, before=24), 90, None),
        (summary("hr", "change"), 14, None),
        (summary("hr", "change_per_time"), 14 / 46, None),
        (summary("hr", "slope", within=6), 2, None),
        (summary("crp", "slope"), 1, None),
        (summary("lactate", "slope"), None, None),
        (summary("hr", "count", cap=3), 3, 0),
        (summary("hr", "log_count"), math.log(6), 0),
        (summary("hr", "time_since_last"), 2, None),
        (summary(AWKWARD, "last"), 7, None),
        (PAIRED | {"statistic": "mean", "within": 24}, (96 / 0.4 + 88 / 0.8) / 2, None),
        (BEYOND | {"measure": "time"}, 24, None),
        (BEYOND | {"measure": "time", "before": 12}, 16, None),
        (BEYOND | {"measure": "share"}, 0.4, None),
        ({"kind": "category", "variable": "urine", "equals": "cloudy", "when": "ever"}, 1, None),
        ({"kind": "category", "variable": "urine", "equals": "cloudy", "when": "last"}, 0, None),
        ({"kind": "category", "variable": "sex", "equals": "F", "when": "last"}, 1, 1),
        ({"kind": "category", "variable": "hr", "equals": "130", "when": "ever"}, 1, None),
        ({"kind": "combination", "left": HR, "operator": "ratio", "right": AGE}, 94 / 60, None),
        ({"kind": "points", "rules": RULES}, 3, 1),
    ],
)
def test_value(runner, samples, feature, expected, without_events):
    pipeline = rendered(samples, feature)
    features = Features(runner, *build_profile(samples).prepare(samples))
    features.check(pipeline)
    values = dict(zip(samples.cohort["subject"], features.table(pipeline).to_series(), strict=True))
    assert (values["s0"], values["s20"]) == pytest.approx((expected, without_events))


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"kind": "combination", "left": HR, "operator": "ratio", "right": HR}, "against itself"),
        (PAIRED | {"other": "spo2", "statistic": "last"}, "against itself"),
        (BEYOND | {"measure": "time", "threshold": 1e6}, "no threshold"),
        (summary("urine", "mean"), "not a number"),
        (summary("hr", "mean", within=2, before=6), "No time is both"),
        (summary("pulse", "mean"), "no variable"),
    ],
)
def test_nonsense_is_refused(samples, feature, message):
    with pytest.raises(SourceError, match=message):
        rendered(samples, feature)


def test_the_starting_pipeline_keeps_awkward_codes_as_text(runner, samples):
    profile = build_profile(samples)
    pipeline = starting_pipeline(profile, "classifier", {"linear"})
    features = Features(runner, *profile.prepare(samples))
    features.check(pipeline)
    assert repr(AWKWARD) in pipeline.features
    assert any("import+os" in column for column in features.table(pipeline).columns)


@given(st.text(st.one_of(st.sampled_from("\"'\\\n\r\0"), st.characters())))
def test_no_text_breaks_out_of_a_docstring(text):
    [statement] = ast.parse(docstring(text)).body
    assert len(statement.value.value) == len(text)
