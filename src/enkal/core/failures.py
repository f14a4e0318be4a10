"""Failed runs, for all methods: finding them, reporting them, and replacing their members."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import FailedRunsError, listing
from enkal.linalg.backend import Array, Flags, Floats, Indices, extremes, like, namespace, take, to_host
from enkal.linalg.transform import Recombination
from enkal.problem.likelihoods.likelihood import Likelihood

ABSURD = 1e3
"""A run is absurd if it lies this many times further from the data than every better run."""

_FAR, _APART = 100.0, 10.0
"""It is absurd too if it lies `_FAR` times further than three quarters of the runs, and `_APART` times further than
the next. A heavy tail reaches as far, but seldom with such a gap."""

_OVERFLOWS = 1e100
"""An output this large may give a residual of NaN by its size alone."""

_MOST_DONORS = 256
"""A failed member is redrawn from at most this many others, which give their spread to within 5%."""


@dataclass(frozen=True)
class Failure:
    """One failed run. `member` is its row in the batch, and `parameters` is None for over 1,000 of them."""

    id: int
    round: int
    member: int
    reason: str
    traceback: str = ""
    parameters: Any = None


@dataclass(slots=True, eq=False)
class Outputs:
    """One round's runs.

    `values` has a row for every point, and `ok` marks those that did not fail. Only those have a row in
    `residuals`, the whitened outputs minus data, which the method may overwrite, and in `chi_square`, its square sum.
    """

    values: Floats
    ok: Flags
    residuals: Floats
    chi_square: Floats

    def taken(self, rows: Indices) -> "Outputs":
        """Some of the runs."""
        ran = (np.cumsum(self.ok) - 1)[rows[self.ok[rows]]]
        return Outputs(self.values[rows], self.ok[rows], self.residuals[ran], self.chi_square[ran])

    def part(self, rows: slice) -> "Outputs":
        """Some consecutive runs."""
        ran = np.zeros(len(self.ok), bool)
        ran[rows] = True
        return Outputs(self.values[rows], self.ok[rows], self.residuals[ran[self.ok]], self.chi_square[ran[self.ok]])


def screen_runs(
    likelihood: Likelihood, values: Floats, *, keep_outliers: bool = False
) -> tuple[Floats, Floats, dict[int, str]]:
    """`screen`, for whole rows of a problem's outputs."""
    observed, label = likelihood.observations.observed(values), likelihood.observations.label
    return screen(observed, lambda _: likelihood.residuals(values), label, keep_outliers=keep_outliers)


def screen(
    outputs: Array, whitened: Callable[[Array], Array], label: Callable[[int], str], *, keep_outliers: bool = False
) -> tuple[Array, Floats, dict[int, str]]:
    """Finds the unusable rows of `outputs`, which has a column for each observed value.

    Returns the whitened residuals and chi-squares of the other rows, and the reason for each unusable one.
    """
    residuals, chi_square = _misfits(outputs, whitened)
    # Half of the exponent's range leaves room for the squares and sums that follow.
    ceiling = 2.0 ** (512 if chi_square.itemsize == 8 else 64)
    best, worst = extremes(chi_square)
    if worst < ceiling and (keep_outliers or worst < _FAR**2 * max(best, outputs.shape[1])):
        return residuals, chi_square, {}
    ranked = np.maximum(np.sort(chi_square[chi_square < ceiling]), outputs.shape[1])
    if len(ranked) and not keep_outliers:
        below, above = ranked[len(ranked) // 2 : -1], ranked[len(ranked) // 2 + 1 :]
        far = above > _FAR**2 * ranked[3 * (len(ranked) - 1) // 4]
        ceiling = above[(above > ABSURD**2 * below) | (far & (above > _APART**2 * below))].min(initial=ceiling)
    usable = chi_square < ceiling
    if usable.all():
        return residuals, chi_square, {}
    reasons = {
        row: _reason(to_host(outputs[row, :]), to_host(residuals[row, :]), label)
        for row in np.flatnonzero(~usable).tolist()
    }
    return take(residuals, np.flatnonzero(usable)), chi_square[usable], reasons


@np.errstate(all="ignore")
def _misfits(outputs: Array, whitened: Callable[[Array], Array]) -> tuple[Array, Floats]:
    residuals = whitened(outputs)
    return residuals, to_host(namespace(outputs).vecdot(residuals, residuals))


def _reason(row: Floats, residuals: Floats, label: Callable[[int], str]) -> str:
    missing = np.flatnonzero(~np.isfinite(row))
    if not missing.size and (invalid := np.flatnonzero(np.isnan(residuals))).size and np.abs(row).max() < _OVERFLOWS:
        return f"the noise allows no such outputs, as at {label(int(invalid[0]))} = {row[invalid[0]]:.3g}"
    if not missing.size:
        largest = int(np.abs(row).argmax())
        return f"outputs absurdly far from the data, the largest being {label(largest)} = {row[largest]:.3g}"
    if missing.size == row.size > 1:
        return "every output is NaN or infinite"
    return f"NaN or infinite at {listing(map(label, missing.tolist()), missing.size)}"


def least_survivors(members: int) -> int:
    """The fewest members from which an ensemble is rebuilt: a fifth, and at least two."""
    return max(2, -(-members // 5))


def describe(reasons: Mapping[int, str], most: int = 8) -> str:
    """A line for each reason, naming its members."""
    members: dict[str, list[int]] = {}
    for row, reason in sorted(reasons.items()):
        members.setdefault(reason, []).append(row)
    lines = [
        f"  member{'s' * (len(rows) > 1)} {listing(rows, len(rows))}: {reason}" for reason, rows in members.items()
    ]
    return "\n".join(lines[:most] + [f"  and {len(lines) - most} more"] * (len(lines) > most))


def too_many_failed(reasons: Mapping[int, str], members: int, needed: int) -> FailedRunsError:
    return FailedRunsError(
        f"{len(reasons)} of {members} model runs failed, and at least {needed} must succeed:\n{describe(reasons)}"
    )


class Refilled(Recombination):
    """An update of the members that ran. Each failed member becomes a new draw from the updated ensemble's Gaussian."""

    def __init__(self, update: Recombination, ok: Flags, rng: np.random.Generator) -> None:
        self._update, self.block_size, self.threaded = update, update.block_size, update.threaded
        self._survivors, failed = np.flatnonzero(ok), np.flatnonzero(~ok)
        self._order = np.argsort(np.concatenate([self._survivors, failed]))
        self._donors = rng.permutation(len(self._survivors))[:_MOST_DONORS]
        count = len(self._donors)
        mix = rng.standard_normal((len(failed), count)) / np.sqrt(count - 1)
        self._mix = mix - mix.mean(axis=1, keepdims=True) + 1 / count

    def on(self, block: slice) -> Recombination:
        part = copy.copy(self)
        part._update = self._update.on(block)
        return part

    def moved(self, columns: Array) -> Array:
        kept = self._update.moved(take(columns, self._survivors))
        fresh = kept[0, :] + like(self._mix, kept) @ (take(kept, self._donors) - kept[0, :])
        return take(namespace(kept).concat([kept, fresh]), self._order)


def refilled(update: Recombination, ok: Flags, rng: np.random.Generator) -> Recombination:
    """`update`, which was made from the members that are `ok`, as a map of the whole ensemble."""
    return update if ok.all() else Refilled(update, ok, rng)
