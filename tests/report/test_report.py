import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from doctoragents_local import DalError, InputError, Study
from doctoragents_local.context import JobContext
from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.samples import build_samples
from doctoragents_local.evaluation.estimate import Interval
from doctoragents_local.evaluation.model import Members, read_shap
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.evaluation.outcomes.regression import Regression
from doctoragents_local.llm.protocol import Reply
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.release.manifest import Comparison
from doctoragents_local.release.releases import Releases
from doctoragents_local.report import files, people, plots, tables
from doctoragents_local.report import scored as tested
from doctoragents_local.report.accuracy import accuracy
from doctoragents_local.report.rebuild import updated_evidence
from tests.support import Scripted, dal, dal_json, edit_file, edit_table, snapshot, sql, write_study

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


def text(folder, section="main"):
    page = (folder / "releases/live/report.html").read_text()
    if section != "main":
        page = re.search(rf'<(section|header) id="{section}">.*?</\1>', page, re.S)[0]
    return " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def evidence(folder):
    return json.loads((folder / "releases/live/evidence.json").read_text())


def held_out(folder):
    rows = sql(folder, "SELECT subject, margin[1] FROM predictions WHERE search = 'main'")
    margins = pl.DataFrame(rows, schema=["subject_id", "margin"], orient="row")
    return pl.read_csv(folder / "cohort.csv").join(margins, on="subject_id")


def test_the_first_screen_says_what_how_well_and_what_is_unverified(searched):
    held, summary = held_out(searched), text(searched, "summary")
    assert f"AUROC {roc_auc_score(held['label'], held['margin']):.3f} 95% CI" in summary
    for words in ("500 patients", "100 patients who were locked away", "no external validation"):
        assert words in summary
    assert "Better than a simple model" in summary
    assert re.search(r"could not be verified age, sex : undated.* events.csv, notes.csv : no record", summary)
    brier = brier_score_loss(held["label"], expit(held["margin"]))
    assert f"Brier score {brier:.3f} (" in text(searched, "performance")
    assert "nearly right by design" in summary and "No clear miscalibration" not in summary
    ratio = held["label"].sum() / expit(held["margin"].to_numpy()).sum()
    assert re.search(rf"{100 * ratio:.0f} happened \(\d+ to \d+\)", summary)


def test_the_comparator_is_paired_on_those_who_have_it_whichever_way_it_points(searched):
    both, contest = held_out(searched).drop_nulls("score"), evidence(searched)["accuracy"]["contests"][1]
    for name, metric in (("auroc", roc_auc_score), ("auprc", average_precision_score)):
        ours, theirs = metric(both["label"], both["margin"]), metric(both["label"], -both["score"])
        assert [each["value"] for each in contest["metrics"][name]] == pytest.approx(
            [ours, theirs, ours - theirs]
        )
    assert f"on the same {both.height} samples that have it" in text(searched, "summary")


def test_subgroups_by_a_feature_a_number_and_a_column_that_is_no_feature(searched):
    rows, women = (
        {name: rest for name, *rest in evidence(searched)["subgroups"]["rows"]},
        held_out(searched).filter(sex="F"),
    )
    assert rows["sex: F"][:2] == [str(women.height), str(women["label"].sum())]
    assert rows["sex: F"][2].startswith(f"{roc_auc_score(women['label'], women['margin']):.3f} (")
    assert sum(name.startswith("age: ") for name in rows) == 3
    assert rows["clinic: other"][1:3] == ["<11", "not estimable"]


def test_table_1_describes_what_was_known_at_the_prediction_time(searched):
    events = pl.read_csv(searched / "events.csv").filter(pl.col("time") <= 48, code="v1")
    last = events.sort("time", "value").group_by("subject_id").last()["value"]
    low, median, high = (f"{each:.3g}" for each in np.quantile(last, [0.25, 0.5, 0.75]))
    assert f"v1 {median} ({low} to {high})" in text(searched, "patients")


def test_the_story_has_reasons_diffs_failures_and_the_llms_cost(searched):
    story, [(tokens,)] = (
        text(searched, "search"),
        sql(searched, "SELECT sum(prompt_tokens + reply_tokens) FROM llm_calls"),
    )
    for words in (
        "add both_trends in features.py accepted Trends interact.",
        "+def both_trends(",
        "failed to run",
    ):
        assert words in story
    for words in ("optimistic", "LLM scripted", f"{tokens:,} tokens", "Memory log"):
        assert words in story
    card = "Product of least-squares slope over time of “v1” and least-squares slope over time of “v2”."
    assert card in text(searched, "features")
    ranked = pl.read_csv(searched / "releases/live/importance.csv")
    assert ranked.row(0)[:3] == (1, "product of slope v1 and slope v2", "both_trends")
    assert ranked["mean_abs_shap"].is_sorted(descending=True)
    assert ranked["scale"].unique().to_list() == ["log-odds"]


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("auroc", "AUROC differs by +0.020 (+0.010 to +0.040)"),
        ("brier", "Brier score differs by -0.020 (-0.040 to -0.010)"),
    ],
)
def test_a_gain_over_the_live_release_has_the_sign_of_the_metrics_own_change(searched, metric, words):
    release, gain = Releases(searched).load(None), Interval(value=0.02, low=0.01, high=0.04)
    summary = release.manifest.summary.model_copy(
        update={"metric": metric, "comparison": Comparison(live=7, unseen=gain, same_folds=gain)}
    )
    page = files.files(files.kept(release.path), release.manifest.config, summary)[files.PAGE]
    (release.path / files.PAGE).write_bytes(page)
    assert "Better than release 7" in text(searched)
    constant = f"the average risk scores {held_out(searched)['label'].var(ddof=0):.3f}"
    assert (constant in text(searched, "summary")) == (metric == "brier")
    assert words.replace("-", "\N{MINUS SIGN}") in text(searched)


@pytest.mark.parametrize(
    ("each", "unit", "after"), [(1, "patients", ""), (3, "predictions", " of the samples")]
)
def test_samples_are_not_called_patients(each, unit, after):
    row, outcome = np.arange(120), Binary(metric="auroc")
    cohort = pl.DataFrame({"subject": row // each, "group": row // each, "label": (row % 2).astype(str)})
    found = tested.ScoredSamples(outcome, cohort, np.linspace(-3, 3, 120)[:, None])
    assert tables.thresholds(found, found.pairs[0]).head[1] == f"Alerts per 100 {unit}"
    assert people.stage("", outcome, cohort).lines[1] == f"With the outcome: 60 (50%){after}"


def test_nothing_of_a_record_reaches_the_reports_files(searched):
    assert "Quimby" in str(sql(searched, "SELECT text FROM memory"))
    for name in ("report.html", "evidence.json", "importance.csv"):
        file = searched / "releases/live" / name
        assert not re.search(r"Quimby|P0\d\d\d|2021-03|her stairs|Outpost", file.read_text())
        assert file.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_browser_shows_it_without_errors_requests_or_sideways_scrolling(searched):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    Study.open(searched).report(refits=2, judge=True, llm=Scripted())
    address, noise, requests = (searched / "releases/0001/report.html").as_uri(), [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])
        page = browser.new_page(viewport={"width": 375, "height": 700})
        for event in ("console", "pageerror"):
            page.on(event, lambda message: noise.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("img, script").count() == 0
        for place in ("#summary", "#patients", "#search", "#features svg"):
            assert '<img src="x.png">' in page.locator(place).text_content()
        assert page.locator("svg[role=img]").count() == 8
        for link in page.locator("a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        assert page.locator("#tripod tbody tr").count() == 52
        assert page.locator(".blank", has_text="consent").is_visible()
        assert page.pdf().startswith(b"%PDF")
    assert (noise, requests) == ([], [address])


def test_dal_report_adds_refits_and_validations_and_then_needs_no_data(searched, tmp_path):
    assert "Not measured yet" in text(searched)
    other = write_study(tmp_path / "elsewhere", subjects=300, seed=1)
    shutil.copy(searched / "notes.csv", other)
    edit_table(other / "cohort.csv", lambda table: table.with_columns(score=0))
    with (other / "events.csv").open("a") as events:
        events.write("P0001,1,seen with Zebedee,1\n")
    with Study.open(searched) as study:
        for _ in range(2):  # a repeat replaces its result
            outside = study.evaluate(other, shared_ids="other-patients").estimate
        nested = study.validate(backend="none", steps=0, folds=2).estimate
    assert dal_json(searched, "report", "--refits", 3)["refits"] == 3
    page = text(searched)
    assert f"its AUROC was {outside.value:.3f} (" in text(searched, "summary")
    assert page.count("External validation: elsewhere") == 1
    assert "codes that were not seen in training" in page
    assert not any(b"Zebedee" in content for content in snapshot(searched).values())
    assert f"AUROC {outside.value:.3f} (" in page.partition("External validation:")[2]
    assert f"AUROC {nested.value:.3f} (" in page.partition("Nested validation:")[2]
    assert 0.005 < evidence(searched)["instability"]["mean"] < 0.1
    for file in ("cohort.csv", "dal.duckdb", "dal.toml", "releases/live/report.html"):
        (searched / file).unlink()
    assert Study.open(searched).report().warnings == []
    assert text(searched) == page


def test_warnings_that_a_release_kept_only_as_text_show_no_small_count(searched):
    release = Releases(searched).load(None)
    stored = ("3 of 278 labels are blank.", "497 of 500 samples lack it.")
    summary = release.manifest.summary.model_copy(update={"warnings": stored})
    older = replace(release, manifest=release.manifest.model_copy(update={"summary": summary, "notices": ()}))
    (release.path / files.EVIDENCE).unlink()
    with JobContext(searched) as job:
        found, _ = updated_evidence(job, older, refits=0)
    assert found.warnings == ["[withheld] of 278 labels are blank.", "[withheld] of 500 samples lack it."]


def test_the_first_screen_tells_of_miscalibration_elsewhere(searched, tmp_path):
    other = write_study(tmp_path / "elsewhere", subjects=600, seed=1)
    shutil.copy(searched / "notes.csv", other)
    kept = (pl.col("label") == 0) | (pl.int_range(pl.len()) % 4 == 0)
    edit_table(other / "cohort.csv", lambda table: table.filter(kept).with_columns(score=0))
    with Study.open(searched) as study:
        ratio = study.evaluate(other, shared_ids="other-patients").metrics["observed_to_expected"]
        study.report(refits=0)
    first = text(searched, "summary").partition("Predicts")[0]
    assert "Miscalibrated in external validation" in first and "too high on average" in first
    assert f"{100 * ratio.value:.0f} happened" in first


def test_lost_evidence_and_new_subgroups_come_from_the_stored_predictions(searched):
    before, study = evidence(searched), Study.open(searched)
    (searched / "releases/live/evidence.json").write_text("{")
    study.report(refits=0)
    assert evidence(searched) == before | {"study": searched.name}
    edit_file(searched / "dal.toml", '"clinic"', '"v1", "seex"')
    assert 'Did you mean "sex"?' in study.report(refits=0).warnings[0]
    assert "v1: under" in text(searched)

    edit_table(searched / "cohort.csv", lambda table: table[:450])
    edit_file(searched / "dal.toml", '"v1"', '"v2"')
    assert "wait for the next" in study.report(refits=2).warnings[0]
    assert "The data had changed since the release" in text(searched)
    (searched / "releases/live/evidence.json").unlink()
    with pytest.raises(InputError, match=r"no readable evidence\.json"):
        study.report()
    assert study.predict().height == 450


def test_the_judges_grades_are_marked_as_a_models_and_stay_out_of_the_search(searched):
    grades = ["Clinically Reasonable", "Well Justified", "Plausible but Uncertain", "Excellent"]
    study, before = Study.open(searched), sql(searched, "SELECT count(*) FROM llm_calls")
    judge = Scripted(context=1500, Verdict=[{"reason": "<b>Why</b>", "grade": grade} for grade in grades])
    result = study.report(refits=0, judge=True, llm=judge).judge
    assert [request.attempt for request in judge.requests if request.attempt] == [1]  # for "Excellent"
    assert result.share == 2 / len(result.grades)
    assert "def both_trends(" in judge.requests[0].user
    assert "Synthetic patients" in judge.requests[0].system
    for words in ("Model-labelled by scripted", "the same model that ran the search", "<b>Why</b>"):
        assert words in text(searched)
    assert sql(searched, "SELECT count(*) FROM llm_calls") == before

    other = Scripted()
    other.name = "another"
    study.report(refits=0, judge=True, llm=other)
    other.scripts["Verdict"] = [Reply("", "length", 1, 1, 0)] * 500
    with pytest.raises(DalError, match="nothing was graded"):
        study.report(refits=0, judge=True, llm=other)
    assert "Model-labelled by another" in text(searched)
    assert "the same model" not in text(searched)
    with pytest.raises(InputError, match="--judge"):
        study.report(model="smollm2-135m")


def test_explain_gives_reasons_that_sum_to_each_rows_prediction(released, runner):
    table = pl.read_csv(dal(released, "predict", "--explain").stdout.encode())
    plain = Study.open(released).predict()
    assert table["subject_id"].equals(plain["subject_id"])
    np.testing.assert_allclose(table["prediction"], plain["prediction"])
    total = table.select(pl.sum_horizontal("baseline", "^contribution_.*$")).to_series()
    np.testing.assert_allclose(expit(total), plain["prediction"])
    assert (table["scale"].unique().to_list(), table["baseline"].n_unique()) == (["log-odds"], 1)
    assert (table["contribution_1"].abs() >= table["contribution_2"].abs()).all()
    level = table.filter(reason_1="last v0")
    assert np.corrcoef(level["value_1"], level["contribution_1"])[0, 1] > 0.8

    # Any values would sum so, since what is left over is shared out. The members' own must leave nothing.
    model = Releases(released).load().model
    recipe = model.recipe
    samples = build_samples(read_extract(load_config(released), released, labelled=False))
    features = model.table(runner, samples)[samples.cohort["row"].arg_sort()]
    members = Members(runner, recipe.outcome, recipe.pipeline)
    own = sum(
        recipe.ensemble.weights[job.name] * read_shap(job, recipe.outcome, *features.shape)[:, :, 0]
        for job in members.apply("explain", model.members, features, budget=None)
    )
    np.testing.assert_allclose(table["baseline"] + own.sum(axis=1), total, atol=1e-4)
    leading = np.abs(own).argmax(axis=1)
    assert table["reason_1"].to_list() == [column_parts(model.columns[i])[1] for i in leading]
    np.testing.assert_allclose(table["contribution_1"], own[np.arange(len(own)), leading], atol=1e-4)


@pytest.mark.parametrize(
    ("task", "cohort", "subjects", "shown"),
    [
        (
            'outcome = "survival"\nhorizon = "60h"',
            'label = "event"\nfollowup = "followup"',
            500,
            "Events over time",
        ),
        ('outcome = "multiclass"', 'label = "grade"', 700, "The likeliest class against the true one"),
        ('outcome = "regression"', 'label = "amount"', 300, "By predicted value"),
        ("prevalence = 0.03", "", 120, "repeated in outer folds"),
    ],
)
def test_other_outcomes_and_a_small_cohort(tmp_path, task, cohort, subjects, shown):
    folder = write_study(tmp_path, subjects=subjects, task=task)
    edit_file(
        folder / "dal.toml",
        "[cohort]\n",
        f'[report]\nsubgroups = ["sex"]\n[cohort]\ncomparator = "age"\n{cohort}\n',
    )
    with Study.open(folder) as study:
        result = study.optimize(backend="none", steps=0)
        before = evidence(folder)
        (result.path / "evidence.json").unlink()
        study.report(refits=2)
        table = study.predict(explain=True)
    assert evidence(folder) | {"instability": None} == before
    page = text(folder)
    for words in (
        shown,
        "Against last values",
        "Against the comparator “age”",
        "sex: F",
        "2 bootstrap resamples",
    ):
        assert words in page
    assert not re.search(r"\b(nan|None|inf)\b", text(folder, "summary") + text(folder, "performance"))
    assert ("Calibration intercept" in page) == ("survival" in task)
    assert ("risks assume a prevalence of 3%" in page) == ("prevalence" in task)
    assert "No clear miscalibration" not in page
    assert ("nearly right by design" in text(folder, "summary")) == bool(
        re.search("survival|regression", task)
    )
    assert bool(re.search("Higher values (raise|lower) the prediction", page)) == ("multiclass" not in task)
    for contest in before["accuracy"]["contests"]:
        assert contest["metrics"][result.metric][0]["value"] == pytest.approx(result.estimate.value)
    total = table.select(pl.sum_horizontal("baseline", "^contribution_.*$")).to_series()
    if "multiclass" in task:
        logs = np.log(table.select("^probability_.*$").to_numpy())
        np.testing.assert_allclose(total, logs.max(axis=1) - logs.mean(axis=1), atol=1e-9)
    else:
        np.testing.assert_allclose(total if "regression" in task else expit(total), table["prediction"])


@pytest.mark.parametrize("task", ['outcome = "survival"', ""], ids=["survival", "binary"])
def test_competing_events_and_the_censored_are_told_of_throughout(tmp_path, task):
    folder = write_study(
        tmp_path, subjects=500, task=f'{task}\nhorizon = "60h"\npositive = "1"\ncompeting = ["2"]'
    )
    edit_file(folder / "dal.toml", "[cohort]\n", '[cohort]\nfollowup = "followup"\n')
    early = pl.col("followup") < 60
    label = pl.col("event") * (1 + (pl.int_range(pl.len()) % 3 == 0))
    if not task:  # a binary label is of the horizon, and blank for those who were lost before it
        label = pl.when(~early).then(0).when(label > 0).then(label)
    edit_table(folder / "cohort.csv", lambda table: table.with_columns(label=label))
    with Study.open(folder) as study:
        study.optimize(backend="none", steps=0)
    ended = pl.read_csv(folder / "cohort.csv").filter(early)["label"].fill_null(0)
    competing, censored = (ended == 2).sum(), (ended == 0).sum()
    for words in ("A competing event (“2”) rules the outcome out", f"Competing event first: {competing} ("):
        assert words in text(folder, "summary")
    assert evidence(folder)["people"]["characteristics"]["head"][4:] == [
        f"Competing event first ({competing})",
        f"Censored before the horizon ({censored})",
    ]
    for words in ("weighted to stand for those who were censored", "cumulative incidence (Aalen-Johansen)"):
        assert words in text(folder, "performance")
    assert "Left out" not in text(folder, "patients")


def test_the_comparators_patients_give_no_small_count_of_missing_values_away(tmp_path):
    folder = write_study(tmp_path, subjects=150)
    edit_file(folder / "dal.toml", "[cohort]\n", '[cohort]\ncomparator = "age"\n')
    lacking = pl.int_range(pl.len()).over("label") < 3 + 12 * pl.col("label")
    edit_table(folder / "cohort.csv", lambda table: table.with_columns(pl.when(~lacking).then("age")))
    with Study.open(folder) as study:
        study.optimize(backend="none", steps=0)
    [row] = [row for row in evidence(folder)["people"]["missing"]["rows"] if row[0] == "age"]
    assert row[2].startswith("15 (") and row[3] == "<11"
    assert "on the same 125 to 134 samples that have it" in text(folder, "summary")


def test_chance_comes_first_whether_here_or_elsewhere(searched, tmp_path):
    assert "better than chance" not in text(searched)
    other = write_study(tmp_path / "elsewhere", subjects=200, seed=1, shuffled=True)
    shutil.copy(searched / "notes.csv", other)
    with Study.open(other) as study:
        own = study.optimize(backend="none", steps=0)
    page = (own.path / "report.html").read_text()
    assert page.count(own.chance) == 1 and page.index(own.chance) < page.index("Predicts")
    edit_table(other / "cohort.csv", lambda table: table.with_columns(score=0))
    with Study.open(searched) as study:
        outside = study.evaluate(other, shared_ids="other-patients")
        study.report(refits=0)
    assert outside.chance in re.split("Miscalibrated|Predicts", text(searched, "summary"))[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outcome", [Binary(metric="auroc"), Regression(metric="rmse")])
@pytest.mark.parametrize("spread", [0, 0.01, 50], ids=["constant", "useless", "separated"])
def test_degenerate_predictions_are_drawn(outcome, spread):
    y = np.arange(60) % 2
    cohort = pl.DataFrame(
        {"subject": range(60), "group": range(60), "label": y.astype(str), "label_number": y * 1.0}
    )
    found = accuracy(tested.ScoredSamples(outcome, cohort, (spread * (y - 0.5) - 0.6)[:, None]))
    risk = outcome.kind == "binary"
    assert "<path" in plots.calibration(found, risk) + plots.density(
        found.plots["density" if risk else "errors"], risk
    )
    assert not risk or "<path" in plots.benefit(found)


def test_a_fault_in_the_report_loses_no_model(study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(plots, "roc", lambda _: {}["P0001"])
        result = Study.open(study).optimize(backend="none", steps=0)
    assert result.warnings[-1].endswith("it met a KeyError. To try again, run  dal report")
    assert Study.open(study).report(refits=0).path.exists()


@pytest.mark.slow
def test_a_nightly_refit_keeps_the_story_and_a_new_pipeline_meets_the_live_one(searched, tmp_path):
    edit_table(searched / "cohort.csv", lambda table: table[:495])
    (tmp_path / "model.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\n\n"
        "def stump():\n    return DecisionTreeClassifier(max_depth=2, min_samples_leaf=40)\n"
    )
    with Study.open(searched) as study:
        study.retrain()
        assert "release 2" in text(searched, "summary")
        assert "LLM scripted" in text(searched, "search")
        result = study.optimize(backend="none", steps=0, start=tmp_path)
        study.use(result.release)
    assert "Worse than release 2" in text(searched, "summary")
    assert re.search(r"stump [\d.]+ sampled", text(searched, "features"))
