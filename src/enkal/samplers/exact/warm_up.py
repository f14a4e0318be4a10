"""What chains learn from a window of their warm-up: the shape of their steps, and which of them are stranded."""

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.samplers.posterior import log_prior, negligible

_MOST_DENSE = 200  # parameters
_PROGRESS = 0.02  # a chain that closes this share of its gap to the best in half a window is still on its way


def first_root(dimension: int) -> Floats:
    """R with R'R the proposal's covariance, at first the prior's. With many parameters it is only a diagonal."""
    return np.eye(dimension) if dimension <= _MOST_DENSE else np.ones(dimension)


def coloured(rows: Floats, root: Floats) -> Floats:
    return rows @ root if root.ndim == 2 else rows * root


def tuned_scales(scales: Floats, change: Floats, chains: Floats, log_likelihood: Floats) -> Floats:
    """The scales times exp(`change`). Only chains that lag far behind keep their own; the rest share one.

    A chain that fitted its own steps to a narrow mode could never leave it, and the mode would collect them all.
    """
    logs, log_posteriors = np.maximum(np.log(scales) + change, -200), log_likelihood + log_prior(chains)
    peers = log_posteriors >= log_posteriors.max() - negligible(chains.shape[1])
    logs[peers] = logs @ peers / np.count_nonzero(peers)
    return np.exp(logs)


def learned_root(root: Floats, paths: Floats) -> tuple[Floats, float]:
    """The root of the covariance within chains, and by how much it is narrower than `root` where it shrank most.

    Distances between chains play no part, so neither do separate modes. Each chain counts alike, so that one which
    is still travelling does not set the shape. `paths` is (time, chains, parameters).
    """
    _, chains, dimension = paths.shape
    moves = paths - paths.mean(axis=0)
    moves = moves @ np.linalg.inv(root) if root.ndim == 2 else moves / root
    sizes = np.square(moves).mean(axis=(0, 2))
    moved = np.ptp(paths, axis=0).any(axis=1)
    if not moved.any():
        return root, 1.0
    rows = (moves[:, moved] / np.sqrt(sizes[moved, None])).reshape(-1, dimension)
    kept = dimension / (dimension + 16 * chains) if root.ndim == 2 else 0.05  # the old shape's share
    size = np.sqrt(np.median(sizes[moved]))
    if root.ndim == 1:
        widths = size * np.sqrt((1 - kept) * np.square(rows).mean(axis=0) + kept)
        return widths * root, float(widths.min())
    shape = (1 - kept) * rows.T @ rows / len(rows) + kept * np.eye(dimension)
    return size * np.linalg.cholesky(shape).T @ root, float(size * np.sqrt(np.linalg.eigvalsh(shape)[0]))


def stranded(trace: Floats, scales: Floats) -> Flags:
    """The chains that have stopped improving, in places that hold no mass worth counting.

    A place's mass is its density times its volume, for which the chain's own step size stands in. A wide, low mode
    therefore keeps its chains, and if they cannot mix with the others the verdict says so.
    """
    dimension, half = trace.shape[2] - 1, len(trace) // 2
    log_posteriors = np.maximum(trace[:, :, -1] + log_prior(trace[:, :, :-1]), -1e300)
    early, late = log_posteriors[:half].mean(axis=0), log_posteriors[half:].mean(axis=0)
    best = int(late.argmax())
    gap = late[best] - late
    mass_gap = gap + dimension * np.minimum(np.log(scales[best] / scales), 0)
    return (mass_gap > negligible(dimension)) & (late - early < _PROGRESS * gap)
