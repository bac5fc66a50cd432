"""Writes the constructs that some matches allow as Polars, and in words. Names enter only as literals."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from textwrap import fill

from doctoragents_local.data.durations import SECONDS
from doctoragents_local.data.profile import Profile
from doctoragents_local.pipeline.descriptions import Description, listed
from doctoragents_local.pipeline.formulary.book import Construct, book, text_of
from doctoragents_local.pipeline.formulary.matching import ConceptMatch, Matches
from doctoragents_local.pipeline.pipeline import Edit
from doctoragents_local.pipeline.source import Module, docstring

ACUTE_DAYS = 3  # in an acute study, a quarter of the events are this recent
_ANY_STUDY = {
    "last": "c.value.last()",
    "ever": "c.value.max()",
    "nadir": "c.value.min()",
    "peak": "c.value.max()",
    "yearly": "_clinical_yearly(day)",
}
_ACUTE = {
    "now": "_clinical_today(day).last()",
    "min": "_clinical_today(day).min()",
    "max": "_clinical_today(day).max()",
    "today": "c.value.filter(c.ago <= day).max()",
    "daily": "_clinical_daily(day)",
    "low48h": "c.value.filter(c.ago <= c.ago.min() + 2 * day).min()",
    "low7d": "c.value.filter(c.ago <= c.ago.min() + 7 * day).min()",
}
_STATISTICS = _ANY_STUDY | _ACUTE
_REPEATED = {"nadir", "peak", "yearly", "daily", "low48h", "low7d"}  # say nothing of a single reading
_INCOMPLETE = "Some of its inputs are not in this study."
_NAME = re.compile(r"(?<![\w.])[a-z]\w*(?![\w(=])")


@dataclass(frozen=True)
class _Shown:
    label: str
    needs: dict[str, str]  # the steps before it
    caveat: str = ""


@dataclass(frozen=True)
class _Column:
    steps: dict[str, str]  # name: expression, each after those that it uses
    shown: dict[str, _Shown]  # the steps that become features


def edits(matches: Matches, profile: Profile, known: Matches = ()) -> list[Edit]:
    """Return an edit for each theme, which adds its constructs. Those that `known` gives are left out."""
    writer, before = _Writer(matches, profile), _Writer(known, profile)
    found = []
    for theme, purpose in book().themes.items():
        keys = [key for key, construct in book().constructs.items() if construct.theme == theme]
        columns = {
            k: new for k in keys if (new := writer.column(k)) and new.shown and new != before.column(k)
        }
        if columns:
            name = f"clinical_{theme}_more" if known else f"clinical_{theme}"
            function = Module.parse(writer.function(name, purpose, columns))
            source = _helpers().merged(function).keeping([name]).source
            described = tuple(writer.describe(k, each) for k in columns for each in columns[k].shown.values())
            found.append(
                Edit(stage="features", action="add", name=name, source=source, descriptions=described)
            )
    return found


def excerpt(code: str, label: str) -> str:
    """Cut a function that `edits` wrote down to the statements that one of its columns needs."""
    function = ast.parse(code).body[0]
    assert isinstance(function, ast.FunctionDef)
    lines, (*body, last) = code.split("\n"), function.body[1:]
    assert isinstance(last, ast.Return) and isinstance(last.value, ast.Call)
    aliases = [each for each in last.value.args if isinstance(each, ast.Call)]
    shown = next(each for each in aliases if ast.literal_eval(each.args[0]) == label)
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


@cache
def _helpers() -> Module:
    return Module("", Module.parse(text_of("helpers.py")).blocks)


def _polars(formula: str) -> str:
    named = _NAME.sub(lambda name: name[0] if name[0] == "pl" else f"c.{name[0]}", formula)
    return named.replace("points(", "_clinical_points(").replace("\n", "\n" + " " * 12)


def _call(function: str, arguments: list[str], indent: int = 4) -> str:
    if len(line := f"{function}({', '.join(arguments)})") + indent <= 80 and "\n" not in line:
        return line
    margin = " " * indent
    return f"{function}(\n" + "".join(f"{margin}    {each},\n" for each in arguments) + f"{margin})"


class _Writer:
    def __init__(self, matches: Matches, profile: Profile) -> None:
        self.day = 86400 / next(seconds for name, seconds in SECONDS.items() if name == profile.unit)
        self.matched: dict[str, list[ConceptMatch]] = {}
        # An undated column cannot be placed among dated readings. It is usually a baseline, so it wins
        # only where it covers over twice as many samples.
        for each in sorted(
            matches, key=lambda m: (-m.variable.coverage / (1 + m.variable.static), m.variable.name)
        ):
            group = self.matched.setdefault(each.concept, [])
            if not group or group[0].variable.static == each.variable.static:
                group.append(each)
        recent = profile.ago_quantiles[0] <= ACUTE_DAYS * self.day
        self.statistics = _STATISTICS if recent and book().bedside & self.matched.keys() else _ANY_STUDY

    def column(self, key: str) -> _Column | None:
        construct = book().constructs[key]
        if construct.parts:
            return self._score(key, construct)
        for formula in construct.formulas:
            if (steps := self._needs(formula)) is not None:
                # One variable's latest value is a built-in feature already.
                repeats = len(self.matched.get(formula.removeprefix("last_"), ())) == 1
                label = f"{construct.label} (partial)" if construct.omits else construct.label
                shown = {} if repeats else {key: _Shown(label, steps)}
                return _Column(steps | {key: _polars(formula)}, shown)
        return None

    def describe(self, key: str, shown: _Shown) -> Description:
        """Give a construct's inputs, its source, and where it falls short of that."""
        construct = book().constructs[key]
        series = [
            step.partition("_")[2] for step, code in shown.needs.items() if code in _STATISTICS.values()
        ]
        used = sorted({each.variable for each in self._matches(series)}, key=lambda variable: variable.name)
        sentences = [f"A published construct, computed from {listed(used)}.", construct.source]
        if construct.omits:
            sentences.append(f"It leaves out {construct.omits}.")
        if shown.caveat:
            sentences.append(shown.caveat)
        variables = tuple(variable.name for variable in used)
        return Description(label=shown.label, words=" ".join(sentences), variables=variables, published=True)

    def _matches(self, series: Iterable[str]) -> list[ConceptMatch]:
        """The variables behind these series, be they measured or derived."""
        return [
            each for key in series for each in self.matched.get(key) or self._matches(book().series[key].of)
        ]

    def _score(self, key: str, construct: Construct) -> _Column | None:
        steps: dict[str, str] = {}
        shown, parts, whole = {}, [], True
        for part, rules in construct.parts.items():
            usable = {rule: needs for rule in rules if (needs := self._needs(rule)) is not None}
            complete = len(usable) == len(rules)
            whole &= complete
            if usable:
                name, points = f"{key}_{part}", [_polars(rule) for rule in usable]
                before = {step: code for needs in usable.values() for step, code in needs.items()}
                steps |= before
                steps[name] = _call("pl.max_horizontal", points, 8) if len(points) > 1 else points[0]
                parts.append(f"c.{name}")
                if construct.show_parts and complete:
                    shown[name] = _Shown(f"{construct.label} {part}", before)
                elif construct.show_parts:
                    shown[name] = _Shown(f"{construct.label} {part} (partial)", before, _INCOMPLETE)
        absent = [part for part in construct.parts if f"{key}_{part}" not in steps]
        if len(parts) < construct.least or any(part in absent for part in construct.needs):
            return None
        label = construct.label if whole and not construct.omits else f"{construct.label} (partial)"
        caveat = "" if whole else _INCOMPLETE
        if absent:
            caveat = f"This study has no input for: {', '.join(absent).replace('_', ' ')}."
        total = {key: _Shown(label, steps, caveat)}
        return _Column(steps | {key: _call(construct.total, parts, 8)}, total | shown)

    def _needs(self, formula: str) -> dict[str, str] | None:
        """The steps that a formula needs first, or None if the study cannot give them."""
        steps: dict[str, str] = {}
        for name in _NAME.findall(formula):
            statistic, _, series = name.partition("_")
            if name in book().constructs:
                if (column := self.column(name)) is None:
                    return None
                steps |= column.steps
            elif name != "pl":
                if statistic not in self.statistics or not self._has(series, repeated=statistic in _REPEATED):
                    return None
                steps[name] = _STATISTICS[statistic]
        return steps

    def _has(self, series: str, *, repeated: bool) -> bool:
        if series in self.matched:
            return not repeated or any(each.variable.per_sample > 1.2 for each in self.matched[series])
        derived = book().series.get(series)
        return derived is not None and all(self._has(each, repeated=repeated) for each in derived.of)

    def function(self, name: str, purpose: str, columns: dict[str, _Column]) -> str:
        steps = {step: code for column in columns.values() for step, code in column.steps.items()}
        summaries: dict[str, list[str]] = {}
        formulas = []
        for step, code in steps.items():
            if code in _STATISTICS.values():
                summaries.setdefault(step.partition("_")[2], []).append(f"{step}={code}")
            else:
                formulas.append(f"table = {_call('table.with_columns', [f'{step}={code}'])}")
        series = {key: code for each in summaries for key, code in self._series(each).items()}
        shown = [
            f"c.{key}.alias({each.label!r})"
            for column in columns.values()
            for key, each in column.shown.items()
        ]
        used = [book().constructs[step] for step in steps if step in book().constructs]
        notes = [f"{c.label}: {c.source}" + (f" Leaves out {c.omits}." if c.omits else "") for c in used]
        notes += [f"{key}: {book().series[key].source}" for key in series if key not in self.matched]
        cited = "\n".join(
            fill(note, 104, initial_indent=" " * 4, subsequent_indent=" " * 8) for note in notes
        )
        body = [
            docstring(f"{purpose}\n\n{cited}\n    "),
            f"c, day, series = pl.col, {self.day!r}, {{}}",
            *(f"series[{key!r}] = {code}" for key, code in series.items()),
            "table = static.select('sample')",
            *(
                f"table = {_call('_clinical_with', ['table', f'series[{key!r}]', *statistics])}"
                for key, statistics in summaries.items()
            ),
            *formulas,
            f"return {_call('table.select', [repr('sample'), *shown])}",
        ]
        lines = "".join(f"    {line}\n" for line in body)
        return f"def {name}(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:\n{lines}"

    def _series(self, key: str) -> dict[str, str]:
        """The code of a series, after that of those it is derived from."""
        if key not in self.matched:
            derived = book().series[key]
            inputs = {name: code for each in derived.of for name, code in self._series(each).items()}
            apart = f"day * {derived.hours:g} / 24"
            arguments = ["series", repr(list(derived.of)), apart, _polars(derived.formula)]
            return inputs | {key: _call("_clinical_paired", arguments)}
        sources = [_readings(each) for each in self.matched[key]]
        code = _call("_clinical_merged", sources) if len(sources) > 1 else sources[0]
        if key == "age":  # at the prediction time, not when it was recorded
            code += ".with_columns(c.value + c.ago / (365.25 * day))"
        own = [each.unit for each in self.matched[key] if each.unit]
        units = " from ".join(dict.fromkeys([*list(book().concept[key].units)[:1], *own]))
        return {key: f"{code}  # {units}" if units else code}


def _readings(match: ConceptMatch) -> str:
    variable = match.variable
    if variable.static:
        frame = f"_static(static, {variable.name!r}).with_columns(ago=0.0)"
    else:
        frame = f"_window(events, {variable.name!r})"
    if match.words:
        return f"_clinical_words({frame}, {'value' if variable.static else 'text'!r}, {dict(match.words)!r})"
    if variable.kind == "flag":
        frame += ".with_columns(value=1)"
    low, high = book().concept[match.concept].valid
    arguments = [frame, repr(low), repr(high)]
    if match.factor != 1:
        arguments.append(f"factor={match.factor!r}")
    if match.offset:
        arguments.append(f"offset={match.offset!r}")
    return f"_clinical_values({', '.join(arguments)})"
