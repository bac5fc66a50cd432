"""Records, chunks, the memory and the pool's search."""

import random
from datetime import date
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.trajectory.scripted import tokens
from doctoragents_local.data.config import Config
from doctoragents_local.llm.vllm import _Choice, _digits
from doctoragents_local.trajectory.calibration import Calibrator, at_threshold, youden
from doctoragents_local.trajectory.chunks import as_xml, chunks
from doctoragents_local.trajectory.memory import Memory
from doctoragents_local.trajectory.method import Claim
from doctoragents_local.trajectory.pool import Pool
from doctoragents_local.trajectory.reader import Reading, _keep
from doctoragents_local.trajectory.record import Entry, Record, escape, read_records

LONG = "The patient was seen in the clinic today and has a cough that has lasted for three whole weeks."


def record_of(tmp_path, rows, now="2024-03-20 10:00", **table):
    keys = {"path": "events", "code": "code", "value": "value", "text": "note", "unit": "unit"}
    cohort = {"path": "cohort", "static": ["sex"]}
    config = Config.model_validate({"cohort": cohort, "events": [keys | table]}).for_notes()
    columns = dict.fromkeys(["time", "code", "value", "unit", "note"], pl.String)
    frames = {
        "cohort": pl.DataFrame({"subject_id": "KEY77", "prediction_time": now, "sex": "F"}),
        "events": pl.DataFrame(rows, schema=columns, orient="row").with_columns(subject_id=pl.lit("KEY77")),
    }
    records = read_records(tmp_path, config, frames, labelled=False)
    return next(records.of(records.samples.cohort))


def test_a_record_is_compact_xml_up_to_the_prediction(tmp_path):
    record = record_of(
        tmp_path,
        [
            ("2024-03-01 08:00", "crp", "<0.01", "mg/L", None),
            ("2024-03-01 08:00", "hb", "13.5", "g/dL", None),
            ("2024-03-01 09:30", "visit", None, None, LONG),
            ("2024-03-02 00:00", "visit", None, None, f"Better.\n{LONG}"),
            ("2024-03-21 08:00", "hb", "9", "g/dL", None),
        ],
    )
    assert as_xml(record.entries, record.patient).splitlines() == [
        "<patient>sex: F</patient>",
        '<e n="1" at="2024-03-01, 08:00">crp=&lt;0.01 mg/L; hb=13.5 g/dL</e>',
        f'<note n="2" at="09:30" kind="visit">{LONG}</note>',
        '<note n="3" at="2024-03-02" kind="visit">Better.',
        '<same as="2"/></note>',
    ]


def test_a_changed_line_in_a_copied_note_is_kept(tmp_path):
    lines = [f"{number}. {LONG}" for number in range(5)]
    changed = [*lines[:2], "Now coughing blood.", *lines[2:], "Denies pain."]
    notes = [
        (f"2024-03-0{day}", "visit", None, None, "\n".join(text)) for day, text in ((1, lines), (2, changed))
    ]
    body = record_of(tmp_path, notes).entries[1].body
    assert body == '<same as="1"/>\nNow coughing blood.\n<same as="1"/>\nDenies pain.'


@pytest.mark.parametrize(
    ("written", "now", "seen"),
    [
        ("2024-03-20", "2024-03-20", False),
        ("2024-03-20 00:00", "2024-03-20 00:00", False),
        ("2024-03-20 09:00", "2024-03-20", False),
        ("2024-03-20", "2024-03-20 10:00", False),
        ("2024-03-20 10:00", "2024-03-20 10:00", False),
        ("2024-03-20 09:59", "2024-03-20 10:00", True),
        ("2024-03-19", "2024-03-20", True),
    ],
)
def test_a_note_of_the_exams_day_must_be_shown_to_precede_it(tmp_path, written, now, seen):
    rows = [(written, "report", None, None, text) for text in (LONG, "Mass.")]
    assert len(record_of(tmp_path, rows, now).entries) == 2 * seen


def test_a_result_of_the_exams_day_stays(tmp_path):
    assert record_of(tmp_path, [("2024-03-20", "hb", "9", None, None)], "2024-03-20").entries


MARKUP = st.sampled_from(
    ["</note>", '<same as="1"/>', "&amp;", "\n", " ", '"', "\x07", "]]>", "x" * 90, "word "]
)
TEXTS = st.lists(MARKUP | st.text(max_size=5), min_size=1, max_size=120).map("".join)


@given(st.lists(st.tuples(st.integers(0, 5), TEXTS), max_size=8), st.integers(80, 300))
def test_chunks_fit_are_xml_and_hold_every_character(notes, budget):
    notes.sort(key=lambda note: -note[0])
    entries = [
        Entry(n, ago, f"day {ago}", escape(text), 'a "<kind>') for n, (ago, text) in enumerate(notes, 1)
    ]
    found, read = (
        list(chunks(Record("s", 0, "now", "<b>", entries), tokens, budget)),
        dict.fromkeys(entries, ""),
    )
    assert found[0].xml.startswith("<patient>&lt;b&gt;</patient>")
    for chunk in found:
        assert chunk.tokens == tokens(chunk.xml) <= budget
        for note in ElementTree.fromstring(f"<r>{chunk.xml}</r>").findall("note"):
            assert len(note) == 0
            read[entries[int(note.get("n")) - 1]] += note.text or ""
    assert [escape(text) for text in read.values()] == [entry.body for entry in entries]


def test_chunks_break_between_timestamps_and_survive_new_entries():
    entries = [Entry(n + 1, -(n // 3), f"day {n // 3}", "word " * (5 + n % 17)) for n in range(300)]
    short, long = (
        list(chunks(Record("s", 0, "", "", part), tokens, 400)) for part in (entries[:200], entries)
    )
    assert all(len(chunk.entries) % 3 == 0 for chunk in long)
    assert short[:-2] == long[: len(short) - 2]
    assert np.mean([chunk.tokens for chunk in long[:-1]]) > 300


def test_the_memory_keeps_only_what_the_record_says():
    entries = [
        Entry(4, 9, "day 1", "A 16 mm nodule. CRP &lt;5. Stable."),
        Entry(5, 8, "day 2", "No fever. Stable."),
        Entry(6, 7, "day 3", "Well."),
    ]
    claims = [
        (4, "a 16 MM nodule", "Nodule"),
        (4, "16 mm nodule", "nodule."),  # a duplicate
        (4, "No fever", "fever"),  # the wrong entry, but only one holds it
        (4, "CRP <5", "crp"),
        (4, "6 mm nodule", "small nodule"),
        (4, "A 1", "cut"),
        (4, "CRP >5", "high crp"),
        (6, "Stable", "stable"),
        (5, "Metastases", "metastases"),
        (5, "...", "nothing"),
    ]
    memory = Memory()
    memory.add([Claim(entry=n, quote=q, finding=f, status="present") for n, q, f in claims], entries)
    assert [(each.name, each.at) for each in memory.findings] == [
        ("nodule", "day 1"),
        ("crp", "day 1"),
        ("fever", "day 2"),
    ]
    assert memory.unsupported == 6


def test_tuning_takes_the_first_the_last_and_any_two_between():
    middles = []
    for seed in range(300):
        kept, lots = [], random.Random(seed)
        for seen in range(1, 9):
            _keep(kept, seen, seen, lots)
        assert (kept[0], kept[-1], len(set(kept))) == (1, 8, 4)
        middles += kept[1:3]
    assert np.bincount(middles)[2:] == pytest.approx([100] * 6, abs=30)


@given(st.integers(0, 99), st.integers(1, 40))
def test_the_pool_gives_the_nearest_of_other_subjects(seed, k):
    vectors = np.random.default_rng(seed).normal(size=(30, 8)).astype(np.float32)
    who = [f"s{at % 10}" for at in range(30)]
    columns = {"subject": who, "label": 0, "score": 1, "rationale": [*map(str, range(30))], "findings": None}
    pool = Pool(
        pl.DataFrame(columns).with_columns(embedding=pl.Series(vectors.tolist(), dtype=pl.List(pl.Float32)))
    )
    expected = [str(at) for at in np.argsort(-vectors @ vectors[3]) if who[at] != "s3"]
    assert [each.rationale for each in pool.nearest(vectors[3], k, "s3")] == expected[:k]


def test_calibration_and_the_threshold_agree_with_scikit_learn():
    from sklearn import metrics

    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    y = (rng.logistic(size=4000) < 2 * x - 1).astype(float)
    runs = [Reading(expected=0.5 + 10 / (1 + np.exp(-each))) for each in x]
    fitted = Calibrator.fit(runs, y, shift=-3)
    assert (fitted.slope, fitted.intercept) == pytest.approx((2, -4), abs=0.15)
    assert fitted.margins([Reading(failure="none")]) == pytest.approx(np.log(y.mean() / (1 - y.mean())) - 3)
    assert Calibrator.fit(runs, 1 - y, 0).slope > 0
    false, true, cuts = metrics.roc_curve(y, x)
    flagged = x >= youden(y, x)
    assert (flagged == (x >= cuts[np.argmax(true - false)])).all()
    weight, ones = np.exp(-3 * y), np.ones((1, 4000))
    ours = {name: each(ones)[0] for name, each in at_threshold(y, flagged * 1.0, weight).items()}
    p, r, f, _ = metrics.precision_recall_fscore_support(y, flagged, sample_weight=weight)
    assert ours == pytest.approx(
        {"f1": f[1], "sensitivity": r[1], "specificity": r[0], "ppv": p[1], "npv": p[0]}
    )


def test_static_facts_of_a_standard_come_first(tmp_path):
    config = Config.model_validate({"cohort": {"path": "c"}, "events": [{"path": "e", "format": "meds"}]})
    events = {"subject_id": 1, "time": [None, date(1950, 6, 1)], "code": ["GENDER//F", "MEDS_BIRTH"]}
    frames = {
        "c": pl.DataFrame({"subject_id": 1, "prediction_time": ["2020-01-01", "2024-12-31"]}),
        "e": pl.DataFrame(events),
    }
    records = read_records(tmp_path, config.for_notes(), frames, labelled=False)
    assert {each.demographics for each in records.of(records.samples.cohort)} == {"GENDER: F; born: 1950"}


@pytest.mark.parametrize(
    ("value", "comment", "written"),
    [
        ("140", "> upper limit", "x=140 > upper limit"),
        ("140", ">120", "x=140 >120"),
        ("140", "= last time", "x=140 = last time"),
        ("<0.010", None, "x=<0.01"),
        (">=1200", "rerun", "x=>=1200 rerun"),
    ],
)
def test_a_comment_never_replaces_its_value(tmp_path, value, comment, written):
    assert record_of(tmp_path, [("2024-03-01", "x", value, None, comment)]).entries[0].text == written


@pytest.mark.parametrize("spread", [0, 1e-9, 1e-4, 0.01])
def test_scores_that_barely_differ_give_no_certainty_about_others(spread):
    y = np.arange(40) % 2.0
    runs = [Reading(expected=5 + spread * (label + at % 5)) for at, label in enumerate(y)]
    low, middle, high = Calibrator.fit(runs, y, 0).risks([Reading(expected=each) for each in (2, 5, 8)])
    assert 0.02 < low < middle < high < 0.98


def test_a_digit_of_the_rationale_is_never_taken_for_the_score():
    def digits(*tokens):
        content = [{"token": each, "logprob": 0} for each in tokens]
        return _digits(_Choice(message={}, finish_reason="stop", logprobs={"content": content}))

    assert digits("3", ' mm","score":', "7", "}")[7] == 1
    assert digits("3", ' mm","score"', ":7", "}") is None
