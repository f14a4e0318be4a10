"""Tests of whether outputs fit the data as a correct model's would."""

import numpy as np
from scipy import special

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.likelihood import Likelihood

RARE = 1e-3
"""A sign of trouble is reported if a correct model would show it less often than this."""

_MOST_OUTLIERS, _LARGEST_SHARE = 50, 0.2
"""More data than this that stand out are no blunders, but a model or a noise that does not suit them."""

_FAR = 3.0
"""In units of the stated noise. A datum that is nearer is no outlier, however well the others fit."""


def is_poor(chi_square: float, degrees: float, rarity: float = RARE) -> bool:
    """Whether a correct model would leave so large a chi-square only rarely."""
    return bool(special.chdtrc(degrees, chi_square) < rarity)


def fits_poorly(likelihood: Likelihood, outputs: Floats, dimension: int) -> bool:
    """Whether no row of `outputs` fits those data whose noise is known. An unknown noise absorbs any misfit."""
    known = np.full(likelihood.observations.size, not likelihood.free)
    for unknown in likelihood.unknown_sds:
        known[unknown.columns] = False
    if not known.any():
        return False
    squares = np.square(likelihood.residuals(outputs)[:, known]).sum(axis=1)
    return is_poor(float(squares.min()), known.sum() + dimension)


def explains_little(likelihood: Likelihood, outputs: Floats) -> bool:
    """Whether, in some block of data, no row of `outputs` explains half of the variance, and the noise is unknown."""
    observations = likelihood.observations
    squares = np.square(observations.observed(outputs) - observations.values)
    return bool(likelihood.unknowns) and any(
        squares[:, at].mean(axis=1).min() > observations.values[at].var() / 2 > 0 for _, at in observations.blocks()
    )


def outliers(residuals: Floats, directions: Floats) -> list[int]:
    """The data that stand out from the rest, the worst first, by the generalised test of Rosner (1983).

    `residuals` are standardised, and the parameters can move them along the orthonormal columns of `directions`. An
    outlier drags the fit towards itself and inflates an unknown noise level. So each datum is compared with a linear
    refit to the others, in units of their scatter: its externally studentised residual, which follows Student's t.
    The worst are set aside one by one, so that several cannot hide each other.
    """
    kept, suspects, count = np.arange(len(residuals)), [], 0
    for _ in range(min(_MOST_OUTLIERS, int(_LARGEST_SHARE * len(residuals)))):
        if (degrees := len(kept) - directions.shape[1] - 1) < 2:
            break
        axes = np.linalg.qr(directions[kept])[0]
        left = residuals[kept] - axes @ (residuals[kept] @ axes)
        explained = left**2 / np.maximum(1 - np.vecdot(axes, axes), np.sqrt(np.finfo(float).eps))
        worst = int(explained.argmax())
        scatter = max(float(left @ left - explained[worst]), np.finfo(float).tiny) / degrees
        suspects.append(int(kept[worst]))
        with np.errstate(over="ignore"):
            chance = 2 * len(kept) * special.stdtr(degrees, -np.sqrt(explained[worst] / scatter))
        if chance < RARE and abs(residuals[kept[worst]]) > min(_FAR, np.sqrt(degrees) / 2):
            count = len(suspects)
        kept = np.delete(kept, worst)
    return suspects[:count]
