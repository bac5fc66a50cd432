"""Which variable is which concept, and in which unit. What is in doubt is not matched."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.pipeline.formulary.book import Concept, Unit, book

MIN_SAMPLES = 5  # fewer say too little about the unit
_LOINC = re.compile(r"(?<![\w.-])\d{3,6}-\d(?![\w.-])")


@dataclass(frozen=True)
class ConceptMatch:
    """A variable that is a known concept, and how its values convert to the formulas' unit."""

    variable: Variable
    concept: str
    unit: str = ""  # the variable's own
    factor: float = 1
    offset: float = 0
    words: Mapping[str, int] = field(default_factory=dict)


Matches = tuple[ConceptMatch, ...]


def match(profile: Profile) -> Matches:
    """Return the variables whose name, description or LOINC code is a concept's, and whose values fit it."""
    found = []
    tests: dict[tuple[str, str], str] = {}
    for variable in sorted(profile.variables, key=lambda variable: -variable.coverage):
        fits = [fit for key in _named(variable) if (fit := _checked(variable, key))]
        if len(fits) == 1 and round(variable.coverage * profile.samples) >= MIN_SAMPLES:
            # Of two codes with one description, the rarer is often another specimen, such as urine.
            code = variable.code or variable.name
            if tests.setdefault((fits[0].concept, variable.description or code), code) == code:
                found += fits
    return tuple(each for each in found if not _in_doubt(each, found))


def _in_doubt(match: ConceptMatch, everything: list[ConceptMatch]) -> bool:
    """What a variable's own values cannot settle, but the study's other variables speak against."""
    if match.concept in ("bun", "bilirubin") and not _stated(match.variable):
        # In organ failure these reach the other unit's usual range. Creatinine shows the laboratory's system.
        molar = {"mol" in each.unit for each in everything if each.concept == "creatinine"}
        return molar == {"mol" not in match.unit}
    if match.concept in ("hiv_rna", "log_rna"):  # in a transplant registry, a viral load is often CMV or BK
        named = any("hiv" in text.casefold() or _LOINC.search(text) for text in _texts(match.variable))
        return not named and not any(each.concept == "cd4" for each in everything)
    return False


def fitting(variable: Variable) -> dict[str, ConceptMatch]:
    """Return the measurements that the variable's values and unit allow it to be, by their usual names."""
    measurements = {key: concept for key, concept in book().concept.items() if concept.units}
    return {c.aliases[0]: fit for key, c in measurements.items() if (fit := _checked(variable, key))}


def _texts(variable: Variable) -> list[str]:
    return [text[:200] for text in (variable.code or variable.name, variable.description) if text]


def _tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text).casefold().replace("μ", "u").replace("%", " percent ")
    return re.findall(r"[^\W_]+", "".join(c for c in text if not unicodedata.combining(c)))


def _keys(tokens: list[str]) -> set[str]:
    """A name run together, with and without its filler words, and with its words in any order."""
    words = [token for token in tokens if token not in book().fillers]
    return {"".join(tokens), "".join(words), " ".join(sorted(words))} - {""}


@cache
def _index() -> dict[str, set[str]]:
    index: dict[str, set[str]] = {}
    for name, concept in book().concept.items():
        for key in (*concept.loinc, *(key for alias in concept.aliases for key in _keys(_tokens(alias)))):
            index.setdefault(key, set()).add(name)
    return index


@cache
def _units() -> dict[str, set[str]]:
    """The units that each spelling can mean: without punctuation, U/L and /uL are one."""
    units: dict[str, set[str]] = {}
    for unit, others in book().spellings.items():
        for spelling in (unit, *others):
            units.setdefault("".join(_tokens(spelling)), set()).add(unit)
    return units


def _readings(text: str) -> Iterator[tuple[list[str], str | None]]:
    """The text as a name alone, and as a name with a unit after it."""
    tokens = _tokens(text)
    yield tokens, None
    if "".join(tokens) in _index() or (tokens[-1:] == ["min"] and not re.search(r"(/|per.)min", text)):
        return  # "inspired O2 fraction" states no unit, and hr_min is a minimum
    for i in range(1, len(tokens)):
        if (unit := "".join(tokens[i:])) in _units():
            yield tokens[:i], unit


def _named(variable: Variable) -> list[str]:
    keys: set[str] = set()
    for text in _texts(variable):
        keys.update(_LOINC.findall(text), *(_keys(name) for name, _ in _readings(text)))
    return sorted({name for key in keys for name in _index().get(key, ())})


def _stated(variable: Variable) -> set[str]:
    """How the unit is spelled in the unit column and at the end of the name."""
    ends = {next((unit for _, unit in _readings(text) if unit), "") for text in _texts(variable)}
    return {*ends, "".join(_tokens(variable.unit or ""))} - {""}


def _checked(variable: Variable, key: str) -> ConceptMatch | None:
    concept = book().concept[key]
    name = concept.gives or key
    foreign = book().foreign & {token for text in _texts(variable) for token in _tokens(text)}
    if foreign and foreign - {token for alias in concept.aliases for token in _tokens(alias)}:
        return None
    if not concept.units:
        return _yes_or_no(variable, name, concept)
    if variable.kind != "number" or not variable.quantiles or variable.distinct < 3:
        return None
    stated, units = _stated(variable), concept.units
    for spelling in stated:
        units = {label: unit for label, unit in units.items() if label in _units().get(spelling, ())}
    fits = [
        ConceptMatch(variable, name, label, unit.factor, unit.offset)
        for label, unit in units.items()
        if _fits(variable.quantiles, concept, unit, stated=bool(stated))
    ]
    return fits[0] if len(fits) == 1 else None


def _fits(quantiles: tuple[float, ...], concept: Concept, unit: Unit, *, stated: bool) -> bool:
    _, fifth, quartile, median, _, top, _ = quantiles
    low, high = concept.valid
    if not low <= quartile * unit.factor + unit.offset <= top * unit.factor + unit.offset <= high:
        return False
    if stated:  # then the median may be anything that it could be in any unit
        ends = [end * u.factor + u.offset for u in concept.units.values() for end in u.median or ()]
        return min(ends) <= median * unit.factor + unit.offset <= max(ends)
    usual = unit.median is not None and unit.median[0] <= median <= unit.median[1]
    return usual and (unit.fifth is None or unit.fifth[0] <= fifth <= unit.fifth[1])


def _yes_or_no(variable: Variable, name: str, concept: Concept) -> ConceptMatch | None:
    if variable.kind == "category":
        known = concept.words or {w: int(yes == concept.present) for w, yes in book().answers.items()}
        words = {word: known[word.casefold()] for word in variable.categories if word.casefold() in known}
        # One word alone settles nothing: beside H, an M is a woman.
        return ConceptMatch(variable, name, words=words) if set(words.values()) == {0, 1} else None
    values = variable.quantiles
    zero_one = values and variable.distinct <= 2 and values[0] in (0, 1) and values[-1] == 1
    if concept.present is None or not (zero_one or (variable.kind == "flag" and concept.present)):
        return None
    return (
        ConceptMatch(variable, name) if concept.present else ConceptMatch(variable, name, factor=-1, offset=1)
    )
