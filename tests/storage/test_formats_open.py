"""A small synthetic study from each storage format opens whole.

After adding a migration or raising the release format:  python -m tests.storage.test_formats_open
"""

import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest

from doctoragents_local import Study
from doctoragents_local.files import shipped
from doctoragents_local.jobs import audit
from doctoragents_local.jobs.report.files import kept
from doctoragents_local.release.contents import Unusable
from doctoragents_local.release.manifest import FORMAT
from doctoragents_local.release.releases import Releases
from tests.support import ONE_MODEL, Scripted, edit_table, slopes, spec, write_study

HERE = Path(__file__).parent
MIGRATION = max(int(file.name[:4]) for file in (shipped("sql") / "migrations").iterdir())
CURRENT = HERE / f"database-{MIGRATION}-release-{FORMAT}.tar.xz"


def test_the_present_format_is_kept_too():
    assert CURRENT.exists(), __doc__


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def test_it_opens(archive, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    with Study.open(tmp_path) as study:
        assert not study.audit().problems
        assert [(each.state, each.damage) for each in study.releases()] == [("live", None)]
        assert any(trial.verdict == "accepted" for step in study.history().steps for trial in step.trials)
        expected = pl.read_csv(tmp_path / "expected.csv")["prediction"].to_list()
        changed = Releases(tmp_path).manifest().changed_libraries()
        others = any(not name.startswith("doctoragents-local") for name in changed)
        with suppress(*[Unusable] * others):  # which only other versions of the libraries may make it
            assert study.predict()["prediction"].to_list() == pytest.approx(expected, abs=1e-5)
        assert not study.report(refits=0).warnings
        assert kept(tmp_path / "releases/live").accuracy.pooled
        edit_table(tmp_path / "cohort.csv", lambda cohort: cohort[:-1])
        refit = study.retrain().refit
        assert (refit.live, refit.holdout_looks) == (True, 1)
        assert study.releases()[-1].origin.samples == 398  # one left, and one stays forgotten
        assert "def joint" in (refit.path / "features.py").read_text()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, patch.object(audit, "_who", lambda: {"user": "dal"}):
        folder = write_study(Path(scratch) / "study", more=ONE_MODEL.replace('"]', '", "boosting"]'))
        with Study.open(folder) as study:
            study.forget("P0000")
            study.optimize(llm=Scripted(features=[spec("joint", slopes("v1", "v2"))]), steps=1)
            study.predictions(output=folder / "expected.csv")
        with tarfile.open(CURRENT, "w:xz") as tar:
            tar.add(folder, ".")
