"""What the results of this layer share: a summary, and a file of plain data."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

from enkal import archive
from enkal.errors import optional
from enkal.results.display import Block, as_html, as_text

Rows: TypeAlias = list[list[Any]]
"""A table for export. The first row is the header."""


class Shown(ABC):
    _kind: ClassVar[str]

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The lines and tables of the summary."""

    def summary(self) -> str:
        """The figures that matter most, as text."""
        return as_text(self.blocks())

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, which `ek.load` reads."""
        archive.write(path, self._kind, vars(self))

    @classmethod
    def load(cls, path: archive.PathLike) -> Self:
        with archive.restoring(path):
            return archive.restored(cls, archive.read(path, cls._kind))

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def dataframe(rows: Rows, keys: int) -> Any:
    """With the first `keys` columns as its index."""
    return optional("pandas", "export").DataFrame(rows[1:], columns=rows[0]).set_index(rows[0][:keys])
