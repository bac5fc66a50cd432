"""The scale of a numeric variable in training, and what lies too far from it to be the same measurement."""

import math
from dataclasses import dataclass
from typing import Self

from doctoragents_local.checks.reference import Spread
from doctoragents_local.data.variables import Variable

FALSE_ALARMS = 0.005  # the share of sound samples that may have a value far outside, in any variable
SCORE_LEVELS = 20  # a variable with no more distinct values is a score or a code


@dataclass(frozen=True)
class Scale:
    """The percentiles and extremes of a numeric variable in training."""

    least: float
    low: float  # the 5th percentile
    median: float
    high: float  # the 95th
    most: float
    continuous: bool

    @classmethod
    def of(cls, then: Spread, variable: Variable) -> Self | None:
        """Return the variable's scale, or None if it is no measurement."""
        if variable.kind != "number" or variable.distinct < 2 or not variable.quantiles:
            return None
        if then.low is None or then.median is None or then.high is None:
            return None
        least, low, _, median, _, high, most = variable.quantiles
        # Older releases counted codes for unknown in their percentiles, and only their profile has extremes.
        if not {then.low, then.high} & set(variable.unknown):
            low, median, high = then.low, then.median, then.high
        if then.least is not None and then.most is not None:
            least, most = then.least, then.most
        return cls(min(least, low), low, median, high, max(most, high), variable.distinct > SCORE_LEVELS)

    def limits(self, samples: int, variables: int) -> tuple[float, float]:
        """Return the range of plausible values, given how many samples and variables were seen.

        That is 2 to 3 times the largest value seen, and more for a long tail in a small study, whose largest
        value says little. Values fall further than they rise, so the lower end is looser.
        """
        if self.median <= 0:
            room = 10 * (self.most - self.least)
            return self.least - room, self.most + room
        tail = self.high / self.median
        # In an exponential tail of logarithms, each further factor of `tail` is ten times rarer.
        tenfolds = math.log10(max(variables / samples / FALSE_ALARMS, 1))
        factor = max(2, min(tail**3, 3), tail**tenfolds)
        if self.least <= 0:
            return self.least - factor * (self.most - self.least), self.most * factor
        return self.least / factor**2, self.most * factor

    def fences(self, deviations: float) -> tuple[float, float]:
        """Return the values so many SDs of the logarithm from the median, but within what was seen."""
        if not self.continuous or self.low <= 0:
            return self.least, self.most
        below, above = (
            self.median * (end / self.median) ** (deviations / 1.645) for end in (self.low, self.high)
        )
        return max(below, self.least), min(above, self.most)
