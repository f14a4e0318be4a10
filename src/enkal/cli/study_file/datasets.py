"""The [data.NAME] tables: observations, what identifies each, and their noise."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from enkal.cli.study_file.priors import distribution
from enkal.cli.study_file.sections import Section, gathered, suggestion
from enkal.errors import InputError, positive_number
from enkal.formats.cells import TableFormat, key_text, parsed
from enkal.formats.tables import Column, Table
from enkal.linalg.backend import Floats, Indices, host_floats

FORMAT_KEYS = {
    "separator": ("text",),
    "decimal": ("text",),
    "skip": ("a whole number",),
    "no_data": ("a number", "text", "a list"),
    "encoding": ("text",),
}
_TOTAL = re.compile(r"((grand |sub-? ?)?totals?|sum|mean|average|avg):?", re.I)
_RELATIVE = re.compile(r"\s*([^%\s]+)\s*%\s*(?:\+\s*(\S+)\s*)?")


@dataclass(frozen=True, eq=False)
class Dataset:
    """One column of a data file. The model gives it as one array, and the problem holds each of its `parts` apart."""

    name: str
    column: Column
    values: Floats
    keys: dict[Column, list[float | str]]
    parts: dict[str, Indices]

    def labels(self) -> list[str]:
        return keyed_labels(self.name, self.keys) or [f"{self.name}[{row}]" for row in range(len(self.values))]

    def split(self, outputs: Any) -> dict[str, Any]:
        if self.name in self.parts:
            return {self.name: outputs}
        array = host_floats(f"the output {self.name!r}", outputs)
        if array.shape[-1:] != self.values.shape:
            raise InputError(f"the output {self.name!r} has shape {array.shape}, but there are {len(self.values)} data")
        return {part: array[..., rows] for part, rows in self.parts.items()}

    def joined(self, parts: Mapping[str, Any]) -> Floats:
        """The inverse of `split`."""
        whole = np.concatenate([parts[part] for part in self.parts], axis=-1)
        return whole[..., np.argsort(np.concatenate(list(self.parts.values())))]


def keyed_labels(name: str, keys: Mapping[Column, Sequence[float | str]]) -> list[str]:
    """A name for each row, by its keys. Replicates are numbered."""
    labels, seen = [], Counter[str]()
    for row in zip(*keys.values(), strict=True):
        text = " ".join(f"{key}={key_text(value)}" for key, value in zip(keys, row, strict=True))
        seen[text.casefold()] += 1
        labels.append(f"{name}[{text}{f' #{seen[text.casefold()]}' * (seen[text.casefold()] > 1)}]")
    return labels


def labels_of(keys: Mapping[str, Mapping[Column, Sequence[float | str]]]) -> dict[str, str]:
    """For the values of several arrays, the keyed label that stands for each `name[index]`."""
    return {f"{name}[{at}]": label for name in keys for at, label in enumerate(keyed_labels(name, keys[name]))}


def split(datasets: list[Dataset], outputs: Mapping[str, Any]) -> dict[str, Any]:
    """A model's outputs, by the names under which the problem holds the data."""
    parts = dict(outputs)
    for dataset in datasets:
        if dataset.name in outputs:
            parts |= dataset.split(parts.pop(dataset.name))
    return parts


def datasets(section: Section) -> tuple[list[Dataset], dict[str, Any]]:
    """The data, and the noise of each of their parts."""
    found: list[Dataset] = []
    noise: dict[str, Any] = {}
    for name, content in section.content.items():
        if not isinstance(content, dict) or not name.strip():
            section.refuse("each set of data needs a table with a name of its own, such as [data.level]", name)
    for dataset, sds in gathered(*(partial(_dataset, name, section.section(name)) for name in section.content)):
        name = dataset.name
        if clash := sds.keys() & (noise.keys() | section.content.keys() - {name}):
            section.refuse(f"the name {min(clash)!r} stands for two sets of data. Rename one", name)
        found.append(dataset)
        noise |= sds
    return found, noise


def table_format(section: Section) -> dict[str, Any]:
    return {key: section.get(key, *kinds) for key, kinds in FORMAT_KEYS.items() if key in section.content}


def column_at(section: Section, key: str, default: Any) -> Any:
    return _checked(section, key, section.get(key, "text", "a whole number", default=default))


def columns_at(section: Section, key: str, default: list[Column]) -> list[Column]:
    given = section.get(key, "a list", "text", default=default)
    return [_checked(section, key, column) for column in ([given] if isinstance(given, str) else given)]


def _checked(section: Section, key: str, column: Any) -> Any:
    if not (column is None or (isinstance(column, str) and column.strip()) or (type(column) is int and column > 0)):
        section.refuse(f"a column is a name, or a position that counts from 1; {column!r} is neither", key)
    return column


def _dataset(name: str, section: Section) -> tuple[Dataset, dict[str, Any]]:
    section.allow("file", "column", "keys", "group", "noise_sd", "noise_sd_by_group", *FORMAT_KEYS)
    file = section.get("file", "text")
    column, group = column_at(section, "column", name), column_at(section, "group", None)
    key_columns = columns_at(section, "keys", [])
    noise = section.content.get("noise_sd")
    wanted: list[Any] = [column, *key_columns, *[group] * bool(group), *[noise] * _is_column(noise)]
    with section.blamed():
        table = Table(section.existing("file", file), file, TableFormat(**table_format(section)), wanted)
        values = _numbers(table, column)
        observed = np.isfinite(values)
        if not observed.any():
            raise InputError(f"{file} has no number in the column {column!r}")
        _refuse_totals(table, values, key_columns)
        keys = {key: _keys(table, key, observed) for key in key_columns}
        groups: dict[str, list[int]] = {}
        spelling: dict[str, str] = {}
        for row, text in enumerate(map(key_text, _keys(table, group, observed)) if group else [""] * len(values)):
            groups.setdefault(spelling.setdefault(text.casefold(), text), []).append(row)
        parts = {label: np.array(rows) for label, rows in groups.items()}
        sds = _noise(section, table, parts, values)
    named = {f"{name}_{label}" if group else name: label for label in parts}
    dataset = Dataset(name, column, values, keys, {part: parts[label] for part, label in named.items()})
    return dataset, {part: sds[label] for part, label in named.items()}


def _numbers(table: Table, column: Column) -> Floats:
    index = table.index(column)
    values = np.array([table.number(row, index, missing_allowed=True) for row in range(len(table.rows))])
    if np.isinf(values).any():
        raise InputError(f"{table.where(int(np.isinf(values).argmax()))}: a value is infinite")
    return values


def _keys(table: Table, column: Column, observed: Any) -> list[float | str]:
    index = table.index(column)
    keys = [table.key(row, index) for row in range(len(table.rows))]
    if (row := next((row for row, key in enumerate(keys) if key == "" and observed[row]), None)) is not None:
        hint = ". If it is a total, delete it" * (not observed[row + 1 :].any())
        raise InputError(f"{table.where(row)}: there is a value, but its column {column!r} is empty{hint}")
    return keys


def _refuse_totals(table: Table, values: Floats, key_columns: list[Column]) -> None:
    """A row that is called a total, and either has the value of one or stands in a key column of numbers."""
    keys = [table.index(column) for column in key_columns]
    for row in np.flatnonzero(np.isfinite(values))[1:].tolist():
        for at, cell in enumerate(table.rows[row]):
            if _TOTAL.fullmatch(cell):
                above = values[:row][np.isfinite(values[:row])]
                among_numbers = at in keys and table.parsed(table.cell(0, at)) is not None
                unique = all(cell not in other for other in table.rows[:row])
                if among_numbers or (unique and np.isclose(values[row], [above.sum(), above.mean()], 0.01, 0).any()):
                    raise InputError(
                        f"{table.where(row)}: the row {cell!r} sums up others, and is no measurement. "
                        "Delete it, or put # and a blank before it"
                    )


def _is_column(noise: Any) -> bool:
    return isinstance(noise, str) and not _relative(noise)


def _relative(text: str) -> tuple[float, float] | None:
    """The share and the floor in a text such as "5% + 0.1"."""
    if found := _RELATIVE.fullmatch(text):
        percent, floor = parsed(found[1]), parsed(found[2] or "0")
        if percent is not None and floor is not None:
            return percent / 100, floor
    return None


def _noise(section: Section, table: Table, groups: dict[str, Indices], values: Floats) -> dict[str, Any]:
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
            where.refuse(f"missing{f' for the group {label!r}' * bool(label)}. It must be {example}", key)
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
            sds[label] = np.where(observed, _numbers(table, given), 1.0)[rows]
            if not (positive := sds[label] > 0).all():
                raise InputError(f"{table.where(rows[positive.argmin()])}: {given!r} must be a number above zero")
        else:
            with where.blamed(key):
                sds[label] = positive_number("it", given)
    return sds
