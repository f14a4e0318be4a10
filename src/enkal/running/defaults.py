"""The method and the settings of a study, checked, with defaults filled in."""

from typing import Any

from enkal.core.localized import KalmanMethod, outnumbered, parameter_count
from enkal.core.method import Goal, Method, Study
from enkal.errors import InputError
from enkal.linalg.storage.sizes import MOST_MEMBERS, checked_size
from enkal.optimizers.default import GaussNewton
from enkal.optimizers.eki.method import EKI
from enkal.optimizers.eki.tempered import obstacle_to_localization
from enkal.optimizers.regularization.rules import as_setting
from enkal.problem.layout import entry_name
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.problem import Problem
from enkal.problem.truncation import with_truncated_prior
from enkal.samplers.emulated.method import MOST_PARAMETERS, Emulated, is_small
from enkal.samplers.kalman.esmda import ESMDA
from enkal.samplers.large.method import LargeEmulated
from enkal.samplers.large.reach import is_within_reach

MOST_PROBED = 5_000
"""The default optimiser measures a slope in every parameter, with a run for each, up to this many."""

_SURELY_IN_MEMORY = 1000
"""Parameters of each member. An ensemble of many more may be kept in files."""


def default_method(goal: Goal | None, study: Study | None = None) -> Method[Any]:
    """The method for users who name none. With no goal it samples.

    Without a study it is the one for problems of ordinary size, by whose name a store knows every default.
    """
    if study and goal != "best fit" and not (is_small(study.problem) or study.problem.stochastic):
        return _large_sampler(study.problem)
    if study is None or goal != "best fit" or not outnumbered(study):
        return GaussNewton() if goal == "best fit" else Emulated()
    problem = study.problem
    can_probe = problem.jacobian or (not problem.prior.members and parameter_count(problem) <= MOST_PROBED)
    return GaussNewton() if can_probe or obstacle_to_localization(study) else EKI(localization="auto")


def _large_sampler(problem: Problem) -> Method[Any]:
    """A few parameters that come as `Draws` may have any joint shape, which ES-MDA keeps and a Gaussian would not."""
    few_draws = problem.prior.members and parameter_count(problem) <= MOST_PARAMETERS
    return LargeEmulated() if not few_draws and is_within_reach(problem) else ESMDA()


def planned(method: Method[Any], study: Study) -> tuple[Method[Any], Study]:
    """The method that will run, and the study in the coordinates that it moves in."""
    if method == default_method(method.goal):
        method = default_method(method.goal, study)
        study_for(study.problem, method, study.members, None)
    return method, method.prepared(study) if isinstance(method, KalmanMethod | LargeEmulated) else study


def method_for(goal: Goal | None, method: Any) -> Method[Any]:
    """`method`, or the default one for `goal`. With no goal, any method will do and the default samples."""
    if method is None:
        return default_method(goal)
    if not isinstance(method, Method):
        hint = f"; call it, as in ek.{method.__name__}()" if isinstance(method, type) else f", not {method!r}"
        raise InputError(f"method must be an object such as ek.ESMDA() or ek.EKI(){hint}")
    name = type(method).__name__
    if goal == "posterior" != method.goal:
        raise InputError(f"method {name} is an optimiser, and its spread is not a posterior. Use it with ek.optimize")
    if goal == "best fit" != method.goal:
        raise InputError(f"method {name} is a sampler: it finds no best fit and takes no regularization. Use ek.sample")
    return method


def study_for(problem: Problem, method: Method[Any], members: int | None, regularization: Any) -> Study:
    name = type(method).__name__
    if problem.likelihood.unknown_sds and not method.takes_unknown_noise:
        raise InputError(f"{name} cannot infer an unknown noise_sd. Give it as a number, or use the default method")
    if isinstance(problem.likelihood, NoiseLikelihood) and not method.takes_any_noise:
        if not problem.likelihood.is_least_squares:
            raise InputError(
                f"{name} takes a Noise only if it has no unknowns and each datum depends on its own output alone. "
                "Give its settings as numbers, or use the default method"
            )
        if problem.jacobian is not None:
            raise InputError(f"{name} cannot use a jacobian unless the noise is Gaussian. Leave it out")
    if problem.stochastic and not method.takes_stochastic_models:
        raise InputError(f"{name} cannot calibrate a model with stochastic=True. Use the default method")
    problem = _within_limits(problem, method)
    drawn = problem.prior.members
    if members is None:
        is_replaced = method == Emulated() and not is_small(problem)
        members = drawn or (_large_sampler(problem) if is_replaced else method).default_members(problem)
    held = problem.observations.layout.size + min(problem.prior.size, _SURELY_IN_MEMORY)
    members = checked_size("members", members, 2, MOST_MEMBERS, held)
    if drawn and members != drawn:
        raise InputError(f"members is {members}, but the prior's Draws set it to {drawn}. Leave members out")
    weight = 1.0 if regularization is None else as_setting(regularization)
    return Study(problem, members, weight)


def _within_limits(problem: Problem, method: Method[Any]) -> Problem:
    """The problem in a form whose bounds, constraints and whole numbers the method keeps to."""
    name, prior = type(method).__name__, problem.prior
    if method.goal == "best fit":
        if problem.region is not None and not method.takes_bounds:
            raise InputError(f"{name} does not keep to bounds or constraints. Use the default method or ek.EKI()")
        if prior.discrete:
            raise InputError(
                f"{entry_name('prior', next(iter(prior.discrete)))} is discrete, so it has no slope for a best fit to "
                "follow. Use ek.sample, or fit once for each of its values"
            )
        return problem
    if problem.region is not None and prior.members:
        raise InputError("a sampler cannot keep Draws to bounds or constraints. Give ek.Draws(array, bounds=...)")
    problem = with_truncated_prior(problem)
    if problem.region is None:
        return problem
    if not method.takes_bounds:
        raise InputError(
            f"{name} keeps to bounds on independent parameters only, and to no constraints. Use the default method "
            "or ek.SMC(), or state the limits in the prior, as with ek.Ordered or stats.dirichlet"
        )
    problem.region.require_volume()
    return problem
