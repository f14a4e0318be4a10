"""The names that this layer gives to `enkal`."""

from enkal.core.failures import Failure
from enkal.core.steps import Growing
from enkal.core.update import update
from enkal.core.verdict import Verdict
from enkal.errors import FailedRunsError, FailedRunsWarning, InputError
from enkal.linalg.localization.tapers import DistanceTaper
from enkal.linalg.noise import BlockDiagonal, LowRank

__all__ = [
    "BlockDiagonal",
    "DistanceTaper",
    "FailedRunsError",
    "FailedRunsWarning",
    "Failure",
    "Growing",
    "InputError",
    "LowRank",
    "Verdict",
    "update",
]
