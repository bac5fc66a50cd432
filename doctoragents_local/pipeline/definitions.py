"""Looks up one column of the feature table: its description, and the code that computes it."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline import formulary
from doctoragents_local.pipeline.descriptions import Description, listed
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.pipeline import Edit, Pipeline, parsed
from doctoragents_local.pipeline.start import describe_built_in

NAMED = 12  # variables, at most, in the description of a column that has none of its own


class Definition(NamedTuple):
    """One feature, as the report shows it."""

    words: str
    why: str  # its function's docstring
    code: str
    variables: list[str]
    built_in: bool


def define(pipeline: Pipeline, profile: Profile, column: str) -> Definition:
    """Return the definition of a column. One that no writer described is given by its label and variables."""
    name, label = column_parts(column)
    code = pipeline.module("features").text(name)
    found = next(
        (each for each in _descriptions(pipeline, profile, name, label) if each.label == label), None
    )
    found = found or _undescribed(label, code, profile, coded=("features", name) in pipeline.coded)
    shown = formulary.excerpt(code, label) if found.published else code
    built_in = found.published or pipeline.built_in(name)
    return Definition(found.words, purpose(code), shown, list(found.variables), built_in)


def names(code: str, variable: Variable) -> bool:
    """Return whether the code holds the variable's name as a string literal."""
    return f'"{variable.name}"' in code or repr(variable.name) in code


def purpose(code: str) -> str:
    """Return the first paragraph of a function's docstring."""
    function = ast.parse(code).body[0]
    assert isinstance(function, ast.FunctionDef)
    return " ".join((ast.get_docstring(function) or "").partition("\n\n")[0].split())


def _descriptions(pipeline: Pipeline, profile: Profile, name: str, label: str) -> Iterator[Description]:
    """The descriptions of a function's columns, among which that of `label` may be."""
    module = pipeline.module("features")
    if name in pipeline.descriptions:
        yield from pipeline.descriptions[name]
    elif pipeline.built_in(name):
        for variable in profile.variables:
            if variable.name in label:  # the others cannot match, and there may be thousands
                yield from describe_built_in(module, name, variable, profile.unit)
    elif ("features", name) not in pipeline.coded:
        # Earlier releases keep no descriptions, but the formulary can write its functions again.
        for edit in _formulary(profile):
            if edit.name == name and parsed(edit.source).text(name) == module.text(name):
                yield from edit.descriptions


@lru_cache(maxsize=1)
def _formulary(profile: Profile) -> list[Edit]:
    return formulary.edits(formulary.match(profile), profile)


def _undescribed(label: str, code: str, profile: Profile, *, coded: bool) -> Description:
    used = [variable for variable in profile.variables if names(code, variable)]
    words = (
        f"The column “{label}” of {'a function that was written as code' if coded else 'a feature function'}"
    )
    if used:
        words += f", which names {listed(used[:NAMED])}"
    return Description(label=label, words=f"{words}.", variables=tuple(variable.name for variable in used))
