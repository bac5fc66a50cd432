"""Long stays, on synthetic data: judging stretches of samples gives what judging every pair gives."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from doctoragents_local.data import limits, pairs, visibility
from doctoragents_local.data.times import BORN, TIMELESS
from doctoragents_local.errors import InputError
from tests.data.conftest import LONG

HEADER = "subject_id,time,known,code,value,note\n"
TABLE = f'{LONG}\ntext = "note"\navailable = "known"\n'


def both_ways(extract, monkeypatch):
    cohort = extract.cohort.rows.with_row_index("sample")
    monkeypatch.setattr(pairs, "AT_ONCE", 70)
    results = []
    for few in (10**9, 0):
        monkeypatch.setattr(pairs, "FEW", few)
        results.append(visibility.visible_events(extract, cohort))
    (expected, tallies), (events, counted) = results
    assert events.equals(expected) and events.height
    assert counted == tallies
    return tallies


@pytest.mark.parametrize("gap", ["", 'gap = "6h"', 'gap = "2d"'])
@pytest.mark.parametrize("lookback", ["", 'lookback = "49h"', 'lookback = "3d"'])
@pytest.mark.parametrize("standard", [False, True])
def test_dates_midnights_notes_and_static_facts(study, monkeypatch, gap, lookback, standard):
    rng = np.random.default_rng(0)

    def stamp(step):
        moment = datetime(2024, 3, 1) + timedelta(hours=3 * int(step))
        return str(moment.date() if rng.random() < 0.3 else moment)

    events = "".join(
        f"{rng.choice(list('abcd'))},{stamp(step)},{stamp(step + rng.choice([0, 0, 1, 20]))},"
        + rng.choice(["x,1,\n", "y,2,\n", f"n,,{'word ' * 20}\n"])
        for step in rng.integers(0, 80, 200)
    )
    cohort = "".join(f"{rng.choice(list('abce'))},{stamp(step)},1\n" for step in rng.integers(0, 90, 200))
    study.write(
        HEADER + events,
        "subject_id,prediction_time,label\n" + cohort,
        task=f'{lookback}\nsame_day_notes = "hidden"',
        table=TABLE + gap,
        more='[variables]\nexclude = ["y"]',
    )
    extract = study.extract(labelled=False)
    if standard:
        [keys], [table] = extract.config.events, extract.events
        kind = pl.int_range(pl.len()) % 10
        precision = pl.when(kind == 0).then(TIMELESS).when(kind == 1).then(BORN).otherwise("precision")
        extract = replace(
            extract,
            config=extract.config.model_copy(
                update={"events": (keys.model_copy(update={"format": "meds"}),)}
            ),
            events=(replace(table, rows=table.rows.with_columns(precision=precision.cast(pl.UInt8))),),
        )
    tallies = both_ways(extract, monkeypatch)
    assert tallies[visibility.SAME_DAY_EVENTS] and visibility.SAME_DAY_NOTES in tallies


def stays(study, steps, task="", table=""):
    times = [f"{who},{step / 10}" for who in "ab" for step in range(steps)]
    return study.write(
        "subject_id,time,code,value\n" + "".join(f"{each},hr,80\n" for each in times),
        "subject_id,prediction_time,label\n" + "".join(f"{each},1\n" for each in times),
        task=f'time_unit = "hours"\n{task}',
        table=f"{LONG}\n{table}",
    )


def test_times_that_rounding_puts_on_the_end_of_a_window(study, monkeypatch):
    both_ways(stays(study, 100, 'lookback = "0.7h"', 'gap = "0.2h"').extract(labelled=False), monkeypatch)


def test_the_pairs_that_are_judged_grow_with_the_stay_and_not_with_its_square(study, monkeypatch):
    judged, judge = [], visibility._judged

    def counting(frame, **options):
        judged.append(frame.select(pl.len()).collect().item())
        return judge(frame, **options)

    monkeypatch.setattr(visibility, "_judged", counting)
    samples = stays(study, 2000, 'lookback = "0.4h"').samples(labelled=False)
    assert samples.tallies["events after the prediction time"] == 2000 * 1999
    assert sum(judged) < 3 * samples.events.height


def test_too_many_events_are_refused_before_they_are_made(study, monkeypatch):
    with pytest.raises(InputError, match="4,900,070,000 is over the limit"):
        stays(study, 70_000).samples(labelled=False)
    monkeypatch.setattr(limits, "memory_cap", lambda: 2**30)
    with pytest.raises(InputError, match=r"(?s)GiB of memory, and dal may use 1\.0.*lookback"):
        stays(study, 5000).samples(labelled=False)
