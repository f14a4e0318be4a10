"""What an optimiser may know of its best fit beyond the point itself."""

from dataclasses import dataclass, field

from enkal.linalg.backend import Floats


@dataclass(frozen=True, eq=False)
class LocalMinimum:
    """So many `descents` ended at the coordinates `point`."""

    point: Floats
    objective: float
    descents: int


@dataclass(frozen=True, eq=False)
class FitReport:
    """The distinct `minima`, best first, and the uncertainty of the best.

    `errors` are the standard errors of the parameters' values, laid flat: NaN on a bound, and infinite if the data do
    not determine them. `output_errors` are those of a row of outputs, and `noise_errors` those of the noise's unknowns.
    `intervals` has a row for the lower and for the upper ends of profile-likelihood intervals.
    """

    minima: list[LocalMinimum]
    errors: Floats | None = None
    output_errors: Floats | None = None
    noise_errors: dict[str, Floats] = field(default_factory=dict)
    intervals: Floats | None = None
