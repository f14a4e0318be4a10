"""How best fits move with the logarithms of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats

SPACING = 0.25
"""Of central differences, in log kappa. Their error hardly moves the minimum, and a wide step hides rough fits."""


@dataclass(frozen=True, eq=False)
class FitCurves:
    """Fits (pairs, coordinates), with their `first` derivatives by each weight and their `second` by each two."""

    fits: Floats
    first: Floats
    second: Floats


def around(logs: Floats, spacing: float) -> Floats:
    """Each weight raised in turn, then each lowered."""
    moves = spacing * np.eye(len(logs))
    return logs + np.vstack([moves, -moves])


def differenced(fits: Floats, others: Floats, spacing: float) -> FitCurves:
    """(7.11) of Weissmann (2020), from the fits at `around`. Mixed second derivatives are left at zero."""
    raised, lowered = np.split(others, 2)
    second = np.eye(len(raised))[..., None, None] * (raised + lowered - 2 * fits) / spacing**2
    return FitCurves(fits, (raised - lowered) / (2 * spacing), second)


def implicit(
    fits: Floats, first: Floats, hessians: Sequence[Callable[[Floats], Floats]], solve: Callable[[Floats], Floats]
) -> FitCurves:
    """Adds the second derivatives, which are exact for a linear model.

    `hessians` multiply by the Hessian of each weight's term, weight included, and `solve` divides by the whole one.
    """
    second = np.empty((len(first), *first.shape))
    for i, hessian in enumerate(hessians):
        second[i, i] = first[i] - 2 * solve(hessian(first[i]))
        for j in range(i):
            second[i, j] = second[j, i] = -solve(hessian(first[j]) + hessians[j](first[i]))
    return FitCurves(fits, first, second)
