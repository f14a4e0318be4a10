"""Arrays as sets of rows."""

import numpy as np

from enkal.linalg.backend import Floats, Indices


def first_occurrences(rows: Floats | Indices) -> Indices:
    """Where each distinct row first occurs, in the order of the array."""
    return np.sort(np.unique(rows, axis=0, return_index=True)[1])
