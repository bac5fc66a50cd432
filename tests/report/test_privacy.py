import re
import uuid
from copy import deepcopy
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation import curves, metrics
from doctoragents_local.evaluation.outcomes.binary import Binary, expit, logit
from doctoragents_local.evaluation.outcomes.survival import Survival
from doctoragents_local.notices import Notice, NoticeRecord, Share
from doctoragents_local.report import characteristics, counts, drivers, people, tables
from doctoragents_local.report import scored as tested
from doctoragents_local.report.accuracy import RATES, accuracy
from doctoragents_local.report.pooled import Pooled
from doctoragents_local.report.privacy import WITHHELD, mask_counts, parts, pools, redacted, undated


@given(st.lists(st.integers(0, 14), max_size=3), st.integers(40, 400))
def test_a_total_and_the_other_parts_do_not_give_a_small_count_away(some, many):
    numbers = [*some, many]
    shown = parts(numbers)
    ranges = (range(each.low, each.high + 1) for each in shown)
    possible = [guess for guess in product(*ranges) if sum(guess) == sum(numbers)]
    assert tuple(numbers) in possible
    for at, number in enumerate(numbers):
        if 0 < number < 11:
            assert str(shown[at]) == shown[at].of(sum(numbers)) == "<11"
            assert {guess[at] for guess in possible} == set(range(1, 11))


@given(st.lists(st.integers(1, 10), min_size=2, max_size=4))
def test_small_parts_that_make_up_a_whole_total_do_not_give_each_other_away(numbers):
    """Two of "<11" that make 20 would each be 10."""
    shown = parts(numbers)
    assert all(each.low == 1 and each.high >= sum(numbers) - len(numbers) + 1 for each in shown)
    assert len(set(shown)) == 1


def counts_shown(cells, outcome, split):
    """Every count on the page, from the number of subjects in each (level, outcome group, side)."""
    level, stratum, held = (np.repeat(each, list(cells.values())) for each in zip(*cells, strict=True))
    who, held = np.arange(len(level)), held.astype(bool)
    cohort = pl.DataFrame(
        {
            "subject": who,
            "group": who,
            "time": 0,
            "label": np.array(["0", "1", "0", "2"])[stratum],
            "followup": np.where(stratum == 0, 9.0, 1),
        }
    )
    sides, rows = ({"Development": ~held, "Holdout": held}, held) if split else ({}, who >= 0)
    values, found = (
        pl.Series(level),
        tested.ScoredSamples(outcome, cohort.filter(rows), np.zeros((rows.sum(), 1))),
    )
    levels = {"x": characteristics.levels(values.filter(rows), found.cohort["subject"], 12)}
    joint = counts.joint_counts(outcome, cohort, rows, {"x": values}, levels)
    return (
        characteristics.tabulated({"x": values}, len(who), joint.outcomes, sides, joint.table_1),
        [row[:3] for row in tables.subgroups(found, levels, joint.subgroups).rows],
        [
            stage.lines[:-1]
            for stage in (people.stage("", outcome, cohort), *people.split(outcome, cohort, sides))
        ],
    )


FOLLOWED = Survival(metric="auroc", horizon=5, positive="1", competing=("2",))
GROUPS = range(4)  # event-free, with the event, censored, and with a competing event


@pytest.mark.parametrize(
    ("side", "names"),
    [(0, "fm"), (1, "fm"), (None, "fm"), (1, "abcdefgh"), (None, "abcdefgh")],
    ids=["development", "holdout", "outer folds", "holdout, more levels than Table 1", "folds, more levels"],
)
@pytest.mark.parametrize("stratum", GROUPS)
def test_all_tables_read_the_same_for_any_small_count_in_a_subgroup(stratum, side, names):
    def shown(few):
        sides = [0] if side is None else [0, 1]
        cells = {key: 100 - 10 * names.index(key[0]) for key in product(names, GROUPS, sides)}
        cells[names[0], stratum, side or 0] += 50 - few
        cells[names[-1], stratum, side or 0] = few
        return counts_shown(cells, FOLLOWED, side is not None)

    assert shown(1) == shown(10) != shown(11)


@pytest.mark.parametrize("stratum", GROUPS[2:])
@pytest.mark.parametrize("elsewhere", [0, 30], ids=["in all", "in the holdout"])
def test_all_tables_read_the_same_for_any_small_outcome_group(stratum, elsewhere):
    def shown(few):
        cells = {key: 50 if key[1] else 80 for key in product("fm", GROUPS, [0, 1])}
        cells |= {key: 0 for key in cells if key[1] == stratum}
        cells["f", stratum, 1] = few
        cells["f", 0, 1] -= few
        if elsewhere:
            cells["f", stratum, 0] = elsewhere - few
            cells["f", 0, 0] += few
        return counts_shown(cells, FOLLOWED, True)

    assert shown(1) == shown(10) != shown(11)


def test_table_1_and_missingness_read_the_same_for_any_small_count():
    ill = np.arange(200) < 80

    def shown(few):
        columns = {
            "ward": pl.Series(["a"] * few + ["b"] * (100 - few) + ["a"] * 100),
            "crp": pl.Series([None] * few + [4.0] * (200 - few)),
            "surgeon": pl.Series([f"Dr {i}" for i in range(few)] + ["locum"] * (200 - few)),
        }
        sides = {"Development": np.arange(200) % 5 > 0, "Holdout": np.arange(200) % 5 == 0}
        return characteristics.tabulated(columns, 200, {"With": ill, "Without": ~ill}, sides, {})

    first, missing, _ = shown(1)
    assert shown(1) == shown(4) == shown(10) != shown(11)
    assert missing.rows == [["crp", "<11", "<11", "0"]]
    assert "Dr" not in str(first)


def test_thresholds_read_the_same_for_any_small_number_of_missed_cases():
    def row(missed):
        risk = np.r_[[0.03] * missed, [0.6] * (100 - missed), [0.03] * 200, [0.6] * 50]
        label = np.r_[["1"] * 100, ["0"] * 250]
        cohort = pl.DataFrame({"subject": range(350), "group": range(350), "label": label})
        found = tested.ScoredSamples(Binary(metric="auroc"), cohort, logit(risk)[:, None])
        return tables.thresholds(found, found.pairs[0]).rows[0]

    assert row(1) == row(10)
    assert row(1)[:3] == ["5%", "[40 to 43]", "[90 to 100]"]
    assert row(11)[2].startswith("89 (")


def scored(margin, y, each=1):
    who = np.arange(len(y)) // each
    cohort = pl.DataFrame({"subject": who, "group": who, "label": y.astype(int).astype(str)})
    return tested.ScoredSamples(Binary(metric="auroc"), cohort, margin[:, None])


def simulated(size, level=-1.5, slope=1.0):
    rng = np.random.default_rng(0)
    margin = np.sort(rng.normal(level, 1.5, size))
    return margin, rng.random(size) < expit(level + slope * (margin - level))


def test_two_thresholds_differ_by_no_small_count():
    margin, y = simulated(500)
    found = scored(margin, y)
    rows = tables.thresholds(found, found.pairs[0]).rows
    for column, side in ((2, y), (3, ~y)):
        risks = [float(row[0][:-1]) / 100 for row in rows if "[" not in row[column]]
        between = -np.diff([side.sum(), *((side & (expit(margin) >= risk)).sum() for risk in risks), 0])
        assert len(risks) >= 4 and not ((between > 0) & (between < 11)).any()


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 60), st.booleans()), min_size=150))
def test_each_pool_has_11_subjects_on_each_side_or_is_the_only_one(rows):
    places, subjects, ill = map(np.array, zip(*rows, strict=True))
    pool = pools(places, pl.Series(subjects), [ill, ~ill])
    assert pool[0] == 0 and set(np.diff(pool)) <= {0, 1}
    for each, side in product(range(pool[-1] + 1), (ill, ~ill)):
        assert not pool.any() or len(set(subjects[side & (pool[places] == each)])) >= 11


def test_no_curve_says_how_many_of_a_few_patients_had_the_outcome():
    """Two cohorts with the same totals and slope, in which 1 or 5 of the 100 lowest risks are cases."""
    margin, y = np.repeat([-4.0, -3, -2, 0, 1], 100), np.zeros((2, 5, 100), bool)
    for cohort, cases in zip(y, ([1, 9, 10, 50, 70], [5, 1, 14, 50, 70]), strict=True):
        cohort[:] = np.arange(100) < np.array(cases)[:, None]
    one, five = (accuracy(scored(margin, each.ravel())).plots for each in y)
    assert one.keys() == {"roc", "precision", "calibration", "benefit", "groups", "density"}
    for name in one:
        assert [(line.x, line.y) for line in one[name]] == [(line.x, line.y) for line in five[name]], name


@pytest.mark.parametrize(("size", "level", "slope"), [(150, -1, 1), (800, -2, 0.3), (3000, -4.5, 1.5)])
def test_a_pooled_curve_keeps_to_the_raw_one(size, level, slope):
    margin, y = simulated(size, level, slope)
    found, once = scored(margin, y), np.ones((1, size))
    [pair], pooled = found.pairs, Pooled(found, found.pairs[0])
    area = metrics.auroc(pooled.ranked.y, pooled.ranked.predicted, pooled.once)
    assert area == pytest.approx(metrics.auroc(pair.y, margin, once), abs=0.2 / y.sum() ** 0.5)
    [line], raw = (
        accuracy(found).plots["roc"],
        found.bands({"": lambda w: curves.sensitivity(pair, RATES, w)}),
    )
    assert np.abs(line.y - raw[""][0]).max() < 11 / y.sum()
    assert 0.7 < np.subtract(line.high, line.low).mean() / np.diff(raw[""][1:], axis=0).mean() < 1.2


@pytest.mark.parametrize("levels_off", [False, True], ids=["logistic", "levelling off"])
def test_a_pooled_calibration_curve_keeps_to_the_raw_one(levels_off):
    """The pools follow the calibration slope, so a risk that is no logistic curve must still show."""
    margin, y = simulated(2000, slope=0.7)
    if levels_off:
        y = np.random.default_rng(1).random(2000) < np.minimum(expit(margin), 0.25)
    found = scored(margin, y)
    [line] = accuracy(found).plots["calibration"]
    raw = found.bands({"": lambda w: curves.smoothed(found.pairs[0], np.array(line.x), w)})[""]
    assert np.abs(line.y - raw[0]).max() < 0.02 < np.abs(line.x - raw[0]).max() / 4
    assert 0.7 < np.subtract(line.high, line.low).mean() / np.diff(raw[1:], axis=0).mean() < 1.2


def test_with_few_cases_calibration_is_drawn_only_as_the_pools_own_points():
    margin, y = simulated(150, -1)
    found = scored(margin, y)
    plots, groups = accuracy(found).plots, Pooled(found, found.pairs[0]).groups(10)
    assert plots["calibration"] == [] and len(groups) > 1
    assert plots["groups"][0].y == pytest.approx([y[rows].mean() for rows in groups], abs=1e-3)


def test_nothing_is_drawn_from_a_few_subjects_however_many_samples_they_have():
    found = accuracy(scored(np.linspace(-3, 3, 300), np.arange(300) >= 250, each=5))
    assert (found.plots, found.prevalence) == ({}, None)


def test_an_incidence_curve_rises_by_11_events_or_more():
    margin, event = simulated(600, -1)
    time = np.where(event, np.random.default_rng(1).uniform(0, 12, 600), 13)
    cohort = pl.DataFrame({"subject": range(600), "group": range(600), "label": (event * 1).astype(str)})
    found = tested.ScoredSamples(
        Survival(metric="auroc", horizon=12), cohort.with_columns(followup=time), margin[:, None]
    )
    lines, groups = accuracy(found).plots["incidence"], Pooled(found, found.pairs[0]).groups(4)
    assert len(lines) == 4 and len(lines[0].x) > 2
    for line, rows in zip(lines, reversed(groups), strict=True):
        steps = (np.diff(line.y) * rows.sum()).round()
        assert steps.min() >= 11 and steps.sum() == event[rows].sum()


@pytest.mark.parametrize("rank", [1.0, np.nan], ids=["a rare flag", "rarely missing"])
def test_the_beeswarms_dots_count_no_small_group(rank):
    def dots(few):
        rare = np.arange(297) < few
        return drivers._dots(np.where(rare, 0.8, -0.1), np.where(rare, rank, 0), pl.Series(range(297)))

    assert dots(0) == dots(1) == dots(5) != dots(6) == dots(10) == dots(11)


@pytest.mark.parametrize(
    "date",
    [
        "2021-03-04",
        "2021-03-04T08:15:00",
        "3/4/21",
        "04.03.2021",
        "4 March 2021",
        "Mar 4, 2021",
        "04MAR2021",
        "20210304",
    ],
)
def test_dates_are_withheld(date):
    assert undated(f"seen on {date}, z 1.25") == f"seen on {WITHHELD}, z 1.25"


@pytest.mark.parametrize(
    ("notice", "shown"),
    [
        (Notice("x", Share(3, 278), " labels are blank."), "Fewer than 11 labels are blank."),
        (Notice("x", "Only ", 10, " have it."), "Only fewer than 11 have it."),
        (Notice("x", Share(1297, 1300), " lack it."), "Nearly all of 1,300 lack it."),
        (Notice("x", 20, " codes are new", names="Zebedee"), "20 codes are new."),
        (Notice("x", Share(300, 300), ", ", 0, ", ", 11, " and ", 1003), "300 of 300, 0, 11 and 1,003"),
        (Notice("x", "2 earlier looks").after("Since release 1, "), "Since release 1, 2 earlier looks"),
    ],
)
def test_notices_lose_their_small_counts_only(notice, shown):
    assert mask_counts(notice) == shown


def test_a_warning_that_was_stored_as_text_loses_every_number_that_may_be_a_small_count():
    assert mask_counts("3 of 278 labels are blank.") == f"{WITHHELD} of 278 labels are blank."
    assert mask_counts("Only 10 have it, and it had 9.") == f"Only {WITHHELD} have it, and it had {WITHHELD}."
    assert mask_counts("1,297 of 1,300 samples lack it.") == f"{WITHHELD} of 1,300 samples lack it."
    for kept in ("300 of 300 rows", "0 events", "11 samples", "1,003 values", '"v1" is 8.5 times, in 5%'):
        assert mask_counts(kept) == kept


def test_a_notice_keeps_its_counts_in_a_model_and_in_a_record_but_is_text_in_json():
    notice = Notice("blank_labels", Share(3, 2780), " labels are blank, and ", 5, " more.")
    field, record = TypeAdapter(list[Notice]), TypeAdapter(NoticeRecord)
    assert field.dump_json([notice]) == b'["3 of 2,780 labels are blank, and 5 more."]'
    assert deepcopy(field.validate_python([notice]))[0].record == notice.record
    assert record.validate_json(record.dump_json(notice.record)) == notice.record


def test_free_text_loses_what_came_from_records():
    note = "Patient reports that the pain is worse at night and better after a short walk outside."
    texts = [note] * 40 + ["Seen by Dr Okonkwo, MRN 8812345."] + ["never smoked a cigarette"] * 40
    subjects = [f"AB-{i:03d}" for i in range(81)]
    sample = pl.Series("sample", range(81), pl.UInt32)
    samples = Samples(
        pl.DataFrame({"sample": sample, "subject": subjects, "group": subjects}),
        pl.DataFrame(),
        pl.DataFrame(
            {
                "sample": sample,
                "text": texts,
                "code": ["extracted/son Zebedee", *["son"] * 75, *["adalimumab"] * 5],
            }
        ),
        pl.DataFrame({"sample": sample, "town": ["Grimsby", *["Leeds"] * 80]}),
        *({}, {}, "days", {}),
    )
    harmless = "Whether they never smoked a cigarette; pain, 0.8812345"
    expected = {
        "def okonkwo_flag(): # 8812345": f"def {WITHHELD}_flag(): # {WITHHELD}",
        "For ab-007 from Grimsby, not Leeds.": f"For {WITHHELD} from {WITHHELD}, not Leeds.",
        'Error: "...the pain is WORSE at night"': f'Error: "...{WITHHELD}"',
        "ever extracted/son Zebedee, ever adalimumab": f"ever extracted/son {WITHHELD}, ever adalimumab",
        harmless: harmless,
    }
    assert redacted(expected, samples, []) == expected


def test_names_and_diagnoses_are_withheld_though_dals_source_holds_them():
    words = ["Riley", "Collins", "Fisher", "Newton", "White", "Max", "Long", "HIV", "cancer", "dialysis"]
    sample = pl.Series("sample", range(len(words)), pl.UInt32)
    subjects = [f"S{i}" for i in sample]
    samples = Samples(
        pl.DataFrame({"sample": sample, "subject": subjects, "group": subjects}),
        pl.DataFrame(),
        pl.DataFrame(
            {
                "sample": sample,
                "text": [f"{word}: the median slope" for word in words[:1]] + words[1:],
                "code": "note",
            }
        ),
        pl.DataFrame({"sample": sample}),
        *({}, {}, "days", {}),
    )
    found = redacted([f"The slope of {word}." for word in words], samples, [])
    assert set(found.values()) == {f"The slope of {WITHHELD}."}


def test_long_ids_are_withheld_whole_or_cut_short():
    rng, sample = np.random.default_rng(0), pl.Series("sample", range(50), pl.UInt32)
    ids = [f"urn:uuid:{uuid.UUID(bytes=rng.bytes(16))}" for _ in sample]
    samples = Samples(
        pl.DataFrame({"sample": sample, "subject": ids, "group": ids}),
        pl.DataFrame(),
        pl.DataFrame({"sample": sample, "text": "well", "code": "note"}),
        pl.DataFrame({"sample": sample}),
        *({}, {}, "days", {}),
    )
    texts = [f"Skips {each[start:end]}." for each in ids for start, end in ((0, 99), (9, 99), (0, 27))]
    for text in redacted(texts, samples, []).values():
        assert text.startswith("Skips ") and not re.search("[0-9a-f]{4}", text)
    assert redacted(["Skips a uuid."], samples, []) == {"Skips a uuid.": "Skips a uuid."}


def test_the_flows_sides_read_the_same_for_any_small_number_censored_in_the_holdout():
    def shown(few):
        held, censored = np.arange(400) < 100, np.isin(range(400), [*range(few), *range(100, 125 - few)])
        event = np.arange(400) % 100 >= 60
        cohort = pl.DataFrame(
            {
                "subject": range(400),
                "label": (event * 1).astype(str),
                "followup": np.where(event | censored, 1.0, 9),
            }
        )
        stages = people.split(
            Survival(metric="auroc", horizon=5), cohort, {"Development": ~held, "Holdout": held}
        )
        return [each.lines[:-1] for each in stages]

    assert shown(1) == shown(4) == shown(10)
    assert shown(1)[1][1:] == [
        "Event by the horizon: 40 (40%)",
        "Event-free at the horizon, or censored before the horizon: 60 (60%)",
    ]
    assert shown(12)[1][-1] == "Censored before the horizon: 12 (12%)"
