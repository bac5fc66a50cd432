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
    """Describe a variable in one line: its kind, range, unit and coverage."""
    parts = [f"static {variable.kind}" if variable.static else variable.kind]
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
    """Return the variables that the agents may use, the best covered first."""
    return common_variables(profile)[: 2 * MAX_VARIABLES] or list(profile.variables)


def offer(context: AgentContext, rng: random.Random) -> list[Variable]:
    """Choose variables for one proposal: up to half that matter most, and the rest in turn."""
    state, variables = context.search.state, usable(context.validator.profile)
    named = {variable.name: variable for variable in variables}
    turn = random.Random(context.search.seed).sample(variables, len(variables))
    start = state.offered % len(turn)
    turn = turn[start:] + turn[:start]
    key = [named[name] for name in state.key_variables if name in named]
    key = rng.sample(key, min(len(key), context.preset.variables // 2))
    mixed = list({v.name: v for pair in zip_longest(turn, key) for v in pair if v}.values())
    mixed = mixed[: context.preset.variables]
    chosen = mixed[: context.fitting([card(variable) for variable in mixed], VARIABLES_SHARE)]
    state.offered += next((i for i, variable in enumerate(turn) if variable not in chosen), len(turn))
    return rng.sample(chosen, len(chosen))  # small models favour the first items of any list


def key_cards(context: AgentContext) -> list[str]:
    """Return every usable variable's card, those that the Consultant chose first."""
    key = context.search.state.key_variables
    return [card(v) for v in sorted(usable(context.validator.profile), key=lambda v: v.name not in key)]


def outline(context: AgentContext, scope: Scope, first: str | None = None) -> list[str]:
    """List every function's name, then its purpose, then the code of those that are not built in."""
    names, purposes, code = [], [], []
    for stage in scope:
        module = context.search.selector.best.module(stage)
        names.append(f"{stage}.py: {', '.join(module.functions)}")
        for name in sorted(module.functions, key=lambda name: name == first)[::-1]:
            text = module.text(name)
            purposes.append(f"{name}: {purpose(text)[:200]}")
            if name == first or name not in library(stage).functions:
                code.append(text)
    return names + purposes + code


def digest(context: AgentContext, scope: Scope) -> list[str]:
    """Summarise the score, the SHAP values and the residuals' correlates. No figure is an LLM's."""
    validator, selector = context.validator, context.search.selector
    score, table = selector.score, validator.features.table(selector.best)
    present = table.select(pl.all().count() / pl.len()).row(0, named=True)
    unused = sum(size == 0 for size in score.importance.values())
    lines = [
        f"Validation {validator.outcome.metric} {score.value:.4f} on {table.width} features; "
        f"{sum(share < 0.5 for share in present.values())} are mostly missing and {unused} unused."
    ]
    shap = [
        f"Mean |SHAP| {size:.3f}: {_label(column)}, in {present[column]:.0%}"
        for column, size in list(score.importance.items())[:30]
    ]
    others: Sequence[str] = []
    if "features" in scope:
        z = validator.association(score, table)
        others = [
            f"Residuals are associated with {_label(table.columns[i])} (z {z[i]:.1f})"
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


def remembered(context: AgentContext) -> list[str]:
    """Return the memory log as lines: its summary, then the notes, newest first."""
    notes = sorted(context.search.state.memory, key=lambda note: note.kind == "summary")[::-1]
    return [line for note in notes for line in note.text.splitlines()]


def _label(column: str) -> str:
    function, label = column_parts(column)
    return (
        quoted(label[:100])
        if function in library("features").functions
        else f"{function} {quoted(label[:100])}"
    )
