"""An explanation as plain data, which summaries, plots and exports are made from."""

from dataclasses import dataclass

from enkal.core.method import Goal
from enkal.core.verdict import Level
from enkal.explaining.combinations import Combination
from enkal.explaining.narrowing import Narrowing
from enkal.explaining.worth.worth import Worth
from enkal.linalg.backend import Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExplanationData:
    """The attributes of an `Explanation`, which describes them."""

    parameters: dict[str, Narrowing]
    forecasts: dict[str, Narrowing]
    combinations: list[Combination]
    without: dict[str, Worth]
    planned: dict[str, dict[str, Floats]]
    log_evidence: tuple[float, float] | None
    notes: list[str]
    goal: Goal
    level: Level
    labels: dict[str, str]
