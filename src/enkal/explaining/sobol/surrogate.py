"""An emulator of some outputs that is equally accurate over the whole prior.

Left-out runs choose between two kinds. A product kernel needs far fewer runs if the parameters act mostly by
themselves, and the samplers' interpolant is better if the outputs turn on combinations of them, or are rough.
"""

from dataclasses import dataclass, replace

import numpy as np

from enkal.emulator.interpolant import Frame, Interpolant
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.emulator.reduction import principal
from enkal.explaining.sobol.product import ProductProcess, learned_settings
from enkal.linalg.backend import Floats, Indices

_MOST_FOR_SCALES = 300
"""The search for length scales fits some dozens of times, and so takes only the latest runs."""

_SEARCHES = 2
"""Each starts where the last ended, and may stretch a length scale several times over."""

_MOST_IN_A_PRODUCT = 30
"""A product kernel costs as much for each parameter as the other does in all."""

_NEGLIGIBLE = 1e-6
"""A squared error, as a share of the variance, that changes no index."""

_FAINT = 0.01
"""Length scales are learned from the outputs' leading components, without those of so small an sd."""

_WIDE = 3
"""Outputs of one sign are tried in logarithms if the largest is this many times the smallest."""

_REACH = 1.0
"""Logarithms are followed this many of their ranges beyond the runs, which keeps the outputs finite."""


@dataclass(frozen=True, eq=False)
class _Scaling:
    """From outputs to columns of mean 0 and sd 1. `signs` is 0 for those that are not taken in logarithms."""

    signs: Floats
    centre: Floats
    sd: Floats
    limits: Floats
    standard: Floats

    @classmethod
    def of(cls, values: Floats, signs: Floats) -> "_Scaling":
        values = np.log(np.abs(values), where=signs != 0, out=values.copy())
        centre, sd, margin = values.mean(axis=0), values.std(axis=0), _REACH * np.ptp(values, axis=0)
        limits = np.array([values.min(axis=0) - margin, values.max(axis=0) + margin])
        return cls(signs, centre, sd, limits, (values - centre) / sd)

    def restored(self, standard: Floats) -> Floats:
        values, logged = self.centre + self.sd * standard, self.signs != 0
        if logged.any():
            values[:, logged] = self.signs[logged] * np.exp(np.clip(values[:, logged], *self.limits[:, logged]))
        return values


@dataclass(frozen=True, eq=False)
class _Part:
    """Outputs with the same length scales. The next search for those begins at `scales` and `settings`."""

    columns: Indices
    scaling: _Scaling
    fit: Interpolant | ProductProcess
    scales: Scales
    settings: Floats | None

    @property
    def left_out(self) -> Floats:
        return self.scaling.restored(self.scaling.standard - self.fit.left_out_errors)


class Surrogate:
    """Fitted to `values` at `points`. `relevance`, up to 1, is how much the error at each one matters.

    Each of `parts` lists some columns that vary. The rest are taken to be constant.
    """

    def __init__(
        self, points: Floats, values: Floats, relevance: Floats, parts: list[Indices], earlier: "Surrogate | None"
    ) -> None:
        self._constants, self._frame = values[-1], Frame.around(np.zeros(points.shape[1]), np.eye(points.shape[1]))
        self._points, self._relevance = points, relevance
        starts = {int(each.columns[0]): each for each in earlier._parts} if earlier else {}
        self._parts: list[_Part] = [self._best(values[:, each], each, starts.get(int(each[0]))) for each in parts]

    def __call__(self, points: Floats) -> Floats:
        values = np.tile(self._constants, (len(points), 1))
        for part in self._parts:
            values[:, part.columns] = part.scaling.restored(part.fit(points))
        return values

    @property
    def terms(self) -> int:
        """The square roots and exponentials that one point needs."""
        count, size = self._points.shape
        return sum(count * (size if isinstance(part.fit, ProductProcess) else 1) for part in self._parts)

    def left_out(self) -> Floats:
        """At each run, what the others predict."""
        values = np.tile(self._constants, (len(self._points), 1))
        for part in self._parts:
            values[:, part.columns] = part.left_out
        return values

    def _best(self, values: Floats, columns: Indices, earlier: _Part | None) -> _Part:
        """Of either kind, and in logarithms or not: whichever predicts the outputs themselves best."""
        sizes, sd = values * np.sign(values[0]), values.std(axis=0)
        is_wide = (sizes.min(axis=0) > 0) & (sizes.max(axis=0) > _WIDE * sizes.min(axis=0))
        options = [np.zeros(len(columns)), *([np.sign(values[0]) * is_wide] if is_wide.any() else [])]
        parts = [part for signs in options for part in self._kinds(_Scaling.of(values, signs), columns, earlier)]
        return min(parts, key=lambda part: self._relevance @ np.square((part.left_out - values) / sd).sum(axis=1))

    def _kinds(self, scaling: _Scaling, columns: Indices, earlier: _Part | None) -> list[_Part]:
        count, size = self._points.shape
        examples = Examples(self._points, scaling.standard, self._relevance, np.zeros(count))
        some = examples.taken(np.arange(count)[-_MOST_FOR_SCALES:])
        some = replace(
            some, values=principal(some.values, np.sqrt(some.relevance), size, _FAINT) / np.sqrt(len(columns))
        )
        starts = ([earlier.scales] if earlier else []) + plain_scales(size)
        for _ in range(_SEARCHES):
            starts = [learn(some, self._frame, starts, _NEGLIGIBLE)]
        fits: list[Interpolant | ProductProcess] = [examples.fit(self._frame, starts[0])]
        settings = None
        if size <= _MOST_IN_A_PRODUCT and some.values.any():
            settings = learned_settings(some.points, some.values, earlier.settings if earlier else None)
            fits.append(ProductProcess(self._points, scaling.standard, settings))
        return [_Part(columns, scaling, fit, starts[0], settings) for fit in fits]
