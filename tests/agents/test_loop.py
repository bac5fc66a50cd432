"""The real loop, cross-validation and sandbox, driven by a scripted LLM."""

import re

import numpy as np
import polars as pl
import pytest

from doctoragents_local import DalError, Study
from doctoragents_local.agents import logger
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.context import JobContext
from doctoragents_local.evaluation.model import Model
from doctoragents_local.llm.protocol import LLMError, Reply
from doctoragents_local.pipeline import runner
from doctoragents_local.sandbox import Sandbox
from doctoragents_local.search.job import SearchJob
from doctoragents_local.search.options import SearchOptions
from tests.support import Scripted, code, edit_table, slopes, spec, sql, write_study

PRODUCT = """
import polars as pl

def _trend(code):
    mine = pl.col("code") == code
    return pl.cov(pl.col("value").filter(mine), pl.col("ago").filter(mine)) / pl.col("ago").filter(mine).var()

def joint_trend(events, static):
    \"\"\"Two variables that move together.\"\"\"
    return events.group_by("sample").agg(joint=_trend("v1") * _trend("v2"))
"""
FOREVER = "def joint_trend(events, static):\n    while True:\n        pass\n"


def trials(study):
    steps = Study.open(study).history().steps
    return [trial for step in steps for trial in step.trials if trial.edit.stage == "features"]


def test_a_planted_interaction_is_found_among_decoys(study):
    pairs = [("v0", "v1"), ("v0", "v3"), ("v1", "v2"), ("v2", "v3")]
    llm = Scripted(features=[spec(f"pair_{a}_{b}", slopes(a, b)) for a, b in pairs])
    after = Study.open(study).optimize(llm=llm, steps=3)
    assert [t.edit.name for t in trials(study) if t.verdict == "accepted"] == ["pair_v1_v2"]
    steps = Study.open(study).history().steps
    assert steps[-1].score > steps[0].score + 0.05
    assert after.estimate.value > 0.75
    assert "def pair_v1_v2" in (after.path / "features.py").read_text()
    assert (after.search.model, after.search.llm_calls) == ("scripted", len(llm.requests))
    roles = {role for (role,) in sql(study, "SELECT role FROM llm_calls")}
    assert roles == {"consultant", "generator", "evaluator", "backward", "optimizer", "logger"}
    last = llm.prompts("Review")[-1]
    assert re.search(r"Mean \|SHAP\| [\d.]+: pair_v1_v2", last)
    assert re.search(r"linear: alone 0\.\d+ \(0\.\d+ in training\)", last)
    assert "add pair_v1_v2 in features.py: accepted" in last
    assert len({request.system for request in llm.requests}) == 1
    assert not any(re.search(r"P\d{4}", request.user) for request in llm.requests)


def test_code_is_repaired_after_an_error_and_a_time_out_and_then_ships(study):
    broken = PRODUCT.replace('"ago"', '"when"')
    llm = Scripted(features=[code(broken)], Repair=[{"code": FOREVER}, {"code": PRODUCT}])
    with Study.open(study) as opened:
        result = opened.optimize(llm=llm, steps=1, code_seconds=10)
        assert opened.predict()["prediction"].is_between(0, 1).all()
    first, second = llm.prompts("Repair")
    assert "when" in first.partition("Error:")[2]
    assert "time" in second.partition("Error:")[2]
    assert (trials(study)[0].verdict, trials(study)[0].repairs) == ("accepted", 2)
    assert "def joint_trend" in (result.path / "features.py").read_text()


def test_the_repairer_gets_five_tries(study, search):
    llm = Scripted(
        features=[code("def f(:")], Repair=[{"code": f"def f(e, s):\n    return {i}"} for i in range(9)]
    )
    search(study, llm, last_step=0)
    assert len(llm.prompts("Repair")) == 5
    assert search.trials()[0].verdict == "failed"


def test_code_that_reads_a_file_fails_and_is_told_why(study, search):
    path = str(study / "cohort.csv")
    source = f"def peek(events, static):\n    open({path!r}, 'rb').read()\n    return static\n"
    search(study, Scripted(features=[code(source)], Repair=[{"code": source}] * 5), last_step=0)
    assert search.trials()[0].verdict == "failed"
    assert "sandbox" in search.trials()[0].detail


def test_model_code_is_held_to_its_contract(tmp_path, search):
    study = write_study(tmp_path, more="")
    peeking = (
        "from sklearn.dummy import DummyClassifier\nimport numpy as np\n"
        "class _Ranked(DummyClassifier):\n    def predict_proba(self, X):\n"
        "        p = X.iloc[:, 0].rank(pct=True).fillna(0.5).to_numpy() * 0.9\n"
        "        return np.c_[1 - p, p]\n"
        "def other():\n    return _Ranked()\n"
    )
    sound = (
        "from sklearn.pipeline import make_pipeline\nfrom sklearn.impute import SimpleImputer\n"
        "from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "def other():\n    pick = FunctionTransformer(lambda X: X.filter(like='slope'))\n"
        "    steps = SimpleImputer(), StandardScaler(), PolynomialFeatures(), LogisticRegression()\n"
        "    return make_pipeline(pick, *steps)\n"
    )
    needy = sound.replace("SimpleImputer(), ", "").replace("like='slope'", "like='age'")
    llm = Scripted(learner=[code(peeking, "model")], Repair=[{"code": needy}, {"code": sound}])
    recipe = search(study, llm, last_step=0).recipe
    with JobContext(study) as job:
        samples = read_inputs(study, job.config, job.store).samples
        assert len(np.unique(Model.fit(job.runner, recipe, samples).margin(job.runner, samples))) == 400
    assert "changes with the other samples" in llm.prompts("Repair")[0]
    assert "must predict where features are NaN" in llm.prompts("Repair")[1]
    assert search.trials("model")[0].verdict == "accepted"


def test_an_edit_is_never_run_twice_even_after_a_resume(study, search):
    first = Scripted(features=[spec("one", slopes("v0", "v3"))], Review=[LLMError("The server died.")])
    with pytest.raises(LLMError):
        search(study, first)
    second = Scripted(features=[spec("renamed", slopes("v0", "v3"))])
    assert search(study, second).state.step == 1
    assert search.trials()[1].verdict == "repeat"
    assert not second.prompts("Advice")


def test_a_model_that_never_answers_ends_the_search(study, search):
    class Mute(Scripted):
        def complete(self, requests):
            return [Reply('{"task": "cut', "length", 1, 1, 0) for _ in requests]

    with pytest.raises(DalError, match="cut off, empty or invalid"):
        search(study, Mute())
    assert search.journal.state is None


def test_the_log_is_condensed_at_step_15_and_a_stuck_evaluator_changes_strategy(study, search):
    summary = {"summary": "Trends helped. AUROC reached 0.99999."}
    llm = Scripted(features=[spec("joint", slopes("v1", "v2"))], Summary=[summary])
    search(study, llm, steps=16, agents="general")
    [(step, text)] = [(note.step, note.text) for note in search.summaries()]
    assert step == 15
    assert "Step 0, add joint in features.py: accepted. auroc gain +0." in text
    assert "Trends helped." in text
    assert "0.99999" not in text
    reviews = llm.prompts("Review")
    assert len(reviews) == 16  # the general variant has one Evaluator
    assert "Step 5," in reviews[14]
    assert "Trends helped." in reviews[15]
    assert len(reviews[15]) < len(reviews[14])
    assert ["Change strategy" in review for review in reviews[:6]] == [False] * 5 + [True]


def test_the_log_is_condensed_when_it_is_long(study, search, monkeypatch):
    monkeypatch.setattr(logger, "CONDENSE_TOKENS", 200)
    search(study, Scripted(), steps=2)
    assert search.summaries()[0].step == 1


def test_500_variables_fit_a_small_context_and_none_is_starved(tmp_path, search):
    study = write_study(tmp_path, subjects=320, variables=500)
    (study / "dal.toml").write_text((study / "dal.toml").read_text().replace("Synthetic", "Long " * 5000))
    llm = Scripted(context=4096, preset={"edits": 8, "variables": 60, "forms": ("spec",)})
    llm.scripts["features"] = [spec("same", slopes("v0", "v0"))] * 99
    search(study, llm, steps=3, agents="general")  # Scripted checks that each prompt fits
    for kind in ("Advice", "Proposal"):
        assert len(set(re.findall(r'^"(v\d+)": number', "\n".join(llm.prompts(kind)), re.M))) == 500


def test_without_confinement_no_written_code_is_asked_for(study, search, monkeypatch, own_sandboxes):
    monkeypatch.setattr(runner, "Sandbox", lambda *args, **more: Sandbox(*args, **more, only="none"))
    llm = Scripted(features=[code(PRODUCT), spec("joint", slopes("v1", "v2"))])
    search(study, llm)
    assert {trial.edit.form for trial in search.trials()} == {"spec"}
    with SearchJob("optimize", study, SearchOptions()) as job:
        assert any("no working sandbox" in warning for warning in job.warnings)


def test_of_many_edits_only_the_most_promising_are_fitted(tmp_path, search):
    study = write_study(tmp_path, variables=7)
    pairs = [(f"v{b}", f"v{a}") for a in range(7) for b in range(a)][::-1]
    llm = Scripted(preset={"edits": 21}, features=[spec("pair", slopes(*pair)) for pair in pairs])
    search(study, llm, last_step=0)
    fitted = [trial for trial in search.trials() if trial.gain is not None]
    assert len(search.trials()) == 21
    assert len(fitted) <= 3
    [accepted] = [trial for trial in fitted if trial.verdict == "accepted"]
    assert "slope v1 and slope v2" in accepted.diff


def test_the_ablations_leave_their_part_out(study, search):
    llm = Scripted()
    search(study, llm, without=["consultant", "memory"])
    assert search.roles.isdisjoint({"consultant", "logger"})
    assert not any("Step 0" in request.user or "Already tried" in request.user for request in llm.requests)


def test_copies_of_one_edit_take_one_place_among_the_finalists(study, search):
    edits = [spec(name, slopes("v1", "v2")) for name in ("one", "two", "three")]
    weaker = slopes("v1", "v2") | {"operator": "ratio"}
    llm = Scripted(preset={"edits": 4}, features=[*edits, spec("other", weaker)])
    search(study, llm, last_step=0)
    assert [t.verdict for t in search.trials() if t.edit.name != "other"] == ["accepted", "repeat", "repeat"]
    assert not any(trial.verdict == "outranked" for trial in search.trials())


def test_a_model_whose_proposals_are_all_cut_off_gets_no_credit(study, search):
    cut = [Reply("{", "length", 1, 1, 0)] * 9
    with pytest.raises(DalError, match="Every proposal"):
        search(study, Scripted(features=cut, learner=cut))


def test_code_that_fails_only_on_unseen_samples_is_taken_out(study, search):
    with JobContext(study) as job:
        inputs = read_inputs(study, job.config, job.store)
    subject = inputs.samples.take(inputs.split.holdout).cohort["subject"].min()
    odd = pl.when(subject_id=subject).then(45.5).otherwise("age")
    edit_table(study / "cohort.csv", lambda table: table.with_columns(age=odd))
    brittle = PRODUCT.replace(
        "    return events.g", '    assert 45.5 not in static.collect()["age"]\n    return events.g'
    )
    found = search(study, Scripted(features=[code(brittle)]), last_step=0)
    assert search.trials()[0].verdict == "accepted"
    assert "joint_trend" not in found.recipe.pipeline.features
    assert any("taken out" in warning for warning in search.warnings)
