"""Which directions to probe, when there may be more parameters than members."""

import numpy as np
from scipy import linalg

from enkal.linalg.backend import Floats, Indices
from enkal.linalg.rows import first_occurrences
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.problem.priors.prior import Prior
from enkal.problem.region import Faces


def informed(local: Quadratic) -> int:
    """How many of the leading axes the data bear on, beside the prior."""
    return int((local.gains**2 > 0.01 * local.objective.regularization + 1e-12 * local.gains.max(initial=0) ** 2).sum())


def signed(axes: Floats) -> Floats:
    """Each row with its largest entry positive. An SVD's signs are arbitrary, and round-off can flip them."""
    return axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]


def most_kept(count: int) -> int:
    return 2 * (count - 1) // 3


def directions(
    prior: Prior, count: int, swept: int, local: Quadratic | None, faces: Faces | None
) -> tuple[Floats, int]:
    """At most `count` unit directions that keep the equalities, and how many of them are new.

    They are the scores' own axes if there are enough. Otherwise they are the directions that the data have informed
    so far, the way back to the prior's median, and the next scores in turn after the `swept` that have had theirs.
    For a linear model with few enough informed directions, one sweep then ends at the exact minimum.
    """
    dimension = prior.dimension
    if count >= dimension:
        axes, new = np.eye(dimension), dimension
    else:
        kept = np.empty((0, dimension))
        if local is not None and count > 1:
            kept = np.vstack([local.model.centre, local.axes[: min(informed(local), most_kept(count))]])
        new = count - len(kept)
        block = _turns(prior)[(swept + np.arange(new)) % dimension]
        axes = np.zeros((new, dimension))
        axes[np.arange(new), block] = 1
        kept[:, block] = 0
        if faces is not None:  # a direction that crosses many bounds at once has no room
            kept[:, faces.rows[faces.slack < 1e-3].nonzero()[1]] = 0
        if kept.any():
            axes = np.vstack([linalg.orth(kept.T, 1e-9).T, axes])
    return (linalg.orth(faces.along(axes).T, 1e-9).T if faces is not None and len(faces.gaps) else axes), new


def _turns(prior: Prior) -> Indices:
    """Every score once. Half come by their rank within their entry, which suits series, and half from all over."""
    ranks = [np.arange(at.stop - at.start) for at in prior.scored.slices.values()]
    leading = np.argsort(np.concatenate([*ranks, np.arange(prior.dimension - prior.scored.size)]), kind="stable")
    scattered = np.argsort(np.arange(prior.dimension) * 0.6180339887498949 % 1)
    both = np.column_stack([leading, scattered]).ravel()
    return both[first_occurrences(both)]
