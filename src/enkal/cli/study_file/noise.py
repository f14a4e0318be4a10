"""The noise of a [data.NAME] table."""

import re
from typing import Any

import numpy as np

from enkal.cli.study_file.priors import distribution
from enkal.cli.study_file.sections import Section, suggestion
from enkal.cli.study_file.table_settings import finite_numbers
from enkal.errors import InputError, positive_number
from enkal.formats.cells import parsed
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices

NOISE_KEYS = ("noise_sd", "noise_sd_by_group")

_RELATIVE = re.compile(r"\s*([^%\s]+)\s*%\s*(?:\+\s*(\S+)\s*)?")


def noise_columns(section: Section) -> list[str]:
    """Those that the noise is read from."""
    stated = [section.content.get("noise_sd"), *section.section("noise_sd_by_group").content.values()]
    return [each for each in stated if isinstance(each, str) and not _relative(each)]


def _relative(text: str) -> tuple[float, float] | None:
    """The share and the floor in a text such as "5% + 0.1"."""
    if found := _RELATIVE.fullmatch(text):
        percent, floor = parsed(found[1]), parsed(found[2] or "0")
        if percent is not None and floor is not None:
            return percent / 100, floor
    return None


def noise_of(section: Section, table: Table, groups: dict[str, Indices], values: Floats) -> dict[str, Any]:
    observed, own = np.isfinite(values), section.section("noise_sd_by_group")
    labels = {label.casefold(): label for label in groups}
    for label in own.content:
        if "group" not in section.content:
            own.refuse("needs group, the column that says which group each row is in")
        if label.casefold() not in labels:
            own.refuse(f"{table.name} has no such group. {suggestion(label, groups)}", label)
    stated = {labels[label.casefold()]: (own, label) for label in own.content}
    sds: dict[str, Any] = {}
    for label, rows in groups.items():
        where, key = stated.get(label, (section, "noise_sd"))
        if not observed[rows].any():
            sds[label] = 1.0  # it has nothing to apply to
        elif key not in where.content:
            example = 'a number, "5%", a column\'s name, or a prior such as { prior = "halfnormal", scale = 1 }'
            where.refuse(f"missing{f' for the group {label!r}' if label else ''}. It must be {example}", key)
        elif isinstance(given := where.get(key, "a number", "text", "a table"), dict):
            sds[label] = distribution(where.section(key))
            if np.size(sds[label].support()[0]) > 1 or sds[label].support()[0] < 0:
                where.refuse("needs the prior of one positive number, such as halfnormal or lognormal", key)
        elif isinstance(given, str) and (relative := _relative(given)):
            sds[label] = np.where(observed, relative[0] * np.abs(values) + relative[1], 1.0)[rows]
            if not (positive := sds[label] > 0).all():
                raise InputError(
                    f"{table.where(rows[positive.argmin()])}: {given!r} of this value is not above zero. "
                    'Add a floor, as in "5% + 0.1"'
                )
        elif isinstance(given, str):
            sds[label] = np.where(observed, finite_numbers(table, given), 1.0)[rows]
            if not (positive := sds[label] > 0).all():
                raise InputError(f"{table.where(rows[positive.argmin()])}: {given!r} must be a number above zero")
        else:
            with where.blamed(key):
                sds[label] = positive_number("it", given)
    return sds
