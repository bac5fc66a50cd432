"""How an extract's rows differ from those of the live release."""

import polars as pl
from pydantic import BaseModel, Field

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.store import Store

OldAndNew = tuple[pl.DataFrame, pl.DataFrame]


class RowChanges(BaseModel):
    """Counts of one kind of table's rows, by what happened to them."""

    stored: int = 0  # in the tables whose files have changed
    new: int = 0
    corrected: int = 0
    removed: int = 0


class Changes(BaseModel):
    """How the cohort and the events have changed since a run."""

    cohort: RowChanges
    events: RowChanges
    events_lost: int  # removed, though their subject is still in the cohort
    subjects_emptied: int  # still in the cohort, and without any of their events
    # Corrected rows by code. Under None, those of the cohort whose static columns have changed.
    rewritten: dict[str | None, int] = Field(default={}, exclude=True)


def changes(store: Store, run: int, extract: Extract) -> Changes:
    """Compare the extract with the tables that were stored for `run`."""
    cohort = store.replaced("cohort", run, [extract.cohort])
    return compare_rows(extract, cohort, store.replaced("events", run, extract.events))


def compare_rows(extract: Extract, samples: OldAndNew, event_rows: OldAndNew) -> Changes:
    """Count the new, corrected and removed rows. Tables that are unchanged may be left out of both sides."""
    (old, new), key = event_rows, ("subject", "time")
    events, removed, corrected = _compared(old, new, (*key, "code"))
    lost = removed.filter(pl.col("subject").is_in(extract.cohort.rows["subject"].implode()))["subject"]
    static = _compared(samples[0].select(*key, "static"), samples[1], key)[0].corrected
    return Changes(
        cohort=_compared(*samples, key)[0],
        events=events,
        events_lost=len(lost),
        subjects_emptied=len(set(lost.unique()) - set(new["subject"].unique())) if len(lost) else 0,
        rewritten=dict(corrected["code"].value_counts().rows()) | {None: static},
    )


def _compared(
    old: pl.DataFrame, new: pl.DataFrame, key: tuple[str, ...]
) -> tuple[RowChanges, pl.DataFrame, pl.DataFrame]:
    """Also gives the removed rows, and the corrected ones, which have kept their key."""
    old = old.drop("row", "given_subject", "given_time", strict=False)
    before, after = old.hash_rows(), new.select(old.columns).hash_rows()
    went = old.filter(~before.is_in(after.implode()))
    came = new.filter(~after.is_in(before.implode()))
    removed, corrected = went.join(came, on=key, how="anti"), came.join(went, on=key, how="semi")
    added = came.height - corrected.height
    rows = RowChanges(stored=old.height, new=added, corrected=corrected.height, removed=removed.height)
    return rows, removed, corrected
