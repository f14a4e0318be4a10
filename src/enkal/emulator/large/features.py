"""What the emulator regresses on: the prior's latent values, warped, and the modes that matter most among them.

A prior is often set on a logarithm, while the outputs add up the quantity itself or its reciprocal: travel times add
slownesses, and a layered resistance adds reciprocal conductivities. A Box-Cox map covers all of these, and the model
is more nearly linear in its result.
"""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats, Indices
from enkal.linalg.regression import combined

_LARGEST_EXPONENT = 20.0


def warped(values: Floats, powers: Floats) -> Floats:
    """(exp(p x - p^2 / 2) - 1) / p, with a power p for each column, or x where p is 0.

    Its slope is 1 + p times the result, and averages 1 over a standard normal x.
    """
    if not powers.any():
        return values
    powers = powers.astype(values.dtype)
    bent = np.expm1(np.minimum((values - powers / 2) * powers, _LARGEST_EXPONENT)) / np.where(powers == 0, 1, powers)
    return bent if powers.all() else np.where(powers == 0, values, bent)


@dataclass(frozen=True, eq=False)
class Features:
    """For each run, a row of `values`, which are warp(x) - centre, and of `mode_scores`, which are `modes` times it."""

    values: Floats
    mode_scores: Floats
    centre: Floats
    modes: Floats

    @classmethod
    def of(cls, latent_values: Floats, powers: Floats, modes: Floats, newest: Indices) -> "Features":
        """Centred on the runs `newest`."""
        values = warped(latent_values, powers)
        centre = values[newest].mean(axis=0)
        values = values - centre
        return cls(values, combined(modes.T, values.T).T, centre.astype(float), modes)
