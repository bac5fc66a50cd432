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

FEATURE = TypeAdapter(Feature)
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


# A spec, its value for the patient of RECORD, and that for a patient without events.
VALUES = [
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
]


@pytest.fixture(scope="module")
def computed(runner, samples):
    """Each spec as a function of its own, in one pipeline, so that they share the sandbox's workers."""
    profile, pipeline = build_profile(samples), Pipeline(features="", model="")
    for at, (feature, *_) in enumerate(VALUES):
        pipeline = pipeline.edited(
            feature_edit(f"f{at}", "Why.", [FEATURE.validate_python(feature)], profile)
        )
    features = Features(runner, *profile.prepare(samples))
    features.check(pipeline)
    return features.parts(pipeline)


@pytest.mark.parametrize("at", range(len(VALUES)))
def test_value(samples, computed, at):
    feature, *expected = VALUES[at]
    values = dict(zip(samples.cohort["subject"], computed[f"f{at}"].to_series(), strict=True))
    assert [values["s0"], values["s20"]] == pytest.approx(expected), feature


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
        feature_edit("f", "Why.", [FEATURE.validate_python(feature)], build_profile(samples))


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
