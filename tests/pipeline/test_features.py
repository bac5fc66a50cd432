"""The contract of a feature function, from raw tables to the feature table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from doctoragents_local.data.profile import build_profile
from doctoragents_local.evaluation.model import Recipe
from doctoragents_local.pipeline import features as module
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import Pipeline
from doctoragents_local.pipeline.runner import FunctionError
from doctoragents_local.pipeline.start import last_value_features, starting_pipeline
from doctoragents_local.pipeline.worker import load

CODES = ["a", "b", "c"]
SUBJECTS = [f"s{i}" for i in range(30)]


def readings(hours, subjects=("me",)):
    row = st.tuples(st.sampled_from(subjects), hours, st.sampled_from(CODES), st.integers(40, 60))
    return st.lists(row, max_size=20)


@pytest.fixture(scope="module")
def trained(samples_of):
    rng = np.random.default_rng(0)
    events = [
        (s, rng.integers(49), c, rng.integers(40, 61)) for s in SUBJECTS for c in CODES for _ in range(8)
    ]
    samples = samples_of(events, [(s, 48, 0, 50 + i, "FM"[i % 2]) for i, s in enumerate(SUBJECTS)])
    profile = build_profile(samples)
    return samples, profile, starting_pipeline(profile, "classifier", {"linear"})


@settings(max_examples=12)
@given(
    own=readings(st.integers(40, 48)),  # few distinct times, so that there are ties
    later=readings(st.floats(48.001, 99)),
    others=readings(st.integers(0, 60), SUBJECTS[:3]),
    rng=st.randoms(),
)
def test_later_events_row_order_labels_and_other_subjects_change_nothing(
    samples_of, trained, own, later, others, rng
):
    _, profile, pipeline = trained

    source = pipeline.module("features")
    functions = [load(source.unit(name), "features", name) for name in source.functions]

    def mine(events, cohort):
        samples = samples_of(events, cohort)
        [sample] = samples.cohort.filter(subject="me", time=48)["sample"]
        frames = [frame.lazy() for frame in profile.prepare(samples)]
        rows = [each(*frames).filter(sample=sample).drop("sample").collect() for each in functions]
        return {label: value for row in rows for label, value in row.row(0, named=True).items()}

    events = own + later + others
    cohort = [("me", 48, 1, 55, "F"), ("me", 90, 0, 56, "F"), *((s, 48, 1, 70, "M") for s in SUBJECTS[:3])]
    alone = mine(own, [("me", 48, 0, 55, "F")])
    assert len(alone) > 40
    assert mine(rng.sample(events, len(events)), rng.sample(cohort, len(cohort))) == pytest.approx(alone)


def test_batches_change_nothing(runner, trained, monkeypatch):
    samples, profile, pipeline = trained
    whole = Features(runner, *profile.prepare(samples)).table(pipeline)
    monkeypatch.setattr(module, "BATCH_EVENTS", 200)
    batched = Features(runner, *profile.prepare(samples))
    np.testing.assert_allclose(batched.table(pipeline).to_numpy(), whole.to_numpy(), rtol=1e-6)
    assert len(batched._batches) > 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('static.select("sample", x=pl.col("age") - pl.col("age").mean())', "changes with the other samples"),
        ('static.select("sample", x=pl.col("age").rank())', "changes with the other samples"),
        ('static.select("sample", x=pl.col("sample"))', "sample's number"),
        ('static.select("sample", "sex").collect().to_dummies("sex")', "changes with the other samples"),
        ('events.select("sample", "value")', "several rows"),
        ('static.select("age")', "column `sample`"),
        ('static.select(pl.col("sample") + 1000, "age")', "was not given"),
        ('static.select("sample", "sex")', "features are numbers"),
        ('static.select("sample", x=pl.col("label"))', "label"),
        ('static.select("sample", x=pl.lit(0 * events.collect()["value"][0]))', "IndexError"),
        ('static.select("sample", pl.col("sex").replace_strict({"F": 1, "M": 0}))', "incomplete mapping"),
        ('static.select("sample", x=1e-20 * pl.col("age").rank())', "changes with the other samples"),
        ("3", "must return a Polars LazyFrame"),
    ],
)
def test_a_broken_contract_is_named(runner, trained, body, message):
    samples, profile, _ = trained
    pipeline = Pipeline(
        features=f"import polars as pl\ndef f(events, static):\n    return {body}\n", model=""
    )
    with pytest.raises(FunctionError, match=message):
        Features(runner, *profile.prepare(samples)).check(pipeline)


@pytest.mark.parametrize("wanted", [{4, 9}, {0, 5, 9, 29}], ids=["all known", "some known"])
def test_features_that_are_passed_on_are_those_that_would_be_computed(runner, trained, wanted):
    (samples, profile, _), known = trained, {4, 9, 17}
    recipe, first = Recipe(None, profile, last_value_features(profile), None), samples.take(known)
    then = samples.take(wanted)
    extended = recipe.table(runner, then, recipe.table(runner, first))
    assert set(extended.samples) == known | wanted
    assert_frame_equal(extended.rows(then), recipe.table(runner, then).values)


def test_a_category_has_a_column_for_each_word_but_one_of_only_two(runner, samples_of):
    words = {"pair": ["yes", "no", "no"], "three": ["a", "b", "c"], "load": ["low", "void", 900]}
    events = [
        (s, hour, code, levels[(i + hour) % 3])
        for i, s in enumerate(SUBJECTS[1:], 1)
        for code, levels in words.items()
        for hour in (1, 2, 3)
    ] + [(s, 0, "pair", "no") for s in SUBJECTS[1:]]
    samples = samples_of(events, [(s, 48, 0, 50, "FMM"[i % 3]) for i, s in enumerate(SUBJECTS)])
    profile = build_profile(samples)
    parts = Features(runner, *profile.prepare(samples)).parts(
        starting_pipeline(profile, "classifier", {"linear"})
    )
    assert parts["baseline"].columns == ["baseline__age", "baseline__is+sex+F"]
    found = parts["findings"].rename(lambda name: name.removeprefix("findings__last+"))
    assert found["load+low", "load+void"].drop_nulls().n_unique() == 3  # a number is a third level
    found = found.drop("load+low", "load+void")
    rows = dict(zip(samples.cohort["subject"], found.rows(named=True), strict=True))
    assert rows["s0"] == dict.fromkeys(["pair+yes", "three+a", "three+b", "three+c"])
    assert rows["s3"] == {"pair+yes": 1, "three+a": 1, "three+b": 0, "three+c": 0}
    assert rows["s4"] == {"pair+yes": 0, "three+a": 0, "three+b": 1, "three+c": 0}
