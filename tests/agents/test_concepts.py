"""The Consultant says which variable is which concept, in the real loop with a scripted LLM."""

import re

import polars as pl

from doctoragents_local.agents import consultant, loop
from doctoragents_local.llm.asking import ATTEMPTS
from tests.support import Scripted, edit_table, write_study


def consulted(search, study, llm, monkeypatch):
    edits = []

    def consult(context):
        edits.extend(consultant.consult(context))
        for edit in edits:
            context.validator.features.check(context.search.selector.best.edited(edit))
        return edits

    monkeypatch.setattr(loop, "consult", consult)
    search(study, llm, last_step=0)
    return edits


def renamed(study, names):
    edit_table(study / "events.csv", lambda table: table.with_columns(pl.col("code").replace(names)))


def answering(meanings):
    def reply(request):
        asked = re.findall(r'^(variable_\d+): "(\w+)"', request.user, re.M)
        return {key: meanings.get(name, "none") for key, name in asked}

    return [reply] * 9


def test_a_recognised_variable_adds_only_the_new_constructs(search, study, monkeypatch):
    renamed(study, {"v0": "ast", "v1": "Blutplaettchen", "v2": "alt", "v3": "Zufall"})
    llm = Scripted(Concepts=answering({"Blutplaettchen": "platelets"}))
    [edit] = consulted(search, study, llm, monkeypatch)
    assert (edit.name, edit.form) == ("clinical_liver_more", "spec")
    assert re.findall(r"\.alias\('(.*?)'\)", edit.source) == ["FIB-4", "APRI"]
    [prompt] = llm.prompts("Concepts")
    assert '"ast"' not in prompt
    assert "aminotransferase" not in prompt  # matched already
    assert "sodium" not in prompt  # never 50


def test_an_answer_that_the_values_contradict_is_dropped(search, study, monkeypatch):
    renamed(study, {"v0": "ast", "v1": "Kreatinin"})
    edit_table(
        study / "events.csv", lambda table: table.with_columns(pl.col("value") / 2.5)
    )  # 20: in no unit
    llm = Scripted(Concepts=answering({"Kreatinin": "creatinine"}))
    assert consulted(search, study, llm, monkeypatch) == []
    assert len(llm.prompts("Concepts")) == ATTEMPTS  # it breaks the schema, so it is asked again


def test_many_variables_cost_few_calls(search, tmp_path, monkeypatch):
    study = write_study(tmp_path, subjects=320, variables=60)
    renamed(study, {f"v{i}": f"test{i}" for i in range(60)})
    llm = Scripted(context=4096, preset={"edits": 2, "variables": 12, "forms": ("spec",)})
    assert consulted(search, study, llm, monkeypatch) == []
    assert [prompt.count("Choices: none;") for prompt in llm.prompts("Concepts")] == [4] * 4
