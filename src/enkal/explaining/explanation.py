"""What `explain` returns, with the ways to show, export and save it."""

from typing import Any, ClassVar

from enkal.errors import one_of
from enkal.explaining import plots, summary, tables
from enkal.explaining.data import ExplanationData
from enkal.explaining.shown import Shown, dataframe
from enkal.results.display import Block
from enkal.results.plots import canvas


class Explanation(ExplanationData, Shown):
    """What `explain` returns. Print it for a summary.

    Attributes:
        parameters, forecasts: By name, each with `prior` and `posterior` statistics, the share `sd_left` of the
            prior's sd, and how far its mean has `moved`, in the prior's sds.
        combinations: Sums of parameters from the best determined to the worst, each with its `terms` and `sd_left`.
        without: For each group of data, what would be without it: `moved` and `sd_ratio` by the name of each forecast
            and parameter, and the names of those whose figures are `rough`.
        planned: For each planned measurement and each forecast and parameter, the factor that is expected on its sd.
        log_evidence: The result's, with its standard error, or None if its method gives none.
        notes: What the figures rest on, and why any are missing.
        goal, level: The result's goal, and the level of its verdict. The explanation is no better than that.
        labels: The user's names for values.
    """

    _kind: ClassVar[str] = "explanation"

    def blocks(self) -> list[Block]:
        return summary.blocks(self)

    def plot(self, *, ax: Any = None) -> Any:
        """Each posterior against its prior, the combinations, and the worth of data. Returns the Matplotlib Axes."""
        return canvas.drawn(plots.panels(self), ax)

    def to_dataframe(self, table: str = "narrowing") -> Any:
        """A pandas DataFrame of every value, for one of "narrowing", "combinations", "without" and "planned"."""
        one_of("table", table, tables.TABLES)
        rows, keys = tables.TABLES[table]
        return dataframe(list(rows(self)), keys)

    def __repr__(self) -> str:
        return f"<Explanation of a {self.goal}; print it for a summary>"
