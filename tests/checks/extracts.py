"""Ways to break a synthetic extract, and what the checks compare it with. No model is trained."""

import numpy as np
import polars as pl

from doctoragents_local.checks import label_history
from doctoragents_local.checks.changes import compare_rows
from doctoragents_local.checks.creep import ApprovedRelease
from doctoragents_local.checks.extract import ExtractCheck, LiveReference
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.checks.label_history import KEY
from doctoragents_local.checks.reference import Errors, ReferenceStats, typical
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store
from tests.registry import FIRST, Registry

NEW = pl.col("subject_id") >= f"P{FIRST:04d}"


def where(rows, **columns):
    return lambda table: table.with_columns(
        pl.when(rows).then(value).otherwise(name).alias(name) for name, value in columns.items()
    )


V1, VALUE, FLIPPED = pl.col("code") == "v1", pl.col("value"), 1 - pl.col("label")
BROKEN = {
    "half the events": ({"events": lambda t: t.head(8000)}, "events.csv is cut short"),
    "the last events": ({"events": lambda t: t.head(14000)}, "lost all their events"),
    "half the cohort": ({"cohort": lambda t: t.head(300)}, "cohort.csv is cut short"),
    "only a header": ({"events": pl.DataFrame.clear}, "cannot be read"),
    "no new events": ({"events": lambda t: t.remove(NEW)}, "0 of 60 newest"),
    "a column gone": ({"cohort": lambda t: t.drop("age")}, "cannot be read"),
    "a column blank": ({"cohort": lambda t: t.with_columns(age=None)}, '"age" is gone'),
    "a code renamed": ({"events": where(V1, code=pl.lit("w"))}, '"v1" is gone'),
    "a code gone from new rows": ({"events": lambda t: t.remove(V1 & NEW)}, '"v1" is gone'),
    "blank in new rows": ({"events": where(V1 & NEW, value=None)}, '"v1" is gone, blank'),
    "a category recoded": ({"cohort": where(pl.col("sex") == "F", sex=pl.lit("2"))}, '"sex" is gone'),
    "other units": ({"events": where(V1, value=VALUE * 88.4)}, '"v1" is 88.'),
    "other units in new rows": ({"events": where(V1 & NEW, value=VALUE / 18)}, "newest samples. Have its"),
    "age in months": ({"cohort": lambda t: t.with_columns(pl.col("age") * 12)}, '"age" is 1'),
    "values misjoined": ({"events": lambda t: t.with_columns(VALUE.shuffle(0))}, "have another value"),
    "labels flipped": ({"cohort": lambda t: t.with_columns(label=FLIPPED)}, "600 of 600 labels"),
    "new labels flipped": ({"cohort": where(NEW, label=FLIPPED)}, "new outcomes are far"),
    "no new events of the outcome": ({"cohort": where(NEW, label=0)}, "new outcomes are far"),
    "labels blank": ({"cohort": where(pl.col("age") > 60, label=None)}, "blank now"),
}


def read(folder):
    return read_inputs(folder, load_config(folder), Store(folder))


def margins(samples):
    """Stands for a model: risk rises with the level of v0."""
    levels = samples.events.filter(code="v0").group_by("sample").agg(VALUE.mean())
    level = samples.cohort.join(levels, on="sample", how="left", maintain_order="left")["value"]
    return (level.fill_null(50).to_numpy()[:, None] - 50) / 8


def reference_stats(inputs):
    margin = np.tile(margins(inputs.samples), inputs.outcome.width)
    errors = Errors.of(inputs.outcome, inputs.samples.cohort, margin)
    return ReferenceStats.of(inputs, typical(inputs.profile, inputs.everyone), errors)


class Nights(Registry):
    """A registry whose first extract a person approved, and whose later ones went live if they were sound."""

    def __init__(self, folder, source):
        super().__init__(folder, source)
        self.export(FIRST)
        self.taken = [read(folder)]

    def check(self, subjects, **change):
        self.export(subjects, **change)
        first, then, now = self.taken[0], self.taken[-1], read(self.folder)
        seen = pl.concat(
            label_history.outcomes(each).select(*KEY, "outcome", run=run)
            for run, each in enumerate(self.taken, 1)
        )
        history = seen.group_by(KEY).agg(
            first=pl.col("outcome").drop_nulls().first(), seen=pl.col("run").min()
        )
        cohort = (
            seen.filter(run=len(self.taken))
            .join(history, on=KEY)
            .select(*KEY, then="outcome", arrived="seen")
        )
        live = LiveReference(len(self.taken), reference_stats(then), first.profile, then.outcome, cohort)
        approved = ApprovedRelease(1, 1, reference_stats(first), None if then is first else history)
        samples = then.extract.cohort.rows, now.extract.cohort.rows
        events = then.extract.events[0].rows, now.extract.events[0].rows
        return ExtractCheck(now, live, approved, compare_rows(now.extract, samples, events))

    def night(self, subjects, **change):
        """The problems of tonight's extract. Without any, it is the one that the next is compared with."""
        check = self.check(subjects, **change)
        if not (problems := check.problems()):
            self.taken.append(check.inputs)
        return problems
