"""Writes the small synthetic studies that stand for a storage format.

After adding a migration or raising the release format:  python -m tests.storage.archives holdout
A released format keeps the archives that its own version wrote, of every kind.
"""

import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.trajectory.cohort import write_cohort
from benchmarks.trajectory.scripted import Hashed
from doctoragents_local import Study, audit
from doctoragents_local.files import shipped
from doctoragents_local.release.manifest import FORMAT
from tests.risks.simulation import Design, simulate
from tests.support import ONE_MODEL, Scripted, edit_file, slopes, spec, write_study
from tests.trajectory.support import SETTINGS, Spy

MIGRATION = max(int(file.name[:4]) for file in (shipped("sql") / "migrations").iterdir())
TWO_MODELS = ONE_MODEL.replace('"]', '", "boosting"]')


def path(kind):
    return Path(__file__).with_name(f"database-{MIGRATION}-release-{FORMAT}-{kind}.tar.xz")


def write(kind, folder):
    if kind == "trajectory":
        reader = Study.open(write_cohort(folder, 50, visits=5, more=SETTINGS)).trajectory
        reader.learn(llm=Spy(), encoder=Hashed())
        reader.predictions(output=folder / "expected.csv", llm=Spy(), encoder=Hashed())
        return
    if kind == "dropout":
        simulate(folder, Design("binary", subjects=900))
    elif kind == "survival":
        write_study(folder, subjects=500, task='outcome = "survival"\nhorizon = "100h"', more=TWO_MODELS)
        edit_file(folder / "dal.toml", "[cohort]", '[cohort]\nlabel = "event"\nfollowup = "followup"')
    else:
        write_study(folder, subjects={"holdout": 400, "folds": 120}[kind], more=TWO_MODELS)
    with Study.open(folder) as study:
        if kind == "holdout":
            study.forget("P0000")
            study.optimize(llm=Scripted(features=[spec("joint", slopes("v1", "v2"))]), steps=1)
        else:
            study.optimize(backend="none", steps=0)
        study.predictions(output=folder / "expected.csv")


if __name__ == "__main__":
    for kind in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch, patch.object(audit, "_who", lambda: {"user": "dal"}):
            write(kind, folder := Path(scratch) / "study")
            with tarfile.open(path(kind), "w:xz") as tar:
                tar.add(folder, ".")
