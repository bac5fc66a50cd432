"""The jobs, on the synthetic cohort with a scripted reader."""

import json
import re
import shutil
import stat

import polars as pl
import pytest

from benchmarks.trajectory.cohort import write_cohort
from benchmarks.trajectory.scripted import Hashed, serving
from doctoragents_local import DalError, DataWarning, HeldBack, InputError, Study
from doctoragents_local.jobs.trajectory.nightly import grow_pool
from doctoragents_local.llm.protocol import LLMError
from doctoragents_local.trajectory.releases import ReaderModel, TrajectoryStore
from doctoragents_local.trajectory.roles import ROLES, read_roles
from tests.support import edit_file, edit_table, snapshot, sql
from tests.trajectory.support import SETTINGS, Spy, append, cli, few, run, subjects

ODD = "Seen with Mrs Quillwort, who keeps bees and has driven a long way to be here today."


def test_the_chain_reads_everything_before_the_exam_and_nothing_else(lung):
    edit_table(lung / "cohort.csv", lambda rows: pl.concat([rows.drop("label").reverse()] * 2))
    edit_file(lung / "dal.toml", 'same_day_notes = "hidden"', "")
    with pytest.warns(DataWarning) as warned:
        table = run(lung, "predict", llm=(llm := Spy()))
    assert "no calibrated risk" in str(warned[0].message)
    assert "100 notes or events of the prediction's day" in str(warned[1].message)
    assert table["subject_id"].equals(pl.read_csv(lung / "cohort.csv")["subject_id"])
    assert table["score"].is_between(1, 10).all()
    assert table["mean_score"].is_between(1, 10).all() and table["prediction"].is_null().all()
    assert table["rationale"].null_count() == 0
    read = "".join(llm.prompts("Notes"))
    for kind, note in pl.read_csv(lung / "notes.csv")["kind", "note"].rows():
        assert (note in read) == (kind == "visit")
    assert not any("SYN0" in request.user for request in llm.requests)
    assert any("<earlier" in prompt and "<memory>" in prompt for prompt in llm.prompts("Notes"))
    assert len(llm.prompts("Decision")) == 50
    assert len(llm.batches) < len(llm.requests) / 8


def test_only_what_is_new_is_read(tmp_path):
    folder = write_cohort(tmp_path, 3, visits=30, more=SETTINGS)

    def dies(request, reply):
        if len(dying.requests) > 7:
            raise LLMError("Gone.")

    with pytest.raises(LLMError, match="run the command again"):
        run(folder, "predictions", llm=(dying := Spy(dies)))
    first = run(folder, "predictions")
    assert first.facts.usage.cached_calls == 6
    again = run(folder, "predictions", llm=(llm := Spy()))
    assert again.table.equals(first.table)
    assert not llm.requests
    edit_table(folder / "cohort.csv", lambda rows: rows.with_columns(prediction_time=pl.lit("2023-01-01")))
    assert 3 < run(folder, "predictions").facts.usage.llm_calls <= 9 < first.facts.usage.llm_calls / 2
    append(folder / "dal.toml", "seed = 1\n")
    assert run(folder, "predictions").facts.usage.cached_calls == 0


def test_a_patient_who_is_read_every_day_does_not_fill_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr("doctoragents_local.trajectory.calls.SPARE", 1)
    folder, held = write_cohort(tmp_path, 2, visits=5, more=SETTINGS), []
    run(folder, "predictions")
    others = sql(folder, absent := "SELECT * FROM trajectory_calls WHERE subject = 'SYN00001'")
    for day in range(1, 7):
        edit_table(
            folder / "cohort.csv",
            lambda rows, day=day: rows.head(1).with_columns(prediction_time=pl.lit(f"2023-01-0{day}")),
        )
        usage = run(folder, "predictions").facts.usage
        held += sql(folder, "SELECT count(*) FROM trajectory_calls WHERE subject = 'SYN00000'")[0]
    assert usage.llm_calls == 1 <= usage.cached_calls
    assert held[0] < held[-2] == held[-1] == 2 * (usage.llm_calls + usage.cached_calls)
    assert run(folder, "predictions").facts.usage.llm_calls == 0
    assert sql(folder, absent) == others


def test_a_patient_who_fails_is_reported_and_stays_in_the_metrics(learned):
    failing = min(subjects(learned, "roles", "role = 'test'"))
    append(learned / "notes.csv", f'{failing},2015-01-01,visit,"{ODD}"\n')
    llm = Spy(lambda request, _: {"text": '{"summ', "finish": "length"} if ODD in request.user else None)
    result = run(learned, "predictions", llm=llm)
    failed = result.table.filter(pl.col("failure").is_not_null())
    assert failed["subject_id", "prediction", "failure"].rows() == [
        (failing, None, "no usable reply for chunk 1")
    ]
    assert "1 of 50 samples failed" in result.facts.warnings[-1]
    measured = run(learned, "evaluate", llm=llm, arms=["chain"])
    assert (measured.arms["chain"].failed, measured.test.samples) == (1, 10)


def test_a_memory_that_outgrows_the_context_is_reported(tmp_path):
    folder = write_cohort(tmp_path, 1, more=SETTINGS + "summary_characters = 90\nchunk_events = 3\n")
    for day in range(200):
        append(folder / "notes.csv", f'SYN00000,{1901 + day}-01-01,visit,"{day}: coughing up blood. {ODD}"\n')
    edit_table(folder / "cohort.csv", lambda rows: rows.with_columns(prediction_time=pl.lit("2200-01-01")))
    result = run(folder, "predictions", llm=(llm := Spy(context=900)))
    assert "more findings" in result.facts.warnings[-1]
    assert all(f"{year}-01-01: hemoptysis" in llm.prompts("Decision")[0] for year in (1901, 2100))


def test_the_pool_holds_the_best_run_of_each_training_patient_alone(learned):
    roles = dict(sql(learned, "SELECT role, count(*) FROM trajectory_roles GROUP BY role"))
    assert roles == {"training": 30, "validation": 10, "test": 10}
    assert subjects(learned, "pool") == subjects(learned, "roles", "role = 'training'")
    assert not subjects(learned, "calls") & subjects(learned, "roles", "role = 'test'")
    for subject, label, score in sql(learned, "SELECT subject, label, score FROM trajectory_pool"):
        replies = sql(
            learned, f"SELECT reply FROM trajectory_calls WHERE role = 'manager' AND subject = '{subject}'"
        )
        scores = [json.loads(reply)["score"] + 1 for (reply,) in replies]
        assert (len(scores), score) == (2, max(scores) if label else min(scores))
    run(learned, "predictions")
    pool = subjects(learned, "pool")
    for subject, quotes in sql(learned, "SELECT subject, quotes FROM trajectory_calls"):
        assert set(quotes) <= pool - {subject}
    for path in (learned / "trajectory").rglob("*"):
        assert path.is_symlink() or not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_scores_that_say_nothing_are_not_released(tmp_path):
    folder = write_cohort(tmp_path, 25, visits=1, more=SETTINGS)
    with pytest.raises(HeldBack, match="no better than chance"):
        run(folder, "learn", llm=Spy(lambda *_: {"digits": (0.1,) * 10}))
    assert Study.open(folder).trajectory.releases() == []


@pytest.mark.filterwarnings("ignore::doctoragents_local.errors.DataWarning")
def test_the_pool_follows_the_outcomes_and_a_release_stays_as_it_was(learned):
    before, roles = run(learned, "predict"), sql(learned, "SELECT * FROM trajectory_roles")
    same = run(learned, "learn")
    assert (same.release, same.added, same.usage.llm_calls) == (1, 0, 0)

    changed, unknown = sorted(subjects(learned, "pool", "label = 1"))[:2]
    write_cohort(learned, 60, visits=5, more=SETTINGS)
    label = pl.col("subject_id").replace_strict({changed: 0, unknown: None}, default=pl.col("label"))
    edit_table(learned / "cohort.csv", lambda rows: rows.with_columns(label=label))
    grown = run(learned, "learn", encoder=Hashed("wider", 128))
    assert (grown.release, grown.removed, grown.embedded_again) == (2, 1, 28)
    assert grown.added == grown.pool - 28 > 4
    assert changed in subjects(learned, "pool", "label = 0 AND len(embedding) = 128")
    assert set(roles) < set(sql(learned, "SELECT * FROM trajectory_roles"))

    (learned / "dal.duckdb").unlink()
    edit_file(learned / "dal.toml", "chunk_tokens = 250", "chunk_tokens = 900")
    assert run(learned, "predict", release=1).head(50).equals(before)
    with pytest.raises(InputError, match="whom release 1 learned from"):
        run(learned, "evaluate", release=1)


def test_a_release_refuses_another_model_and_changed_files(learned):
    other = Spy()
    other.name = "other"
    with pytest.raises(InputError, match="made with scripted"):
        run(learned, "predict", llm=other)
    edit_file(learned / "trajectory/releases/0001/manifest.json", "lung cancer", "gout")
    with pytest.raises(DalError, match="has changed"):
        run(learned, "predict")
    assert run(learned, "learn").release == 2
    (learned / "trajectory/releases/0002/pool.parquet").write_bytes(b"")
    with pytest.raises(DalError, match="has changed"):
        run(learned, "predict")


@pytest.mark.parametrize(
    ("made", "asked", "same"),
    [
        ("transformers /a@11111111", "transformers /a@22222222", False),
        ("transformers /a@11111111", "transformers /moved@11111111", True),
        ("transformers /a@11111111", "vllm scripted@11111111", True),
        ("transformers /a@11111111", "vllm scripted", True),
        ("transformers /a", "transformers /a@11111111", True),
        ("transformers scripted", "vllm main", True),
        ("transformers /a", "vllm scripted@11111111", True),
        ("transformers scripted", "transformers /a@11111111", False),
        ("vllm scripted", "vllm scripted@11111111", True),
        ("vllm scripted@22222222", "vllm scripted@11111111", False),
    ],
)
def test_a_release_tells_a_folders_weights_by_their_fingerprint(made, asked, same):
    (backend, name), llm = made.split(), Spy()
    llm.backend, llm.name = asked.split()
    assert ReaderModel(backend=backend, name=name, preset="scripted", url=None).is_(llm) == same


def test_names_that_were_stored_without_a_fingerprint_still_find_their_model(tmp_path):
    lung, llm = write_cohort(tmp_path, 5, visits=1, more=SETTINGS), Spy()
    assert run(lung, "extract", llm=llm).reader == "scripted"
    edit_file(lung / "dal.toml", "[trajectory]\n", '[trajectory]\nextracted = "scripted"\n')
    llm.backend, llm.name = "vllm", "scripted@11111111"
    assert run(lung, "extract", llm=llm).reader == "scripted"
    edit_file(lung / "dal.toml", '"scripted"', '"scripted@22222222"')
    with pytest.raises(InputError, match="Make them agree"):
        run(lung, "extract", llm=llm)


@pytest.mark.filterwarnings("ignore::doctoragents_local.DataWarning")
def test_pandas_frames_are_read_as_polars_ones_are(lung):
    cohort = few(lung)["cohort.csv"]
    ours, theirs = (run(lung, "predict", data={"cohort.csv": each}) for each in (cohort, cohort.to_pandas()))
    assert ours["mean_score"].count() == 3
    assert ours["mean_score"].equals(theirs["mean_score"])


def test_adapters_are_not_trained_on_other_weights_than_the_servers(learned, tmp_path, trained):
    llm = Spy()
    llm.name = "scripted@11111111"
    with pytest.raises(InputError, match="holds other weights"):
        run(learned, "tune", llm=llm, weights=tmp_path)
    assert not trained


def test_a_locked_holdout_is_the_test_set(tmp_path):
    folder = write_cohort(tmp_path, 375, visits=1, more="[trajectory]\nruns = 1\nneighbours = [3]\n")
    run(folder, "learn")
    locked = {subject for (subject,) in sql(folder, "SELECT subject FROM splits WHERE locked")}
    assert len(locked) == 75
    assert locked == subjects(folder, "roles", "role = 'test'")
    assert not locked & subjects(folder, "calls")
    edit_table(folder / "cohort.csv", lambda rows: rows.with_columns(kind="label"))
    edit_file(folder / "dal.toml", 'subgroups = ["sex"]', 'subgroups = ["sex", "kind", "sax"]')
    result = run(folder, "evaluate", arms=["chain"])
    groups = result.arms["chain"].subgroups
    assert set(groups) == {"sex: F", "sex: M", "kind: 0", "kind: 1"}
    assert groups["sex: F"]["auroc"] != groups["sex: M"]["auroc"]
    assert groups["kind: 1"]["auroc"].value is None
    assert groups["kind: 1"]["sensitivity"].value == result.arms["chain"].metrics["sensitivity"].value
    assert '"sax" is no variable' in result.warnings[0]


def test_evaluate_and_compare(learned, tmp_path):
    result = run(learned, "evaluate")
    assert set(result.arms) == {"chain", "pool", "latest", "retrieval"}
    assert set(result.missing) == {"tuned", "both", "optimize"}
    chain = result.arms["chain"]
    assert chain.metrics["auroc"].value > 0.8
    assert {"auprc", "f1", "sensitivity", "specificity", "ppv", "npv"} < set(chain.metrics)
    assert {point.size for point in result.pool_curves} == {3, 7, 15, 30}
    assert result.page.read_text().count("<svg") == 5

    judged = run(learned, "compare", llm=(llm := Spy()))
    assert (judged.first, judged.second, len(llm.prompts("Judgement"))) == ("pool", "chain", 20)
    tallies = judged.criteria
    assert (tallies["detail"].wins, tallies["reasoning"].order_dependent, tallies["coherence"].ties) == (
        10,
        10,
        10,
    )

    other = run(learned, "evaluate", write_cohort(tmp_path / "other", 70, visits=5), arms=["pool"])
    assert other.test.samples == 30
    assert "40 samples of subjects whom it learned from" in other.warnings[0]


def test_a_class_without_accepted_runs_is_not_trained_on(learned, tmp_path, trained):
    def low(request, reply):
        return {"text": '{"rationale": "Low.", "score": 0}'} if request.ends_in_digit else None

    with pytest.raises(HeldBack, match="No run of the cases scored 6 or more"):
        run(learned, "tune", llm=Spy(low), weights=tmp_path)
    assert [path.name for path in (learned / "trajectory").iterdir()] == ["releases"]


@pytest.mark.parametrize("helps", [True, False])
def test_adapters_are_adopted_only_if_they_do_better(lung, tmp_path, trained, helps):
    def blind(request, reply):
        """Either the untuned or the tuned manager cannot tell patients apart."""
        if request.ends_in_digit and not request.temperature and bool(request.adapter) != helps:
            return {"digits": (0.1,) * 10}
        return None

    run(lung, "learn", llm=Spy(blind), accept=True)
    result = run(lung, "tune", llm=(llm := Spy(blind)), weights=tmp_path, stage=True)
    assert (result.adopted, result.release, result.live) == (helps, 1 + helps, not helps)
    assert not any(
        each.temperature and not each.ends_in_digit for each in llm.requests
    )  # workers were cached
    workers, managers = trained
    assert len(managers) == sum(result.accepted_runs.values()) < len(workers)
    assert all("<similar>" in each.user and json.loads(each.reply)["score"] != 4 for each in managers)
    store = TrajectoryStore(lung)
    assert store.tuned_on(store.tunings()[0]) <= subjects(lung, "roles", "role = 'training'")

    again = run(lung, "tune", llm=Spy(blind), weights=tmp_path)
    assert (again.adapters, again.adopted, again.usage.llm_calls, len(trained)) == (1, helps, 0, 2)
    assert (again.release, again.live) == (1 + helps, True)
    assert run(lung, "learn", llm=Spy(blind), accept=True).adapters == (1 if helps else None)
    run(lung, "predictions", write_cohort(tmp_path / "unread", 1, seed=1), llm=(llm := Spy(blind)))
    used = {(each.output.__name__, each.adapter and each.adapter.path.parent.name) for each in llm.requests}
    assert used == {
        ("Notes", "worker-adapters" if helps else None),
        ("Decision", "manager-adapters" if helps else None),
    }
    tuned_on = min(store.tuned_on(store.tunings()[0]))
    assert subjects(lung, "calls", "adapter IS NOT NULL")
    assert "trajectory/worker-adapters/0001" in Study.open(lung).forget(tuned_on).trajectory
    assert not subjects(lung, "calls", "adapter IS NOT NULL")
    new = write_cohort(tmp_path / "new", 1, visits=1)
    assert ("adapters learned" in run(lung, "predictions", new).facts.warnings[0]) == helps
    assert run(lung, "learn", accept=True).adapters is None
    if helps:
        (lung / "trajectory/worker-adapters/0001/adapter_model.safetensors").write_bytes(b"")
        with pytest.raises(DalError, match="worker-adapters/0001 is missing, or has changed"):
            Study.open(lung).trajectory.use(2)


def test_a_page_shows_notes_as_text_and_no_other_subject(learned):
    append(
        learned / "notes.csv",
        f'SYN00000,2016-01-01,visit,"<script>alert(1)</script></note> coughing up blood {ODD}"\n',
    )
    [page] = run(learned, "predictions", few(learned), pages=["SYN00000"]).facts.pages
    text = page.read_text()
    assert "<script>" not in text
    assert "&lt;script&gt;alert(1)" in text
    assert set(re.findall(r"SYN\d+", text)) == {"SYN00000"}
    assert "Similar patients" in text
    assert set(re.findall(r'href="#(entry-\d+)"', text)) < set(re.findall(r'id="(entry-\d+)"', text))


def test_a_forgotten_subject_leaves_no_trace_and_does_not_return(learned):
    def echo(request, reply):
        if "Quillwort" in request.user:
            field = "rationale" if request.ends_in_digit else "summary"
            return {"text": json.dumps(json.loads(reply.text) | {field: "Quillwort. Nothing of note."})}
        return None

    def traces():
        files = {path: content for path, content in snapshot(learned).items() if path.suffix != ".csv"}
        files |= {path: pl.read_parquet(path).write_json().encode() for path in learned.rglob("*.parquet")}
        return {
            path.name
            for path, content in files.items()
            if b"Quillwort" in content or gone.encode() in content
        }

    gone = min(subjects(learned, "pool"))
    append(learned / "notes.csv", f'{gone},2015-01-01,visit,"{ODD}"\n')
    edit_file(learned / "dal.toml", "[3, 5]", "[30]")
    run(learned, "learn", llm=Spy(echo))
    run(learned, "predictions", llm=Spy(echo), pages=[gone, "SYN00049"])
    assert len(traces()) == 4
    assert Study.open(learned).forget(gone).trajectory == [
        "trajectory/releases/0001",
        "trajectory/releases/0002",
    ]
    assert not traces()
    result = run(learned, "predictions")
    assert result.table["prediction"].count() == 50
    assert "forgotten" in result.facts.warnings[0]
    assert run(learned, "learn").pool == 29
    assert not traces()


def test_forgetting_reaches_files_that_the_database_does_not_know(learned):
    gone = min(subjects(learned, "pool"))
    backup = (learned / "dal.duckdb").read_bytes()
    alone = {"cohort.csv": pl.read_csv(learned / "cohort.csv").filter(subject_id=gone)}
    [page] = run(learned, "predictions", alone, pages=[gone]).facts.pages
    (learned / "dal.duckdb").write_bytes(backup)
    release = learned / "trajectory/releases/0001"
    draft = shutil.copy(release / "pool.parquet", release / ".pool.parquet.killed")
    shutil.copytree(release, release.with_name("0002"))
    (adapter := learned / "trajectory/worker-adapters/0001").mkdir(parents=True)
    assert len(Study.open(learned).forget(gone).trajectory) == 3
    assert not page.exists()
    assert not draft.exists()
    assert (adapter / "retired").exists()


def test_through_the_command_line_and_a_server(tmp_path, monkeypatch):
    settings = "[trajectory]\nruns = 1\nneighbours = [3]\n"
    lung = write_cohort(tmp_path / "lung", 25, visits=1, more=settings)
    for module in ("jobs.trajectory.learn", "trajectory.session"):
        monkeypatch.setattr(f"doctoragents_local.{module}.open_embedder", Hashed)
    with serving() as server:
        assert grow_pool(lung) is None
        assert "dal trajectory learn" in cli(lung, "evaluate", codes=(2,))
        assert cli(lung, "learn", "--url", server.url)["pool"] == 15
        data = write_cohort(lung.parent / "new", 3, visits=1, seed=1)
        cli(lung, "predict", "--data", data, "-o", lung / "out.csv")
        table = pl.read_csv(lung / "out.csv")
        added = ["prediction", "score", "mean_score", "rationale", "failure", "note"]
        assert table.columns == ["subject_id", "prediction_time", *added]
        assert table["prediction"].count() == 3
        write_cohort(lung, 30, visits=1, more=settings)
        assert grow_pool(lung) == 3
    logged = [json.loads(line)["command"] for line in (lung / "audit.jsonl").read_text().splitlines()]
    assert logged == ["trajectory learn", "trajectory predict"]


def test_extracted_events_reach_their_own_sample_and_improve_the_tabular_model(tmp_path):
    folder = write_cohort(tmp_path / "study", 375, visits=5, more=SETTINGS.replace("250", "2000"))
    append(folder / "cohort.csv", "SYN00000,2001-01-01,,50,F\n")
    study = Study.open(folder)
    with serving() as server, study:
        edit_file(
            folder / "dal.toml",
            "[trajectory]",
            f'[llm]\nbackend = "vllm"\nurl = "{server.url}"\n[trajectory]',
        )
        result = run(folder, "extract", llm=(llm := Spy()), output=tmp_path / "events.csv")
        assert (result.reader, result.enabled, result.variables) == ("scripted", False, 6)
        events = pl.read_csv(tmp_path / "events.csv")
        assert events["ago"].min() >= 20
        assert "2001-01-01" not in events["prediction_time"]
        assert events.filter(code="extracted/nodule/value")["value"].is_between(4, 9).all()
        assert {(each.temperature, each.output.__name__) for each in llm.requests} == {(0, "Notes")}

        append(folder / "dal.toml", 'extracted = "scripted"\n')
        optimized = study.optimize(backend="none", steps=0)
        assert optimized.estimate.low > 0.7  # nothing but the notes bears on the outcome
        assert any("needs an LLM" in warning for warning in optimized.warnings)
        assert not server.chats
        with pytest.warns(DataWarning, match="needs an LLM"):
            new = study.predict(write_cohort(tmp_path / "new", 20, visits=5, seed=1))
        assert len(server.chats) == 20
        cases = pl.read_csv(tmp_path / "new/cohort.csv")["label"] == 1
        assert new.filter(cases)["prediction"].mean() > new.filter(~cases)["prediction"].mean() + 0.2
    with pytest.raises(InputError, match="cannot be reached"):
        study.predict(write_cohort(tmp_path / "newer", 2, seed=2))


def test_nobody_is_scored_beside_a_group_member_who_was_learned_from(learned):
    training, validation, test = (min(subjects(learned, "roles", f"role = '{name}'")) for name in ROLES)
    family = pl.col("subject_id").replace([validation, test], training)
    edit_table(learned / "cohort.csv", lambda rows: rows.with_columns(family=family))
    edit_file(learned / "dal.toml", "[cohort]", '[cohort]\ngroup = "family"')
    roles = read_roles(learned)
    assert [getattr(roles, name).height for name in ROLES] == [30, 9, 9]
    assert test not in roles.test["subject"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("lung cancer", "gout"),
        ("[task]", '[task]\nlookback = "1y"'),
        ('static = ["age", "sex"]', 'static = ["sex"]'),
        ('text = "note"', 'text = "note"\ngap = "30d"'),
        ("[report]", '[variables]\nexclude = ["visit"]\n[report]'),
    ],
)
def test_a_release_is_neither_tuned_nor_tested_on_a_study_that_means_something_else(learned, old, new):
    edit_file(learned / "dal.toml", old, new)
    for job in ("tune", "evaluate", "compare"):
        with pytest.raises(InputError, match="has changed since trajectory release 1"):
            run(learned, job)


def test_a_release_is_tested_whole_after_files_move_and_labels_go(learned):
    (learned / "notes.csv").rename(learned / "moved.csv")
    edit_file(learned / "dal.toml", "notes.csv", "moved.csv")
    label = pl.when(pl.col("subject_id") != min(subjects(learned, "pool"))).then("label")
    edit_table(learned / "cohort.csv", lambda rows: rows.with_columns(label=label))
    (damaged := learned / "trajectory/manager-adapters/0001").mkdir(parents=True)
    (damaged / "tuning.json").write_text("{")
    assert max(point.size for point in run(learned, "evaluate", arms="pool").pool_curves) == 30
