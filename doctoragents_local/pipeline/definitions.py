"""One column of the feature table, in words and in the code that computes it."""

import ast
import re
from typing import NamedTuple

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline.features import column_parts
from doctoragents_local.pipeline.formulary.book import book
from doctoragents_local.pipeline.pipeline import Pipeline

# A label's words, as the built-in functions and the specs write them. \0 stands for a variable, and \1
# marks a pair of them.
_PHRASES = (
    (r"^(\w+) (within \S+) \0", "\\1 \0 \\2"),
    (
        r"\b(last|ever) \0 (?!(?:within|before|and|above|below|capped) )([^\0]+?)(?= within | before |$)",
        "whether \0 was \\1 “\\2”",
    ),
    (r"^is \0 (.+)", "whether \0 is “\\1”"),
    (r"^ever \0", "whether \0 was ever recorded"),
    (r"^time \0", "time for which \0 was"),
    (r"^share \0", "share of readings in which \0 was"),
    (r"^(last|mean|min|max|slope) (?=ratio|difference|product)", "\\1 \1the "),
    (r"\btime[ _]since(_last)? (?=\0)", "time, in {unit}, since the latest "),
    (r"\btime_since_first (?=\0)", "time, in {unit}, since the first "),
    (r"\blast (?=[\0\x01])", "latest value of "),
    (r"(?<!the )\bfirst (?=\0)", "earliest value of "),
    (r"\bmin (?=[\0\x01])", "lowest value of "),
    (r"\bmax (?=[\0\x01])", "highest value of "),
    (r"\b(mean|median|sum) (?=[\0\x01])", "\\1 of "),
    (r"\bsd (?=\0)", "standard deviation of "),
    (r"\bslope (?=[\0\x01])", "least-squares slope over time of "),
    (r"\bchange (?=\0)", "change, from first to last reading, in "),
    (r"\bchange_per_time (?=\0)", "change per unit of time, from first to last reading, in "),
    (r"\bworst (?=\0)", "value furthest from the cohort's median of "),
    (r"\blog_count (?=\0)", "logarithm of 1 + the number of records of "),
    (r"\bcount (?=\0)", "number of records of "),
    (r"\bpaired within (\S+)", "(read at most \\1 {unit} apart)"),
    (r"\bwithin ([\d.e+-]+)", "in the last \\1 {unit}"),
    (r"\bbefore ([\d.e+-]+)", "until \\1 {unit} before the prediction"),
    (r" was last “", " was most recently “"),
    ("\1", ""),
)


class Definition(NamedTuple):
    words: str
    why: str  # its function's docstring
    code: str
    variables: list[str]
    built_in: bool


def define(pipeline: Pipeline, profile: Profile, column: str) -> Definition:
    name, label = column_parts(column)
    code = pipeline.module("features").text(name)
    function, why, coded = _function(code), purpose(code), ("features", name) in pipeline.coded
    if not coded and ast.unparse(function.body[1]).startswith("c, day, series = "):  # as the formulary writes
        code = _excerpt(code, function, label)
        used = [
            v for v in profile.variables if re.search(rf"(events|static), {re.escape(repr(v.name))}\)", code)
        ]
        words = (
            f"A published construct, computed from {', '.join(map(_named, used))}. {_published(label, code)}"
        )
        return Definition(words, why, code, [v.name for v in used], True)
    if coded:
        used = [v for v in profile.variables if names(code, v)]
        words = f"The column “{label}” of a function that was written as code"
        words += f", which names {', '.join(map(_named, used[:12]))}." if used else "."
        return Definition(words, why, code, [v.name for v in used], False)
    words, variables = _worded(label, profile)
    return Definition(words, why, code, variables, pipeline.built_in(name))


def _published(label: str, code: str) -> str:
    """Its source, and where it falls short of that."""
    fitting = [(key, each) for key, each in book().constructs.items() if label.startswith(each.label)]
    key, construct = max(fitting, key=lambda found: len(found[1].label))
    words = construct.source + f" It leaves out {construct.omits}." * bool(construct.omits)
    absent = [part.replace("_", " ") for part in construct.parts if f"{key}_{part}=" not in code]
    if absent and label == f"{construct.label} (partial)":
        return f"{words} This study has no input for: {', '.join(absent)}."
    return words + " Some of its inputs are not in this study." * (
        "(partial)" in label and not construct.omits
    )


def names(code: str, variable: Variable) -> bool:
    return f'"{variable.name}"' in code or repr(variable.name) in code


def purpose(code: str) -> str:
    """The first paragraph of a function's docstring."""
    return " ".join((ast.get_docstring(_function(code)) or "").partition("\n\n")[0].split())


def _function(code: str) -> ast.FunctionDef:
    function = ast.parse(code).body[0]
    assert isinstance(function, ast.FunctionDef)
    return function


def _worded(label: str, profile: Profile) -> tuple[str, list[str]]:
    """A label as a sentence, and the variables in it."""
    known = {v.name: v for v in profile.variables if v.name in label}
    if label in known:
        return f"The cohort's column {_named(known[label])}.", [label]
    choices = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
    name = rf"(?:{choices})(?=[ ,]|$)"
    pattern = re.compile(
        rf"(?<= ){name}(?! {name})"
    )  # before another name, it is a statistic such as "count"
    used, text = pattern.findall(label), pattern.sub("\0", re.sub("[\0\1]", " ", label))
    for old, new in _PHRASES:
        text = re.sub(old, new.format(unit=profile.unit), text)
    for name in used:
        text = text.replace("\0", _named(known[name]), 1)
    return f"{text[0].upper()}{text[1:]}.", used


def _named(variable: Variable) -> str:
    more = ", ".join(filter(None, (variable.description, variable.unit)))
    return f"“{variable.name}”" + (f" ({more})" if more else "")


def _excerpt(code: str, function: ast.FunctionDef, label: str) -> str:
    """A function of the formulary, with only the statements that one of its columns needs."""
    lines, (*body, last) = code.split("\n"), function.body[1:]
    assert isinstance(last, ast.Return) and isinstance(last.value, ast.Call)
    shown = next(each for each in last.value.args[1:] if ast.unparse(each).endswith(f"({label!r})"))
    needed, kept = _mentioned(shown), [f"    return table.select('sample', {ast.unparse(shown)})"]
    for statement in reversed(body):
        assert isinstance(statement, ast.Assign)
        target, value = statement.targets[0], statement.value
        if isinstance(target, ast.Subscript):
            defines = _mentioned(target)
        else:
            defines = {each.arg for each in value.keywords} if isinstance(value, ast.Call) else set()
        if not defines or defines & needed:
            needed |= _mentioned(value)
            kept[:0] = lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join([lines[0], *kept])


def _mentioned(node: ast.AST) -> set[object]:
    """Columns are written c.NAME, and series by their key."""
    found: set[object] = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
    return found | {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
