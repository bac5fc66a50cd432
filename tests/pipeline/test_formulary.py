"""The formulary on synthetic patients. Expected values are worked out here, apart from its own formulas."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctoragents_local.data.profile import Profile, build_profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline import formulary
from doctoragents_local.pipeline.features import Features, column_parts
from doctoragents_local.pipeline.formulary.book import book
from doctoragents_local.pipeline.pipeline import Pipeline


def number(name, median, **more):
    quantiles = tuple(median * share for share in (0.5, 0.7, 0.98, 1, 1.01, 1.02, 1.03))
    fields = {"kind": "number", "coverage": 1, "per_sample": 3, "distinct": 50, "quantiles": quantiles}
    return Variable(name=name, **fields | more)


def profile_of(*variables, unit="hours", ago=12):
    return Profile(unit=unit, samples=100, span=4 * ago, ago_quantiles=(ago,) * 3, variables=variables)


def pipeline_of(matches, profile):
    pipeline = Pipeline(features="", model="")
    for edit in formulary.edits(matches, profile):
        pipeline = pipeline.edited(edit)
    return pipeline


def computed(readings, unit="hours", ago=12):
    """One patient's columns. A reading is a value at the prediction time, or {time before it: value}."""
    matches = tuple(formulary.ConceptMatch(number(name, 1), name) for name in readings)
    pipeline = pipeline_of(matches, profile_of(unit=unit, ago=ago))
    rows = [
        (0, float(time), code, float(value))
        for code, values in readings.items()
        for time, value in (values if isinstance(values, dict) else {0: values}).items()
    ]
    events = pl.LazyFrame(rows, ["sample", "ago", "code", "value"], orient="row").sort("ago", descending=True)
    scope, found = {}, {}
    exec(pipeline.features, scope)
    for name in pipeline.module("features").functions:
        found |= scope[name](events, pl.LazyFrame({"sample": [0]})).collect().row(0, named=True)
    return found


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (number("Serum creatinine", 1.1), ("creatinine", "mg/dL")),
        (number("CREAT", 88), ("creatinine", "µmol/L")),
        (number("creatinine_umol_l", 88), ("creatinine", "µmol/L")),
        (number("LOINC/2160-0", 88, unit="μmol/L"), ("creatinine", "µmol/L")),
        (number("17", 1, description="Creatinine [Mass/volume] in Serum or Plasma"), ("creatinine", "mg/dL")),
        (number("Bilirubin, Total", 9), ("bilirubin", "µmol/L")),
        (number("bili", 9, quantiles=(0.5, 1.2, 4, 9, 18, 30, 45)), ("bilirubin", "mg/dL")),
        (number("Inspired O2 Fraction", 40), ("fio2", "%")),
        (number("Temperature Fahrenheit", 98.6), ("temperature", "°F")),
        (number("urea", 6), ("bun", "mmol/L")),
        (number("Neutrophils", 65), ("neutrophil_share", "%")),
        (number("Neutrophils", 5, unit="K/uL"), ("neutrophils", "10^9/L")),
        (number("BodyMassIndex", 27), ("bmi", "kg/m2")),
        (number("hiv_viral_load", 4.2), ("log_rna", "log10 copies/mL")),
        (number("viral_load", 4.2), None),  # of which virus
        (number("urea", 23), None),  # mmol/L on dialysis, or mg/dL
        (number("crp", 6, unit="mg/L"), ("crp", "mg/L")),
        (number("crp", 6), None),  # mg/L or mg/dL
        (number("creatinine", 88, unit="mg/dL"), None),
        (number("creatinine", 1, unit="furlongs"), None),
        (number("creatinine (mg/dL)", 88, unit="umol/L"), None),
        (number("creatinine", 88, description="Creatinine, urine"), None),
        (number("donor_age", 50), None),
        (number("CD4 %", 25), None),
        (number("hr_min", 60), None),
        (number("pH", 6), None),
        (number("age", 6), None),  # the formulas are for adults
        (number("creatinine", 1, coverage=0.02), None),
    ],
)
def test_names_and_units_are_checked_against_the_values(variable, expected):
    found = [(match.concept, match.unit) for match in formulary.match(profile_of(variable))]
    assert found == ([expected] if expected else [])


def test_of_two_codes_with_one_description_only_the_commoner_is_matched():
    blood, urine = (
        number("1", 120, description="Glucose"),
        number("2", 250, description="Glucose", coverage=0.2),
    )
    molar = number("1 [mmol/L]", 6, description="Glucose", code="1", unit="mmol/L", coverage=0.1)
    assert [match.variable for match in formulary.match(profile_of(urine, blood, molar))] == [blood, molar]


def test_sex_is_matched_only_where_its_coding_is_known():
    def worded(*words):
        return Variable(name="Sex", kind="category", coverage=1, per_sample=1, distinct=2, categories=words)

    binary = {"distinct": 2, "quantiles": (0, 0, 0, 1, 1, 1, 1)}
    assert not formulary.match(profile_of(number("gender", 1, **binary), worded("H", "M")))
    male, sex = formulary.match(profile_of(number("male", 1, **binary), worded("Male", "Female", "Other")))
    assert (male.concept, male.factor, male.offset) == ("female", -1, 1)
    assert sex.words == {"Male": 0, "Female": 1}


def test_every_concept_is_found_and_every_construct_runs_on_its_own_rows(runner):
    variables = []
    for concept in book().concept.values():
        if concept.units:
            low, high = next(iter(concept.units.values())).median
            median = (low + high) / 2
            quantiles = (low, low, median, median, median, high, high)
            variables.append(
                number(concept.aliases[0], 1, quantiles=quantiles, unit=next(iter(concept.units)))
            )
        elif concept.present:
            variables.append(number(concept.aliases[0], 1, distinct=2, quantiles=(0, 0, 0, 0, 1, 1, 1)))
    profile = profile_of(*variables)
    matches = formulary.match(profile)
    assert [match.variable for match in matches] == variables
    rng = np.random.default_rng(0)
    rows = [
        (sample, ago, v.name, float(rng.choice(v.quantiles)), "")
        for sample in range(12)
        for ago in (5000.0, 20.0, 1.0)
        for v in variables
    ]
    events = pl.DataFrame(rows, ["sample", "ago", "code", "value", "text"], orient="row")
    events = events.cast({"sample": pl.UInt32})
    features = Features(runner, events, events.select("sample").unique(maintain_order=True))
    pipeline = pipeline_of(matches, profile)
    features.check(pipeline)
    table = features.table(pipeline)
    assert all(column.count() for column in table)
    labels = {column_parts(column)[1].removesuffix(" (partial)") for column in table.columns}
    repeats = {"BMI", "mean arterial pressure", "systolic pressure"}  # of one variable's latest reading
    assert {construct.label for construct in book().constructs.values()} - labels == repeats


def test_severity_scores_of_a_very_ill_patient():
    found = computed(
        {
            "age": 72,
            "weight": 80,
            "heart_rate": {30: 190, 10: 135, 0: 112},  # 190 is over a day old
            "sbp": {10: 85, 0: 105},
            "dbp": {10: 43, 0: 60},  # a mean of 57, then 75
            "resp_rate": 28,
            "temperature": 39.2,
            "spo2": 93,
            "gcs": 9,
            "ventilation": 1,
            "fio2": {3: 0.6},
            "pao2": {2: 90},
            "paco2": {2: 48},  # a gradient of 277.8
            "ph": 7.28,
            "urine": {30: 900, 20: 200, 5: 250},
            "creatinine": {40: 1.0, 0: 2.2},
            "bun": 44,
            "sodium": 147,
            "potassium": 5.6,
            "chloride": 110,
            "bicarbonate": 14,
            "bilirubin": {40: 4.5},  # carried forward
            "platelets": 80,
            "wbc": 21,
            "haematocrit": 28,
        }
    )
    expected = {
        "SOFA (partial)": 3 + 2 + 2 + 1 + 3 + 3,
        "SAPS II (partial)": 15 + 4 + 5 + 3 + 9 + 11 + 6 + 3 + 3 + 1 + 6 + 4 + 7,
        "APACHE II (partial)": 5 + 3 + 2 + 2 + 1 + 2 + 2 + 0 + 1 + 3 + 2 + 2 + 6,
        "OASIS (partial)": 6 + 4 + 6 + 2 + 1 + 2 + 10 + 9,
        "NEWS": 3 + 2 + 2 + 2 + 1 + 2 + 3,
        "qSOFA": 2,
        "SIRS (partial)": 4,
        "KDIGO stage (partial)": 2,
        "shock index": 112 / 105,
        "highest shock index in 24 h": 135 / 85,
        "pulse pressure": 45,
        "PaO2/FiO2": 150,
        "SpO2/FiO2": 155,
        "anion gap": 23,
        "BUN/creatinine": 20,
        "urine in mL/kg/h over 24 h": 450 / 80 / 24,
        "laboratory frailty index (partial)": 1,
    }
    assert {label: found[label] for label in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("readings", "label", "expected"),
    [
        ({"age": 50, "ast": 60, "alt": 36, "platelets": 125}, "FIB-4", 4),
        ({"ast": 60, "platelets": 125}, "APRI", 1.2),
        ({"bilirubin": 100 / 17.1, "albumin": 4}, "ALBI", 1.32 - 3.4),
        ({"bilirubin": 0.5, "creatinine": 0.5, "inr": 0.9}, "MELD (partial)", 6.43),
        ({"bilirubin": 4.2, "creatinine": 1.9, "inr": 1.2}, "MELD (partial)", 20.04),
        ({"bilirubin": 4.2, "creatinine": 1.9, "inr": 1.2, "sodium": 120}, "MELD-Na (partial)", 27.94),
        ({"bilirubin": math.e, "creatinine": 9}, "MELD-XI (partial)", 30.85),
        ({"bilirubin": 3, "albumin": 2.7, "inr": 1.7}, "Child-Pugh points above the minimum (partial)", 4),
        ({"tender": 9, "swollen": 4, "patient_global": 50, "esr": math.e**3}, "DAS28-ESR", 5.04),
        ({"tender": 9, "swollen": 4, "patient_global": 50, "crp": math.e - 1}, "DAS28-CRP", 4.26),
        ({"tender": 9, "swollen": 4, "patient_global": 50, "physician_global": 30}, "CDAI", 21),
        ({"weight": 81, "height": 180}, "BMI", 25),
        ({"triglycerides": 150, "glucose": 100}, "triglyceride-glucose index", 8.92),
        ({"age": {730.5: 49}, "cd4": 150, "log_rna": 5, "haemoglobin": 11}, "VACS index (partial)", 58),
        ({"mmse": {730.5: 28, 365.25: 25, 0: 22}}, "MMSE change in a year", -3),
        (
            {"female": 1, "age": 61, "cholesterol": 180, "hdl": 47, "sbp": 124, "smoker": 1, "diabetes": 0},
            "Framingham 10-year cardiovascular risk (partial)",
            0.1048,
        ),
        (
            {"female": 1, "age": 75, "stroke": 1, "diabetes": 0, "hypertension": 1},
            "CHA2DS2-VASc (partial)",
            6,
        ),
    ],
)
def test_worked_examples(readings, label, expected):
    assert computed(readings, "days", ago=300)[label] == pytest.approx(expected, rel=1e-3)


@given(st.floats(0.3, 12), st.integers(18, 95), st.booleans())
def test_egfr_agrees_with_the_equation_by_cases(creatinine, age, female):
    scale, knee, power = (143.704, 0.7, -0.241) if female else (142, 0.9, -0.302)
    expected = scale * (creatinine / knee) ** (power if creatinine <= knee else -1.2) * 0.9938**age
    assert computed({"creatinine": creatinine, "age": age, "female": female})["eGFR"] == pytest.approx(
        expected
    )


def test_acute_scores_need_an_acute_study_and_fresh_readings():
    vitals = {"resp_rate": 30, "sbp": 80, "gcs": 10}
    assert computed(vitals, "days", ago=0.5)["qSOFA"] == 3
    assert "qSOFA" not in computed(vitals, "days", ago=300)
    assert computed({name: {8: value} for name, value in vitals.items()}, "days", ago=0.5)["qSOFA"] is None
    assert computed({"weight": 80, "urine": {3: 50, 1: 50}})["urine in mL/kg/h over 24 h"] is None
    assert formulary.edits((), profile_of()) == []


def test_units_are_converted_sources_merged_and_names_stay_text(runner, samples_of):
    odd = '2160-0 \'"""); raise SystemExit #\\'
    events = [
        (f"s{i}", hour, code, value + i)
        for i in range(20)
        for hour, code, value in [
            (47, odd, 88.4),
            (47, "ABP sys", 100),
            (47, "NIBP sys", 120),
            (47, "HR", 55),
        ]
    ]
    samples = samples_of(events, [(f"s{i}", 48, 0, 50 + i, "MF"[i % 2]) for i in range(20)])
    profile = build_profile(samples)
    table = Features(runner, *profile.prepare(samples)).table(pipeline_of(formulary.match(profile), profile))
    row = table.filter(samples.cohort["subject"] == "s0").row(0, named=True)
    found = {column_parts(column)[1]: value for column, value in row.items()}
    assert found == pytest.approx({"shock index": 0.5, "systolic pressure": 110, "eGFR": 91.69}, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "median", "agreeing", "other"),
    [("bun", 12, 1, 88), ("urea", 40, 1, 88), ("bilirubin", 12, 88, 1)],
)
def test_a_guessed_unit_must_be_of_the_same_system_as_creatinines(name, median, agreeing, other):
    for creatinine, matches in ((agreeing, 2), (other, 1)):
        assert (
            len(formulary.match(profile_of(number(name, median), number("creatinine", creatinine))))
            == matches
        )


def test_a_baseline_column_does_not_hide_the_dated_readings():
    profile = profile_of(
        number("creat", 1, static=True), number("creatinine", 1, coverage=0.8), number("bun", 15)
    )
    source = pipeline_of(formulary.match(profile), profile).features
    assert "_window(events, 'creatinine')" in source
    assert "'creat'" not in source
