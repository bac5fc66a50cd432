"""What the labels of a binary or survival outcome mean."""

import re
from collections.abc import Collection

import polars as pl

from doctoragents_local.data.incidence import CENSORED, COMPETING, EVENT
from doctoragents_local.data.names import spaced

MEANINGS = {"0": 0, "false": 0, "no": 0, "n": 0, "1": 1, "true": 1, "yes": 1, "y": 1}
_DEATH = re.compile(r"\b(?:death\w*|died|dead|deceased\w*|expired|dod|dth\w*)\b")
_CENSORING = re.compile(r"\b(?:cnsr|cens|censor\w*)\b")
_SURVIVING = re.compile(r"\b(?:alive|living|surviv(?:ed|or)|free)\b")
_LOST = re.compile(r"\b(?:lost|ltfu|moved|emigrat\w*|withdr\w*|ongoing|active|none)\b")


def endings(labels: pl.Series, positive: str | None, competing: Collection[str]) -> pl.Series:
    """How each label says that follow-up ended: with the event, with a competing event, or with neither."""
    events = [positive] if positive else [label for label, happened in MEANINGS.items() if happened]
    codes = {label.lower(): EVENT for label in events} | {label.lower(): COMPETING for label in competing}
    return labels.str.to_lowercase().replace_strict(codes, default=CENSORED, return_dtype=pl.Float64)


def means_death(name: str) -> bool:
    """Whether a column, a code or a label is named as deaths are."""
    return bool(_DEATH.search(spaced(name)))


def means_censored(status: str) -> bool:
    """Whether a status says that nothing happened while the subject was followed."""
    words = spaced(status)
    return MEANINGS.get(words) == 0 or any(each.search(words) for each in (_CENSORING, _SURVIVING, _LOST))


def marks_no_event(column: str, *, survival: bool) -> bool:
    """Whether a label column is named for the absence of the event, as CDISC's CNSR is."""
    words = spaced(column)
    return bool(_CENSORING.search(words) or (survival and _SURVIVING.search(words)))
