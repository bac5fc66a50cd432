"""The participant flow."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.binary import Risk
from doctoragents_local.evaluation.outcomes.multiclass import Multiclass
from doctoragents_local.evaluation.outcomes.survival import (
    EVENT_FREE,
    HAD_EVENT,
    LOST,
    RULED_OUT,
    FollowedBinary,
    Survival,
)
from doctoragents_local.report.characteristics import quartiles
from doctoragents_local.report.evidence import Stage
from doctoragents_local.report.privacy import FEWEST, count, parts, total, undated

_CUT_SHORT = {RULED_OUT: "Competing event first", LOST: "Censored before the horizon"}


def by_outcome(outcome: Outcome, cohort: pl.DataFrame) -> dict[str, Mask]:
    """Mark the samples of each outcome group, by its name. A numeric outcome has no groups."""
    names: dict[int, str] = {}
    if isinstance(outcome, Multiclass):
        names = dict(enumerate(map(undated, outcome.classes)))
    elif isinstance(outcome, Survival) and (outcome.competing or not isinstance(outcome, FollowedBinary)):
        names = {HAD_EVENT: "Event by the horizon", EVENT_FREE: "Event-free at the horizon", **_CUT_SHORT}
    elif isinstance(outcome, Risk):
        names = {HAD_EVENT: "With the outcome", EVENT_FREE: "Without the outcome", **_CUT_SHORT}
    strata = outcome.strata(outcome.target(cohort))
    return {name: strata == stratum for stratum, name in names.items() if (strata == stratum).any()}


def pooled(groups: Mapping[str, Mask], sides: Iterable[Mask]) -> dict[str, Mask]:
    """Merge each outcome group that has too few subjects on any side of a split into another.

    That other is the largest but for the first, the cases, whose number several tables give.
    """
    sides, groups = list(sides), dict(groups)
    while len(groups) > 1:
        small = [name for name in groups if any(0 < (groups[name] & side).sum() < FEWEST for side in sides)]
        if not small:
            break
        others = [name for name in groups if name != small[-1]]
        partner = max(others[1:] or others, key=lambda name: groups[name].sum())
        groups[f"{partner}, or {small[-1].lower()}"] = groups.pop(partner) | groups.pop(small[-1])
    return groups


def shown_groups(outcome: Outcome, cohort: pl.DataFrame) -> dict[str, Mask]:
    """The outcome groups whose sizes a report gives. Each of its tables counts these, or unions of them."""
    groups = by_outcome(outcome, cohort)
    joined = pooled(groups, [np.ones(cohort.height, bool)])
    return joined if len(joined) > 1 else groups


def split(outcome: Outcome, cohort: pl.DataFrame, sides: Mapping[str, Mask]) -> list[Stage]:
    """Return the flow's box for each side of the split.

    A count that is small on one side is pooled on both, or the total less the other would give it away.
    """
    groups = pooled(shown_groups(outcome, cohort), sides.values())
    return [
        _stage(title, outcome, cohort.filter(side), {name: rows[side] for name, rows in groups.items()})
        for title, side in sides.items()
    ]


def stage(title: str, outcome: Outcome, cohort: pl.DataFrame) -> Stage:
    """Return a box of the flow, with its patients counted by outcome."""
    return _stage(title, outcome, cohort, shown_groups(outcome, cohort))


def _stage(title: str, outcome: Outcome, cohort: pl.DataFrame, groups: Mapping[str, Mask]) -> Stage:
    subjects = cohort["subject"].n_unique()
    several = subjects < cohort.height
    lines = [f"{count(subjects)} patients" + (f", {cohort.height:,} samples" if several else "")]
    for name, each in zip(groups, parts([rows.sum() for rows in groups.values()]), strict=True):
        lines.append(f"{name}: {each.of(cohort.height)}" + (" of the samples" if several else ""))
    if isinstance(outcome, Survival) and not isinstance(outcome, FollowedBinary):
        lines.append(f"Follow-up, median (quartiles): {quartiles(cohort['followup'])}")
    elif not groups:
        lines.append(f"Label, median (quartiles): {quartiles(cohort['label_number'])}")
    return Stage(title=title, lines=lines)


def flow(extract: Extract, samples: Samples, outcome: Outcome) -> list[Stage]:
    """Return the boxes from the cohort's rows to the labelled samples.

    Earlier totals are summed from later ones as shown, so that subtraction reveals no small count.
    """
    tally, tallies, labelled = extract.cohort.tally, samples.tallies, samples.cohort.height
    repeated, immature = "repeated cohort rows", "labels whose horizon has not passed"
    dropped = tally.left_out | {repeated: tallies.get(repeated, 0)}
    unlabelled = {reason: number for reason, number in tally.samples.items() if reason not in dropped}
    unlabelled[immature] = tallies.get(immature, 0)
    rest = extract.cohort.rows.height - dropped[repeated] - labelled - sum(unlabelled.values())
    last = "With an outcome or some follow-up" if isinstance(outcome, Survival) else "With a known outcome"
    stages, size = [stage(last, outcome, samples.cohort)], count(labelled)
    for title, unit, reasons in (
        ("In the cohort", "samples", unlabelled | {"no label": rest}),
        (f"Read from {extract.cohort.name}", "rows", dropped),
    ):
        if counts := {reason: count(number) for reason, number in reasons.items() if number > 0}:
            size += total(counts.values())
            left_out = [f"{reason.capitalize()}: {each}" for reason, each in counts.items()]
            stages.insert(0, Stage(title=title, lines=[f"{size} {unit}"], left_out=left_out))
    return stages
