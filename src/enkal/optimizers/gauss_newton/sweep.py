"""A search with more parameters than members. A round sees only some, so only a whole sweep can show a minimum."""

from dataclasses import dataclass, replace

from enkal.optimizers.gauss_newton.descent import PATIENCE, Descent
from enkal.optimizers.linearization.directions import informed, most_kept
from enkal.optimizers.linearization.optimality import Optimality


@dataclass(frozen=True)
class Sweep:
    """`probed` scores have had their turn. The last `quiet` promised a total `fall`, with `gaps` if a probe failed."""

    probed: int = 0
    quiet: int = 0
    fall: float = 0.0
    gaps: bool = False

    def extended(self, new: int) -> "Sweep":
        return replace(self, probed=self.probed + new, quiet=self.quiet + new)

    def choice(self, descent: Descent, optimality: Optimality, count: int, measured: int) -> tuple["Sweep", str]:
        """The sweep after a round that `measured` up to `count` directions, and "step", "stay" or the outcome."""
        local, dimension = optimality.local, len(descent.here.scores)
        fall = self.fall + max(optimality.fall - 2 * optimality.spurious_fall, 0)
        if fall > optimality.goal * dimension / optimality.count or not descent.fresh:
            stalled = descent.idle > PATIENCE + 3 * dimension / count
            return Sweep(self.probed), "stalled" if stalled else "step" if optimality.fall > 0 else "stay"
        sweep = replace(self, fall=fall, gaps=self.gaps or optimality.count < measured)
        if local.value <= optimality.goal:
            return sweep, "converged" if local.objective.regularization else "flat"
        if self.quiet < dimension + count:
            return sweep, "stay"
        captured = local.objective.regularization and informed(local) <= most_kept(count) and not sweep.gaps
        return sweep, "too rough" if optimality.too_rough else "converged" if captured else "subspace"
