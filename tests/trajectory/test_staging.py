"""Staging, listing and rolling back trajectory releases."""

import pytest

from doctoragents_local import DalError, InputError, Study
from tests.support import edit_file
from tests.trajectory.support import Spy, cli, few, run, subjects


def states(folder):
    return [each.state for each in Study.open(folder).trajectory.releases()]


def test_a_staged_release_predicts_only_once_approved_and_can_be_rolled_back(learned):
    def predicted(**options):
        result = run(learned, "predictions", few(learned), **options)
        return result.facts.release, result.table["prediction"].to_list()

    first = predicted()
    edit_file(learned / "dal.toml", "[3, 5]", "[1]")
    staged = run(learned, "learn", stage=True)
    assert (staged.release, staged.live, bool(staged.staged_because)) == (2, False, True)
    listed = cli(learned, "releases", "list")["releases"]
    assert [(each["state"], each["pool"]) for each in listed] == [("live", 30), ("staged", 30)]
    assert listed[1]["k"] == 1
    assert listed[1]["validation_auroc"]["value"] == pytest.approx(staged.validation_auroc)
    assert predicted() == first

    assert cli(learned, "releases", "use", 2) == {"live": 2}
    number, risks = predicted()
    assert (number, risks != first[1]) == (2, True)
    assert Study.open(learned).trajectory.use(1) == []
    assert (states(learned), predicted()) == (["live", "kept"], first)
    logged = Study.open(learned).audit().entries
    used = [each["options"]["release"] for each in logged if each["command"] == "trajectory releases use"]
    assert used == [2, 1]


def test_a_rollback_during_a_job_stands_and_the_next_learn_takes_up_the_staged_release(learned):
    edit_file(learned / "dal.toml", "[3, 5]", "[1]")
    assert run(learned, "learn").live
    edit_file(learned / "dal.toml", "[1]", "[2]")

    def roll_back(request, reply):
        if len(llm.requests) == 1:
            Study.open(learned).trajectory.use(1)

    result = run(learned, "learn", llm=(llm := Spy(roll_back)))
    assert (result.live, states(learned)) == (False, ["live", "kept", "staged"])
    assert "Someone chose another release" in result.staged_because[0]
    assert (run(learned, "learn").release, states(learned)) == (3, ["kept", "kept", "live"])


def test_the_chain_does_not_stand_in_for_a_release_that_awaits_approval(learned):
    (learned / "trajectory/releases/live").unlink()
    assert not run(learned, "learn", stage=True).live
    with pytest.raises(InputError, match="dal trajectory releases use 2"):
        run(learned, "predict")


def test_a_missing_or_damaged_release_is_never_made_live(learned):
    reader = Study.open(learned).trajectory
    assert "no trajectory release 7" in cli(learned, "releases", "use", 7, codes=(2,))
    (learned / "trajectory/releases/0001/pool.parquet").write_bytes(b"")
    assert "pool.parquet has changed" in reader.releases()[0].damage
    with pytest.raises(DalError, match="Trajectory release 1 is damaged"):
        reader.use(1)


def test_going_back_to_a_release_that_knew_a_forgotten_subject_says_so(learned):
    study = Study.open(learned)
    study.forget(min(subjects(learned, "roles", "role = 'validation'")))
    assert study.trajectory.use(run(learned, "learn", accept=True).release) == []
    assert "since been forgotten" in study.trajectory.use(1)[0]
