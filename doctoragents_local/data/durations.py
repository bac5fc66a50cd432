"""Durations as `dal.toml` writes them: "48h", "365d", "5y"."""

import re
from collections.abc import Iterable
from typing import Literal

from doctoragents_local.data.names import spaced

TimeUnit = Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"]
DAY = 86_400.0
SECONDS = {
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3_600.0,
    "days": DAY,
    "weeks": 7 * DAY,
    "months": 365.25 * DAY / 12,
    "years": 365.25 * DAY,
}
_SHORT = {"hrs": "hours", "mos": "months", "yrs": "years"}


def seconds(text: str, units: Iterable[str] = SECONDS) -> float:
    """Parse a duration into seconds.

    Its unit may be cut short while it stays distinct among `units`. Among all, "m" is minutes or months.
    """
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) *([a-z]+)", text.strip().lower()):
        meant = [unit for unit in units if unit.startswith(match[2])]
        if len(meant) == 1:
            return float(match[1]) * SECONDS[meant[0]]
    raise ValueError(f'"{text}" is not a duration. Write a number and s, min, h, d, w, mo or y, as in "48h".')


def unit_in(name: str) -> str | None:
    """The unit that a column's name states: `followup_months` and `day` do, `followup_5_years` does not."""
    stems = "|".join(unit[:-1] for unit in SECONDS)
    words = re.sub(r"\b(?:hrs|mos|yrs)\b", lambda short: _SHORT[short[0]], spaced(name))
    found = re.findall(rf"(?<!\d )\b({stems})(?:s\b(?! \d)|$)", words)
    return f"{found[0]}s" if len(found) == 1 else None
