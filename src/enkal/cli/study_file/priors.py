"""Priors in plain words."""

import copy
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import stats

from enkal.cli.study_file.arrays import columns_of, stored_array
from enkal.cli.study_file.fields import field
from enkal.cli.study_file.sections import REQUIRED, Section, gathered
from enkal.cli.study_file.special_priors import SPECIAL
from enkal.linalg.noise import checked_correlation
from enkal.problem.fingerprint import fingerprint
from enkal.problem.priors.copula import Block, Copula
from enkal.problem.priors.distributions import distribution_entry
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.joint import Ordered
from enkal.problem.priors.truncated import Truncated

Fixed: TypeAlias = dict[str, Any]
"""Parameters that are held at a value."""

_MOST_VALUES = 10_000_000


def _normal(mean: Any, sd: Any, lower: Any = -math.inf, upper: Any = math.inf) -> Any:
    if np.isinf(lower).all() and np.isinf(upper).all():
        return stats.norm(mean, sd)
    return stats.truncnorm((lower - mean) / sd, (upper - mean) / sd, mean, sd)


def _lognormal(median: Any, log_sd: Any, lower: Any = -math.inf, upper: Any = math.inf) -> Any:
    whole = stats.lognorm(log_sd, scale=median)
    return whole if np.isinf(lower).all() and np.isinf(upper).all() else Truncated(whole, lower, upper)


FAMILIES: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "lognormal": _lognormal,
    "uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "loguniform": lambda lower, upper: stats.loguniform(lower, upper),
    "triangular": lambda lower, mode, upper: stats.triang((mode - lower) / (upper - lower), lower, upper - lower),
    "halfnormal": lambda scale: stats.halfnorm(scale=scale),
    "halfcauchy": lambda scale: stats.halfcauchy(scale=scale),
    "exponential": lambda mean: stats.expon(scale=mean),
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "beta": lambda a, b, lower=0.0, upper=1.0: stats.beta(a, b, lower, upper - lower),
    "student": lambda df, location, scale: stats.t(df, location, scale),
}
_ANY_SETTING = {key for family in FAMILIES.values() for key in inspect.signature(family).parameters}
_POSITIVE = {"sd", "median", "log_sd", "scale", "shape", "a", "b", "df"}
_SPREADS = {"normal": "sd", "lognormal": "log_sd"}
_ALSO_POSITIVE = {"loguniform": "lower", "exponential": "mean"}


def parameters(section: Section) -> tuple[dict[str, Any], Any]:
    """The prior and the bounds that [parameters] states."""
    free = [name for name, value in section.content.items() if not is_fixed(value)]
    if not free:
        section.refuse("all are fixed. Give at least one a prior")
    found = dict(zip(free, gathered(*(partial(parameter, section, name) for name in free)), strict=True))
    lower, upper = ({name: bounds[side] for name, (_, bounds) in found.items() if bounds} for side in (0, 1))
    return {name: prior for name, (prior, _) in found.items()}, (lower, upper) if lower else None


def fixed(root: Section) -> Fixed:
    return {name: value for name, value in root.section("parameters").content.items() if is_fixed(value)}


def fixed_digests(values: Fixed) -> dict[str, str]:
    return {f"value of {name}": fingerprint(value) for name, value in values.items()}


def is_fixed(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def parameter(section: Section, name: str, size: int | None = None) -> tuple[Any, list[float] | None]:
    """Its prior and its bounds. `size` is the number of its values, if that is known and its table need not say."""
    if not isinstance(section.content[name], dict):
        example = '{ prior = "uniform", lower = 0, upper = 1 }'
        section.refuse(f"must be a prior, such as {example}, or one number at which it is held fixed", name)
    entry = section.section(name)
    if not name.strip():
        entry.refuse("a parameter needs a name")
    kind = entry.choice("prior", [*FAMILIES, *SPECIAL, "draws", "field"])
    if kind == "draws":
        return _draws(entry), None
    if kind == "field":
        return field(entry, distribution), None
    if size:
        entry = section.under(name, {"size": size} | entry.content)
    if kind in SPECIAL or entry.get("ordered", "true or false", default=False):
        with entry.blamed():
            return SPECIAL.get(kind, _ordered)(entry), None
    prior = _correlated(entry) if "covariance" in entry.content else distribution(entry, "size", "bounds", "ordered")
    bounds = entry.get("bounds", "a list of numbers", default=None)
    if bounds is not None and (len(bounds) != 2 or not bounds[0] < bounds[1]):
        entry.refuse("must be [lower, upper], the lower one first; inf and -inf mean no limit", "bounds")
    return prior, bounds


def distribution(section: Section, *other_keys: str) -> Any:
    family = section.choice("prior", FAMILIES)
    settings = inspect.signature(FAMILIES[family]).parameters
    # A near miss such as mean for median is another quantity, so no mere renaming is suggested.
    for key in sorted((section.content.keys() - settings.keys()) & _ANY_SETTING)[:1]:
        meaning = ". log_sd is the sd of the natural logarithm" if family == "lognormal" else ""
        needed = ", ".join(name for name, setting in settings.items() if setting.default is setting.empty)
        section.refuse(f"a {family} prior is stated by {needed}, and not by its {key}{meaning}", key)
    section.allow("prior", *settings, *other_keys)
    given = {}
    for key, setting in settings.items():
        default = REQUIRED if setting.default is setting.empty else setting.default
        given[key] = np.array(section.get(key, "a number", "a list of numbers", default=default), float)
        if (key in _POSITIVE or key == _ALSO_POSITIVE.get(family)) and not (given[key] > 0).all():
            section.refuse("must be above zero", key)
    sizes = {array.shape for array in given.values() if array.ndim}
    if (size := section.get("size", "a whole number", default=None)) is not None:
        if not 0 < size <= _MOST_VALUES:
            section.refuse(f"must be from 1 to {_MOST_VALUES:,}", "size")
        sizes.add((size,))
    if len(sizes) > 1:
        section.refuse("its lists, and its size, must all have one length")
    given = {key: np.broadcast_to(array, next(iter(sizes), ())) for key, array in given.items()}
    if "lower" in given and not (given["lower"] < given["upper"]).all():
        section.refuse("must be above lower", "upper")
    if "mode" in given and not ((given["lower"] <= given["mode"]) & (given["mode"] <= given["upper"])).all():
        section.refuse("must lie from lower to upper", "mode")
    with section.blamed(), np.errstate(all="ignore"):
        distribution_entry("this prior", made := FAMILIES[family](**given))
    return made


def _ordered(section: Section) -> Ordered:
    size = section.get("size", "a whole number")
    if not 2 <= size <= _MOST_VALUES:
        section.refuse(f"must be from 2 to {_MOST_VALUES:,}", "size")
    each = copy.copy(section)
    each.content = {key: value for key, value in section.content.items() if key != "size"}
    return Ordered(distribution(each, "ordered"), size)


def _draws(section: Section) -> Draws:
    array = stored_array(section.allow("prior", "file", "coords", "lower", "upper"), "file", "realisation")
    coords = columns_of(section, "coords", ["x"], ["y", "z"]) if "coords" in section.content else None
    bounds = [section.get(key, "a number", default=None) for key in ("lower", "upper")]
    with section.blamed():
        return Draws(array, coords, None if bounds == [None, None] else bounds)


def _correlated(section: Section) -> Copula:
    """A covariance file takes the place of the sd. For a lognormal prior it is that of the natural logarithms."""
    spread = _SPREADS.get(section.choice("prior", FAMILIES)) or section.refuse(
        "is for a normal or lognormal prior", "covariance"
    )
    if spread in section.content:
        section.refuse("cannot go with covariance, whose diagonal gives it", spread)
    matrix, name = np.array(stored_array(section, "covariance", "value"), float), section.content["covariance"]
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not (np.diagonal(matrix) > 0).all():
        section.refuse(f"must be square, with variances above zero; {name} has the shape {matrix.shape}", "covariance")
    sd = np.sqrt(np.diagonal(matrix))
    independent = copy.copy(section)
    independent.content = section.content | {spread: sd.tolist()}
    with section.blamed("covariance"):
        marginals = distribution_entry("this prior", distribution(independent, "covariance", "size", "bounds"))
        made = Copula(name, marginals, [Block(np.arange(len(sd)), checked_correlation(name, matrix, sd))])
        made.values(np.zeros(len(sd)))  # which refuses a matrix that is not positive
    return made
