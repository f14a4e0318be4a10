"""The likelihood under any `Noise`, and of data that are only limits."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Flags, Floats, Indices, blocks
from enkal.linalg.covariance import Diagonal
from enkal.problem.layout import Layout, by_name
from enkal.problem.likelihoods.autocorrelation import LATENT
from enkal.problem.likelihoods.blocks import noise_blocks
from enkal.problem.likelihoods.data_distribution import DataDistribution
from enkal.problem.likelihoods.deviance import Deviance
from enkal.problem.likelihoods.domain import Domain, same
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.squares import SumsOfSquares
from enkal.problem.observations import Observations
from enkal.problem.priors.prior import Prior

PerDatum = Callable[[DataDistribution, str], Floats]
"""Works out an array shaped like the data of one key, from their distribution."""

_TRIAL = 0.4
"""An output that is valid as a mean, a scale and a chance alike. The noise is tried on it before any run."""

_FAR_SCORE = 5.0
"""Outputs that the noise allows only with an unknown further out in its prior than this have no posterior mass."""

_AT_ONCE = 2**20
"""Outputs for one call of the user's function. SciPy takes as long to set up a distribution as to evaluate 30,000."""


class NoiseLikelihood(Likelihood):
    """A product over the data of the densities that the user's distributions give.

    Its working residuals are deviance residuals where those make it a sum of squares, which takes a noise without
    unknowns in which each datum depends on its own output alone. Otherwise they are quantile residuals.

    Attributes:
        layout: That of a row of outputs.
        columns: Those of a row on which the likelihood depends. The observed ones come first.
        domain: The values that the noise allows for each output.
    """

    def __init__(self, observations: Observations, argument: str, stated: Any) -> None:
        self.observations = observations
        self._blocks, priors = noise_blocks(observations, argument, stated)
        self._prior = Prior(priors) if priors else None
        entries = self._prior.entries if self._prior else {}
        self.unknowns = {name: entry for name, entry in entries.items() if not name.startswith(LATENT)}
        self.free = self._prior.size if self._prior else 0
        self.covariance, self.squares = Diagonal(np.ones(observations.size)), SumsOfSquares.of(observations.size)
        self._data = {key: observations.block(key) for key in observations.layout.shapes}
        self.is_least_squares, self._is_bound, self._trial_terms = False, False, np.empty(0)
        self._guessed: dict[str, tuple[int, ...]] = {}
        self._try_before_any_run()

    def _try_before_any_run(self) -> None:
        """Outputs without data are not known yet. If the noise reads any, they are guessed to be like the data."""
        shapes, guessed = self.observations.layout.shapes, self._guessed
        while True:
            try:
                self._bind(Layout(shapes | guessed, "output"))
                return
            except _NoSuchOutputError as error:
                guessed[error.key] = next(iter(shapes.values()))
            except InputError:
                if not guessed:
                    raise
                return

    def for_outputs(self, layout: Layout) -> "NoiseLikelihood":
        if self._is_bound and layout.shapes == self.layout.shapes:
            return self
        bound = copy.copy(self)
        bound._is_bound = True
        bound._bind(layout)
        return bound

    def _bind(self, layout: Layout) -> None:
        self.layout, self.domain = layout, Domain.unlimited(layout)
        trial = _TRIAL * (1 + 0.1 * np.cos(np.arange(layout.size)))[None]
        try:
            terms = self.terms(trial)
        except KeyError as error:
            if isinstance(key := error.args[0], str) and key not in layout.shapes:
                raise _NoSuchOutputError(key) from error
            raise
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"noise failed on outputs that are shaped like the data with a leading axis of members: {error!r}"
            ) from error
        self._check_members_apart(trial, terms)
        self._check_support(trial)
        self.domain = Domain.found(layout, trial, self._best_terms)
        self.columns = self._columns_read(trial, terms)
        self.is_least_squares = not (self.free or self.has_hard_edges) and self._is_elementwise(trial, terms)
        vars(self).pop("_deviance", None)
        if not self._trial_terms.size:
            self._trial_terms = np.array([self.terms(each, self._scores(1) + at) for each, at in self._trials(trial)])

    def _trials(self, trial: Floats) -> Iterator[tuple[Floats, float]]:
        """Some rows of outputs, each with a score for the unknowns, at which to look at the noise."""
        like_the_data = trial.copy()
        like_the_data[0, self.observations.positions] = self.observations.values
        yield from ((trial, 0.0), (2 * trial, -1.0), (like_the_data, 0.0), (1.1 * like_the_data + trial, 1.0))

    def _check_members_apart(self, trial: Floats, terms: Floats) -> None:
        among_others = self._terms_or_nan(np.vstack([trial, 2 * trial, trial / 3]))[:1]
        if not np.allclose(among_others, terms, equal_nan=True):
            raise InputError(
                "noise gives one member another distribution when other members are beside it. The outputs have a "
                "leading axis of members, so sum or average them with axis=-1 and keepdims=True"
            )

    def _check_support(self, trial: Floats) -> None:
        """A datum is impossible if it has no density at any trial, and the distribution's support never moved."""
        impossible, valid = np.ones(self.observations.size, bool), np.zeros(self.observations.size, bool)
        supports = []
        for outputs, score in self._trials(trial):
            unknowns = self.unknowns_at(self._scores(1) + score)
            terms = self.terms(outputs, self._scores(1) + score)[0]
            impossible, valid = impossible & ~np.isfinite(terms), valid | ~np.isnan(terms)
            supports.append([self._observed(outputs, unknowns, edge) for edge in (_lower_edge, _upper_edge)])
        with np.errstate(invalid="ignore"):
            moved = (np.fmax.reduce(supports) > np.fmin.reduce(supports)).any(axis=(0, 1))
        self.has_hard_edges = bool(moved.any())
        if (at := np.flatnonzero(impossible & valid & ~moved)).size:
            lower, upper = np.fmax.reduce(supports)[:, 0, at[0]]
            whole = "whole numbers" if self.is_discrete[at[0]] else "values"
            raise InputError(
                f"{self.observations.label(int(at[0]))} is {self.observations.values[at[0]]:g}, but its noise gives "
                f"only {whole} between {lower:g} and {upper:g}. Check that datum, or choose another noise"
            )
        if (at := np.flatnonzero(~valid)).size and len(self._blocks[0].names) + len(self._blocks[0].known):
            raise InputError(
                f"the noise of {self.observations.label(int(at[0]))} has invalid settings, such as a scale that is "
                "zero, negative or NaN"
            )

    def _terms_or_nan(self, outputs: Floats, scores: Floats | None = None) -> Floats:
        with suppress(Exception):  # a distribution may refuse invalid outputs in any way
            return self.terms(outputs, scores)
        return np.full((len(outputs), self.observations.size), np.nan)

    def _best_terms(self, outputs: Floats) -> Floats:
        """NaN only where no plausible unknowns allow the outputs: an offset may make up for a negative mean."""
        return np.fmax.reduce(
            [self._terms_or_nan(outputs, np.tile(row, (len(outputs), 1))) for row in self._far_scores()]
        )

    def _far_scores(self) -> Floats:
        """The medians, and then each unknown, and all at once, far out on either side."""
        moves = np.vstack([np.eye(self.free), np.ones(self.free)]) if self.free else np.empty((0, 0))
        return np.vstack([self._scores(1), _FAR_SCORE * moves, -_FAR_SCORE * moves])

    def _columns_read(self, trial: Floats, terms: Floats) -> Indices:
        columns = [observed := self.observations.positions]
        for at in self.layout.slices.values():
            changed = np.repeat(trial, 2, axis=0)
            others = np.setdiff1d(np.arange(at.start, at.stop), observed)
            changed[:, others] *= np.array([[np.nan], [2]])
            if others.size and not same(self._terms_or_nan(changed), terms).all():
                columns.append(others)
        return np.concatenate(columns)

    def _is_elementwise(self, trial: Floats, terms: Floats) -> bool:
        """Whether each datum depends on no output but its own. Any two data differ in some bit of their indices."""
        index = np.arange(self.observations.size)
        bits: Flags = (index >> np.arange(len(index).bit_length())[:, None]) % 2 == 1
        moved = np.vstack([bits, ~bits])
        changed = np.repeat(trial, len(moved), axis=0)
        changed[:, self.observations.positions] *= np.where(moved, 1.5, 1)
        return len(self.columns) == len(index) and bool((moved | same(self._terms_or_nan(changed), terms)).all())

    def _scores(self, members: int) -> Floats:
        return np.zeros((members, self.free))

    def within_domain(self, outputs: Floats) -> Floats:
        return self.domain.clipped(outputs)

    def unknowns_at(self, scores: Floats) -> dict[str, Floats]:
        return self._prior.values(scores) if self._prior else {}

    def _whole(self, outputs: Floats, unknowns: dict[str, Floats], worked_out: PerDatum) -> Floats:
        """A row for each member and a column for each datum, observed or not."""
        data = self.observations.layout
        if outputs.shape[1] != self.layout.size:  # as from a trial run, of which only those with data are known
            unknown = np.full((len(outputs), self.layout.size - data.size), np.nan)
            outputs = np.hstack([outputs[:, : data.size], unknown])
        result = np.empty((len(outputs), data.size))
        for rows in blocks(len(outputs), self.layout.size, _AT_ONCE):
            named = by_name("outputs", self.layout.split(part := self.domain.tidied(outputs[rows])))
            for block in self._blocks:
                given = block.distributions(named, {name: each[rows] for name, each in unknowns.items()}, data.shapes)
                for key, distribution in given.items():
                    array = np.broadcast_to(worked_out(distribution, key), (len(part), *data.shapes[key]))
                    result[rows, data.slices[key]] = array.reshape(len(part), -1)
        return result

    def _observed(self, outputs: Floats, unknowns: dict[str, Floats], worked_out: PerDatum) -> Floats:
        return self.observations.observed(self._whole(outputs, unknowns, worked_out))

    def _unknowns(self, outputs: Floats, scores: Floats | None) -> dict[str, Floats]:
        return self.unknowns_at(self._scores(len(outputs)) if scores is None else scores)

    def terms(self, outputs: Floats, scores: Floats | None = None, data: Floats | None = None) -> Floats:
        """The log-density of each datum, which is NaN outside the noise's domain. Other `data` may be put in."""
        if data is None:
            return self.terms_given(outputs, self._unknowns(outputs, scores))
        flat = self.observations.flat.copy()
        flat[self.observations.positions] = data
        named = by_name("data", self.observations.layout.split(flat))
        return self._observed(outputs, self._unknowns(outputs, scores), lambda d, key: d.log_density(named[key]))

    def terms_given(self, outputs: Floats, unknowns: dict[str, Floats]) -> Floats:
        return self._observed(outputs, unknowns, lambda d, key: d.log_density(*self._data[key]))

    def quantiles(self, outputs: Floats, scores: Floats, level: float) -> Floats:
        """For each datum, the value that its distribution puts at this level."""
        return self._observed(outputs, self.unknowns_at(scores), lambda d, _: d.quantiles(np.array(level)))

    def simulated(self, outputs: Floats, unknowns: dict[str, Floats], rng: np.random.Generator) -> Floats:
        """Data as the noise would give them, with a column for each datum, observed or not."""
        shapes = self.observations.layout.shapes
        return self._whole(outputs, unknowns, lambda d, key: d.draw(shapes[key], rng))

    @cached_property
    def is_discrete(self) -> Flags:
        trial = np.full((1, self.layout.size), _TRIAL)
        return self._observed(trial, self._unknowns(trial, None), lambda d, _: np.array(d.is_discrete))[0] > 0

    @property
    def log_constant(self) -> float:
        return float(self._deviance.peaks.sum())

    def log(self, outputs: Floats, scores: Floats | None = None) -> Floats:
        with np.errstate(invalid="ignore"):
            total = self.terms(outputs, scores).sum(axis=1)
        return np.where(total < np.inf, total, -np.inf)

    def residuals(self, outputs: Floats) -> Floats:
        if self.is_least_squares:
            return self._deviance.residuals(self.observations.observed(outputs), self.terms(outputs))
        residuals = self.standardised(outputs, self._unknowns(outputs, None))
        for scores in self._far_scores()[1:]:  # a run has not failed if some plausible unknowns allow its outputs
            if not (rows := np.flatnonzero(np.isnan(residuals).any(axis=1))).size:
                break
            residuals[rows] = self.standardised(outputs[rows], self.unknowns_at(np.tile(scores, (len(rows), 1))))
        return residuals

    @cached_property
    def _deviance(self) -> Deviance:
        def terms(observed: Floats) -> Floats:
            outputs = np.full((len(observed), self.layout.size), _TRIAL)
            outputs[:, self.observations.positions] = observed
            return self.terms(outputs)

        return Deviance(terms, self.observations.values)

    def draw_unknowns(self, outputs: Floats, scores: Floats | None, rng: np.random.Generator) -> dict[str, Floats]:
        return self._unknowns(outputs, scores)

    def standardised(self, outputs: Floats, unknowns: dict[str, Floats]) -> Floats:
        return -self._observed(outputs, unknowns, lambda d, key: d.normal_scores(*self._data[key]))

    def identity(self) -> Any:
        """A function cannot be compared, so its values at the trials are, rounded as SciPy's versions may differ."""
        priors = self._prior.identity() if self._prior else {}
        trials = " ".join(f"{value:.7g}" for value in self._trial_terms.flat)
        return {"priors": priors, "trials": trials, "other outputs": " ".join(map(repr, self._guessed))}


def _lower_edge(distribution: DataDistribution, key: str) -> Floats:
    return distribution.support()[0]


def _upper_edge(distribution: DataDistribution, key: str) -> Floats:
    return distribution.support()[1]


class _NoSuchOutputError(InputError):
    def __init__(self, key: str) -> None:
        super().__init__(f"noise reads the output {key!r}, which the model does not give as numbers")
        self.key = key
