"""Every feature is described by whatever wrote it, also in pipelines stored without descriptions."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter

from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline.definitions import define
from doctoragents_local.pipeline.features import column_name, column_parts
from doctoragents_local.pipeline.pipeline import Edit, Pipeline, library
from doctoragents_local.pipeline.render import feature_edit
from doctoragents_local.pipeline.specs import Feature
from doctoragents_local.pipeline.start import starting_pipeline
from doctoragents_local.pipeline.worker import load
from doctoragents_local.release.releases import Releases

NUMBER = {
    "kind": "number",
    "coverage": 1,
    "per_sample": 9,
    "distinct": 9,
    "quantiles": tuple(range(0, 140, 20)),
}
WORDS = {"kind": "category", "coverage": 1, "per_sample": 1, "distinct": 3}
PROFILE = Profile(
    unit="hours",
    samples=100,
    span=48,
    ago_quantiles=(6, 24, 36),
    variables=[
        *(Variable(name=name, **NUMBER) for name in ("HR", "mean BP", "last")),
        Variable(name="age", static=True, description="Age at entry", unit="years", **NUMBER),
        Variable(name="rhythm", categories=("sinus", "atrial flutter", "paced"), **WORDS),
        Variable(name="ward", static=True, categories=("A", "B", "C"), **WORDS),
    ],
)
START = starting_pipeline(PROFILE, "classifier", ["linear"])
HR = {"variable": "HR", "statistic": "last"}


def written(spec, name="f"):
    return feature_edit(name, "Why.", [TypeAdapter(Feature).validate_python(spec)], PROFILE)


@pytest.mark.parametrize(
    ("function", "label", "words"),
    [
        ("summary_recent", "min within 6 mean BP", "Lowest value of “mean BP” in the last 6 hours."),
        ("latest", "last last", "Latest value of “last”."),
        ("summary_recency", "time since HR", "Time, in hours, since the latest “HR”."),
        ("findings", "last rhythm atrial flutter", "Whether “rhythm” was most recently “atrial flutter”."),
        ("baseline", "age", "The cohort's column “age” (Age at entry, years)."),
        ("baseline", "is ward B", "Whether “ward” is “B”."),
    ],
)
def test_built_in_features_in_words(function, label, words):
    found = define(START, PROFILE, column_name(function, label))
    assert (found.words, found.built_in, len(found.variables)) == (words, True, 1)


@pytest.mark.parametrize(
    ("spec", "label", "words"),
    [
        (
            {"kind": "summary", **HR, "statistic": "time_since_first", "cap": 9},
            "time_since_first HR capped at 9",
            "Time, in hours, since the first “HR” capped at 9.",
        ),
        (
            {"kind": "summary", **HR, "before": 6},
            "last HR before 6",
            "Latest value of “HR” until 6 hours before the prediction.",
        ),
        (
            {"kind": "category", "variable": "rhythm", "equals": "paced", "when": "ever", "within": 6},
            "ever rhythm paced within 6",
            "Whether “rhythm” was ever “paced” in the last 6 hours.",
        ),
        (
            {"kind": "beyond", "variable": "HR", "side": "above", "threshold": 100, "measure": "share"},
            "share HR above 100",
            "Share of readings in which “HR” was above 100.",
        ),
        (
            {"kind": "combination", "left": HR, "operator": "ratio", "right": HR | {"statistic": "sd"}},
            "ratio of last HR and sd HR",
            "Ratio of latest value of “HR” and standard deviation of “HR”.",
        ),
        (
            {"kind": "paired", **HR, "operator": "ratio", "other": "mean BP", "apart": 2, "statistic": "max"},
            "max ratio of HR and mean BP paired within 2",
            "Highest value of the ratio of “HR” and “mean BP” (read at most 2 hours apart).",
        ),
        (
            {
                "kind": "points",
                "rules": [
                    HR | {"side": "above", "threshold": 90, "points": 2},
                    HR | {"side": "below", "threshold": 40, "points": 3},
                ],
            },
            "points for last HR above 90, last HR below 40",
            "Sum of points: 2 if the latest value of “HR” is above 90; "
            "3 if the latest value of “HR” is below 40.",
        ),
    ],
)
def test_specs_in_words(spec, label, words):
    stored = Pipeline.model_validate_json(START.edited(written(spec)).model_dump_json())
    found = define(stored, PROFILE, column_name("f", label))
    assert (found.words, found.why, found.built_in) == (words, "Why.", False)


def test_descriptions_go_with_their_function_and_are_no_part_of_a_pipelines_identity():
    spec = written({"kind": "summary", **HR}, "latest").model_copy(update={"action": "replace"})
    replaced = START.edited(spec)
    bare = replaced.model_copy(update={"descriptions": {}})
    assert START.built_in("latest") and not replaced.built_in("latest") and not bare.built_in("latest")
    assert len({replaced, bare, START}) == 2

    source = "def latest(events, static):\n    return static.select('sample', 'age')\n"
    coded = replaced.edited(
        Edit(stage="features", action="replace", name="latest", form="code", source=source)
    )
    assert "written as code, which names “age”" in define(coded, PROFILE, column_name("latest", "age")).words
    removed = replaced.edited(Edit(stage="features", action="remove", name="latest"))
    assert "latest" in replaced.descriptions.keys() - coded.descriptions.keys() - removed.descriptions.keys()


@pytest.fixture(scope="module")
def ward(samples_of):
    """Patients for whom every built-in function and several constructs have work."""
    rng, subjects = np.random.default_rng(0), [f"s{i}" for i in range(12)]
    usual = {"HR": 80, "SBP": 120, "MAP": 80, "resp rate": 18, "temperature": 37, "creatinine": 1}
    usual |= {"bilirubin": 0.8, "albumin": 3.5, "platelets": 200, "GCS": 12, "sodium": 138}
    events = [
        (subject, hour, code, round(value * rng.uniform(0.97, 1.03), 2))
        for subject in subjects
        for hour in range(4, 48, 6)
        for code, value in usual.items()
    ]
    events += [(s, 1, "rhythm", ("sinus", "paced")[i % 2]) for i, s in enumerate(subjects)]
    events += [(s, 1, "ventilated", 1) for s in subjects[:8]]
    samples = samples_of(events, [(s, 48, 0, 50 + i, "FM"[i % 2]) for i, s in enumerate(subjects)])
    profile = build_profile(samples)
    frames = [frame.lazy() for frame in profile.prepare(samples)]
    return profile, starting_pipeline(profile, "classifier", ["linear"]), frames


def computed(source, function, frames):
    return load(source, "features", function)(*frames).collect().sort("sample")


def test_every_built_in_column_is_described(ward):
    profile, pipeline, frames = ward
    for function in library("features").functions:
        for label in computed(pipeline.features, function, frames).drop("sample").columns:
            found = define(pipeline, profile, column_name(function, label))
            assert len(found.variables) == 1 and found.variables[0] in label
            assert not found.words.startswith("The column")


def test_each_construct_names_its_inputs_and_its_excerpt_computes_its_column(ward):
    profile, pipeline, frames = ward
    bare, words = pipeline.model_copy(update={"descriptions": {}}), {}
    for function in pipeline.descriptions:
        whole = computed(pipeline.features, function, frames)
        for label in whole.columns[1:]:
            found = define(pipeline, profile, column_name(function, label))
            part = computed(f"{pipeline.features}\n{found.code}", function, frames)
            assert part.columns == ["sample", label]
            np.testing.assert_allclose(part[label].cast(pl.Float64), whole[label].cast(pl.Float64))
            assert set(found.variables) == {
                v.name for v in profile.variables if f", {v.name!r})" in found.code
            }
            assert define(bare, profile, column_name(function, label)) == found
            words[label] = found.words
    assert words["shock index"].startswith("A published construct, computed from “HR”, “SBP”.")
    assert "This study has no input for: " in words["SOFA (partial)"]


def test_a_release_that_kept_no_descriptions_has_a_definition_of_every_column(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "storage/database-5-release-1-holdout.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    model = Releases(tmp_path).load().model
    found = {column_parts(c): define(model.recipe.pipeline, model.recipe.profile, c) for c in model.columns}
    assert found["latest", "last v0"].words == "Latest value of “v0”."
    for (function, label), each in found.items():
        assert each.built_in == (function != "joint") and each.variables
        assert (f"“{label}” of a feature function, which names “v1”, “v2”" in each.words) != each.built_in
