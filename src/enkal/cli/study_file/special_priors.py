"""Priors that are no plain family of continuous values, and constraints between parameters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from enkal.cli.study_file.sections import Section, gathered
from enkal.problem.constraints import LinearConstraint
from enkal.problem.priors.angle import Angle
from enkal.problem.priors.discrete import Categorical

_MOST_VALUES = 10_000


def _size(section: Section) -> int | None:
    if (size := section.get("size", "a whole number", default=None)) is not None and not 0 < size <= _MOST_VALUES:
        section.refuse(f"must be from 1 to {_MOST_VALUES:,}", "size")
    return size


def _positive(section: Section, key: str, kind: str = "a number") -> Any:
    if not np.all(np.isfinite(value := section.get(key, kind)) & np.greater(value, 0)):
        section.refuse("must be finite and above zero", key)
    return value


def _fractions(section: Section) -> Any:
    section.allow("prior", "size", "concentrations")
    size = _size(section)
    given = "concentrations" in section.content
    concentrations = _positive(section, "concentrations", "a list of numbers") if given else [1] * (size or 0)
    if len(concentrations) < 2 or size not in (None, len(concentrations)):
        section.refuse("needs two or more fractions: give their size, or concentrations with one number for each")
    return stats.dirichlet(concentrations)


def _angle(section: Section) -> Angle:
    section.allow("prior", "size", "period", "start", "mean", "sd")
    period, start, size = _positive(section, "period"), section.get("start", "a number", default=0), _size(section)
    if not section.content.keys() & {"mean", "sd"}:
        return Angle(None, period, start, size)
    return Angle(
        stats.norm(np.full(size or (), section.get("mean", "a number")), _positive(section, "sd")), period, start
    )


def _integer(section: Section) -> Any:
    section.allow("prior", "size", "lower", "upper")
    lower, upper = (section.get(key, "a whole number") for key in ("lower", "upper"))
    if upper <= lower:
        section.refuse("must be above lower", "upper")
    return stats.randint(np.full(_size(section) or (), lower), upper + 1)


def _poisson(section: Section) -> Any:
    return stats.poisson(np.full(_size(section.allow("prior", "size", "mean")) or (), _positive(section, "mean")))


def _categorical(section: Section) -> Categorical:
    values = section.allow("prior", "values", "probabilities").get("values", "a list of numbers", "a list of texts")
    return Categorical(values, section.get("probabilities", "a list of numbers", default=None))


SPECIAL: dict[str, Callable[[Section], Any]] = {
    "dirichlet": _fractions,
    "angle": _angle,
    "integer": _integer,
    "poisson": _poisson,
    "categorical": _categorical,
}


def constraints(root: Section) -> list[LinearConstraint]:
    """Each is a table of its own, such as [constraints.total]."""
    section = root.section("constraints")
    return gathered(*(partial(_constraint, section, name) for name in section.content))


def _constraint(section: Section, name: str) -> LinearConstraint:
    table = section.section(name).allow("coefficients", "lower", "upper")
    weights = table.section("coefficients", required=True)
    coefficients = {key: weights.get(key, "a number", "a list of numbers") for key in weights.content}
    lower, upper = table.get("lower", "a number", default=-math.inf), table.get("upper", "a number", default=math.inf)
    return LinearConstraint(coefficients, lower, upper)
