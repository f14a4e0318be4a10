"""Many outputs in few numbers."""

import numpy as np

from enkal.linalg.backend import Floats

_MOST_ROWS = 500


def principal(rows: Floats, weights: Floats, dimension: int, negligible: float) -> Floats:
    """The rows along the principal axes of `rows * weights`, and then the length of what is left of each.

    An axis along which they have a root mean square under `negligible` is left to the rest.
    """
    most = 44 + 2 * dimension
    if rows.shape[1] <= most:
        return rows
    leading = np.argsort(-weights, kind="stable")[:_MOST_ROWS]
    weighted = rows[leading] * weights[leading, None]
    squares, mixes = (array[..., ::-1] for array in np.linalg.eigh(weighted @ weighted.T))
    # A rough model gives a flat tail of axes that are each one run's jitter, and that nothing could predict.
    tail = max(2 * dimension + 2, int(np.sum(weights[leading] > 0.5 * weights.max())) // 2)
    small = negligible**2 * float(weights[leading] @ weights[leading])
    floor = max(small, 1e-11 * squares[0], 3 * squares[tail] if tail < len(squares) else 0)
    count = int(np.clip(np.sum(squares > floor), min(dimension + 1, len(squares), 12), most))
    components = rows @ np.linalg.qr(weighted.T @ mixes[:, :count])[0]
    rest = np.vecdot(rows, rows) - np.vecdot(components, components)
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0))])
