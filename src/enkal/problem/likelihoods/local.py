"""Any likelihood as seen from one run: in coordinates in which it is nearly Gaussian there, with its derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import optimize, sparse, special

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.likelihoods.domain import LEAST, MOST, same
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.priors.distributions import LARGEST_SCORE

_NODES, _WEIGHTS = special.roots_hermitenorm(7, mu=False)
"""Gauss-Hermite quadrature over each datum's distribution, which is exact for Gaussian noise."""

_STEP = 1e-4
"""Of central differences, in units of the noise. Their error is then about 1e-8, as is their round-off."""

_NEGLIGIBLE = 0.003
"""A change in a log-density that no answer would show."""

_LARGEST_LOG = 150.0
"""Beyond any real output in any units, and small enough that squares and slopes stay finite."""

_WIDEST_UNIT, _LONGEST_PULL = 2.0, 3.0
"""In logarithms or log-odds. A datum that says nothing of an output here may do so once that is e^2 times larger, and
a quadratic is no guide to a likelihood over more than a factor of e^3."""


@dataclass(frozen=True, eq=False)
class Link:
    """Maps outputs onto all real numbers: as they are, or by log(G + floor), or for a chance by its log-odds.

    Below the `floor` the likelihood no longer tells an output from 0, so one that underflows stays smooth.
    """

    positive: Flags
    chance: Flags
    floor: Floats

    def __call__(self, outputs: Floats) -> Floats:
        linked, at = outputs.copy(), self.positive
        linked[:, at] = np.log(np.maximum(outputs[:, at], LEAST) + self.floor[at])
        linked[:, self.chance] -= np.log(1 - np.minimum(outputs[:, self.chance], MOST) + self.floor[self.chance])
        return linked

    def invert(self, linked: Floats) -> None:
        """In place, and always to inside the domain."""
        for at in self._stretches:
            part, floor = linked[:, at], self.floor[at]
            if self.chance[at.start]:
                np.clip(special.expit(part) * (1 + 2 * floor) - floor, LEAST, MOST, out=part)
            else:
                np.maximum(np.exp(np.minimum(part, _LARGEST_LOG)) - floor, LEAST, out=part)

    @cached_property
    def _stretches(self) -> list[slice]:
        """Consecutive columns that have the same link, other than the identity."""
        edges = np.flatnonzero(np.diff(self.positive + 2 * self.chance, prepend=-1, append=-1)).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges) if self.positive[start]]


class LocalLikelihood:
    """`likelihood` near one row of `outputs` and of `scores`.

    Its `residuals` are those of iteratively reweighted least squares, with a column for each output that the noise
    reads: sqrt(F) (link(G) - z). F is the Fisher information of link(G) at this run, and the working datum z is where
    one Newton step from there would lead. They are a change of coordinates and no approximation: `log` is exact.

    Attributes:
        here: The residuals of this run.
        information: The Fisher information at this run, a sparse matrix over the residuals and then the scores.
    """

    def __init__(self, likelihood: NoiseLikelihood, outputs: Floats, scores: Floats) -> None:
        self.likelihood, self.scores, self._outputs = likelihood, scores, outputs
        columns, domain = likelihood.columns, likelihood.domain
        self.size, self._reads_all_in_order = len(columns), np.array_equal(columns, np.arange(len(outputs)))
        self._link = Link(domain.positive[columns], domain.chance[columns], np.zeros(self.size))
        read = np.nan_to_num(outputs[columns])
        widest = np.where(self._link.positive, _WIDEST_UNIT, self._block_sizes(read))
        self._centre, self._units = self._link(read[None])[0], widest
        self._groups = list(self._independent_groups())
        self._nodes = [likelihood.quantiles(outputs[None], scores[None], level)[0] for level in special.ndtr(_NODES)]
        for _ in range(3):  # the step of the differences is a share of the units, which are what is being sought
            gradient = self._rescale(widest)
        if self._link.positive.any():
            edge = np.maximum(np.where(self._link.chance, np.minimum(read, 1 - read), read), LEAST)
            slope = np.maximum(np.abs(gradient), np.sqrt(self.information.diagonal()[: self.size])) / self._units
            floor = _NEGLIGIBLE * edge / np.maximum(slope, _NEGLIGIBLE * edge / self._block_sizes(read))
            self._link = Link(self._link.positive, self._link.chance, np.where(self._link.positive, floor, 0))
            self._centre = self._link(read[None])[0]
            gradient = self._rescale(widest)
        self._centre, self.here = self._centre + gradient * self._units, -gradient

    def _block_sizes(self, read: Floats) -> Floats:
        """For each column, the largest output of its block, or 1 if all are 0."""
        sizes = np.ones(self.size)
        for columns in self._blocks():
            sizes[columns] = np.abs(read[columns]).max() or 1
        return sizes

    def _blocks(self) -> Iterator[Indices]:
        columns = self.likelihood.columns
        for at in self.likelihood.layout.slices.values():
            if (found := np.flatnonzero((at.start <= columns) & (columns < at.stop))).size:
                yield found

    def _rescale(self, widest: Floats) -> Floats:
        """Sets the units from the information at the centre, and returns the gradient there in them."""
        here, scores = np.zeros((1, self.size)), self.scores[None]
        gradient = self.gradient(here, scores)[0, : self.size]
        shares = _WEIGHTS / _WEIGHTS.sum()
        root = sparse.vstack(
            [np.sqrt(share) * self._slopes_at(data) for share, data in zip(shares, self._nodes, strict=True)]
        )
        information = root.T @ root
        curvature = np.maximum(information.diagonal()[: self.size], (self._units / widest) ** 2)
        pull = np.where(self._link.positive, np.abs(gradient) * self._units / _LONGEST_PULL, 0)
        factors = np.maximum(curvature, pull) ** -0.5
        scaling = sparse.diags_array(np.r_[factors, np.ones(len(self.scores))])
        self._units, self.information = self._units * factors, (scaling @ information @ scaling).tocsr()
        return gradient * factors

    def residuals(self, outputs: Floats) -> Floats:
        read = np.clip(np.nan_to_num(outputs[:, self.likelihood.columns]), -np.exp(_LARGEST_LOG), np.exp(_LARGEST_LOG))
        return (self._link(read) - self._centre) / self._units

    def outputs(self, residuals: Floats) -> Floats:
        """The inverse of `residuals`, as whole rows. What the noise does not read is as in this run."""
        self._link.invert(read := residuals * self._units + self._centre)
        if self._reads_all_in_order:
            return read
        outputs = np.tile(self._outputs, (len(residuals), 1))
        outputs[:, self.likelihood.columns] = read
        return outputs

    def log(self, residuals: Floats, scores: Floats) -> Floats:
        return self.likelihood.log(self.outputs(residuals), scores)

    def gradient(self, residuals: Floats, scores: Floats) -> Floats:
        """Of `log`, by the residuals and then the scores. It is 0 where the likelihood is not finite."""
        gradient = np.zeros((len(residuals), self.size + len(self.scores)))
        for slopes, owners in self._slopes(np.hstack([residuals, scores])):
            gradient += slopes @ self._owned(owners, np.ones(len(owners)))
        return gradient

    def _slopes_at(self, data: Floats) -> sparse.csr_array:
        """The slope of each of these data's log-density in each coordinate, at the centre."""
        centre = np.r_[np.zeros(self.size), self.scores][None]
        return sum(self._owned(owners, slopes[0]) for slopes, owners in self._slopes(centre, data))

    def _owned(self, owners: Indices, values: Floats) -> sparse.csr_array:
        data = np.flatnonzero(owners >= 0)
        return sparse.csr_array((values[data], (data, owners[data])), (len(owners), self.size + len(self.scores)))

    def _slopes(self, points: Floats, data: Floats | None = None) -> Iterator[tuple[Floats, Indices]]:
        """For each group, the slope of every datum's log-density, and the one coordinate that it is the slope in."""
        for columns, owners in self._groups:
            step = np.zeros(points.shape[1])
            step[columns] = _STEP
            with np.errstate(invalid="ignore"):
                change = self._terms(points + step, data) - self._terms(points - step, data)
            yield np.where(np.isfinite(change), change / (2 * _STEP), 0), owners

    def _terms(self, points: Floats, data: Floats | None = None) -> Floats:
        return self.likelihood.terms(self.outputs(points[:, : self.size]), points[:, self.size :], data)

    def _independent_groups(self) -> Iterator[tuple[Indices, Indices]]:
        """Groups of coordinates of which no datum depends on two, so that one difference gives a slope in each.

        With each comes, for every datum, the coordinate on which it depends, or -1. Moving the coordinates whose
        index in the group has a certain bit, and then the others, spells out that index (Curtis, Powell and Reid 1974
        group columns so, given the pattern). A datum that feels both moves depends on two, and the group is split.
        """
        centre, data = np.r_[np.zeros(self.size), self.scores], self.likelihood.observations.size
        terms, waiting = self._terms(centre[None]), list(self._blocks())
        while waiting:
            columns = waiting.pop()
            places = np.arange(max((len(columns) - 1).bit_length(), 1))[:, None]
            bits = (np.arange(len(columns)) >> places) % 2
            points = np.tile(centre, (2 * len(bits), 1))
            points[:, columns] += 0.1 * np.vstack([bits, 1 - bits])
            ones, zeros = np.split(~same(self._terms(points), terms), 2)
            if (clashes := (ones & zeros).sum(axis=1)).any():
                waiting += [columns[bits[clashes.argmax()] == bit] for bit in (0, 1)]
                continue
            # A datum that feels no move here, such as a limit that is far off, may feel its own output elsewhere.
            own = np.where(np.isin(np.arange(data), columns), np.arange(data), -1)
            spelled = columns[np.minimum((ones << places).sum(axis=0), len(columns) - 1)]
            yield columns, np.where((ones | zeros).all(axis=0), spelled, own)
        for column in range(self.size, len(centre)):
            yield np.array([column]), np.full(data, column)


def best_scores(likelihood: NoiseLikelihood, outputs: Floats, start: Floats, regularization: float = 1.0) -> Floats:
    """The scores of the noise's unknowns that suit one row of outputs best, with their prior weighted so."""
    if not likelihood.free:
        return start
    steps = _STEP * np.vstack([np.zeros(len(start)), np.eye(len(start)), -np.eye(len(start))])
    rows = np.tile(outputs, (len(steps), 1))

    def cost(scores: Floats) -> tuple[float, Floats]:
        costs = np.minimum(-likelihood.log(rows, scores + steps), 1e100)
        ahead, behind = np.split(costs[1:], 2)
        return costs[0] + regularization * scores @ scores / 2, (ahead - behind) / (2 * _STEP) + regularization * scores

    # With bounds, the first step would be the whole gradient, which can overshoot so far that the search gives up.
    found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-13})
    return np.clip(found.x, -LARGEST_SCORE, LARGEST_SCORE)
