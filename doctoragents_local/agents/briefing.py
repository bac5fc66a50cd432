"""The study, the pipeline and its result as lines for prompts, most important first."""

import random
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import polars as pl

from doctoragents_local.agents.context import AgentContext, quoted
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline.definitions import purpose
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.pipeline import Stage, library
from doctoragents_local.pipeline.start import MAX_VARIABLES, common_variables

Scope = tuple[Stage, ...]  # the files that a role works on
VARIABLES_SHARE = 0.35  # of a prompt


def card(variable: Variable) -> str:
    parts = [f"{'static ' * variable.static}{variable.kind}"]
    if variable.description:
        parts.append(quoted(variable.description[:80]))
    if variable.quantiles:
        _, low, _, median, _, high, _ = variable.quantiles
        parts.append(f"{low:.4g} to {high:.4g}, median {median:.4g}")
    if variable.unit:
        parts.append(f"unit {quoted(variable.unit[:20])}")
    if variable.categories:
        parts.append(" ".join(quoted(word[:30]) for word in variable.categories[:6]))
    parts.append(f"in {variable.coverage:.0%}")
    if variable.per_sample > 1.2:
        parts.append(f"{variable.per_sample:.2g} each")
    return f"{quoted(variable.name[:120])}: {', '.join(parts)}"


def usable(profile: Profile) -> list[Variable]:
    return common_variables(profile)[: 2 * MAX_VARIABLES] or list(profile.variables)


def offer(desk: AgentContext, rng: random.Random) -> list[Variable]:
    """Variables for one proposal: up to half that matter most, the rest in turn so that none is starved."""
    state, variables = desk.search.state, usable(desk.harness.profile)
    named = {variable.name: variable for variable in variables}
    turn = random.Random(desk.search.seed).sample(variables, len(variables))
    start = state.offered % len(turn)
    turn = turn[start:] + turn[:start]
    key = [named[name] for name in state.key_variables if name in named]
    key = rng.sample(key, min(len(key), desk.preset.variables // 2))
    mixed = list({v.name: v for pair in zip_longest(turn, key) for v in pair if v}.values())
    mixed = mixed[: desk.preset.variables]
    chosen = mixed[: desk.fitting([card(variable) for variable in mixed], VARIABLES_SHARE)]
    state.offered += next((i for i, variable in enumerate(turn) if variable not in chosen), len(turn))
    return rng.sample(chosen, len(chosen))  # small models favour the first items of any list


def key_cards(desk: AgentContext) -> list[str]:
    key = desk.search.state.key_variables
    return [card(v) for v in sorted(usable(desk.harness.profile), key=lambda v: v.name not in key)]


def outline(desk: AgentContext, scope: Scope, first: str | None = None) -> list[str]:
    """Every function's name, then its purpose, then the code of those that are not built in."""
    names, purposes, code = [], [], []
    for stage in scope:
        module = desk.search.referee.best.module(stage)
        names.append(f"{stage}.py: {', '.join(module.functions)}")
        for name in sorted(module.functions, key=lambda name: name == first)[::-1]:
            text = module.text(name)
            purposes.append(f"{name}: {purpose(text)[:200]}")
            if name == first or name not in library(stage).functions:
                code.append(text)
    return names + purposes + code


def digest(desk: AgentContext, scope: Scope) -> list[str]:
    """The feature table and the score in brief. Every figure is the harness's own."""
    harness, referee = desk.harness, desk.search.referee
    score, table = referee.score, harness.features.table(referee.best)
    present = table.select(pl.all().count() / pl.len()).row(0, named=True)
    unused = sum(size == 0 for size in score.importance.values())
    lines = [
        f"Validation {harness.outcome.metric} {score.value:.4f} on {table.width} features; "
        f"{sum(share < 0.5 for share in present.values())} are mostly missing and {unused} unused."
    ]
    shap = [
        f"Mean |SHAP| {size:.3f}: {_label(column)}, in {present[column]:.0%}"
        for column, size in list(score.importance.items())[:30]
    ]
    others: Sequence[str] = []
    if "features" in scope:
        z = harness.association(score, table)
        others = [
            f"Errors go with {_label(table.columns[i])} (z {z[i]:.1f})"
            for i in np.argsort(-z)[:10]
            if z[i] > 2
        ]
    if "model" in scope:
        weights = score.ensemble.weights
        lines += [
            f"{name}: alone {value:.4f} ({score.trained[name]:.2f} in training), weight {weights[name]:.2f}"
            for name, value in score.members.items()
        ]
    return lines + [line for pair in zip_longest(shap, others) for line in pair if line]


def remembered(desk: AgentContext) -> list[str]:
    """The memory log: its summary, then the notes, newest first."""
    notes = sorted(desk.search.state.memory, key=lambda note: note.kind == "summary")[::-1]
    return [line for note in notes for line in note.text.splitlines()]


def _label(column: str) -> str:
    function, label = column_parts(column)
    return (
        quoted(label[:100])
        if function in library("features").functions
        else f"{function} {quoted(label[:100])}"
    )
