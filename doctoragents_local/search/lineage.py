"""What the searches behind the live release have stored."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.agents.journal import amend_state, latest_state
from doctoragents_local.agents.state import State
from doctoragents_local.data.store import query
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.splits import Rows, assign_folds
from doctoragents_local.release.live import LiveRelease


def live_state(live: LiveRelease, search: str) -> State:
    """Where that search stands, with its memory and all that it has tried."""
    state = latest_state(live.store, live.lineage, search)
    if state is None:
        raise InputError(
            "Too few subjects are left in the holdout to measure a model on.\n"
            "Run  dal optimize,  which will measure it in outer folds."
        )
    pipeline = live.recipe.pipeline if search == "main" else state.pipeline
    return state.model_copy(update={"pipeline": pipeline, "ended": False})


def amend_live_state(live: LiveRelease, search: str, state: State) -> None:
    amend_state(live.store, live.lineage, search, state)


def live_folds(live: LiveRelease, cohort: pl.DataFrame, strata: NDArray[np.int64], count: int) -> Rows:
    """Subjects keep their outer fold, since the other folds' searches have seen them."""
    with live.store.connect() as db:
        known = db.sql(query("predictions_folds"), params=[live.lineage[0]]).pl()
    joined = cohort.join(known, on="subject", how="left", maintain_order="left")
    # IDs that turn out to be one patient's come together.
    own, related = (pl.col("fold").min().over(name) for name in ("person", "group"))
    fold = joined.select(pl.coalesce(own, related, -1)).to_series()
    parts = fold.to_numpy().astype(np.intp)
    if (new := parts < 0).any():  # dealing goes on where it stopped
        parts[new] = (assign_folds(cohort["group"].filter(new), strata[new], count, 0) + known.height) % count
    return parts
