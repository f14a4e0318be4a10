"""The fitted emulator: outputs as a function of the prior's scores, with their gradient."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from enkal.emulator.large.features import warped
from enkal.emulator.large.polynomials import Polynomials
from enkal.emulator.large.span import Span
from enkal.linalg.backend import Floats, Indices, like
from enkal.linalg.regression import gaussian_kernel, principal_axes
from enkal.problem.priors.latent import Latent

Pull: TypeAlias = Callable[[Floats], Floats]
"""From a gradient in a function's results to one in its arguments, a row for each point."""

Differentiable: TypeAlias = Callable[[Floats], tuple[Floats, Pull]]


@dataclass(frozen=True, eq=False)
class Reduced:
    """An emulator along the orthonormal rows `basis`, or in the resolved scores, with points of type `dtype`.

    With a `span`, `model` gives the outputs' components.
    """

    model: Differentiable
    latent: Latent
    span: Span | None
    basis: Floats | None = None
    dtype: Any = np.float64

    def along(self, scores: Floats) -> Floats:
        scores = scores[:, self.latent.resolved]
        return scores.astype(self.dtype) if self.basis is None else scores @ self.basis.T

    def moved(self, scores: Floats, moves: Floats) -> Floats:
        """`scores`, changed in place by `moves` along the emulator's directions."""
        scores[:, self.latent.resolved] += moves if self.basis is None else moves @ self.basis
        return scores

    def outputs(self, predicted: Floats) -> Floats:
        """From what `model` gave."""
        return self.span.outputs(predicted) if self.span else predicted


@dataclass(frozen=True, eq=False)
class Emulator:
    """For scores z, the features are h = warp(R z) - centre. They give u = modes h and s = modulators h.

    The outputs `dense` are offset + (slopes_0 + s_1 slopes_1 + ...) h + exp(-|u - anchors|^2 / 2) curvature. The others
    are offset + their `polynomials` in the features `picked`, which are held within `limits`. `rows` holds all of
    `slopes`, `modulators` and `modes` in that order, and `factors` counts the slopes of one output. With a `span`,
    what are called outputs here are their components.
    """

    offset: Floats
    powers: Floats
    centre: Floats
    dense: Indices
    rows: Floats
    factors: int
    anchors: Floats
    curvature: Floats
    picked: Indices
    limits: Floats
    polynomials: list[Polynomials]
    span: Span | None = None

    def reduced(self, latent: Latent) -> Reduced:
        """Along just the directions in which the outputs change, unless those are most.

        A warp makes every direction count, and each call then takes the prior's whole map. Float32 halves that work.
        """
        count = len(self.rows) + len(self.picked)
        if self.powers.any() or 2 * count > latent.size:
            dtype = np.float32 if self.powers.any() else np.float64
            cast = replace(self, **{name: vars(self)[name].astype(dtype) for name in ("powers", "centre", "rows")})
            return Reduced(lambda scores: self._chained(*cast._inputs(latent, scores)), latent, self.span, dtype=dtype)
        at_origin, pull = self._inputs(latent, np.zeros((1, latent.size)))
        matrix = pull(np.eye(count))
        basis = principal_axes(matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + np.finfo(float).tiny))[1]
        matrix = matrix @ basis.T

        def model(along: Floats) -> tuple[Floats, Pull]:
            return self._chained(at_origin + along @ matrix.T, lambda rows: rows @ matrix)

        return Reduced(model, latent, self.span, basis)

    def _chained(self, inputs: Floats, pull_inputs: Pull) -> tuple[Floats, Pull]:
        outputs, pull = self._outputs(inputs)
        return outputs, lambda rows: pull_inputs(pull(rows))

    def _inputs(self, latent: Latent, scores: Floats) -> tuple[Floats, Pull]:
        """Side by side: rows h, and the picked features."""
        bent = warped(latent.values(scores), self.powers)
        features = bent - self.centre

        def pull(rows: Floats) -> Floats:
            gradients = like(rows[:, : len(self.rows)], scores) @ self.rows
            gradients[:, self.picked] += rows[:, len(self.rows) :]
            if self.powers.any():
                gradients *= 1 + self.powers * bent
            return latent.pull(gradients)

        return np.hstack([features @ self.rows.T, features[:, self.picked]]), pull

    def _outputs(self, inputs: Floats) -> tuple[Floats, Pull]:
        edges = np.cumsum([self.factors * len(self.dense), self.factors - 1, self.anchors.shape[1]])
        linear, modulators, modes, picked = np.split(inputs.astype(float, copy=False), edges, axis=1)
        linear, factors = linear.reshape(len(inputs), self.factors, -1), np.insert(modulators, 0, 1, axis=1)
        kernel = gaussian_kernel(modes, self.anchors)
        outputs = np.empty((len(inputs), len(self.offset)))
        outputs[:, self.dense] = np.einsum("nf,nfk->nk", factors, linear) + kernel @ self.curvature
        held = np.ascontiguousarray(np.clip(picked, *self.limits).T, np.float32)
        slopes = []
        for each in self.polynomials:
            values, of_each = each(held[each.inputs])
            outputs[:, each.columns] = values.T
            slopes.append(of_each)
        outputs += self.offset

        def pull(rows: Floats) -> Floats:
            dense = rows[:, self.dense]
            weighted = (dense @ self.curvature.T) * kernel
            of_modes = weighted @ self.anchors - weighted.sum(axis=1)[:, None] * modes
            of_picked = np.zeros((len(self.picked), len(rows)))
            for each, of_each, adder in zip(self.polynomials, slopes, self._adders, strict=True):
                of_picked += adder @ (of_each * rows.T[each.columns, None].astype(np.float32)).reshape(-1, len(rows))
            inside = (self.limits[0] < picked) & (picked < self.limits[1])
            of_linear = (factors[:, :, None] * dense[:, None]).reshape(len(rows), -1)
            return np.hstack([of_linear, np.vecdot(linear[:, 1:], dense[:, None]), of_modes, of_picked.T * inside])

        return outputs, pull

    @cached_property
    def _adders(self) -> list[Any]:
        """For each set of polynomials, the matrix that adds up the slopes in each picked feature."""
        unit = sparse.eye_array(len(self.picked), format="csc", dtype=np.float32)
        return [unit[:, each.inputs.ravel()].tocsr() for each in self.polynomials]


def renumbered(polynomials: list[Polynomials]) -> tuple[Indices, list[Polynomials]]:
    """The features that any of them takes, and the polynomials with their inputs as places in that list."""
    picked = np.unique(np.concatenate([np.empty(0, np.intp), *(each.inputs.ravel() for each in polynomials)]))
    return picked, [replace(each, inputs=np.searchsorted(picked, each.inputs)) for each in polynomials]
