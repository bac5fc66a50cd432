"""Which numbers cannot be measurements. When in doubt, a number stays: extremes are the signal."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

# What registries write for "unknown". The first few are never a coincidence, so they need not have been seen.
USUAL_CODES = (-9999.0, -999.0, -99.0, -1.0, 999.0, 9999.0, 99999.0)
CODES = (*USUAL_CODES, -99999.0, -888.0, -88.0, -9.0, 99.0, 888.0, 999.9, 8888.0, 999999.0, 9999999.0)
WIDEST_JUMP = 10_000.0
ENOUGH = 20  # values, to tell how narrowly a variable ranges


@dataclass(frozen=True)
class Plausible:
    """A variable's plausible range, and the codes that stand for unknown."""

    low: float | None = None
    high: float | None = None
    unknown: tuple[float, ...] = ()  # codes that occur
    reserved: tuple[float, ...] = ()  # codes that do not, but would mean the same


def learn(values: Values) -> Plausible:
    """Learn which numbers are implausible, from a variable's sorted values."""
    coded = np.isin(values, CODES)
    rest = values[~coded]
    if not len(rest):
        return Plausible()
    seen = dict(zip(*np.unique(values[coded], return_counts=True), strict=True))
    unknown = tuple(float(code) for code, count in seen.items() if _means_unknown(code, count, rest))
    unseen = [code for code in USUAL_CODES if code not in seen and len(rest) >= ENOUGH]
    # A variable that reaches zero may yet go below it.
    reserved = tuple(code for code in unseen if _means_unknown(code, 1, rest) and (code != -1 or rest[0] > 0))
    low, high = _range(values[~np.isin(values, unknown)] if unknown else values)
    return Plausible(low, high, unknown, reserved)


def _at(values: Values, share: float) -> float:
    return float(values[int(share * (len(values) - 1))])


def _means_unknown(code: float, count: int, rest: Values) -> bool:
    """A code stands apart from the variable's other values."""
    if code > 0:
        near = np.searchsorted(rest, 1.1 * code) - np.searchsorted(rest, 0.9 * code)
        return bool(near < count / 10 + 0.5 and code > (5 if code < 100 else 1.5) * _at(rest, 0.99))
    if code < -9:
        return bool(rest[0] > code / 3 or _at(rest, 0.005) >= 0)
    if _at(rest, 0.005) < 0 or np.searchsorted(rest, 0) >= count:
        return False
    # -1 may be a step on a scale: worse, same, better; or a few readings around zero.
    scale = rest[-1] <= 3 and count >= 0.1 * len(rest) and rest[0] == 0
    return not (code == -1 and (scale or (rest[0] == 0 and len(rest) < ENOUGH)))


def _range(values: Values) -> tuple[float | None, float | None]:
    """Real extremes trail away from the rest. A slip of the keyboard lies beyond a wide, empty gap."""
    sizes = np.sort(np.abs(values[values != 0]))
    if len(sizes) < 3:
        return None, None
    middle = _at(sizes, 0.5)
    bulk = sizes[(sizes > middle / 20) & (sizes < middle * 20)]
    bottom, top = _at(bulk, 0.05), _at(bulk, 0.95)
    # A dose, a heap at a detection limit or a spread around zero says nothing about how far a value can go.
    levels = len(np.unique(bulk[(bulk >= bottom) & (bulk <= top)]))
    heaped = _at(bulk, 0.05) == _at(bulk, 0.5)
    measured = levels >= 4 and not heaped and _at(values, 0.05) > 0
    least = 8.0 if len(bulk) >= ENOUGH else 50.0
    jump = float(np.clip((top / bottom) ** 6, least, WIDEST_JUMP)) if measured else WIDEST_JUMP

    upper = sizes[(len(sizes) - 1) // 2 :]
    largest = float(upper[-1])
    for gap in np.flatnonzero(upper[1:] / jump > upper[:-1]):
        beyond = upper[gap + 1 :]
        # Many values beyond a gap are a second population, such as viral loads that are not suppressed.
        if len(beyond) <= max(2, len(sizes) * (0.1 if jump < 100 else 0.001)):
            largest = float(upper[gap])
            break
    high = min(largest * jump, np.finfo(np.float64).max)
    # Scores in whole points may fall to zero. A finely measured, tightly held quantity cannot.
    tight = measured and len(bulk) >= ENOUGH and top / bottom < 1.25 and bool((bulk % 1).any())
    return (middle / 8 if tight else -high), high
