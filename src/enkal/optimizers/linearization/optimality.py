"""How far a point is from a minimum, and how well that is known."""

import math

import numpy as np

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.problem.likelihoods.goodness import is_poor

UNCOMMON = 0.02
"""A misfit that a correct model would leave less often is a reason to look further."""

SAME = 0.1
"""Costs that differ by less, in squared standard errors, are equal for any user's purpose."""

# In squared standard errors for each parameter. Together they keep a rough model's fit within about half of one.
_MOST_SPURIOUS, _MOST_FALL = 0.13, 0.22
_SAME_SDS = 5.0  # of the objective from run to run, which add to `SAME`
_COARSER, _COARSEST = 30.0, 0.1  # times the tolerance, and in standard errors: enough where converging is slow
_FINEST_NOISE = 1e-4  # of the outputs' change over a prior sd; it gives an exact fit a scale to converge on
_MARKED = 0.1  # of the squared noise: what a long move must add to a poor fit's misfit, or the slope is a plateau's
_FAR_OUT = 3.0  # prior sds; roughness gives a plateau a slope, so a rough fit beyond this must show ten times more


class Optimality:
    """Sizes here are falls in the objective, so a step of one standard error counts as `noise` squared.

    `fall` is that of the Gauss-Newton step, and `spurious_fall` is how much of it roughness alone would give.
    The roughness has been `sampled` if the probes are wide, in `pooled` rounds at this point. It `joins_noise` if it is
    in the data too, as a stochastic model's scatter is.
    """

    def __init__(
        self,
        local: Quadratic,
        roughness: float,
        sampled: bool,
        tolerance: float,
        pooled: int = 1,
        joins_noise: bool = False,
    ) -> None:
        self.local, self.roughness, self.pooled, self.sampled = local, roughness, pooled, sampled
        self.count, data = local.model.slopes.shape
        self.degrees = max(data - (0 if local.objective.regularization else self.count), 1)
        self.stated_noise = math.hypot(1, roughness) if joins_noise else 1.0
        # The residuals measure a standard error better than the stated noise does, once the roughness is surely off.
        variance = local.value / self.degrees
        variance = max(variance - 3 * roughness**2, min(variance, self.stated_noise**2))
        finest = _FINEST_NOISE * float(np.linalg.norm(local.gains)) / math.sqrt(data)
        self.noise = max(math.sqrt(variance), min(finest or 1.0, self.stated_noise))
        self._coarse_tolerance = max(tolerance, min(_COARSER * tolerance, _COARSEST))
        self.goal = self.count * (tolerance * self.noise) ** 2
        self._coarse = (self._coarse_tolerance * max(self.noise, self.stated_noise)) ** 2
        self.least_damping = (tolerance * min(self.noise, 1) / local.reach) ** 2
        self.fall = local.fall(local.step(self.least_damping))
        self.objective_sd = roughness * (2 * math.sqrt(local.misfit) + roughness * math.sqrt(2 * data))
        """The standard deviation of the objective from run to run."""

        from_slopes, from_residuals = local.misfit * local.slope_errors, local.gains**2
        self._gradient_variances = roughness**2 * (from_slopes + from_residuals)
        self._pooled_variances = roughness**2 * (from_slopes + from_residuals / local.model.runs)
        self.spurious_fall = self._spurious_fall(self.least_damping)

    def _spurious_fall(self, damping: float) -> float:
        return float((self._pooled_variances / (self.local.squares.curvatures + damping)).sum())

    @property
    def negligible(self) -> bool:
        """Whether no move within reach is likely to gain as much as the coarse tolerance, given the stated noise.

        Along a direction that the data hardly see, a Gauss-Newton step promises a fall that lies far out of reach.
        """
        damping = self._coarse / self.local.reach**2
        return self.local.fall(self.local.step(damping)) + self._spurious_fall(damping) <= self._coarse

    @property
    def margin(self) -> float:
        """By how much the costs at two ends of descents may differ if they are one minimum."""
        return SAME * max(self.noise, self.stated_noise) ** 2 + _SAME_SDS * self.objective_sd

    @property
    def accuracy(self) -> float:
        """How far the minimum may be, in standard errors for each parameter."""
        distance = math.sqrt(max(self.fall + self.spurious_fall, self.goal) / self.count)
        accuracy = max(distance, self.roughness) / self.noise
        return min(accuracy, self._coarse_tolerance) if self.negligible else accuracy

    @property
    def near(self) -> bool:
        """Whether the next step could be the last. The more a further round would cost, the sooner that is assumed."""
        return self.fall < max(1, self.count / 2) * self.count * self.noise**2

    @property
    def obscured(self) -> bool:
        """Whether roughness could be a good part of the step that is left."""
        damping = self._coarse / self.local.reach**2
        return self._spurious_fall(damping) > max(self.local.fall(self.local.step(damping)) / 4, self._coarse / 2)

    @property
    def too_rough(self) -> bool:
        """Whether roughness hides the step that is left, and the fit could be far off."""
        hidden = min(self.spurious_fall, self.local.value)
        return hidden > _MOST_SPURIOUS * self.count * self.noise**2 and self.fall < 2 * self.spurious_fall

    @property
    def rounds_needed(self) -> float:
        """How many rounds at this point would average enough of the roughness away."""
        return self.pooled * self.spurious_fall / (_MOST_SPURIOUS * self.count * self.noise**2)

    @property
    def arrived(self) -> bool:
        """Whether the step that is left is within the tolerance, or is short and could be roughness alone."""
        # A misfit that a bound causes says nothing of the noise, so it must not loosen the test.
        noise = self.noise if self.local.faces is None else min(self.noise, self.stated_noise)
        by_chance = 4 * self.spurious_fall + self.count * self.roughness**2
        return self.fall <= max(self.goal, min(by_chance, _MOST_FALL * self.count * noise**2))

    @property
    def determined(self) -> bool:
        """Whether a long move in any direction changes the objective. For a poor fit it must do so markedly."""
        local = self.local
        share = 1 if self.sampled and local.reach > _FAR_OUT else _MARKED
        least = share * (self.noise / local.reach) ** 2 if self.poor else self.least_damping
        return bool(local.objective.regularization or (local.squares.curvatures > least).all())

    @property
    def poor(self) -> bool:
        """Whether the noise cannot explain the misfit."""
        return is_poor(self.local.value / (1 + self.roughness**2), self.degrees, UNCOMMON)

    def figures(self) -> dict[str, float]:
        distance, doubt = (math.sqrt(max(fall, 0)) / self.noise for fall in (self.fall, self.spurious_fall))
        return {"distance": distance, "doubt": doubt, "roughness": self.roughness}

    def denoised(self) -> Quadratic:
        """The objective without the parts of its gradient that roughness could have made."""
        gradient = self.local.squares.gradient
        shares: Floats = np.cos(np.arctan2(2 * self._gradient_variances, gradient**2))
        return self.local.with_gradient(gradient * shares**2)


def neighbour_correlation(residuals: Floats) -> Floats:
    """Along the last axis, in units of its sd for independent residuals."""
    squares = np.maximum(np.vecdot(residuals, residuals), np.finfo(float).tiny)
    return np.vecdot(residuals[..., 1:], residuals[..., :-1]) / squares * math.sqrt(residuals.shape[-1])
