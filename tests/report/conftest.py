import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from doctoragents_local import Study
from tests.support import ONE_MODEL, Scripted, code, edit_file, edit_table, slopes, spec, write_study

MARKUP = '<img src="x.png"> & $a$'
QUOTING = """
def quoting(events, static):
    raise ValueError(events.drop_nulls("text").collect()["text"][0])
"""


@pytest.fixture(scope="session")
def _searched(tmp_path_factory):
    """A study with notes, a comparator, subgroups and markup in its names, searched by a careless LLM."""
    more = f'[[events]]\npath = "notes.csv"\ntext = "note"\n{ONE_MODEL}'
    more += '[report]\nsubgroups = ["sex", "age", "clinic"]\n'
    folder = write_study(tmp_path_factory.mktemp("searched"), subjects=500, more=more)
    edit_file(folder / "dal.toml", "[cohort]\n", '[cohort]\ncomparator = "score"\n')
    edit_file(folder / "dal.toml", '"Synthetic patients."', f"'Synthetic patients. {MARKUP}'")
    edit_table(folder / "events.csv", lambda table: table.with_columns(pl.col("code").replace("v0", MARKUP)))
    noise, row = np.random.default_rng(1).normal(0, 60, 500), pl.int_range(pl.len())
    edit_table(
        folder / "cohort.csv",
        lambda table: table.with_columns(
            score=pl.when(row % 4 > 0).then(pl.Series(noise) - pl.col("amount")),  # lower is worse
            clinic=pl.when(row < 25).then(pl.lit("Outpost")).otherwise(pl.lit("Main")),
        ),
    )
    pl.DataFrame(
        {
            "subject_id": [f"P{i:04d}" for i in range(500)],
            "time": 1,
            "note": [f"Mrs Quimby{i} (P{i:04d}) fell on her stairs on 2021-03-04." for i in range(500)],
        }
    ).write_csv(folder / "notes.csv")
    useful = spec("both_trends", slopes("v1", "v2"))
    useful["edit"]["why"] = f"Trends interact. {MARKUP}"
    llm = Scripted(
        features=[code(QUOTING), useful],
        Entry=[lambda request: {"note": request.user[request.user.index("Mrs") :][:70]}],
    )
    llm.scripts["Repair"] = [{"code": QUOTING}] * 5
    Study.open(folder).optimize(llm=llm, steps=1)
    return folder


@pytest.fixture
def searched(_searched, tmp_path):
    return Path(shutil.copytree(_searched, tmp_path / "searched", symlinks=True))
