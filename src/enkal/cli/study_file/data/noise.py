"""The noise of the [data.NAME] tables."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from enkal.cli.study_file.data.covariances import covariance_of
from enkal.cli.study_file.priors import distribution
from enkal.cli.study_file.sections import Section, suggestion
from enkal.cli.study_file.table_settings import finite_numbers
from enkal.errors import InputError, positive_number
from enkal.formats.cells import parsed
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.keys.equality import combined, common_codes
from enkal.formats.source import Column
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices
from enkal.problem.likelihoods.data_distribution import Unfrozen
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.distributions import is_distribution

NOISE_KEYS = ("noise_sd", "noise_sd_by_group", "noise", "noise_cov", "weights", "scale", "offset")

_KINDS = (
    "poisson",
    "negative_binomial",
    "binomial",
    "log_normal",
    "student_t",
    "laplace",
    "gaussian",
    "autocorrelated",
)
_FROM_KEYS = ("times", "series")
_RELATIVE = re.compile(r"\s*([^%\s]+)\s*%\s*(?:\+\s*(\S+)\s*)?")
_EXCLUSIVE = (
    *(("noise", other) for other in ("noise_sd", "noise_sd_by_group", "noise_cov", "weights")),
    *(("noise_cov", other) for other in ("noise_sd", "group", "weights", "scale", "offset")),
)


class Measured(NamedTuple):
    """One table's data, of which those that are NaN are not fitted."""

    table: Table
    values: Floats
    keys: dict[Column, KeyColumn]


def noise_columns(section: Section) -> list[str]:
    """Those that the noise is read from."""
    noise = section.content.get("noise")
    stated = [section.content.get(key) for key in ("noise_sd", "weights", "scale", "offset")]
    stated += section.section("noise_sd_by_group").content.values()
    if isinstance(noise, dict):
        stated += [value for key, value in noise.items() if key not in ("name", *_FROM_KEYS)]
    return [each for each in stated if isinstance(each, str) and not _relative(each)]


def weights_of(section: Section, table: Table, values: Floats) -> Floats | None:
    """As in PEST, a weight multiplies a residual, so it is 1 / sd."""
    if (column := section.get("weights", "text", default=None)) is None:
        return None
    weights = finite_numbers(table, column)
    if (faulty := np.isfinite(values) & ~(weights >= 0)).any():
        raise InputError(f"{table.where(int(faulty.argmax()))}: {column!r} must be a number of zero or more")
    return weights


def noise_of(section: Section, data: Measured, groups: dict[str, Indices], weights: Floats | None) -> dict[str, Any]:
    """For each group: its sds, the prior of its sd, its covariance matrix, or a `Noise`."""
    for one, other in _EXCLUSIVE:
        if one in section.content and other in section.content:
            section.refuse(f"does not go with {one}", other)
    if "noise_cov" in section.content:
        return {"": covariance_of(section, data.keys, len(data.values))}
    sources, noises = _sd_sources(section, data.table, groups), dict[str, Any]()
    for label, rows in groups.items():
        if np.isnan(data.values[rows]).all():
            noises[label] = 1.0  # it has nothing to apply to
            continue
        if "noise" in section.content:
            noise: Any = _named(section, data, rows)
        elif weights is None:
            noise = _sd(*sources[label], data, rows, label)
        else:
            where, key = sources[label]
            sd = _sd(where, key, data, rows, label) if key in where.content else 1.0
            weight = np.where(np.isnan(data.values), 1.0, weights)[rows]
            noise = Noise(_weighted, sd=sd, weight=weight) if is_distribution(sd) else sd / weight
        if changes := {
            key: _setting(section, key, data, rows) for key in ("scale", "offset") if key in section.content
        }:
            noise = (noise if isinstance(noise, Noise) else Noise.gaussian(noise)).adjusted(**changes)
        noises[label] = noise
    return noises


def problem_arguments(section: Section, noises: dict[str, Any], sides: Mapping[str, Any]) -> dict[str, Any]:
    """Those that state the noise and the limits, from each part's."""
    censored = {"censored": dict(sides)} if sides else {}
    matrices = [name for name, noise in noises.items() if isinstance(noise, np.ndarray) and noise.ndim == 2]
    general = [name for name, noise in noises.items() if isinstance(noise, Noise)]
    if not matrices:
        return {"noise" if general else "noise_sd": noises} | censored
    for name in [*general, *sides, *(name for name, noise in noises.items() if is_distribution(noise))][:1]:
        section.refuse(
            f"needs known Gaussian noise without limits in all data, and {name!r} has not", matrices[0], "noise_cov"
        )
    return {"noise_cov": {name: noise if name in matrices else np.square(noise) for name, noise in noises.items()}}


def _weighted(mean: Floats, sd: Floats, weight: Floats) -> Any:
    return Unfrozen(stats.norm, mean, sd / weight)


def _named(section: Section, data: Measured, rows: Indices) -> Noise:
    """One of `Noise`'s short names, whose settings are the table's further keys."""
    stated = section.get("noise", "text", "a table")
    noise = section.under("noise", {"name": stated} if isinstance(stated, str) else stated)
    kind = getattr(Noise, noise.choice("name", _KINDS))
    known = inspect.signature(kind).parameters
    noise.allow("name", *(key for key in known if key != "series"))
    wanted = [key for key, each in known.items() if key in noise.content or each.default is each.empty]
    settings = {key: _setting(noise, key, data, rows) for key in wanted if key not in _FROM_KEYS}
    for key, value in settings.items():
        lowest, highest = value.support() if is_distribution(value) else (np.min(value), np.max(value))
        if key == "correlation" and (lowest < 0 or highest > 1):
            noise.refuse("must lie from 0 to 1", key)
        if lowest < 0:
            noise.refuse("cannot be negative. As a prior, use one such as halfnormal or lognormal", key)
    if kind is Noise.gaussian and not settings:
        noise.refuse("needs sd, share or both")
    return kind(**settings, **(_in_time(noise, data, rows) if "times" in known else {}))


def _in_time(noise: Section, data: Measured, rows: Indices) -> dict[str, Any]:
    """One key is the time, and the others tell the series apart. Without keys, the rows are equal steps."""
    if not data.keys and "times" not in noise.content:
        return {}
    ordered = [key for key, column in data.keys.items() if column.kind != "names"]
    dated = [key for key in ordered if data.keys[key].kind != "numbers"]
    likely = dated or ordered
    time = noise.get("times", "text", "a whole number", default=likely[0] if len(likely) == 1 else None)
    if time not in ordered:
        noise.refuse(f"must name the key that is the time. Those with numbers or dates are {ordered}", "times")
    others = [column for key, column in data.keys.items() if key != time]
    series = combined(common_codes([others]), len(data.values))
    return {"times": data.keys[time].values[data.keys[time].codes[rows]], "series": series[rows]}


def _setting(section: Section, key: str, data: Measured, rows: Indices) -> Any:
    """A number, a percentage, a column's values for these rows, or a prior."""
    given = section.get(key, "a number", "text", "a table")
    if isinstance(given, dict):
        if np.size((prior := distribution(section.section(key))).support()[0]) > 1:
            section.refuse("needs the prior of one number", key)
        return prior
    if not isinstance(given, str):
        return given if np.isfinite(given) else section.refuse("must be finite", key)
    if relative := _relative(given):
        if key != "share" or relative[1]:
            section.refuse('cannot be a percentage. For one of the output, use share = "5%" with a gaussian noise', key)
        return relative[0]
    column, observed = finite_numbers(data.table, given)[rows], np.isfinite(data.values[rows])
    if (lacking := observed & np.isnan(column)).any():
        raise InputError(f"{data.table.where(rows[lacking.argmax()])}: there is a value, but {given!r} has none")
    return np.where(observed, column, column[observed][0])


def _sd_sources(section: Section, table: Table, groups: dict[str, Indices]) -> dict[str, tuple[Section, str]]:
    """The table and the key that state each group's sd."""
    own, labels = section.section("noise_sd_by_group"), {label.casefold(): label for label in groups}
    for label in own.content:
        if "group" not in section.content:
            own.refuse("needs group, the column that says which group each row is in")
        if label.casefold() not in labels:
            own.refuse(f"{table.name} has no such group. {suggestion(label, groups)}", label)
    stated = {labels[label.casefold()]: (own, label) for label in own.content}
    return {label: stated.get(label, (section, "noise_sd")) for label in groups}


def _sd(section: Section, key: str, data: Measured, rows: Indices, group: str) -> Any:
    if key not in section.content:
        example = 'a number, "5%", a column\'s name, or a prior such as { prior = "halfnormal", scale = 1 }'
        which = f" for the group {group!r}" if group else ""
        section.refuse(f"missing{which}. It must be {example}. Noise that is not Gaussian goes under noise", key)
    given = section.get(key, "a number", "text", "a table")
    if isinstance(given, dict):
        prior = distribution(section.section(key))
        if np.size(prior.support()[0]) > 1 or prior.support()[0] < 0:
            section.refuse("needs the prior of one positive number, such as halfnormal or lognormal", key)
        return prior
    if not isinstance(given, str):
        with section.blamed(key):
            return positive_number("it", given)
    if relative := _relative(given):
        sds: Any = relative[0] * np.abs(data.values) + relative[1]
        fault = f'{given!r} of this value is not above zero. Add a floor, as in "5% + 0.1"'
    else:
        sds, fault = finite_numbers(data.table, given), f"{given!r} must be a number above zero"
    sds = np.where(np.isnan(data.values), 1.0, sds)[rows]
    if not (positive := sds > 0).all():
        raise InputError(f"{data.table.where(rows[positive.argmin()])}: {fault}")
    return sds


def _relative(text: str) -> tuple[float, float] | None:
    """The share and the floor in a text such as "5% + 0.1"."""
    if found := _RELATIVE.fullmatch(text):
        percent, floor = parsed(found[1]), parsed(found[2] or "0")
        if percent is not None and floor is not None:
            return percent / 100, floor
    return None
