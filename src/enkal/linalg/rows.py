"""Arrays as sets of rows."""

import numpy as np

from enkal.linalg.backend import Floats, Indices


def first_occurrences(rows: Floats | Indices) -> Indices:
    """Where each distinct row first occurs, in the order of the array."""
    axis = None if rows.ndim == 1 else 0  # given an axis, older NumPy sorts even a vector slowly, as records
    return np.sort(np.unique(rows, axis=axis, return_index=True)[1])
