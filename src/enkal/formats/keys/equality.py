"""When two keys are the same.

Spelling, letter case and single-precision round-off do not count, unless they are all that tells two rows of one file
apart. So the times 2.5 and 2.50 are one, but the wells 1.1 and 1.10 are two if both were measured on the same day.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from enkal.formats.cells import plain
from enkal.formats.keys.columns import KeyColumn
from enkal.linalg.backend import Flags, Floats, Indices

_ROUND_OFF = 6e-7
"""Half a unit in the seventh digit, and single precision's own error."""
_NO_ROUND_OFF_FROM = 1e6
"""Above it, whole numbers such as ids and seconds would match their neighbours."""
_SHARE_OF_SPACING = 0.01
"""Round-off is far smaller than the distance to the next key."""


def common_codes(files: Sequence[Sequence[KeyColumn]]) -> list[Indices]:
    """For each key, a code for each row of the files, one file after another. The same keys have the same code."""
    return _codes(files)[0]


def told_apart(columns: Sequence[KeyColumn]) -> list[KeyColumn]:
    """The keys of one file, with `as_written` set where only the spelling tells rows apart."""
    return [replace(column, as_written=spelled) for column, spelled in zip(columns, _codes([columns])[1], strict=True)]


def may_be_among(wanted: KeyColumn, found: KeyColumn) -> Flags:
    """Whether each of the `found` keys is like a wanted one, whatever the other keys of their rows are."""
    key = _Key([wanted, found])
    return np.isin(key.loose[key.codes[len(wanted) :]], key.loose[key.codes[: len(wanted)]])


def combined(codes: Sequence[Indices], count: int) -> Indices:
    """One code for each of `count` rows, from those of all its keys."""
    whole = np.zeros(count, np.int64)
    for each in codes:
        if int(whole.max(initial=0)) > count:
            whole = np.unique(whole, return_inverse=True)[1]
        whole *= int(each.max(initial=0)) + 1
        whole += each
    return whole


def _codes(files: Sequence[Sequence[KeyColumn]]) -> tuple[list[Indices], list[bool]]:
    keys = [_Key(columns) for columns in zip(*files, strict=True)]
    if all(key.is_plain for key in keys):
        return [key.loose[key.codes] for key in keys], [False] * len(keys)
    file_of_row = np.repeat(np.arange(len(files)), [len(columns[0]) for columns in files])
    rows = combined([file_of_row, *(key.loose[key.codes] for key in keys)], len(file_of_row))
    _, first, group = np.unique(rows, return_index=True, return_inverse=True)
    refined = [key.refined(first[group]) for key in keys]
    return [codes for codes, _ in refined], [spelled for _, spelled in refined]


class _Key:
    """One key in several files. `loose` has a code for each of their texts, and `codes` the text of each row."""

    def __init__(self, columns: Sequence[KeyColumn]) -> None:
        starts = np.cumsum([0, *(len(column.texts) for column in columns)], dtype=np.int32)
        self.codes = np.concatenate([column.codes + start for column, start in zip(columns, starts, strict=False)])
        self._texts = [text for column in columns for text in column.texts]
        self._values = np.concatenate([column.values for column in columns])
        kinds = {column.kind for column in columns} - {"names"}
        if len(kinds) > 1:
            self._values[:] = np.nan
        self._dated = bool(kinds - {"numbers"})
        named = np.isnan(self._values)
        distinct = np.unique(self._values[~named])
        inverse = np.searchsorted(distinct, self._values[~named])
        self.loose = np.empty(len(named), np.int32)
        self.loose[~named] = inverse if self._dated else _without_round_off(distinct)[inverse]
        names: dict[str, int] = {}
        folded = (plain(self._texts[at]) for at in np.flatnonzero(named).tolist())
        self.loose[named] = [len(distinct) + names.setdefault(name, len(names)) for name in folded]
        self.is_plain = all(self._has_one_spelling_each(*span) for span in pairwise(starts))

    def _has_one_spelling_each(self, start: int, end: int) -> bool:
        """Whether the texts of one file that have the same code are the same."""
        loose = self.loose[start:end]
        if np.diff(np.sort(loose)).all():
            return True
        texts = np.array(self._texts[start:end], object)
        examples = np.empty(len(self.loose) + 1, object)
        examples[loose] = texts
        return bool((examples[loose] == texts).all())

    def refined(self, alike: Indices) -> tuple[Indices, bool]:
        """Each row's code, given a row of its file that is like it; and whether spelling had to tell numbers apart."""
        loose = self.loose.copy()
        if self.is_plain:
            return loose[self.codes], False
        pairs = np.unique(np.stack([self.codes, self.codes[alike]])[:, self.codes != self.codes[alike]], axis=1)
        clashes = [(one, other) for one, other in pairs.T.tolist() if self._spelled(one) != self._spelled(other)]
        by_spelling = {self.loose[one] for one, other in clashes if self._valued(one) == self._valued(other)}
        exact: dict[Any, int] = {}
        for at in np.flatnonzero(np.isin(self.loose, self.loose[[one for one, _ in clashes]])).tolist():
            key = self._spelled(at) if self.loose[at] in by_spelling else self._valued(at)
            loose[at] = len(loose) + exact.setdefault(key, len(exact))
        return loose[self.codes], bool(by_spelling)

    def _valued(self, at: int) -> float | str:
        return " ".join(self._texts[at].split()) if math.isnan(self._values[at]) else float(self._values[at])

    def _spelled(self, at: int) -> float | str:
        """An instant is the same in any spelling, and so are 2 and 2.0."""
        if self._dated or math.isnan(self._values[at]):
            return self._valued(at)
        return re.sub(r"\.0*$", "", self._texts[at])


def _without_round_off(ascending: Floats) -> Indices:
    """A code for each of these distinct numbers, which those share that differ only by round-off."""
    gaps, sizes = np.diff(ascending), np.abs(ascending[1:])
    close = (gaps <= _ROUND_OFF * sizes) & (sizes < _NO_ROUND_OFF_FROM)
    spacing = np.concatenate([[np.inf], np.where(close, np.inf, gaps), [np.inf]])
    linked = close & (gaps <= _SHARE_OF_SPACING * np.minimum(spacing[:-2], spacing[2:]))
    return np.concatenate([[0], np.cumsum(~linked)])
