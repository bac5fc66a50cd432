"""Predictions for subjects that the search never saw: the locked holdout, or outer folds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from threading import Event, Semaphore

import numpy as np
import polars as pl

from doctoragents_local.agents.journal import SearchId
from doctoragents_local.data.samples import Samples
from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.evaluation.model import Model
from doctoragents_local.evaluation.splits import Rows, assign_folds
from doctoragents_local.progress import Reporter
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.results import HeldOutPredictions
from doctoragents_local.search.runs import first_folds
from doctoragents_local.search.searcher import Found, SearchData

GRACE_SECONDS = 2.0


def measure(plan: SearchPlan, found: Found) -> HeldOutPredictions:
    """Predict the holdout by the found recipe. Without a holdout, repeat the whole search in outer folds."""
    data = plan.main_data
    if data.unseen.cohort.is_empty():
        return HeldOutPredictions(data.samples, *outer_folds(plan, data.samples))
    plan.searcher.reporter.doing("Scoring the holdout")
    return HeldOutPredictions(data.unseen, _predict_unseen(plan, None, data, lambda: found), None)


def outer_folds(plan: SearchPlan, samples: Samples) -> tuple[Array, Rows]:
    """Return each sample's margin from a whole search that never saw its subject, and its fold, from 0."""
    cohort, searcher, stop = samples.cohort, plan.searcher, Event()
    folds = _assign_outer_folds(plan, cohort)
    margins = np.zeros((cohort.height, searcher.outcome.width))

    def run_fold(index: int) -> None:
        train, test = (
            samples.take(cohort["sample"].filter(rows)) for rows in (folds != index, folds == index)
        )
        own = replace(plan, searcher=replace(searcher, reporter=Reporter(searcher.reporter.show, stop)))
        fold, data = index + 1, SearchData(train, test)
        later_rounds = plan.fold_rounds - 1 - index // plan.folds_at_once
        margins[folds == index] = _predict_unseen(
            own, fold, data, lambda: own.search(fold, data, later_rounds)
        )

    stop_the_others = [stop.set, searcher.runner.sandbox.close]
    _in_threads(run_fold, range(plan.run.settings.folds), plan.folds_at_once, stop_the_others)
    return margins, folds


def _predict_unseen(plan: SearchPlan, fold: int | None, data: SearchData, find: Callable[[], Found]) -> Array:
    """Fit what `find` gives and predict the unseen samples, unless an interrupted run has stored that."""
    search, runner = SearchId(plan.kind, fold), plan.searcher.runner
    margins = plan.run.margins(search, data.unseen.cohort)
    if margins is None:
        found = find()
        model = Model.fit(runner, found.recipe, data.samples, found.table)
        margins = model.margin(runner, data.unseen, found.table)
        plan.searcher.reporter.check()
        plan.run.save_margins(search, data.unseen.cohort, margins)
    return margins


def _assign_outer_folds(plan: SearchPlan, cohort: pl.DataFrame) -> Rows:
    """Give each sample a fold. After a release, subjects keep theirs: the other folds have seen them."""
    outcome, settings = plan.searcher.outcome, plan.run.settings
    strata = outcome.strata(outcome.target(cohort))
    if not plan.live:
        return assign_folds(cohort["group"], strata, settings.folds, settings.seed)
    known = first_folds(plan.live.store, plan.live.lineage[0])
    joined = cohort.join(known, on="subject", how="left", maintain_order="left")
    # IDs that turn out to be one patient's come together.
    own, related = (pl.col("fold").min().over(name) for name in ("person", "group"))
    folds = joined.select(pl.coalesce(own, related, -1)).to_series().to_numpy().astype(np.intp)
    if (new := folds < 0).any():  # the assignment goes on where it stopped
        assigned = assign_folds(cohort["group"].filter(new), strata[new], settings.folds, 0)
        folds[new] = (assigned + known.height) % settings.folds
    return folds


def _in_threads(
    job: Callable[[int], None], items: Iterable[int], width: int, on_failure: Iterable[Callable[[], None]]
) -> None:
    """Run `width` jobs at a time, so that a failure or Ctrl-C ends them all at once.

    `on_failure` must make the other jobs end. One that is waiting for a server is not waited for.
    """
    if width == 1:
        for item in items:
            job(item)
        return
    running = Semaphore(width)

    def counted(item: int) -> None:
        with running:
            job(item)

    with ThreadPool(width) as pool:  # unlike an executor's, its threads do not hold up the exit
        try:
            list(pool.imap_unordered(counted, items))
        except BaseException:
            pool.terminate()
            for end in on_failure:
                end()
            for _ in range(width):  # a thread that is still in native code at the exit aborts the process
                running.acquire(timeout=GRACE_SECONDS)
            raise
