"""A whole learning study in one call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.errors import InputError, one_of
from enkal.learning.kappa.estimates import Learner
from enkal.learning.kappa.loss import Loss
from enkal.learning.kappa.offline import Offline
from enkal.learning.kappa.pairs import TrainingSet
from enkal.learning.kappa.result import LearnedRegularization
from enkal.learning.kappa.risk import Risk
from enkal.learning.kappa.runs import Runs
from enkal.learning.kappa.weights import Weights
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.problem import Problem
from enkal.running.defaults import MOST_PROBED
from enkal.store.identity import as_text


def learn_regularization(
    problem: Problem,
    pairs: Any,
    data: Any = None,
    *,
    method: Learner | None = None,
    initial: Any = 1.0,
    bounds: Any = None,
    loss: Callable[[Any, Any], Any] | None = None,
    gradient: str | None = None,
    members: int | None = None,
    max_runs: int | None = None,
    seed: int | None = None,
    workers: Any = 1,
    store: PathLike | None = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
) -> LearnedRegularization:
    """The `regularization` with which `optimize` best recovers known truths from their data (Weissmann 2020, 7.1).

    Args:
        problem: Gives the model, the prior and the noise. Its own data give only their shape.
        pairs: An iterable of (truth, data), shaped like the prior and the data. NaN in data means not observed.
        data: If given, `pairs` holds only the truths, and both have a leading axis of pairs.
        method: `Offline()`, which is the default, or `Online()`.
        initial: Where to start, and so what to learn: a number, a dict of numbers by the prior's names, or a `Penalty`
            with terms of your own. Every positive weight that it states is learned.
        bounds: `(lower, upper)` for the weights, each a number, a dict or None: by default 1e6 times from `initial`.
        loss: `loss(estimate, truth)`, a number. By default it is the sum of squared errors, and if the prior is a
            dict, the errors are in units of their spread under the prior.
        gradient: "implicit" is exact, and needs a linear model or a `jacobian`. "differences" fits again at nearby
            weights. By default it is the first wherever that is possible.
        members: Runs in a round of each fit.
        max_runs: No round is begun that would go past it.

    The other arguments are those of `sample`.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be an ek.Problem, not a {type(problem).__name__}")
    if not isinstance(problem.likelihood, GaussianLikelihood):
        raise InputError("learn_regularization needs Gaussian noise without limits: give noise_sd or noise_cov")
    if isinstance(data, Learner):
        raise InputError(f"give the method by name, as method=ek.{as_text(data)}")
    if not isinstance(method := Offline() if method is None else method, Learner):
        raise InputError(f"method must be ek.Offline() or ek.Online(), not {method!r}")
    if gradient is not None:
        one_of("gradient", gradient, ("implicit", "differences"))
    if not 0 < problem.prior.dimension <= MOST_PROBED:
        raise InputError(
            f"the prior varies in {problem.prior.dimension:,} directions, but learning takes 1 to {MOST_PROBED:,}. "
            "Truncate a random field with modes"
        )
    weights, training = Weights(problem.prior, initial, bounds), TrainingSet(problem, pairs, data)
    identity = {"method": as_text(method), "initial": as_text(initial), "members": members}
    runs = Runs(problem, identity, seed, max_runs, store)
    risk = Risk(problem, weights, Loss(problem.prior, loss), runs, gradient, members)
    with runs.working(progress, workers=workers, timeout=timeout, retries=retries):
        estimate = method.learned(risk, training)
        if not estimate.pairs and len(runs.failures) > runs.runs / 2:
            raise runs.gave_up()
    return LearnedRegularization(
        regularization=weights.regularization(estimate.logs),
        kappa=weights.as_given(np.exp(estimate.logs).tolist()),
        log_sd=weights.as_given(estimate.sds.tolist()),
        on_bound=weights.as_given(estimate.held.tolist()),
        path=weights.as_given(list(np.exp(np.reshape(risk.path, (-1, len(weights.names)))).T)),
        history=risk.history,
        loss=estimate.loss,
        pairs=estimate.pairs,
        linear=risk.shown_linear,
        verdict=risk.judged(estimate.judged(weights, training)),
        runs=runs.runs,
        rounds=runs.rounds,
        failures=runs.failures,
        method=as_text(method),
        seed=runs.seed,
    )
