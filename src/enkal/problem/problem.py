"""An inverse problem."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Flags, Floats
from enkal.problem.constraints import flat_constraints
from enkal.problem.fingerprint import fingerprint
from enkal.problem.jacobian import flat_jacobian
from enkal.problem.layout import Layout, entry_name, member
from enkal.problem.likelihoods.choice import likelihood_for
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.observations import Observations
from enkal.problem.priors.distributions import is_distribution
from enkal.problem.priors.prior import Prior, settings_of
from enkal.problem.region import Region


class Problem:
    """A model, what is believed about its parameters, and the data that it should explain.

    Args:
        forward: The model. It receives what `prior` looks like and returns what `data` looks like. Output keys that
            are not in `data` are forecasts, which are reported but not fitted. An exception, or a value that is not
            finite where there are data, is a failed run. None if you will use `Run.ask` and `Run.tell`.
        prior: A SciPy distribution, a random field, `Draws` or a prior such as `Ordered`, or a dict of them.
        data: An array or a dict of arrays, real or complex. NaN means not observed. A DataFrame counts as a dict of
            its columns. The labels of pandas and xarray objects are matched with those of the noise and the outputs.
        noise_sd: The noise's standard deviation: a number, an array, or a dict of those with the keys of `data`.
            A distribution in place of a number is the prior of an unknown level, reported as "noise_sd" or "<key>_sd".
        noise_cov: In place of `noise_sd`: variances, a covariance matrix, `BlockDiagonal`, `LowRank`, or a dict.
        noise: In place of either: any `Noise`, such as `Noise.poisson()`. For dict data it may be a dict, in which
            plain sds and priors on them may stand beside a `Noise`.
        censored: Marks data that are only limits: -1 where the measurement lies somewhere below the value in `data`,
            1 where above, and otherwise 0. Data may also be written as text, like "<0.5" and ">1500".
        vectorized: Whether `forward` takes a whole batch, with a leading axis of members on every array.
            It then marks failed members with NaN, and an exception from it stops the study.
        stochastic: Whether the model is random. It is then called as `forward(p, seed)`, with an array of seeds if it
            is vectorised. Its own scatter is estimated from replicates and joins the noise.
        bounds: `(lower, upper)`, hard limits on which a best fit may lie. Each is shaped like the prior, or is one
            number. None, or a name that is left out, means no limit. For a posterior they cut the prior off.
        constraints: A `LinearConstraint` or a list of them, which act in the same way.
        jacobian: The model's derivative, if you have it. It is called like `forward`, for one member, in this process.
            It returns a matrix of data by parameters, or its blocks as `{output: {parameter: array}}`.
        version: Your name for this state of the model and of all that it reads. Stored runs of the same version are
            then trusted without repeating one, and those of another are refused.
    """

    def __init__(
        self,
        forward: Callable[..., Any] | None,
        *,
        prior: Any,
        data: Any,
        noise_sd: Any = None,
        noise_cov: Any = None,
        noise: Any = None,
        censored: Any = None,
        vectorized: bool = False,
        stochastic: bool = False,
        bounds: Any = None,
        constraints: Any = None,
        jacobian: Callable[..., Any] | None = None,
        version: str | None = None,
    ) -> None:
        for name, function in {"forward": forward, "jacobian": jacobian}.items():
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function or None, not a {type(function).__name__}")
        self.forward, self.jacobian = forward, jacobian
        self.version = None if version is None else str(version)
        self.vectorized = bool(vectorized)
        self.stochastic = bool(stochastic)
        self.prior = Prior(prior, bounds)
        self.constraints = flat_constraints([] if constraints is None else constraints, self.prior.layout)
        limited = bounds is not None or len(self.constraints[0])
        self.region = Region(self.prior, self.constraints) if limited else None
        self._noise = {"noise_sd": noise_sd, "noise_cov": noise_cov, "noise": noise}
        self.likelihood = likelihood_for(Observations(data, censored), self._noise)
        if stochastic and not isinstance(self.likelihood, GaussianLikelihood):
            raise InputError(
                "a model with stochastic=True needs Gaussian noise without limits, which its own scatter can join. "
                "Fix the model's seed, or have it return its mean"
            )
        self._refuse_clashing_names()

    @property
    def observations(self) -> Observations:
        return self.likelihood.observations

    def _refuse_clashing_names(self) -> None:
        """A result reports parameters, fields' settings and noise levels side by side."""
        taken = dict.fromkeys(self.prior.entries, "a parameter")
        others = [(name, "an unknown of the noise") for name in self.likelihood.unknowns]
        for key, entry in self.prior.entries.items():
            settings = settings_of(key, entry, np.empty((0, entry.size)))
            others += [(name, f"a setting of the field {entry_name('prior', key)}") for name in settings]
        for name, kind in others:
            if name in taken:
                raise InputError(f"{name!r} is the name of {taken[name]} and of {kind}. Rename one")
            taken[name] = kind

    def with_data(self, data: Any) -> "Problem":
        """The same model, prior and noise, with other data."""
        problem = copy.copy(self)
        problem.likelihood = likelihood_for(Observations(data, like=self.observations.layout), self._noise)
        return problem

    def without_data(self, dropped: Flags) -> "Problem":
        """This problem, had the data that `dropped` marks in `observations.flat` not been measured."""
        problem, observations = copy.copy(self), self.observations.without(dropped)
        emptied = observations.layout.shapes.keys() - dict(observations.blocks()).keys()
        # An unknown level needs data. Without any, every number does as well in its place.
        problem._noise = {
            argument: {key: 1.0 if key in emptied and is_distribution(each) else each for key, each in stated.items()}
            if isinstance(stated, Mapping)
            else stated
            for argument, stated in self._noise.items()
        }
        problem.likelihood = likelihood_for(observations, problem._noise)
        return problem

    def for_outputs(self, layout: Layout) -> "Problem":
        """This problem, once its first runs have shown which outputs there are beside those with data."""
        if (likelihood := self.likelihood.for_outputs(layout)) is self.likelihood:
            return self
        problem = copy.copy(self)
        problem.likelihood = likelihood
        return problem

    def slopes(self, scores: Floats) -> Floats:
        """From `jacobian`: the change in the residuals of Gaussian noise, as a row for each score."""
        assert self.jacobian is not None
        values = self.prior.values(self.prior.points(scores[None]))
        returned = self.jacobian(values if self.vectorized else member(values, 0))
        matrix = flat_jacobian(returned, self.observations.layout, self.prior.layout)
        chain = self.prior.derivative(scores, self.prior.entries)
        return self.likelihood.covariance.whiten(chain.T @ self.observations.observed(matrix.T))

    def fingerprints(self) -> dict[str, str]:
        """A digest of each part but the model, by the name that a message gives it."""
        parts = {"prior": self.prior.identity(), "stochastic": str(self.stochastic)}
        parts |= self.observations.identity() | {"noise": self.likelihood.identity()}
        if self.region is not None:
            parts["bounds or constraints"] = dict(enumerate([*(self.prior.bounds or ()), *self.constraints]))
        if self.jacobian is not None:
            parts["jacobian"] = "given"
        return {name: fingerprint(part) for name, part in parts.items()}
