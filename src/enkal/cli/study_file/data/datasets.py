"""The [data.NAME] tables: observations, and what identifies each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from enkal.cli.study_file.data.noise import NOISE_KEYS, Measured, noise_columns, noise_of, problem_arguments, weights_of
from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.table_settings import FORMAT_KEYS, column_at, columns_at, finite, table_format
from enkal.errors import InputError
from enkal.formats.cells import MISSING
from enkal.formats.keys.columns import Key, KeyColumn, key_text
from enkal.formats.keys.equality import common_codes, told_apart
from enkal.formats.registry import read_table
from enkal.formats.source import Column, Source, TableFormat
from enkal.formats.tables.summaries import refuse_summaries
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices, host_floats
from enkal.problem.labels import Axes, Axis, Labelled, axes_of
from enkal.problem.layout import Layout
from enkal.problem.outputs import split_outputs

_USUAL_NO_DATA = (
    *(-99, -99.9, -99.99, -999, -999.9, -999.99, -999.25, -9999, -9999.9, -99999, -32768),
    *(999.9, 9999, 9999.9, 99999, 1e20, 1e30, -1e30),
)
_FAR_OUTSIDE = 5
"""Times the range of the other data. One of the usual marks that lies so far from them is hardly a measurement."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """One column of a data file. The model gives it as one array, and the problem holds each of its `parts` apart."""

    name: str
    column: Column
    values: Floats
    key_columns: dict[Column, KeyColumn]
    parts: dict[str, Indices]
    sides: Floats | None = field(default=None, kw_only=True)
    """If any value is only a limit: -1 where the measurement lies below it, 1 where above, and otherwise 0."""

    @cached_property
    def keys(self) -> dict[Column, list[Key]]:
        return {name: column.labels() for name, column in self.key_columns.items()}

    def data(self) -> dict[str, Any]:
        """Each part's values with their keys, as a `Problem` takes them."""
        if not self.key_columns:
            return {part: self.values[rows] for part, rows in self.parts.items()}
        if self.name in self.parts:
            return {self.name: Labelled(self.values, self._axes)}
        return {part: Labelled(self.values[rows], (self._axes[0][rows],)) for part, rows in self.parts.items()}

    @cached_property
    def _axes(self) -> Axes:
        keys = {str(name): column.as_array() for name, column in self.key_columns.items()}
        zoned = [str(name) for name, column in self.key_columns.items() if column.kind == "dates with a time zone"]
        return (replace(Axis.of(keys), zoned=zoned),) if keys else ()

    def labels(self) -> list[str]:
        return keyed_labels(self.name, self.keys) or [f"{self.name}[{row}]" for row in range(len(self.values))]

    def split(self, outputs: Any) -> dict[str, Any]:
        if self.name in self.parts:
            return {self.name: outputs}
        if axes_of(outputs):  # a pandas or xarray object, whose rows are matched by their labels
            layout = Layout({self.name: self.values.shape}, "output", {self.name: self._axes})
            members = len(outputs) if np.ndim(outputs) > 1 else None
            matched = split_outputs({self.name: outputs}, members, layout)[0]
            outputs = matched if members else matched[0]
        array = host_floats(f"the output {self.name!r}", outputs)
        if array.shape[-1:] != self.values.shape:
            raise InputError(f"the output {self.name!r} has shape {array.shape}, but there are {len(self.values)} data")
        return {part: array[..., rows] for part, rows in self.parts.items()}

    def joined(self, parts: Mapping[str, Any]) -> Floats:
        """The inverse of `split`."""
        whole = np.concatenate([parts[part] for part in self.parts], axis=-1)
        return whole[..., np.argsort(np.concatenate(list(self.parts.values())))]


def keyed_labels(name: str, keys: Mapping[Column, Sequence[Key]]) -> list[str]:
    """A name for each row, by its keys. Replicates are numbered."""
    labels, seen = [], Counter[str]()
    for row in zip(*keys.values(), strict=True):
        text = " ".join(f"{key}={key_text(value)}" for key, value in zip(keys, row, strict=True))
        seen[text.casefold()] += 1
        count = seen[text.casefold()]
        labels.append(f"{name}[{text} #{count}]" if count > 1 else f"{name}[{text}]")
    return labels


def labels_of(keys: Mapping[str, Mapping[Column, Sequence[Key]]]) -> dict[str, str]:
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
    """The data, and the arguments of `Problem` that state their noise and their limits."""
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
    sides = {part: each.sides[rows] for each in found if each.sides is not None for part, rows in each.parts.items()}
    return found, problem_arguments(section, noise, sides)


def _dataset(name: str, section: Section) -> tuple[Dataset, dict[str, Any]]:
    section.allow("file", "column", "keys", "group", "summary_rows", *NOISE_KEYS, *FORMAT_KEYS)
    file = section.get("file", "text")
    column, group = column_at(section, "column", name), column_at(section, "group", None)
    names = columns_at(section, "keys", [])
    with section.blamed():
        form, path = TableFormat(**table_format(section)), section.existing("file", file)
        labelling = [*names, group] if group else names
        table = read_table(Source(path, file, form, [column, *noise_columns(section)], labelling, by_hand=True))
        values, sides = table.numbers_and_limits(table.index(column))
        if (weights := weights_of(section, table, values)) is not None:
            values[weights == 0] = np.nan
        _check_measurements(section, table, column, finite(table, values))
        keys = dict(zip(names, told_apart([_keys(table, key, values) for key in names]), strict=True))
        parts = _groups(_keys(table, group, values)) if group else {"": np.arange(len(values))}
        sds = noise_of(section, Measured(table, values, keys), parts, weights)
    named = {f"{name}_{label}" if group else name: label for label in parts}
    rows = {part: parts[label] for part, label in named.items()}
    sides[np.isnan(values)] = 0
    dataset = Dataset(name, column, values, keys, rows, sides=sides if sides.any() else None)
    return dataset, {part: sds[label] for part, label in named.items()}


def _check_measurements(section: Section, table: Table, column: Column, values: Floats) -> None:
    if not np.isfinite(values).any():
        raise InputError(f"{table.name} has no number in the column {column!r}")
    if section.get("summary_rows", "true or false", default=True):
        refuse_summaries(table, table.index(column), values)
    if "no_data" not in section.content:
        _refuse_undeclared_marks(table, values)


def _refuse_undeclared_marks(table: Table, values: Floats) -> None:
    marked = np.isin(values, _USUAL_NO_DATA)
    others = values[~marked & np.isfinite(values)]
    if not marked.any() or len(others) < 2:
        return
    if np.maximum(others.min() - values[marked], values[marked] - others.max()).min() > _FAR_OUTSIDE * np.ptp(others):
        mark, row = key_text(values[marked][0]), int(marked.argmax())
        raise InputError(
            f"{table.where(row)}: {mark} is far from the other values, and often means that there is none. "
            f"If so, set no_data = {mark}. If it is a measurement, set no_data = []"
        )


def _keys(table: Table, column: Column, values: Floats) -> KeyColumn:
    keys, observed = table.keys(table.index(column)), np.isfinite(values)
    empty = table.source.form.is_no_data(keys.values)
    for code in np.flatnonzero(np.isnan(keys.values)).tolist():  # among names, NA may be one
        empty[code] = not keys.texts[code] or (keys.kind != "names" and keys.texts[code].casefold() in MISSING)
    if (unnamed := empty[keys.codes] & observed).any():
        row = int(unnamed.argmax())
        hint = "" if observed[row + 1 :].any() else ". If it is a total, delete it"
        raise InputError(f"{table.where(row)}: there is a value, but its column {column!r} is empty{hint}")
    return keys


def _groups(column: KeyColumn) -> dict[str, Indices]:
    """The rows of each, under its first spelling. Groups are identifiers, so 1.1 and 1.10 are two."""
    (column,) = told_apart([column])
    _, first, codes = np.unique(common_codes([[column]])[0], return_index=True, return_inverse=True)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    groups: dict[str, Indices] = {}
    spelling: dict[str, str] = {}
    for code, label in zip(np.argsort(first), map(key_text, column.at(np.sort(first)).labels()), strict=True):
        label = spelling.setdefault(label.casefold(), label)
        groups[label] = np.union1d(groups[label], rows[code]) if label in groups else rows[code]
    return groups
