"""Variables that nearly give the label. docs/checks.md explains each threshold."""

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy.special import bdtr, betaln, ndtr

from doctoragents_local.checks.leak_candidates import (
    AT_PREDICTION,
    COUNT,
    LeakCandidates,
    find_leak_candidates,
)
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.outcomes import Outcome
from doctoragents_local.evaluation.outcomes.base import Contrast

AUROC, GRADED_AUROC = 0.95, 0.99  # from here on a variable nearly gives the label
STRONG_AUROC, STRONG_ODDS = 0.90, 10.0  # what an honest predictor may reach
STRAYS = 0.02  # the share of a mark's bearers that may be on the other side
CHANCE = 0.001  # for all candidates together


class Leak(BaseModel):
    variable: str  # as [variables] names it
    evidence: str
    likely: bool  # if not, it is beyond chance, but too few subjects to tell from a strong predictor
    allowed: bool = False


def find_leaks(
    profile: Profile, development: Samples, outcome: Outcome, allow: tuple[str, ...]
) -> list[Leak]:
    """Return the variables that nearly give the label, each with its strongest evidence.

    One sample stands for each patient, and the tests share one Bonferroni-corrected error rate.
    """
    samples = development.take(_one_each(development.cohort, outcome))
    candidates = find_leak_candidates(profile, samples)
    contrasts = outcome.contrasts(outcome.target(samples.cohort))
    tried = sum(each.select("code", "how").n_unique() for each in (candidates.scores, candidates.marks))
    tried += candidates.latest["code"].n_unique()
    chance = CHANCE / max(tried * len(contrasts), 1)
    found = []
    for contrast in contrasts:
        sides = samples.cohort.select("sample", case=pl.Series(contrast.cases))
        sides = sides.filter(pl.Series(contrast.cases | contrast.controls))
        if sides["case"].n_unique() == 2:
            marks = _counted(candidates.marks.join(sides, on="sample"), sides)
            found += _one_sided(marks, contrast, chance)
            found += _separating(_aurocs(candidates, marks, sides), contrast, chance)
            as_codes = _separating(_as_codes(candidates.latest, sides), contrast, chance)
            # Its strength is left out, so that any plainer evidence is the one shown.
            found += [(likely, 0.0, name, evidence) for likely, _, name, evidence in as_codes]
    codes = {each.name: each.code or each.name for each in profile.variables}
    leaks: dict[str, Leak] = {}
    for likely, _, name, evidence in sorted(found, reverse=True):
        code = codes[name]
        allowed = code in allow or name in allow
        if code not in leaks or (leaks[code].allowed and not allowed):
            leaks[code] = Leak(variable=code, evidence=evidence, likely=likely, allowed=allowed)
    return list(leaks.values())


Finding = tuple[bool, float, str, str]  # whether likely, strength, variable, evidence


def _one_each(cohort: pl.DataFrame, outcome: Outcome) -> pl.Series:
    """One sample of each patient, since theirs are not independent: that with the rarest known outcome."""
    target = outcome.target(cohort)
    strata, first = outcome.strata(target), outcome.contrasts(target)[0]
    ranked = cohort.with_columns(censored=~(first.cases | first.controls), common=np.bincount(strata)[strata])
    return ranked.sort("censored", "common", "sample").unique("person", keep="first")["sample"]


def _counted(rows: pl.DataFrame, sides: pl.DataFrame, **more: pl.Expr) -> pl.DataFrame:
    """For each candidate, the cases and controls that have it, beside the totals of both."""
    counts = {"cases": pl.col("case").sum().cast(pl.Float64), "controls": (~pl.col("case")).sum().cast(float)}
    totals = sides.select(**counts).rename(lambda name: f"all_{name}")
    return rows.group_by("code", "how").agg(**counts, **more).join(totals, how="cross")


def _wins(scores: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    """For each candidate, the pairs of a case and a control in which the case has the higher `value`."""
    counted = _counted(scores, sides, ranks=pl.col("value").rank().filter("case").sum())
    return counted.with_columns(wins=pl.col("ranks") - pl.col("cases") * (pl.col("cases") + 1) / 2).drop(
        "ranks"
    )


def _as_codes(latest: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    """The AUROC of each variable whose values are only names, by what each says of the other subjects.

    A number that nobody else has is judged by the numbers beside it, since codes come in ranges.
    """
    rows, level = latest.join(sides, on="sample"), ("code", "value", "text")
    levels = rows.group_by(level).agg(n=pl.len().cast(float), k=pl.col("case").sum().cast(float)).sort(level)
    n, k, share = pl.col("n"), pl.col("k"), pl.col("k") / pl.col("n")
    beside = pl.when(pl.col("value").is_not_null()).then(pl.mean_horizontal(share.shift(1), share.shift(-1)))
    levels = levels.with_columns(prior=pl.coalesce(beside, k.sum() / n.sum()).over("code"))
    rows = rows.join(levels, on=level, nulls_equal=True)
    others = (k - pl.col("case").cast(float) + pl.col("prior") / 2) / (n - 1 / 2)
    scores = _wins(rows.select("code", "case", how=pl.lit("its value, read as a code,"), value=others), sides)
    pairs = pl.col("cases") * pl.col("controls")
    # Leaving a subject out turns a useless variable's ranking over, so only one direction counts.
    return scores.filter(pairs > 0).with_columns(auroc=pl.col("wins") / pairs)


def _aurocs(candidates: LeakCandidates, marks: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    cases, controls, all_cases, all_controls = map(pl.col, ("cases", "controls", "all_cases", "all_controls"))
    scores = _wins(candidates.scores.join(sides, on="sample"), sides)
    rows = pl.concat([scores, marks.with_columns(wins=cases * controls / 2)])
    # A value is judged among those who have one. For a count or a mark, the others stand lowest.
    whole = (pl.col("how") == COUNT) | (pl.int_range(pl.len()) >= scores.height)
    over_others = (all_controls - controls) * (all_cases + cases) / 2
    rows = rows.with_columns(
        wins=pl.col("wins") + pl.when(whole).then(over_others).otherwise(0),
        cases=pl.when(whole).then(all_cases).otherwise(cases),
        controls=pl.when(whole).then(all_controls).otherwise(controls),
    )
    auroc = pl.col("wins") / (cases * controls)
    return rows.filter(cases * controls > 0).with_columns(auroc=0.5 + (auroc - 0.5).abs())


def _separating(rows: pl.DataFrame, contrast: Contrast, chance: float) -> list[Finding]:
    rows = rows.filter(pl.col("auroc") >= (GRADED_AUROC if contrast.graded else AUROC))
    auroc, n, m = (rows[name].to_numpy() for name in ("auroc", "cases", "controls"))
    by_chance = 2 * ndtr((0.5 - auroc) / np.sqrt((n + m + 1) / (12 * n * m)))
    # Hanley and McNeil's standard error. Three of them, since the best of many candidates is flattered.
    spread = auroc * (1 - auroc) + (n - 1) * (auroc / (2 - auroc) - auroc**2)
    spread += (m - 1) * (2 * auroc**2 / (1 + auroc) - auroc**2)
    rows = rows.with_columns(likely=auroc - 3 * np.sqrt(spread.clip(0) / (n * m)) > STRONG_AUROC)
    return [
        (
            row["likely"],
            row["auroc"],
            row["code"],
            f"{row['how']} picks out those who {contrast.what}, with AUROC {row['auroc']:.3f} "
            f"among {row['cases'] + row['controls']:,.0f} subjects",
        )
        for row in rows.filter(by_chance < chance).iter_rows(named=True)
    ]


def _one_sided(marks: pl.DataFrame, contrast: Contrast, chance: float) -> list[Finding]:
    """Marks that one side has and the other lacks, such as a death that is recorded for some of the dead."""
    # Many harmless things rule an outcome out, or go with one end of a scale. These must mark half a side.
    sides = [("cases", "controls", 0.5 if contrast.graded else 0.0)]
    sides += [] if contrast.graded else [("controls", "cases", 0.5)]
    found = []
    for side, other, least in sides:
        share, other_share = (pl.col(name) / pl.col(f"all_{name}") for name in (side, other))
        rows = marks.filter(
            share > least, pl.col(other) <= STRAYS * pl.col(side), other_share <= STRAYS * share
        )
        a, b, n, m = (rows[name].to_numpy() for name in (side, other, f"all_{side}", f"all_{other}"))
        # Fisher's tail is at most its first term times the number of its terms.
        by_chance = (b + 1) * np.exp(_log_choose(n, a) + _log_choose(m, b) - _log_choose(n + m, a + b))
        odds = STRONG_ODDS * (n - a + 0.5) / (m - b + 0.5)
        likely = bdtr(b, (a + b).astype(int), 1 / (1 + odds)) < 0.01
        rows = rows.with_columns(likely=pl.Series(likely) | (pl.col("how") == AT_PREDICTION), share=share)
        found += [
            (
                row["likely"],
                (1 + row["share"]) / 2 + 1e-9,  # its AUROC; on a tie, counts read better
                row["code"],
                f"{row['how']} marks {row['cases']:,.0f} of the {row['all_cases']:,.0f} subjects who "
                f"{contrast.what}, and {row['controls']:,.0f} of {row['all_controls']:,.0f} others",
            )
            for row in rows.filter(by_chance < chance).iter_rows(named=True)
        ]
    return found


def _log_choose(n: Array, k: Array) -> Array:
    ways: Array = -np.log1p(n) - betaln(n - k + 1, k + 1)
    return ways
