"""Outputs that depend on a few values each, as one patient's or one site's do, and are polynomials in those.

An output's inputs are chosen one at a time, each the value most correlated with what is still unexplained, for as long
as the leave-one-out error falls. A polynomial of degree n errs by about r^(n + 1) at a distance r from the newest
round, so each run is weighted by the inverse of that.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from enkal.emulator.large.runs import Runs
from enkal.linalg.backend import Flags, Floats, Indices, blocks

_MOST_INPUTS = 8
_HIGHEST_DEGREE = 5
_MOST_TERMS = 56
"""Enough for degree 5 in three inputs, 3 in five, and 2 in eight."""

_RUNS_PER_TERM = 4
_GAIN = 0.8
"""An input is kept if it cuts the error's variance to this share, which the best of many idle ones seldom does."""

_CLEARLY_BETTER = 0.5
"""The share of a rival's error variance that a polynomial must beat. Errors that outputs share do less harm than
errors of their own, and a polynomial's are its own."""

_COLLINEAR = 1e-4
"""A value with less than this share of its own, beside the inputs, differs from them by round-off."""

_RIDGE = 1e-10
_BLOCK = 2**21


@cache
def _monomials(inputs: int, degree: int) -> list[tuple[int, ...]]:
    """Each as the inputs that it multiplies, from the constant upwards."""
    orders = range(degree + 1)
    return [term for order in orders for term in itertools.combinations_with_replacement(range(inputs), order)]


def _terms(values: Floats, degree: int) -> Floats:
    """(outputs, monomials, rows) from values (outputs, inputs, rows)."""
    monomials = _monomials(values.shape[1], degree)
    terms = np.empty((len(values), len(monomials), values.shape[2]), values.dtype)
    terms[:, 0] = 1
    for index, monomial in enumerate(monomials[1:], 1):
        np.multiply(terms[:, monomials.index(monomial[:-1])], values[:, monomial[-1]], out=terms[:, index])
    return terms


@dataclass(frozen=True, eq=False)
class Polynomials:
    """The outputs `columns`, each with a row of `inputs`.

    `coefficients` (outputs, 1 + inputs, monomials) are those of the polynomial, and then of its slope in each input.
    """

    columns: Indices
    inputs: Indices
    degree: int
    coefficients: Floats

    @classmethod
    def of(cls, columns: Indices, inputs: Indices, degree: int, coefficients: Floats) -> "Polynomials":
        monomials = _monomials(inputs.shape[1], degree)
        table = np.zeros((len(columns), 1 + inputs.shape[1], len(monomials)), np.float32)
        table[:, 0] = coefficients
        for index, monomial in enumerate(monomials):
            for place, factor in enumerate(monomial):
                lower = monomials.index(monomial[:place] + monomial[place + 1 :])
                table[:, 1 + factor, lower] += coefficients[:, index]
        return cls(columns, inputs, degree, table)

    def __call__(self, values: Floats) -> tuple[Floats, Floats]:
        """The outputs (outputs, rows) and their slopes (outputs, inputs, rows), at `values` (outputs, inputs, rows)."""
        both = np.empty((len(values), 1 + values.shape[1], values.shape[2]), np.float32)
        for block in blocks(len(values), self.coefficients.shape[2] * values.shape[2]):
            np.matmul(self.coefficients[block], _terms(values[block], self.degree), out=both[block])
        return both[:, 0], both[:, 1:]


def sparse_fits(runs: Runs, features: Floats, rival_errors: Floats) -> tuple[list[Polynomials], Floats]:
    """Polynomials for the outputs that they predict clearly better, and `rival_errors` with theirs put in."""
    rows = runs.few()
    newest = np.isin(rows, runs.newest)
    values, outputs = np.ascontiguousarray(features[rows].T), runs.outputs[rows].T
    rival = np.mean(rival_errors[rows[newest]] ** 2, axis=0)
    fits, errors = [], rival_errors.copy()
    for columns, inputs, degree, coefficients, left_out in _stepwise(values, outputs, newest):
        # The runs that are left out have helped to choose the inputs (the risk inflation of Foster and George 1994).
        optimism = math.exp(2 * inputs.shape[1] * math.log(len(values)) / len(rows))
        better = optimism * np.mean(left_out[:, newest] ** 2, axis=1) < _CLEARLY_BETTER * rival[columns]
        if better.any():
            fits.append(Polynomials.of(columns[better], inputs[better], degree, coefficients[better]))
            errors[np.ix_(rows, columns[better])] = left_out[better].T
    return fits, errors


def _stepwise(values: Floats, outputs: Floats, newest: Flags) -> Iterator[tuple[Indices, Indices, int, Floats, Floats]]:
    """For each number of inputs: the outputs that end with that many, their inputs, degree, coefficients and errors."""
    columns, inputs, degree = np.arange(len(outputs)), np.empty((len(outputs), 0), np.intp), 0
    coefficients, errors, weights = np.empty((len(outputs), 0)), outputs, np.ones(outputs.shape)
    for count in range(1, min(_MOST_INPUTS, len(values)) + 1):
        most = min(_MOST_TERMS, len(newest) // _RUNS_PER_TERM)
        degrees = [order for order in range(1, _HIGHEST_DEGREE + 1) if math.comb(count + order, order) <= most]
        if not (degrees and len(columns)):
            break
        more = np.column_stack([inputs, _most_correlated(values, errors, weights, inputs)])
        fitted = _in_blocks(values, more, outputs[columns], newest, degrees[-1])
        gained = np.mean(fitted[1][:, newest] ** 2, axis=1) < _GAIN * np.mean(errors[:, newest] ** 2, axis=1)
        if count == 1:  # one of two inputs that matter may explain little by itself
            gained[:] = True
        elif not gained.all():
            yield columns[~gained], inputs[~gained], degree, coefficients[~gained], errors[~gained]
        columns, inputs, degree = columns[gained], more[gained], degrees[-1]
        coefficients, errors, weights = (array[gained] for array in fitted)
    if degree and len(columns):
        yield columns, inputs, degree, coefficients, errors


def _most_correlated(values: Floats, errors: Floats, weights: Floats, chosen: Indices) -> Indices:
    """By partial correlation, since near the posterior an output's inputs make up for each other."""
    weights = weights.astype(np.float32)
    known = np.linalg.qr((np.insert(values[chosen], 0, 1, axis=1) * weights[:, None]).mT)[0].mT
    errors = (weights * errors).astype(np.float32)
    errors -= (np.vecdot(known, errors[:, None])[:, None] @ known)[:, 0]
    sizes = whole = np.square(weights) @ np.square(values).T
    for direction in known.swapaxes(0, 1):
        sizes = sizes - np.square((weights * direction) @ values.T)
    floor = _COLLINEAR * whole + np.finfo(np.float32).tiny
    strength = np.square((weights * errors) @ values.T) / np.maximum(sizes, floor)
    np.put_along_axis(strength, chosen, -1, axis=1)
    return strength.argmax(axis=1)


def _in_blocks(values: Floats, inputs: Indices, outputs: Floats, newest: Flags, degree: int) -> list[Floats]:
    parts = blocks(len(inputs), _MOST_TERMS * len(newest), _BLOCK)
    fits = [_least_squares(values[inputs[part]].astype(float), outputs[part], newest, degree) for part in parts]
    return [np.concatenate(arrays) for arrays in zip(*fits, strict=True)]


def _least_squares(values: Floats, outputs: Floats, newest: Flags, degree: int) -> tuple[Floats, Floats, Floats]:
    """Each output's coefficients, its leave-one-out errors, and the weights of the runs."""
    squares = np.square(values).sum(axis=1)
    reach = 4 * squares[:, newest].mean(axis=1, keepdims=True) + np.finfo(float).tiny  # twice the newest runs' radius
    weights = (1 + squares / reach) ** (-(degree + 1) / 2)
    terms = _terms(values, degree) * weights[:, None]
    normal = terms @ terms.mT
    diagonal = np.arange(normal.shape[1])
    normal[:, diagonal, diagonal] = normal[:, diagonal, diagonal] * (1 + _RIDGE) + np.finfo(np.float32).tiny
    gain = np.linalg.inv(normal) @ terms
    coefficients = (gain @ (weights * outputs)[..., None])[..., 0]
    leverage = np.einsum("ktn,ktn->kn", gain, terms)
    residuals = outputs - (coefficients[:, None] @ terms)[:, 0] / weights
    return coefficients, residuals / np.maximum(1 - leverage, _RIDGE), weights
