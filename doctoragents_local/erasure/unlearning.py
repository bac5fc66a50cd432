"""Takes out of the live profile and pipeline what they learned from subjects who have been forgotten."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pprint import pformat

import polars as pl

from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.data.ledger import Ledger
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable, describe
from doctoragents_local.errors import InputError
from doctoragents_local.pipeline.pipeline import Pipeline, library
from doctoragents_local.pipeline.source import Module
from doctoragents_local.release.live import LiveRelease

# A variable's name, or its name and one of its words.
Term = str | tuple[str, str]
# What the pipeline's source was written against.
_IDENTITY = {"name", "static", "kind", "description", "unit", "code"}


def predates_erasure(live: LiveRelease) -> bool:
    """Whether a subject has been forgotten since this release was made."""
    return any(live.number <= each.latest for each in Ledger.read(live.store.path.parent).erasures.values())


def relearned(profile: Profile, inputs: Inputs) -> Profile:
    """Return the profile with its ranges and words learned again from today's development samples.

    The variables and their units stay.
    """
    subjects, variables = inputs.development.cohort.select("sample", "subject"), []
    gone = _gone(profile, inputs)
    for static in (True, False):
        part = _part(profile, static=static)
        found = {
            each.name: each for each in describe(part.readings(inputs.development), subjects, static=static)
        }
        blank = Variable(name="", kind="flag", coverage=0, per_sample=0, distinct=0)
        variables += [
            found.get(old.name, blank).model_copy(update=old.model_dump(include=_IDENTITY))
            for old in part.variables
            if static or old.name not in gone
        ]
    return inputs.profile.model_copy(update={"variables": tuple(variables)})


def with_clean_pipeline(live: LiveRelease, inputs: Inputs) -> LiveRelease:
    """The live release, with a pipeline that names no code or word which nobody has any more."""
    if not predates_erasure(live):
        return live
    pipeline = _without(live.recipe.pipeline, _gone(live.recipe.profile, inputs))
    return replace(live, recipe=replace(live.recipe, pipeline=pipeline))


def _part(profile: Profile, *, static: bool) -> Profile:
    return profile.model_copy(update={"variables": tuple(v for v in profile.variables if v.static == static)})


def _gone(profile: Profile, inputs: Inputs) -> set[Term]:
    """The profile's codes and words that no sample has. A static column's name is the user's own."""
    readings = profile.readings(inputs.everyone).select("name", pl.when("familiar").then("text")).unique()
    present: set[Term] = {*readings["name"], *readings.rows()}
    present.update(each.name for each in profile.variables if each.static)
    known: set[Term] = {each.name for each in profile.variables}
    known.update((v.name, word) for v in profile.variables for word in (*v.categories, *v.rarer_categories))
    return known - present


def _without(pipeline: Pipeline, gone: Collection[Term]) -> Pipeline:
    """The built-in lists lose these terms, and any other function that names one goes."""
    old = module = pipeline.module("features")
    lists = dict(_built_in_lists(old))
    for name, terms in lists.items():
        if (kept := [term for term in terms if term not in gone]) != terms:
            lists[name] = kept
            module = module.merged(Module.parse(f"{name} = {pformat(kept, width=100, compact=True)}"))

    def useful(function: str) -> bool:
        unit = module.keeping([function])
        if pipeline.built_in(function):
            return any(lists[name] for name in unit.names & lists.keys() - {"_WINDOWS"})
        texts = {node.value for node in ast.walk(ast.parse(unit.source)) if isinstance(node, ast.Constant)}
        return not any(term in texts if isinstance(term, str) else texts.issuperset(term) for term in gone)

    functions = list(filter(useful, module.functions))
    if not functions:
        raise InputError("Every feature read what only forgotten subjects had.\nRun  dal optimize")
    if module == old and functions == old.functions:
        return pipeline
    return Pipeline(
        features=module.keeping(functions).source,
        model=pipeline.model,
        coded=frozenset(
            (stage, name) for stage, name in pipeline.coded if stage == "model" or name in functions
        ),
        pinned=pipeline.pinned.intersection(functions),
        descriptions={name: each for name, each in pipeline.descriptions.items() if name in functions},
    )


def _built_in_lists(module: Module) -> Iterator[tuple[str, list[Term]]]:
    for name in sorted(module.names & library("features").names):
        [statement] = ast.parse(module.text(name)).body
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.List):
            with suppress(ValueError):  # a user's own, which is no plain list
                yield name, ast.literal_eval(statement.value)
