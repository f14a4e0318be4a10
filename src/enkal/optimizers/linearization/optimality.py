"""What is left to gain at a point, and how well that is known."""

import math

import numpy as np
from scipy import special

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.quadratic import Quadratic

_UNCOMMON = 0.02
_MOST_SPURIOUS, _MOST_FALL = 0.13, 0.22  # in squared standard errors for each parameter


class Optimality:
    """Sizes here are falls in the objective, so a step of one standard error counts as `noise` squared.

    `fall` is that of the Gauss-Newton step, and `spurious_fall` is how much of it roughness alone would give.
    The scatter of a `stochastic` model is in the data too, so it joins the noise.
    """

    def __init__(
        self,
        local: Quadratic,
        roughness: float,
        sampled: bool,
        tolerance: float,
        pooled: int = 1,
        stochastic: bool = False,
    ) -> None:
        self.local, self.pooled, self.sampled = local, pooled, sampled
        self.roughness = roughness
        count, data = local.model.slopes.shape
        self.misfit = float(local.objective.misfit(local.model.residual))
        # The residuals measure a standard error better than the stated noise does, unless the fit is exact.
        self._degrees = max(data - count * (not local.objective.regularization), 1)
        variance = local.value / self._degrees
        finest = min(1.0, 1e-4 * float(np.linalg.norm(local.gains)) / math.sqrt(data)) or 1.0
        self._stated = math.hypot(1, roughness * stochastic)
        self.noise = max(math.sqrt(max(variance - 3 * roughness**2, min(variance, self._stated**2))), finest)
        self.least_damping = (tolerance * min(self.noise, 1) / local.reach) ** 2
        self.fall = local.fall(local.step(self.least_damping))
        self.objective_sd = roughness * (2 * math.sqrt(self.misfit) + roughness * math.sqrt(2 * data))
        """The standard deviation of the objective from run to run."""

        curvatures = local.squares.curvatures + self.least_damping
        shares = np.minimum(local.gains**2 / curvatures, 1)
        shift = roughness**2 * shares.sum()
        errors = local.slope_errors
        self._variances = roughness**2 * (self.misfit * errors + local.gains**2)
        self.spurious_fall = float(shift / local.model.runs + roughness**2 * self.misfit * (errors / curvatures).sum())
        self.count = count
        self.goal = count * (tolerance * self.noise) ** 2

    @property
    def accuracy(self) -> float:
        """How far the minimum may be, in standard errors for each parameter."""
        return max(math.sqrt(max(self.fall + self.spurious_fall, self.goal) / self.count), self.roughness) / self.noise

    @property
    def near(self) -> bool:
        """Whether the next step could be the last. The more a further round would cost, the sooner that is assumed."""
        return self.fall < max(1, self.count / 2) * self.count * self.noise**2

    @property
    def too_rough(self) -> bool:
        """Whether roughness hides the step that is left, and the fit could be far off."""
        return (
            min(self.spurious_fall, self.local.value) > _MOST_SPURIOUS * self.count * self.noise**2
            and self.fall < 2 * self.spurious_fall
        )

    @property
    def rounds_needed(self) -> float:
        """How many rounds at this point would clear the blur."""
        return self.pooled * self.spurious_fall / (_MOST_SPURIOUS * self.count * self.noise**2)

    @property
    def arrived(self) -> bool:
        """Whether the step that is left is within the tolerance, or is short and could be roughness alone."""
        # A misfit that a bound causes says nothing of the noise, so it must not loosen the test.
        noise = self.noise if self.local.faces is None else min(self.noise, 1)
        chance = 4 * self.spurious_fall + self.count * self.roughness**2
        return self.fall <= max(self.goal, min(chance, _MOST_FALL * self.count * noise**2))

    @property
    def determined(self) -> bool:
        """Whether a long move in any direction changes the objective. For a poor fit it must do so markedly.

        It must do more still where a rough model has led far out of the prior, for roughness gives a plateau a slope.
        """
        marked = (1 if self.sampled and self.local.reach > 3 else 0.1) * (self.noise / self.local.reach) ** 2
        least = marked if self.poor else self.least_damping
        return bool(self.local.objective.regularization or (self.local.squares.curvatures > least).all())

    @property
    def poor(self) -> bool:
        """Whether the noise cannot explain the misfit."""
        return bool(special.chdtrc(self._degrees, self.local.value / (1 + self.roughness**2)) < _UNCOMMON)

    def figures(self) -> dict[str, float]:
        distance, doubt = (math.sqrt(max(fall, 0)) / self.noise for fall in (self.fall, self.spurious_fall))
        return {"distance": distance, "doubt": doubt, "roughness": self.roughness}

    def denoised(self) -> Quadratic:
        """The objective without the parts of its gradient that roughness could have made."""
        squares = self.local.squares.gradient**2
        shares = np.divide(squares, np.hypot(squares, 2 * self._variances), out=np.zeros(self.count), where=squares > 0)
        return self.local.with_gradient(self.local.squares.gradient * shares**2)

    def error_root(self) -> Floats:
        """R with R'R the fit's covariance in scores, given the limits that it lies on. A poor fit widens it.

        So does a noise level that was fitted by least squares, since the parameters have absorbed some of the noise.
        """
        local = self.local
        fitted = len(local.objective.noise_sds) and not local.objective.regularization
        stated = self._stated * math.sqrt(len(local.model.residual) / self._degrees if fitted else 1)
        root = local.axes / np.sqrt(local.squares.curvatures)[:, None] * (self.noise if self.poor else stated)
        if local.faces is not None:
            touched = local.faces.seen_from(root)[local.faces.slack < 1e-9]
            root = root - np.linalg.pinv(touched) @ touched @ root
        return root
