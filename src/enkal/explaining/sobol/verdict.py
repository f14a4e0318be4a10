"""How far Sobol indices can be trusted."""

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import counted, listing
from enkal.explaining.sobol.analysis import Estimate
from enkal.linalg.backend import Flags

_FEWEST_RUNS = 150
"""So many runs meet any region that holds a fiftieth of the prior, 19 times in 20. Nothing else can show one."""

_RUNS_IN_THE_TAIL = 5
"""About one part in `kurtosis` of the prior holds an output's variance, and so many runs must be expected there."""

_HEAVY = 9
"""The kurtosis of an exponential distribution. With more, an emulator's errors lie mostly in the tail."""

_USELESS = 0.2
"""With intervals that reach further, not even the order of the parameters is known."""


def is_settled(estimate: Estimate, tolerance: float) -> bool:
    """Whether more runs are not needed."""
    is_narrow = estimate.varies.any() and not (estimate.margins > tolerance).any()
    return bool(is_narrow and estimate.runs >= _FEWEST_RUNS and not _long_tailed(estimate).any())


def _long_tailed(estimate: Estimate) -> Flags:
    return np.asarray(_RUNS_IN_THE_TAIL * estimate.kurtosis > estimate.runs)


def judged(estimate: Estimate, tolerance: float, names: list[str], failed: int) -> Verdict:
    """`names` are those of the outputs, and `failed` counts the runs beside `estimate.runs`."""

    def named(marked: Flags) -> str:
        return listing((names[at] for at in np.flatnonzero(marked)), int(marked.sum()))

    if not estimate.varies.any():
        reason = f"No output varied in {counted(estimate.runs, 'run')}. Check that the model reads its parameters."
        return Verdict("unreliable", (reason,))
    widest, error = np.nanmax(estimate.margins), np.nanmax(estimate.error, initial=0)
    checked = f"{estimate.fresh:,} fresh runs, the emulator errs by at most {max(error, 0.001):.1%} of an output's sd"
    if not estimate.fresh:
        verdict = Verdict("unreliable", ("No fresh runs have checked the emulator. Raise max_runs to go on.",))
    elif is_settled(estimate, tolerance):
        reason = (
            f"Checked against {checked}, and every interval lies within {widest:.3f} of its index. The runs would very "
            f"likely have met any region that holds over {3 / estimate.runs:.1%} of the prior."
        )
        verdict = Verdict("verified", (reason,))
    else:
        reasons = []
        if (wide := estimate.margins > tolerance).any():
            reasons.append(
                f"The intervals of {named(wide)} reach over {tolerance:g} from their indices: up to {widest:.2g}, for "
                f"{names[int(np.nanargmax(estimate.margins))]}. Judged by {checked}."
            )
        if (tailed := _long_tailed(estimate) | (wide & (estimate.kurtosis > _HEAVY))).any():
            reasons.append(
                f"Much of the variance of {named(tailed)} comes from extremes that few runs have met. Narrow the "
                "prior or, for an output that is positive, name it in `log`."
            )
        if estimate.runs < _FEWEST_RUNS:
            reasons.append(f"A small region that matters much may lie between so few runs ({estimate.runs}).")
        verdict = Verdict("unreliable" if widest > _USELESS else "approximate", (*reasons, "Raise max_runs to go on."))
    if failed:  # a few failures may be all that is seen of a region that holds much of the variance
        reason = (
            f"{failed:,} of {failed + estimate.runs:,} runs failed; see result.failures. The indices take the model to "
            "go on there as the emulator does, which no run can check. Narrow the prior to where the model works or, "
            "if runs fail by chance, set retries."
        )
        verdict = verdict.lowered("unreliable" if failed > estimate.runs else "approximate", reason)
    if not estimate.given.all():
        verdict = verdict.noting(f"Left out, since too many runs did not give them: {named(~estimate.given)}.")
    if (constant := estimate.given & ~estimate.varies).any():
        verdict = verdict.noting(f"These had the same value in every run, and so have no indices: {named(constant)}.")
    return verdict
