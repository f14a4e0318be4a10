"""The runs that a study keeps in memory, so that its result can carry them."""

from collections.abc import Iterable

from enkal.core.run_table import RunTable

_MOST_RUNS, _MOST_NUMBERS = 10_000, 2**22
"""More runs would teach an emulator nothing, and more numbers would swell every saved result. A store keeps all."""


class KeptRuns:
    """Whole rounds from the first on, for as long as they fit."""

    def __init__(self, tables: Iterable[RunTable] = ()) -> None:
        self.tables: list[RunTable] = []
        self._runs = self._numbers = 0
        for table in tables:
            self.add(table)

    def fit(self, runs: int, width: int) -> bool:
        """Whether there is room for so many more runs, each of `width` parameters and outputs."""
        return self._runs + runs <= _MOST_RUNS and self._numbers + runs * width <= _MOST_NUMBERS

    def add(self, table: RunTable) -> None:
        width = table.parameter_rows.shape[1] + table.output_rows.shape[1]
        if self.fit(len(table), width):
            self.tables.append(table)
            self._runs, self._numbers = self._runs + len(table), self._numbers + len(table) * width

    def joined(self) -> RunTable | None:
        if not self.tables:
            return None
        self.tables = [RunTable.joined(self.tables)]
        return self.tables[0]
