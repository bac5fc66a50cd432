"""What crosses the sandbox's wall, in forms that carry no code. An input's suffix says which."""

import io

import numpy as np
import polars as pl
from numpy.typing import NDArray


def as_arrow(frame: pl.DataFrame) -> bytes:
    """Return a table as Arrow IPC bytes."""
    buffer = io.BytesIO()
    frame.write_ipc(buffer)
    return buffer.getvalue()


def as_npy(matrix: NDArray[np.floating]) -> bytes:
    """Return a matrix as .npy bytes. Starting Polars would cost a model's worker as much as a small fit."""
    buffer = io.BytesIO()
    np.save(buffer, matrix)
    return buffer.getvalue()


def opened(name: str, content: bytes) -> pl.DataFrame | NDArray[np.floating] | bytes:
    """Decode a worker's input by its suffix."""
    if name.endswith(".npy"):
        matrix: NDArray[np.floating] = np.load(io.BytesIO(content))
        return matrix
    return pl.read_ipc(content) if name.endswith(".arrow") else content
