"""The Tikhonov update that perturbs the data but not the prior's term: (5.2) with (5.6) of Weissmann (2020)."""

from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.linalg.transform import Recombination, Transform


class DataPerturbed(Recombination):
    """The unperturbed update, plus the gain times `noise`. The gain is the step times the updated cross-covariance.

    `analysis` was made from `residuals` with the prior's columns added, and `noise` is shaped like `residuals`.
    """

    def __init__(
        self, analysis: Analysis, unperturbed: Transform, residuals: Floats, noise: Floats, step: float
    ) -> None:
        self._unperturbed, self._square_root = unperturbed, analysis.square_root(step)
        updated = self._square_root.apply(residuals)
        self._anomalies, self._noise = updated - updated.mean(axis=0), noise * (step / (len(noise) - 1))

    def moved(self, columns: Floats) -> Floats:
        updated = self._square_root.moved(columns)
        return self._unperturbed.moved(columns) + self._noise @ (self._anomalies.T @ (updated - updated[0]))
