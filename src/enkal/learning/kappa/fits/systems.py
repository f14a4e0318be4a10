"""The normal equations of a linear model's best fit, kept in a form that is quick for any weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from enkal.errors import InputError
from enkal.learning.kappa.fits.curves import FitCurves, implicit
from enkal.linalg.backend import Floats

_UNDETERMINED = "the data and the penalty leave some parameters undetermined. Give 'prior' a weight above 0"


@dataclass(frozen=True, eq=False)
class System:
    """The coordinates c of the fit to whitened data y, whose scores are `c @ axes`, solve

        c (base + sum of kappa terms) = y @ reader - shift - sum of kappa shifts.

    With one weight, `base` and its term are diagonal and are kept as vectors, so that no kappa needs a solve.
    """

    axes: Floats
    reader: Floats
    base: Floats
    terms: Floats
    shift: Floats
    shifts: Floats

    @classmethod
    def ridge(cls, slopes: Floats, least: float) -> "System":
        """For one weight, of `least` or more, on all scores. `slopes` are whitened, with a row for each score."""
        # The Gram matrix is several times quicker than an SVD, but it blurs squares under round-off of the largest.
        if len(slopes) > slopes.shape[1] and np.vdot(slopes, slopes) < 1e14 * least:
            squares, reader = np.linalg.eigh(slopes.T @ slopes)
            axes, squares = reader.T @ slopes.T, np.maximum(squares, 0)
        else:
            left, gains, right = np.linalg.svd(slopes, full_matrices=False)
            axes, reader, squares = left.T, right.T * gains, gains**2
        count = len(squares)
        return cls(axes, reader, squares, np.ones((1, count)), np.zeros(count), np.zeros((1, count)))

    @classmethod
    def general(cls, slopes: Floats, rows: Floats, origin: Floats, fixed: Floats, owned: Floats) -> "System":
        """For a penalty on the columns `origin + scores @ rows`: `fixed` weights, and columns `owned` by each kappa."""
        base, shift = slopes @ slopes.T + (rows * fixed) @ rows.T, rows @ (fixed * origin)
        terms = np.array([rows[:, own] @ rows[:, own].T for own in owned])
        shifts = (owned * origin) @ rows.T
        if len(terms) > 1:
            return cls(np.eye(len(base)), slopes.T, base, terms, shift, shifts)
        balance = np.trace(base) / np.trace(terms[0]) if base.any() and terms.any() else 1.0
        try:
            shares, vectors = linalg.eigh(terms[0], base + balance * terms[0])
        except linalg.LinAlgError:
            raise InputError(_UNDETERMINED) from None
        shares = np.clip(shares, 0, 1 / balance)
        return cls(vectors.T, slopes.T @ vectors, 1 - balance * shares, shares[None], shift @ vectors, shifts @ vectors)

    def sides(self, whitened: Floats) -> Floats:
        """All that the fits need of the data."""
        return whitened @ self.reader - self.shift

    def fits(self, sides: Floats, kappas: Floats) -> Floats:
        return self._solver(kappas)(sides - kappas @ self.shifts)

    def curves(self, sides: Floats, kappas: Floats) -> FitCurves:
        """With the exact derivatives of Lemma 7.1.14 of Weissmann (2020)."""
        solve, times = self._solver(kappas), np.multiply if self.base.ndim == 1 else np.matmul
        hessians = [
            partial(lambda term, c: times(c, term), k * term) for k, term in zip(kappas, self.terms, strict=True)
        ]
        fits = solve(sides - kappas @ self.shifts)
        pulls = zip(hessians, kappas[:, None] * self.shifts, strict=True)
        return implicit(fits, np.array([solve(-shift - hessian(fits)) for hessian, shift in pulls]), hessians, solve)

    def _solver(self, kappas: Floats) -> Callable[[Floats], Floats]:
        whole = self.base + np.tensordot(kappas, self.terms, 1)
        if whole.ndim == 1:
            return partial(np.multiply, 1 / whole)
        try:
            factor = linalg.cho_factor(whole)
        except linalg.LinAlgError:
            raise InputError(_UNDETERMINED) from None
        return lambda sides: linalg.cho_solve(factor, sides.T).T
