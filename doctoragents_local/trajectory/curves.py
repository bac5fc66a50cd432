"""How retrieval changes as the pool grows. It takes no LLM call: the neighbours' outcomes vote."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from doctoragents_local.evaluation.metrics import Array, auroc
from doctoragents_local.trajectory.pool import Pool, top
from doctoragents_local.trajectory.reader import Reading

HALVINGS = 6


class Point(BaseModel):
    """How well retrieval does at one size of the pool and one k."""

    size: int
    k: int
    distance: float  # 1 minus the cosine, on average
    purity: float  # the share of neighbours with the patient's own outcome
    auroc: float | None  # of the share of cases among the neighbours


def pool_curves(pool: Pool, runs: Sequence[Reading], y: Array, ks: Sequence[int]) -> list[Point]:
    """Measure retrieval from nested, random parts of the pool, for patients who are not in it."""
    vectors = {at: run.vector for at, run in enumerate(runs) if run.vector is not None}
    order = np.random.default_rng(0).permutation(len(pool))
    labels, y = pool.table["label"].to_numpy()[order], y[list(vectors)]
    sizes = sorted({len(pool) >> halvings for halvings in range(HALVINGS + 1)})
    found: dict[tuple[int, int], list[tuple[float, float]]] = {}
    for vector in vectors.values():
        similarity = (pool.vectors @ vector)[order]
        for size in (size for size in sizes if size >= min(ks)):
            near = top(similarity[:size], max(ks))
            for k in (k for k in ks if k <= size):
                found.setdefault((size, k), []).append((similarity[near[:k]].mean(), labels[near[:k]].mean()))
    points = []
    for (size, k), pairs in found.items():
        close, vote = np.array(pairs, np.float64).T
        area = float(auroc(y, vote, np.ones((1, len(y))))[0])
        purity = float(np.where(y == 1, vote, 1 - vote).mean())
        points.append(
            Point(
                size=size,
                k=k,
                distance=1 - close.mean(),
                purity=purity,
                auroc=None if np.isnan(area) else area,
            )
        )
    return points
