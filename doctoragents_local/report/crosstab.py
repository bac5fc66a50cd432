"""One blurred cross-tabulation, from which several tables take their counts.

Tables that are blurred apart give each other away: "17, 12 and <11" in one, and "31 in all" in another. Here
only the finest cells are blurred, and each count that is shown is a sum of them. So every table reads the
same whatever a small cell holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.report.privacy import Count, Places, parts, total


@dataclass(frozen=True)
class Crosstab:
    """Each sample's cell, and each cell's count with the small ones blurred."""

    cell: Places  # of each sample
    counts: list[Count]  # of each cell

    @classmethod
    def of(cls, rows: Sequence[NDArray[Any]], columns: Sequence[NDArray[Any]]) -> Self:
        """Cross the samples' values in `rows` with those in `columns`, whose totals are shown."""
        row, column = (np.unique(np.array(each), axis=1, return_inverse=True)[1] for each in (rows, columns))
        height = row.max() + 1
        cell = (column * height + row).ravel()
        sizes = np.bincount(cell, minlength=height * (column.max() + 1)).reshape(-1, height)
        return cls(cell, [each for one in sizes for each in parts(one.tolist())])

    def among(self, samples: Mask) -> Self:
        """The same cells, for a table that describes only these samples."""
        return replace(self, cell=self.cell[samples])

    def count(self, samples: Mask) -> Count:
        """The number of these samples, which must fill whole cells."""
        return total(self.counts[cell] for cell in np.unique(self.cell[samples]))
