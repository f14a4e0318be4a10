"""The usual statistics of many columns of draws."""

import numpy as np

from enkal.linalg.backend import Floats, blocks

STATISTICS = ("mean", "sd", "5%", "50%", "95%")


def described(draws: Floats) -> Floats:
    """`STATISTICS` in place of the first axis, over the finite values along it."""
    table = draws.reshape(len(draws), -1)
    parts = [_statistics(table[:, block].T.astype(float, order="C")) for block in blocks(table.shape[1], len(table))]
    return np.vstack([np.empty((0, len(STATISTICS))), *parts]).T.reshape(len(STATISTICS), *draws.shape[1:])


@np.errstate(all="ignore")
def _statistics(rows: Floats) -> Floats:
    """By sorting, which is several times quicker than `np.quantile`, and leaves what is not finite at the end."""
    rows[~np.isfinite(rows)] = np.nan
    rows.sort()
    finite = np.isfinite(rows)
    counts = finite.sum(axis=1, keepdims=True)
    mean = rows.sum(axis=1, where=finite, keepdims=True) / counts
    last = np.maximum(counts - 1, 0)
    sd = np.sqrt(np.square(rows - mean).sum(axis=1, where=finite, keepdims=True) / last)
    ranks = last * [0.05, 0.5, 0.95]
    below, above = (np.take_along_axis(rows, rounded(ranks).astype(int), 1) for rounded in (np.floor, np.ceil))
    return np.hstack([mean, sd, below + ranks % 1 * (above - below)])
