"""Writes feature specs as readable Polars, and in words. Text from records enters only as string literals."""

from collections.abc import Sequence
from typing import NamedTuple

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline import specs
from doctoragents_local.pipeline.descriptions import Description, during, named, sentence, summarised, whether
from doctoragents_local.pipeline.pipeline import Edit
from doctoragents_local.pipeline.source import SourceError, docstring

_VALUE = 'pl.col("value")'
_OF_VALUES = {
    **{name: f"{_VALUE}.{name}()" for name in ("last", "first", "mean", "median", "min", "max", "sum")},
    "sd": "_sd()",
    "slope": "_slope()",
    "change": "_change()",
    "change_per_time": '_change() / (pl.col("ago").first() - pl.col("ago").last())',
}
_OF_EVENTS = {
    "count": "pl.len()",
    "log_count": "pl.len().log1p()",
    "time_since_last": 'pl.col("ago").min()',
    "time_since_first": 'pl.col("ago").max()',
}
_OPERATORS = {"ratio": "/", "difference": "-", "product": "*"}
_SIDES = {"above": ">", "below": "<"}


def feature_edit(name: str, why: str, features: Sequence[specs.Feature], profile: Profile) -> Edit:
    """Return the edit that adds a function of these features, with a description of each.

    A spec that makes no sense for the data is a `SourceError`.
    """
    writer = _Writer(profile)
    columns = {column.label: column for column in sorted(map(writer.column, features))}
    parts = "".join(f"        {label!r}: {part},\n" for label, part in sorted(writer.parts.items()))
    selected = "".join(f"        {column.code}.alias({label!r}),\n" for label, column in columns.items())
    source = (
        f"def {name}(events: pl.LazyFrame, static: pl.LazyFrame) -> pl.LazyFrame:\n"
        f"    {docstring(why)}\n"
        f"    parts = {{\n{parts}    }}\n"
        f'    return _table(static, parts).select(\n        "sample",\n{selected}    )\n'
    )
    descriptions = tuple(
        Description(label=label, words=sentence(column.words), variables=tuple(dict.fromkeys(column.reads)))
        for label, column in columns.items()
    )
    return Edit(stage="features", action="add", name=name, source=source, why=why, descriptions=descriptions)


def feature_label(feature: specs.Feature, profile: Profile) -> str:
    """Return the name of the column that a spec gives."""
    return _Writer(profile).column(feature).label


class _Column(NamedTuple):
    label: str  # fitted models know the column by it, so its spelling must stay
    code: str  # a Polars expression
    words: str
    reads: tuple[str, ...]  # variables


class _Writer:
    """Collects parts (one number a sample each) and builds columns from them."""

    def __init__(self, profile: Profile) -> None:
        self.variables = {variable.name: variable for variable in profile.variables}
        self.unit = profile.unit
        self.parts: dict[str, str] = {}

    def column(self, spec: specs.Feature) -> _Column:
        match spec:
            case specs.Summary():
                return self._summary(spec)
            case specs.Combination():
                return self._combination(spec)
            case specs.Points():
                return self._points(spec)
            case specs.Beyond():
                return self._beyond(spec)
            case specs.Paired():
                return self._paired(spec)
            case specs.Category():
                return self._category(spec)

    def _summary(self, spec: specs.Summary) -> _Column:
        term = self._term(spec)
        if spec.cap is None:
            return term
        code, capped = f"{term.code}.cast(pl.Float64).clip(None, {spec.cap!r})", f" capped at {spec.cap:g}"
        return _Column(term.label + capped, code, term.words + capped, term.reads)

    def _combination(self, spec: specs.Combination) -> _Column:
        if spec.left == spec.right:
            raise SourceError(f"It sets {spec.left.variable} against itself.")
        left, right = self._term(spec.left), self._term(spec.right)
        return _Column(
            f"{spec.operator} of {left.label} and {right.label}",
            f"({left.code}.cast(pl.Float64) {_OPERATORS[spec.operator]} {right.code})",
            f"{spec.operator} of {left.words} and {right.words}",
            left.reads + right.reads,
        )

    def _points(self, spec: specs.Points) -> _Column:
        rules = sorted(self._rule(rule, spec.within) for rule in spec.rules)
        terms = "".join(f"            {rule.code},\n" for rule in rules)
        return _Column(
            f"points for {', '.join(rule.label for rule in rules)}",
            f"pl.sum_horizontal(\n{terms}        )",
            f"sum of points: {'; '.join(rule.words for rule in rules)}",
            tuple(name for rule in rules for name in rule.reads),
        )

    def _term(self, term: specs.Term | specs.Summary) -> _Column:
        variable, reads = self._variable(term.variable), (term.variable,)
        if variable.static:
            self._number(term.variable)
            return self._static(variable)
        label = f"{term.statistic} {term.variable}{_window_label(term)}"
        words = summarised(term.statistic, named(variable), self.unit) + self._during(term)
        if term.statistic in _OF_EVENTS:
            code = self._part(label, f"_each({_window(term)}, {_OF_EVENTS[term.statistic]})")
            counts = term.statistic in ("count", "log_count")
            return _Column(label, f"{code}.fill_null(0)" if counts else code, words, reads)
        median = self._number(term.variable)[3]
        worst = f"{_VALUE}.get(({_VALUE} - {median!r}).abs().arg_max())"  # furthest from the cohort's median
        code = self._part(label, f"_each({self._readings(term)}, {_OF_VALUES.get(term.statistic, worst)})")
        return _Column(label, code, words, reads)

    def _static(self, variable: Variable) -> _Column:
        label = f"value of {variable.name}"
        code = self._part(label, f"_static(static, {variable.name!r})")
        return _Column(label, code, f"value of {named(variable)}", (variable.name,))

    def _rule(self, rule: specs.Rule, within: float | None) -> _Column:
        term = self._term(specs.Term(variable=rule.variable, statistic=rule.statistic, within=within))
        return _Column(
            f"{term.label} {rule.side} {rule.threshold:g}",
            f"({term.code} {_SIDES[rule.side]} {rule.threshold!r}).cast(pl.Int32) * {rule.points}",
            f"{rule.points} if the {term.words} is {rule.side} {rule.threshold:g}",
            term.reads,
        )

    def _beyond(self, spec: specs.Beyond) -> _Column:
        low, *_, high = self._number(spec.variable)
        if not low <= spec.threshold <= high:
            raise SourceError(
                f"{spec.variable} lies between {low:g} and {high:g}, so {spec.threshold:g} is no threshold."
            )
        beyond, bound = (
            f"({_VALUE} {_SIDES[spec.side]} {spec.threshold!r})",
            f"{spec.side} {spec.threshold:g}",
        )
        if spec.measure == "share":
            statistic, measure = f"{beyond}.mean()", "share of readings in which"
        else:
            statistic, measure = f"(_held({spec.before!r}) * {beyond}).sum()", "time for which"
        label = f"{spec.measure} {spec.variable} {bound}{_window_label(spec)}"
        code = self._part(label, f"_each({self._readings(spec)}, {statistic})")
        words = f"{measure} {named(self._variable(spec.variable))} was {bound}{self._during(spec)}"
        return _Column(label, code, words, (spec.variable,))

    def _paired(self, spec: specs.Paired) -> _Column:
        if spec.variable == spec.other:
            raise SourceError(f"It sets {spec.variable} against itself.")
        others = self._readings(specs.Term(variable=spec.other, statistic="last"))
        pairs = (
            f"_paired({self._readings(spec)}, {others}, apart={spec.apart!r})\n"
            f'            .with_columns(value={_VALUE} {_OPERATORS[spec.operator]} pl.col("other"))\n'
            f"            .filter({_VALUE}.is_finite())"
        )
        label = f"{spec.statistic} {spec.operator} of {spec.variable} and {spec.other}{_window_label(spec)}"
        both = f"{named(self._variable(spec.variable))} and {named(self._variable(spec.other))}"
        words = summarised(spec.statistic, f"the {spec.operator} of {both}", self.unit) + self._during(spec)
        if spec.apart is not None:
            label += f" paired within {spec.apart:g}"
            words += f" (read at most {spec.apart:g} {self.unit} apart)"
        frame = f"_each(\n            {pairs},\n            {_OF_VALUES[spec.statistic]},\n        )"
        return _Column(label, self._part(label, frame), words, (spec.variable, spec.other))

    def _category(self, spec: specs.Category) -> _Column:
        variable, reads = self._variable(spec.variable), (spec.variable,)
        levels = {word.casefold(): word for word in variable.categories}
        if spec.equals.casefold() in levels:
            column, wanted = "text", repr(levels[spec.equals.casefold()])
        elif variable.kind == "number" and spec.equals.removeprefix("-").replace(".", "", 1).isdecimal():
            column, wanted = "value", repr(float(spec.equals))
        else:
            raise SourceError(f"{spec.equals!r} is not a known value of {spec.variable}.")
        words = whether(variable, spec.equals, ever=spec.when == "ever")
        if variable.static:
            code = f"({self._static(variable).code} == {wanted})"
            return _Column(f"is {spec.variable} {spec.equals}", code, words, reads)
        statistic = f'pl.col("{column}").eq_missing({wanted}).{"last" if spec.when == "last" else "any"}()'
        label = f"{spec.when} {spec.variable} {spec.equals}{_window_label(spec)}"
        code = self._part(label, f"_each({_window(spec)}, {statistic})")
        return _Column(label, code, words + self._during(spec), reads)

    def _part(self, label: str, frame: str) -> str:
        """Add a part, and return the expression that reads it."""
        self.parts[label] = frame
        return f"pl.col({label!r})"  # labels start with a word, so Polars never takes one for a pattern

    def _during(self, spec: "_Windowed") -> str:
        return during(self.unit, spec.within, spec.before)

    def _variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise SourceError(f"The study has no variable {name!r}.")
        return self.variables[name]

    def _number(self, name: str) -> tuple[float, ...]:
        """The quantiles of a variable that must be a number."""
        quantiles = self._variable(name).quantiles
        if not quantiles:
            raise SourceError(f"{name} is not a number; use its count, time since or category.")
        return quantiles

    def _readings(self, spec: "_Windowed") -> str:
        self._number(spec.variable)
        if self._variable(spec.variable).static:
            raise SourceError(f"{spec.variable} is static and has no readings over time.")
        return f"_readings({_window(spec)})"


_Windowed = specs.Term | specs.Summary | specs.Beyond | specs.Paired | specs.Category


def _window(spec: _Windowed) -> str:
    if spec.within is not None and spec.before >= spec.within:
        raise SourceError(f"No time is both within {spec.within:g} and before {spec.before:g}.")
    ends = [f", {end}={float(at)!r}" for end, at in (("within", spec.within), ("before", spec.before)) if at]
    return f"_window(events, {spec.variable!r}{''.join(ends)})"


def _window_label(spec: _Windowed) -> str:
    return "".join(f" {end} {at:g}" for end, at in (("within", spec.within), ("before", spec.before)) if at)
