"""The cells of a table, held as one text with offsets. A string for each cell would take ten times the memory."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from enkal.linalg.backend import Indices

_END = "\0"
_CELLS_AT_ONCE = 20_000
_ROWS_AT_ONCE = 5000
_LAST_INITIAL = 255


class Spellings(NamedTuple):
    """Many cells, of which cell `i` reads `texts[codes[i]]`, so that what repeats is interpreted only once."""

    texts: list[str]
    codes: Indices

    @classmethod
    def of(cls, blocks: Iterable[list[str]]) -> "Spellings":
        """A text is listed once for each block that has it, which needs no dictionary of the whole column."""
        texts: list[str] = []
        codes = array("i")
        for block in blocks:
            distinct = dict.fromkeys(block)
            code_of = dict(zip(distinct, range(len(texts), len(texts) + len(distinct)), strict=True))
            codes.fromlist(list(map(code_of.__getitem__, block)))
            texts += distinct
        return cls(texts, np.asarray(codes))


@dataclass(frozen=True)
class Grid:
    """Rows of cells, which need not be equally long. A cell is known by its position among all cells."""

    text: str
    """Every cell without the blanks around it, and followed by a NUL. The last is an empty one of no row."""
    offsets: Any
    """Where each cell begins in `text`, and where the text ends."""
    initials: Any
    """The code of each cell's first character, or 255 if it is above that."""
    punctuated: Any
    """Whether each cell has a point or a comma."""
    firsts: Any
    """The position of each row's first cell."""
    counts: Any
    lines: Any
    """The line of the file, from 1, at which each row ends."""

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[str]], lines: Any) -> "Grid":
        rows = [row or [""] for row in rows]
        return cls._of(_END.join(chain(*rows, [""])), np.fromiter(map(len, rows), np.int32, len(rows)), lines)

    @classmethod
    def of_numbered(cls, rows: Iterable[tuple[int, Sequence[str]]]) -> "Grid":
        """From any number of rows, each after its line's number."""
        remaining = iter(rows)
        blocks = iter(lambda: list(islice(remaining, _ROWS_AT_ONCE)), [])
        return cls.joined(cls.of_rows([row for _, row in block], [line for line, _ in block]) for block in blocks)

    @classmethod
    def of_lines(cls, text: str, separator: str, first_line: int) -> "Grid":
        """From whole lines without quotes."""
        characters = _characters(text)
        ends = characters[(characters == ord(separator)) | (characters == ord("\n"))]
        counts = np.diff(np.flatnonzero(ends == ord("\n")), prepend=-1)
        return cls._of(text.replace(separator, _END).replace("\n", _END), counts, first_line + np.arange(len(counts)))

    @classmethod
    def _of(cls, text: str, counts: Any, lines: Any) -> "Grid":
        if " " in text or "\t" in text or "\n" in text or not text.isascii():
            text = _END.join(map(str.strip, normalize("NFC", text).split(_END)))
        characters = _characters(text := text + _END)
        offsets = np.concatenate([[0], np.flatnonzero(characters == 0) + 1], dtype=np.int32)
        initials = np.minimum(characters[offsets[:-1]], _LAST_INITIAL).astype(np.uint8)
        punctuated = np.logical_or.reduceat((characters == ord(".")) | (characters == ord(",")), offsets[:-1])
        firsts, counts, lines = (np.asarray(each, np.int32) for each in (np.cumsum(counts) - counts, counts, lines))
        return cls(text, offsets, initials, punctuated, firsts, counts, lines)

    @classmethod
    def joined(cls, parts: Iterable["Grid"]) -> "Grid":
        """The text and the arrays grow in place, so that the parts need never be in memory beside the whole."""
        text, cells = "", 0
        columns = [array("i", [0]), array("B"), array("B"), array("i"), array("i"), array("i")]
        for part in chain(parts, [cls.of_rows([], [])]):
            shifted = part.offsets[1:] + len(text), part.initials, part.punctuated, part.firsts + cells
            for column, values in zip(columns, (*shifted, part.counts, part.lines), strict=True):
                column.frombytes(values.tobytes())
            text += part.text
            cells += len(part.initials)
        return cls(text, *map(np.asarray, columns))

    def __len__(self) -> int:
        return len(self.firsts)

    def without(self, rows: Any) -> "Grid":
        if not len(rows):
            return self
        firsts, counts, lines = (np.delete(each, rows) for each in (self.firsts, self.counts, self.lines))
        return replace(self, firsts=firsts, counts=counts, lines=lines)

    def row(self, row: int) -> list[str]:
        first = self.firsts[row]
        return self.text[self.offsets[first] : self.offsets[first + self.counts[row]] - 1].split(_END)

    def lengths(self, rows: Any, index: int = 0) -> Any:
        """How many characters these rows have in the cell at this index and in those after it."""
        begins, ends = self.firsts[rows] + index, self.firsts[rows] + self.counts[rows]
        return self.offsets[ends] - self.offsets[begins] - (ends - begins)

    def rows_beginning(self, texts: Sequence[str], index: int = 0) -> Indices:
        """Those whose cell at this index may begin as one of the texts does, which are few enough to look at."""
        initials = Grid.of_rows([texts], [0]).initials[:-1]
        return np.flatnonzero(np.isin(self.initials[self.positions(slice(None), index)], initials, kind="sort"))

    def positions(self, rows: Any, indices: Any) -> Indices:
        """Past the end of a row a cell is empty, since spreadsheets drop those."""
        return np.where(indices < self.counts[rows], self.firsts[rows] + indices, len(self.initials) - 1)

    def blocks(self, positions: Indices) -> Iterator[list[str]]:
        """The texts of these cells, some thousands at a time."""
        text = self.text
        for first in range(0, len(positions), _CELLS_AT_ONCE):
            block = positions[first : first + _CELLS_AT_ONCE]
            spans = zip(self.offsets[block].tolist(), (self.offsets[block + 1] - 1).tolist(), strict=True)
            yield [text[begin:end] for begin, end in spans]

    def texts(self, positions: Indices) -> Iterator[str]:
        return chain.from_iterable(self.blocks(positions))

    def spellings(self, positions: Indices) -> Spellings:
        return Spellings.of(self.blocks(positions))


def _characters(text: str) -> Any:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
