"""What the names of columns usually mean. A pattern matches whole words of a name."""

import re
from collections.abc import Iterable

from doctoragents_local.data.names import spaced


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


def means(name: str, *patterns: re.Pattern[str]) -> bool:
    """Whether a column's name matches any of the patterns."""
    words = spaced(name)
    return any(pattern.search(words) for pattern in patterns)


def named(names: Iterable[str], *patterns: re.Pattern[str]) -> list[str]:
    """Return the names that match any of the patterns."""
    return [name for name in names if means(name, *patterns)]


_PERSON = r"u?subj(?:ect)?|pat(?:ient)?|pt|person|participant"
PERSON = _words(
    rf"^(?:(?:{_PERSON}|record|case|study) ?(?:id|no|nr|num|number|code|key)|{_PERSON}|id|pid|mrn)$"
)
IDENTIFIER = _words(
    r"id|uuid|key|mrn|ssn|nhs|(?:(?:first|last|full|sur|fore|patient) ?|^)name|initials|address|phone|"
    rf"zip|post ?code|dob|accession|(?:{_PERSON}|visit|hospital|sample|row) ?(?:id|no|nr|num|number)|"
    r"e ?mail|^column \d+|^unnamed|^index$|redcap|provider"
)
COHORT = _words("cohorts?|labels?|outcomes?")

LABEL = _words("^(?:label|target|y|(?:boolean|integer|float|categorical) value)$")
OUTCOME = _words(
    r"\w*label|\w*outcome|target|endpoint|\w*death\w*|died|dead|deceased|mortality|expired?|surviv\w*|"
    r"alive|event|^(?:(?:vital|final|patient|os|pfs|dfs|rfs) )?status|censor\w*|cnsr|readmi\w+|"
    r"relapse\w*|recur\w*|progress\w+|"
    r"respon(?:se|ders?|ded)|remission|flare\w*|complications?|^class$|"
    r"(?:within|at|after|by) \d+ ?(?:d|days?|w|weeks?|m|mo|months?|y|yrs?|years?)"
)
LATER = _words(
    r"follow\w*|fu(?:p|time)?|disch\w*|disposition|dod|\w*los|stay|tte|os|pfs|dfs|rfs|exit|out ?time|status|"
    r"end(?! tidal| diastolic| systolic| expiratory)|final|last|next|future|later|post\w*|after|until|ever|"
    r"(?:time|days?|weeks?|months?|years?) to|lost|withdr\w+|drop ?out|cause|autopsy"
)
# The whole name, so that "age at death" and "weight loss" are not among them.
_AT_START = "(?:at )?(?:baseline|entry|enrol+ment|admission|index|inclusion)"
DEMOGRAPHIC = _words(
    rf"^(?:patient |{_AT_START} )?(?:age|sex|gender|male|female|race|ethnicity|height|weight|bmi)"
    rf"(?: {_AT_START})?(?: (?:in )?(?:years|yrs|y|cm|m|kg))?$"
)

TIME = _words(r"\w*time|timestamp|\w*date|offset|(?:second|minute|hour|day|week|month|year)s?")
CLOCK = _words(r"^(?:(?:visit|event|chart|obs|rel) ?)?(?:time|t|offset)$|(?:minute|hour|day|week|month)s?")
FOLLOWUP = _words(
    r"follow\w*|fu(?:p|time)?|tte|(?:time|days|months|years) to|^time$|^aval$|"
    r"(?:surv\w*|os|pfs|dfs|rfs) (?:time|days|months|years)"
)
SPAN = _words(r"\w*time")  # of a number: follow-up, or a test such as the prothrombin time
AHEAD = _words(r"\d+|next|future|within")
LAST_SEEN = _words(r"last|censor\w*|exit|end")
PREDICTION = _words(r"predict\w*|index|landmark")
START = _words(r"baseline|enrol\w*|entry|inclusion|admi\w+|in ?time|randomi\w+|start(?:dt)?")
DISCHARGE = _words(r"disch\w*|out ?time")
PERIOD = _words(r"\d+ (?:d|days?|w|wks?|weeks?|mo|months?|y|yrs?|years?)")
BIRTH = _words(r"\w*birth\w*|dob|born")
AVAILABLE = _words(r"result\w*|store\w*|report\w*|verif\w+|availab\w+|issued|releas\w+|entered|signed")

CODE = _words(
    r"code|test|item ?id|item|variable|param\w*|analyte|component|concept|loinc|icd|atc|diagnos[ie]s|dx|"
    r"drug|medication|procedure|event|measure(?:ment)?|lab|name"
)
VALUE = _words("value|valuenum|val|result|aval|dose|amount")
DESCRIPTION = _words(r"descr\w*|label|name|title")
UNIT = _words(r"units?|\w*uom")
TEXT = _words("text|notes?|comments?|narrative|report")
