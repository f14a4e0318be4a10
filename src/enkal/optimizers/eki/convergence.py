"""Whether an ensemble sits at a minimum of a sum of squares, judged from its own runs."""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats


@dataclass(frozen=True)
class Convergence:
    """`distance` is the length of the Gauss-Newton step that remains, in units of the noise.

    It can be believed if the model is `linear` across the ensemble. The ensemble explores `spanned` directions,
    and the residuals respond along `determined` of them.
    """

    distance: float
    linear: bool
    spanned: int
    determined: int


def assess(scores: Floats, residuals: Floats, precision: float) -> Convergence:
    """Regresses `residuals` on `scores`, both with a row for each member.

    A collapsed ensemble stops moving wherever it is, so small moves prove nothing. The regression's slope does not
    depend on the ensemble's size. A direction along which one prior sd changes the residuals by less than
    `precision` counts as not determined.
    """
    mean = residuals.mean(axis=0)
    anomalies = residuals - mean
    basis, extents, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    resolved = extents > 1e3 * np.finfo(float).eps * np.sqrt(len(scores)) * max(1, np.abs(scores).max(initial=0))
    basis, extents = basis[:, resolved], extents[resolved]
    explained = basis.T @ anomalies
    unexplained = np.linalg.norm(anomalies - basis @ explained)
    _, slopes, directions = np.linalg.svd(explained / extents[:, None], full_matrices=False)
    return Convergence(
        distance=float(np.linalg.norm(directions @ mean * slopes / np.hypot(slopes, precision))),
        linear=bool(unexplained <= min(0.2 * np.linalg.norm(explained), precision * np.sqrt(len(scores)))),
        spanned=len(extents),
        determined=int((slopes > precision).sum()),
    )
