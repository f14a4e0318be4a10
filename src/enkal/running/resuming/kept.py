"""The runs that a study keeps in memory, so that its result can carry them."""

from collections.abc import Iterable

from enkal.core.run_table import RunTable

_MOST_RUNS, _MOST_NUMBERS = 10_000, 2**22
"""More runs would teach an emulator nothing, and more numbers would swell every saved result. A store keeps all."""

_MOST_PARAMETERS = 10_000
"""No method learns from runs of more, and studies of that size need their memory for the ensemble."""


class KeptRuns:
    """Whole rounds from the first on, for as long as they fit."""

    def __init__(self, tables: Iterable[RunTable] = ()) -> None:
        self.tables: list[RunTable] = []
        self._runs = self._numbers = 0
        for table in tables:
            self.add(table)

    def fit(self, runs: int, parameters: int, outputs: int) -> bool:
        """Whether there is room for so many more runs, each with so many values."""
        numbers = self._numbers + runs * (parameters + outputs)
        return self._runs + runs <= _MOST_RUNS and numbers <= _MOST_NUMBERS and parameters <= _MOST_PARAMETERS

    def add(self, table: RunTable) -> None:
        if self.fit(len(table), table.parameter_rows.shape[1], table.output_rows.shape[1]):
            self.tables.append(table)
            self._runs += len(table)
            self._numbers += table.parameter_rows.size + table.output_rows.size

    def joined(self) -> RunTable | None:
        if not self.tables:
            return None
        self.tables = [RunTable.joined(self.tables)]
        return self.tables[0]
