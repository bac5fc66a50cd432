import shutil
import socket
import stat

import numpy as np
import polars as pl
import pytest

from doctoragents_local import DalError, InputError, Study, files
from doctoragents_local.data.config import Holdout
from doctoragents_local.evaluation import holdout
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.llm.protocol import LLMError
from tests.support import (
    ONE_MODEL,
    Scripted,
    dal_here,
    edit_file,
    edit_table,
    slopes,
    snapshot,
    spec,
    sql,
    write_study,
)

pytestmark = pytest.mark.usefixtures("no_report")


def start(folder):
    return Study.open(folder).optimize(backend="none", steps=0)


def locked(folder):
    return {subject for (subject,) in sql(folder, "SELECT subject FROM splits WHERE locked")}


@pytest.mark.parametrize(("subjects", "method"), [(400, "holdout"), (120, "outer_folds")])
def test_with_shuffled_labels_the_interval_covers_chance(tmp_path, subjects, method):
    pairs = [(f"v{a}", f"v{b}") for a in range(4) for b in range(a)]
    llm = Scripted(preset={"edits": 3}, features=[spec("noise", slopes(*pair)) for pair in pairs] * 6)
    estimate = (
        Study.open(write_study(tmp_path, subjects=subjects, shuffled=True))
        .optimize(llm=llm, steps=1)
        .estimate
    )
    assert estimate.method == method
    assert estimate.low < 0.5 < estimate.high


def test_a_small_cohort_repeats_the_whole_search_in_each_outer_fold(tmp_path):
    study, llm = write_study(tmp_path, subjects=100), Scripted()
    assert Study.open(study).optimize(llm=llm, steps=1).estimate.subjects == 100
    assert len(llm.prompts("Advice")) == 6
    assert not locked(study)
    assert len(Study.open(study).history(search="fold 5").steps) == 2


def test_nothing_about_the_holdout_reaches_a_prompt_or_a_choice(study):
    def run():
        llm = Scripted(features=[spec("joint", slopes("v1", "v2"))])
        result = Study.open(study).optimize(llm=llm, steps=1)
        chosen = [(result.path / name).read_text() for name in ("features.py", "model.py", "profile.json")]
        return [(request.system, request.user) for request in llm.requests] + chosen, result.estimate.value

    seen, estimate = run()
    held = pl.col("subject_id").is_in(locked(study))
    assert len(locked(study)) == 80
    edit_table(study / "cohort.csv", lambda t: t.with_columns(label=pl.col("label") ^ held.cast(int)))
    edit_table(study / "events.csv", lambda t: t.with_columns(value=pl.col("value") + held))
    seen_again, flipped = run()
    assert seen_again == seen
    assert flipped < 0.5 < estimate


def test_subjects_keep_their_side_under_another_seed_and_as_the_cohort_grows(study):
    start(study)
    before = locked(study)
    write_study(study, subjects=500)
    warnings = Study.open(study).optimize(backend="none", steps=0, seed=7).warnings
    assert any("1 earlier look" in warning for warning in warnings)
    assert {subject for subject in locked(study) if subject < "P0400"} == before
    assert len(locked(study)) == 100


def test_the_holdout_can_be_a_site_and_then_stays_so(tmp_path):
    study = write_study(tmp_path, more=f'{ONE_MODEL}[holdout]\nby = "site"\nsites = ["north"]\n')
    edit_file(study / "dal.toml", "[cohort]", '[cohort]\nsite = "site"')
    edit_table(
        study / "cohort.csv", lambda t: t.with_columns(site=pl.Series(["north"] * 100 + ["south"] * 300))
    )
    start(study)
    assert locked(study) == {f"P{i:04d}" for i in range(100)}
    edit_file(study / "dal.toml", '"north"', '"south"')
    with pytest.raises(InputError, match="a split is for good"):
        start(study)


def test_the_holdout_can_be_the_latest_patients(tmp_path):
    study = write_study(tmp_path, more=f'{ONE_MODEL}[holdout]\nby = "latest"\n')
    with pytest.raises(InputError, match="prediction times that differ"):
        start(study)
    edit_table(study / "cohort.csv", lambda t: t.with_columns(prediction_time=48 + pl.int_range(400) / 100))
    start(study)
    assert locked(study) == {f"P{i:04d}" for i in range(320, 400)}


def test_a_subjects_prediction_times_and_a_group_stay_on_one_side(tmp_path):
    study = write_study(tmp_path, subjects=600)
    edit_file(study / "dal.toml", "[cohort]", '[cohort]\ngroup = "pair"')
    edit_table(study / "cohort.csv", lambda t: t.with_columns(pair=pl.int_range(600) // 2))
    edit_table(study / "cohort.csv", lambda t: pl.concat([t, t.with_columns(pl.col("prediction_time") - 9)]))
    estimate = start(study).estimate
    assert (estimate.subjects, estimate.samples) == (120, 240)
    assert len({int(subject[1:]) // 2 for subject in locked(study)}) == 60


def test_a_users_own_code_joins_the_starting_pipeline(study, tmp_path):
    own = tmp_path / "features.py"
    own.write_text("def decade(events, static):\n    return static.select('sample', pl.col('aeg') // 10)\n")
    before = snapshot(study)
    with pytest.raises(InputError, match="decade in features"):
        Study.open(study).optimize(backend="none", steps=0, start=tmp_path)
    assert snapshot(study) == before
    own.write_text("import polars as pl\n" + own.read_text().replace("aeg", "age"))
    source = (
        Study.open(study).optimize(backend="none", steps=0, start=tmp_path).path / "features.py"
    ).read_text()
    assert "def decade" in source
    assert "def latest" in source


def test_the_time_limit_ends_the_search_with_a_release(study):
    assert Study.open(study).optimize(llm=Scripted(), steps=50, time_limit=1e-9).search.steps == 0


def test_a_resumed_run_ends_as_an_unbroken_one_does(study, tmp_path):
    twin = shutil.copytree(study, tmp_path / "twin")
    edits = [spec("other", slopes("v0", "v1")), spec("joint", slopes("v1", "v2"))]
    whole = Study.open(twin).optimize(llm=Scripted(features=edits), steps=2)
    with pytest.raises(KeyboardInterrupt):
        Study.open(study).optimize(llm=Scripted(features=[*edits, KeyboardInterrupt()]), steps=2)
    with pytest.raises(InputError, match="has seed = 0"):
        Study.open(study).optimize(llm=Scripted(), resume=True, seed=1)
    labels = (study / "cohort.csv").read_text()
    edit_table(study / "cohort.csv", lambda table: table.head(399))
    with pytest.raises(InputError, match="has changed"):
        Study.open(study).optimize(llm=Scripted(), resume=True)
    (study / "cohort.csv").write_text(labels)
    assert Study.open(study).optimize(llm=Scripted(), resume=True).estimate == whole.estimate
    assert Study.open(study).history().steps == Study.open(twin).history().steps


def test_one_job_at_a_time(study):
    with files.locked(study), pytest.raises(DalError, match="Another dal job"):
        start(study)


def test_all_that_is_stored_is_owner_only(released):
    stored = [released / "dal.duckdb", released / "releases", *(released / "releases").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored} == {0o600, 0o700}


def relabel(labels):
    return lambda study: edit_table(study / "cohort.csv", lambda table: table.with_columns(label=labels))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda study: (study / "events.csv").unlink(), "events.csv: no such file"),
        (lambda study: edit_file(study / "events.csv", "value", "result"), '"value"'),
        (lambda study: edit_file(study / "dal.toml", "static", "statik"), "static"),
        (lambda study: edit_file(study / "dal.toml", "[task]", '[task]\nmetric = "rmse"'), "does not suit"),
        (lambda study: edit_file(study / "events.csv", "P0", "Q0"), "No subject"),
        (relabel(0), "every label is 0"),
        (relabel((pl.int_range(400) < 3).cast(int)), "only 3 subjects have the outcome"),
        (relabel(pl.col("label") + 1), "positive"),
        (lambda study: None, "cannot be reached"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(released, spoil, message):
    spoil(released)
    before = snapshot(released)
    with socket.socket() as unused:  # bound by this test, and not listening
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        stderr = dal_here(released, "optimize", "--backend", "vllm", "--url", url, code=2).stderr
    assert stderr.count("Error:") == 1
    assert message in stderr.partition("Error:")[2]
    assert snapshot(released) == before


def predictions(folder, task, cohort, more=ONE_MODEL):
    study = write_study(folder, subjects=600, task=task, more=more)
    edit_file(study / "dal.toml", "[cohort]", f"[cohort]\n{cohort}")
    with Study.open(study) as opened:
        llm = Scripted(features=[spec("joint", slopes("v1", "v2"))])
        result = opened.optimize(llm=llm, steps=1)
        assert "def joint" in (result.path / "features.py").read_text()
        return result, opened.predict(), pl.read_csv(study / "cohort.csv")


def test_regression(tmp_path, with_report):
    result, table, cohort = predictions(tmp_path, 'outcome = "regression"', 'label = "amount"')
    assert result.metric == "rmse"
    assert result.metrics["r2"].low > 0.2
    assert table["prediction"].mean() == pytest.approx(cohort["amount"].mean(), abs=1)


def test_multiclass(tmp_path, with_report):
    result, table, _ = predictions(tmp_path, 'outcome = "multiclass"', 'label = "grade"')
    risks = table.select("probability_mild", "probability_moderate", "probability_severe").to_numpy()
    assert result.estimate.low > 0.6
    assert risks.sum(axis=1) == pytest.approx(1)
    assert table["prediction"].to_list() == [["mild", "moderate", "severe"][i] for i in risks.argmax(axis=1)]


def test_survival_risk_is_close_to_kaplan_meier(tmp_path, with_report):
    task = 'outcome = "survival"\nhorizon = "120h"'
    result, table, cohort = predictions(tmp_path, task, 'label = "event"\nfollowup = "followup"')
    event, time = cohort.sort("followup").select("event", "followup").to_numpy().T
    kaplan_meier = 1 - np.prod((1 - event / np.arange(600, 0, -1))[time <= 120])
    assert result.metric == "concordance"
    assert result.estimate.low > 0.55
    assert table["prediction"].mean() == pytest.approx(kaplan_meier, abs=0.025)


def test_a_case_control_sample_gives_the_populations_risks(tmp_path):
    _, sampled, cohort = predictions(tmp_path / "a", "", "")
    _, corrected, _ = predictions(tmp_path / "b", "prevalence = 0.02", "")
    odds = [table["prediction"] / (1 - table["prediction"]) for table in (corrected, sampled)]
    share = cohort["label"].mean()
    assert (odds[0] / odds[1]).to_numpy() == pytest.approx(0.02 / 0.98 * (1 - share) / share, rel=1e-4)


def test_a_search_that_the_time_limit_ended_stays_ended_on_a_resume(study):
    def interrupt(progress):
        if progress.role == "Refitting on everyone":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Study.open(study).optimize(llm=Scripted(), steps=3, time_limit=1e-9, progress=interrupt)
    assert Study.open(study).optimize(llm=Scripted(), resume=True, time_limit=999).search.steps == 0


@pytest.mark.parametrize("batch", [3, 25])
def test_a_cohort_that_grows_in_small_batches_keeps_a_fifth_of_each_class_locked(monkeypatch, batch):
    labels = (np.random.default_rng(0).random(2600) < 0.1).astype(int).astype(str)
    cohort = pl.DataFrame({"label": labels}).with_row_index("sample")
    cohort = cohort.with_columns(subject=pl.col("sample").cast(str), group=pl.col("sample").cast(str))
    known = pl.DataFrame(schema={"subject": pl.String, "locked": pl.Boolean})
    monkeypatch.setattr(holdout, "_known", lambda *_: known)
    for size in range(2000, 2601, batch):
        known = known.vstack(
            holdout.split_subjects(None, Holdout(), Binary(metric="auroc"), cohort[:size]).decided
        )
    shares = cohort.join(known, on="subject").group_by("label").agg(pl.col("locked").mean())["locked"]
    assert shares.to_list() == pytest.approx([0.2, 0.2], abs=0.005)


def test_a_named_holdout_that_is_too_small_is_refused(tmp_path):
    study = write_study(tmp_path, subjects=150, more=f'{ONE_MODEL}[holdout]\nby = "latest"\n')
    edit_table(study / "cohort.csv", lambda t: t.with_columns(prediction_time=48 + pl.int_range(150) / 100))
    with pytest.raises(InputError, match="too few to measure"):
        start(study)


@pytest.mark.parametrize("matched", [False, True])
def test_however_subjects_are_grouped_later_none_changes_side(monkeypatch, matched):
    rng = np.random.default_rng(0)
    cohort = pl.DataFrame({"label": (np.arange(3100) % 2).astype(str)}).with_row_index("sample")
    cohort = cohort.with_columns(subject=pl.col("sample").cast(str), group=(pl.col("sample") // 2).cast(str))
    cohort = cohort.with_columns(person="subject")
    known = pl.DataFrame(schema={"subject": pl.String, "locked": pl.Boolean})
    monkeypatch.setattr(holdout, "_known", lambda *_: known)
    known = holdout.split_subjects(None, Holdout(), Binary(metric="auroc"), cohort[:3000]).decided
    cohort = cohort.with_columns(pl.col("group").gather(rng.permutation(3100)))
    split = holdout.split_subjects(None, Holdout(), Binary(metric="auroc"), cohort, matched=matched)
    sides = dict(known.cast({"subject": int}).rows())
    assert all(sides.get(sample, True) for sample in split.holdout)
    assert not any(sides.get(sample, False) for sample in split.development)
    shared = set(cohort["group"][split.holdout]) & set(cohort["group"][split.development])
    assert bool(shared) == matched
    assert not matched or len(split.holdout) == 620


def test_a_dead_llm_gives_no_release_and_the_same_run_can_be_resumed(study):
    with pytest.raises(DalError, match="dal optimize --resume") as raised:
        Study.open(study).optimize(llm=Scripted(Review=[LLMError("The server died.")]), steps=1)
    assert raised.value.exit_code == 1
    assert not (study / "releases").exists()
    result = Study.open(study).optimize(llm=Scripted(), resume=True)
    assert (result.search.run, result.search.steps) == (1, 1)
