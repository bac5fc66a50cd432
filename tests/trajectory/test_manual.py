"""The paper's study, as docs/trajectory.md writes it, on synthetic exams."""

import random
import re
from datetime import date, timedelta
from pathlib import Path

from doctoragents_local.data.store import Store
from doctoragents_local.trajectory.roles import ROLES, read_roles
from tests.support import sql
from tests.trajectory.support import Spy, run

PAGE = (Path(__file__).parents[2] / "docs" / "trajectory.md").read_text()


def write_study(tmp_path, patients=200):
    rng = random.Random(0)
    tables = {
        "exams": ["subject_id,performed,exam_type,age,sex,birth_year,smoking"],
        "diagnoses": ["subject_id,date,icd"],
        "notes": ["subject_id,time,signed,type,note"],
    }
    for who in range(patients):
        exam, case = date(2015, 1, 1) + timedelta(rng.randrange(60)), who % 200 < 15
        tables["exams"].append(f"p{who},{exam},CT,60,F,1955,never")
        tables["diagnoses"].append(
            f"p{who},{exam + timedelta(200 if case else 1500)},{'C34.1' if case else 'I10'}"
        )
        earlier = "Has been coughing up blood." if rng.random() < (0.7 if case else 0.2) else "Well."
        for day, note in ((exam - timedelta(300), earlier), (exam, "The exam's report.")):
            tables["notes"].append(f"p{who},{day},{day},visit,{note}")
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    study = re.findall(r"```toml\n(.*?)```", PAGE, re.S)[0]
    (tmp_path / "dal.toml").write_text(
        study.replace("[task]", "[task]\nas_of = 2020-01-01") + "[trajectory]\nruns = 1"
    )


def test_the_papers_study_is_matched_and_its_risks_are_the_populations(tmp_path):
    write_study(tmp_path)
    assert run(tmp_path, "learn", llm=(llm := Spy())).pool == 9 * 11
    assert sql(tmp_path, "SELECT sum(label) FROM trajectory_pool") == [(9,)]
    assert not any("report" in request.user for request in llm.requests)
    risks = run(tmp_path, "predictions").table["prediction"]
    assert risks.count() == 200
    assert 0.002 < risks.mean() < 0.008


def test_subjects_keep_their_roles_and_their_use_when_sets_are_matched_again(tmp_path):
    def roles():
        found = read_roles(tmp_path)
        found.save(Store(tmp_path))
        return {subject: name for name in ROLES for subject in getattr(found, name)["subject"]}, found

    write_study(tmp_path)
    before, _ = roles()
    write_study(tmp_path, 260)
    after, found = roles()
    assert set(found.training["group"]) & set(found.test["group"])
    assert set(after) == set(found.inputs.samples.cohort["subject"])
    assert all(before.get(subject, role) == role for subject, role in after.items())
    assert 0.45 < found.training.height / len(after) < 0.8
    assert roles()[0] == after
