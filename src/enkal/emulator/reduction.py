"""Many outputs in few numbers."""

import numpy as np

from enkal.linalg.backend import Floats

_MOST_ROWS = 500
"""The axes are those of the runs with the most weight, since more would cost much and change little."""

_SPARE_AXES = 44
"""A linear model needs an axis for each parameter. Twice that, and this many more, leave room for its curvature."""

_ALWAYS_KEPT = 12
"""Up to this many of a linear model's axes are kept however little they vary, since far runs may need them."""

_ABOVE_JITTER = 3
"""A rough model gives a flat tail of axes that are each one run's jitter. A useful one has this much more variance."""


def principal_axes(rows: Floats, weights: Floats, dimension: int, negligible: float) -> Floats | None:
    """Those of `rows * weights` as orthonormal columns, for a model of `dimension` parameters. None if rows are short.

    An axis along which the rows have a root mean square under `negligible` is left out.
    """
    most = _SPARE_AXES + 2 * dimension
    if rows.shape[1] <= most:
        return None
    leading = np.argsort(-weights, kind="stable")[:_MOST_ROWS]
    weighted = rows[leading] * weights[leading, None]
    squares, mixes = (array[..., ::-1] for array in np.linalg.eigh(weighted @ weighted.T))
    tail = max(2 * dimension + 2, int(np.sum(weights[leading] > 0.5 * weights.max())) // 2)
    small = negligible**2 * float(weights[leading] @ weights[leading])
    round_off = 1e-11 * squares[0]
    floor = max(small, round_off, _ABOVE_JITTER * squares[tail] if tail < len(squares) else 0)
    count = int(np.clip(np.sum(squares > floor), min(dimension + 1, len(squares), _ALWAYS_KEPT), most))
    return np.linalg.qr(weighted.T @ mixes[:, :count])[0]


def projected(rows: Floats, axes: Floats | None) -> Floats:
    """The rows' components along `axes`, and then the length of what is left of each."""
    if axes is None:
        return rows
    components = rows @ axes
    rest = np.vecdot(rows, rows) - np.vecdot(components, components)
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0))])


def principal(rows: Floats, weights: Floats, dimension: int, negligible: float) -> Floats:
    """The rows, `projected` on their own `principal_axes`."""
    return projected(rows, principal_axes(rows, weights, dimension, negligible))
