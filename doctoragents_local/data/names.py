"""Matching the names that people type with the names that exist."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches


def folded(name: str) -> str:
    """A column's name without the differences that exports introduce: letter case and spacing."""
    return " ".join(name.replace("_", " ").split()).casefold()


def literal(column: str) -> str:
    """The name, with a space after it if Polars would take it for a pattern, as it does ^a$."""
    return f"{column} " if column.startswith("^") and column.endswith("$") else column


def among(names: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether a column is one of these, however an export spells it."""
    known = set(map(folded, names))
    return lambda name: folded(name) in known


def spaced(name: str) -> str:
    """`HospAdmTime`, `hosp_adm_time` and `Hosp. adm. time` are one name."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    spelled = {folded(each): each for each in known}
    nearest = get_close_matches(folded(name), spelled, n=1)
    return f' Did you mean "{spelled[nearest[0]]}"?' if nearest else ""


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join the first few names for a message, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more


def with_choices(label: str, choices: Mapping[str, str]) -> str:
    """A coded column's description, such as "Sex: 1 = male, 2 = female"."""
    return ": ".join(filter(None, (label, ", ".join(f"{code} = {words}" for code, words in choices.items()))))
