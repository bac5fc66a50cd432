"""The experience pool: a run for each patient whose outcome is known, found again by its last summary."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from doctoragents_local.trajectory.record import escape

Vector = NDArray[np.float32]
SCHEMA = pl.Schema(
    {
        "subject": pl.String(),
        "time": pl.Float64(),
        "digest": pl.String(),
        "label": pl.Int8(),
        "score": pl.Int8(),
        "summary": pl.String(),
        "rationale": pl.String(),
        "findings": pl.List(pl.String()),
        "embedder": pl.String(),
        "embedding": pl.List(pl.Float32()),
    }
)


@dataclass(frozen=True)
class Neighbour:
    """An entry of the pool that is similar to the patient being read."""

    subject: str = field(repr=False)
    label: int
    score: int
    rationale: str = field(repr=False)
    findings: list[str] = field(repr=False)
    similarity: float

    @property
    def line(self) -> str:
        """The neighbour as a line of the manager's prompt."""
        outcome = "happened" if self.label else "did not happen"
        return f'<other score="{self.score - 1}" outcome="{outcome}">{escape(self.rationale)}</other>'


class Pool:
    """The pool's entries and their embeddings, in memory."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table.rechunk()
        vectors = table["embedding"]
        width = len(vectors[0]) if table.height else 0
        self.vectors: Vector = (
            vectors.list.to_array(width).to_numpy() if width else np.zeros((0, 0), np.float32)
        )
        self._shown = self.table.select("subject", "label", "score", "rationale", "findings")

    def __len__(self) -> int:
        return self.table.height

    def nearest(self, vector: Vector, k: int, subject: str) -> list[Neighbour]:
        """Return the k nearest entries by cosine, nearest first, and never a sample of this subject."""
        if not len(self):
            return []
        similarity: Vector = self.vectors @ vector
        similarity[(self.table["subject"] == subject).arg_true().to_numpy()] = -np.inf
        near = top(similarity, k)
        return [Neighbour(*row) for row in self._shown[near].with_columns(cosine=similarity[near]).rows()]


def top(similarity: Vector, k: int) -> NDArray[np.intp]:
    """Return the positions of the k greatest similarities.

    They are rounded, with ties in the pool's order, so that the last bits of a sum do not change a prompt.
    """
    k = min(k, len(similarity))
    rounded = similarity.round(5)
    near = np.flatnonzero((rounded >= np.partition(rounded, -k)[-k]) & np.isfinite(rounded))
    return near[np.argsort(-rounded[near], kind="stable")[:k]]
