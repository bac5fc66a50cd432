"""Signs of damage to stored rows, looked for both since last night and since the approved extract."""

import numpy as np
import polars as pl

from doctoragents_local.checks.reference import FEWEST, Spread
from doctoragents_local.notices import Notice

# Of a sample's `outcome`, and what that was `then`.
CHANGED = (pl.col("outcome") - pl.col("then")).abs() > 0.05 * pl.col("then").abs()
# Under follow-up, a censored subject may yet have the event, or a competing one.
FOLLOWED_UP = pl.col("followup").is_not_null() & (pl.col("then") == 0) & pl.col("outcome").is_in([1.0, 2.0])


def many(count: int, among: int, share: float) -> bool:
    """Whether `count` is at least 5, and more than this share of `among`."""
    return count >= 5 and count > share * among


def title(spread: Spread) -> str:
    """Name a variable in a message. A category's word is left out, since it comes from a record."""
    return f'{"a category of " if spread.word else ""}"{spread.name[:120]}"'


def gone(then: Spread, now: Spread | None, kept: float = 1) -> Notice | None:
    """Warn if a fifth of the samples that had a variable have lost it, or it holds no numbers.

    `kept` is the share of the samples of `then` that `now` describes.
    """
    had, have = then.samples, now.samples if now else 0
    if now and then.usable and now.usable is not None:
        had, have = then.usable, now.usable
    due = had * kept
    if due - have >= FEWEST and have < 0.8 * due:
        return Notice(
            "variable_gone",
            "is gone, blank, renamed or in another unit: ",
            have,
            " samples have it, and ",
            had,
            " did.",
        )
    if now and then.median is not None and now.median is None:
        return Notice("variable_gone", "no longer holds numbers.")
    return None


def rescaled(then: Spread, now: Spread) -> Notice | None:
    """Warn if a variable's percentiles have all risen, or all fallen, by a factor over 1.2."""
    pairs = ((then.low, now.low), (then.median, now.median), (then.high, now.high))
    ratios = np.array([new / old for old, new in pairs if old and new is not None])
    if len(ratios) > 1 and ((ratios > 1.2).all() or ((ratios > 0) & (ratios < 1 / 1.2)).all()):
        return Notice("rescaled", f"is {np.median(ratios):.3g} times what it was. Have its units changed?")
    return None
