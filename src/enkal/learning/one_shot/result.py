"""The outcome of a one-shot inversion."""

from functools import partial
from typing import Any

import numpy as np

from enkal.errors import counted
from enkal.learning.one_shot.problem import under
from enkal.linalg.backend import Floats
from enkal.problem.layout import Values, as_given
from enkal.results.display import COLOURS
from enkal.results.plots import canvas, fields, fit, marginals
from enkal.results.result import Result

_MOST_OF_A_KIND = 3


class OneShotResult(Result):
    """A `Result` for the parameters, with the state that was found beside them.

    `fit` is the data misfit. `diagnostics` has the "penalty" and the "squared_residual", the sum of squares of
    `residual`. Each row of `history` has both, and the "chi_square", for the best run of its round.
    """

    _kind = "one-shot result"

    @property
    def state(self) -> Values:
        """As `residual` and `observe` receive it."""
        return as_given(under("state", self.context.fitted))

    @property
    def weights(self) -> Floats | None:
        """Those of a `NetworkState`, with which its network gives the state anywhere. None for a state on a grid."""
        return self.context.fitted.get("weights")

    @property
    def residual(self) -> Values:
        """The equation's, in its own units."""
        return as_given(under("residual", self.context.fitted))

    def plot(self, *, x: Any = None) -> Any:
        """One figure of the parameters, the state, the fit, and the misfit and the residual against the penalty.

        `x` is that of `plot_predictions`.
        """
        names = fields.field_names(self)[:_MOST_OF_A_KIND]
        panels = [panel for name in names for panel in fields.field_panels(self, name)]
        if len(names) < (len(self.estimate) if isinstance(self.estimate, dict) else 1):
            panels += marginals.marginal_panels(marginals.quantities(self), _MOST_OF_A_KIND)
        shown = list(under("state", self.context.fitted).items())[:_MOST_OF_A_KIND]
        panels += [partial(_state, key or "state", values) for key, values in shown]
        panels += [*fit.prediction_panels(self, self._observed(), x), *self._penalty_panels()]
        title = f"One-shot inversion from {counted(self.runs, 'run')}: {self.verdict.level}"
        return canvas.overview(panels, title, COLOURS[self.verdict.level])

    def plot_penalty(self, *, ax: Any = None) -> Any:
        """Two panels: the data misfit and the equation's residual at the end of each penalty."""
        return canvas.drawn(self._penalty_panels(), ax)

    def _observed(self) -> list[str]:
        return list(self.data)[:_MOST_OF_A_KIND] if isinstance(self.data, dict) else ["output"]

    def _penalty_panels(self) -> list[canvas.Panel]:
        last = {row["penalty"]: row for row in self.history if {"penalty", "squared_residual"} <= row.keys()}
        labels = {"chi_square": "data misfit (chi-square)", "squared_residual": "squared residual of the equation"}
        return [partial(_course, list(last), [row[key] for row in last.values()], labels[key]) for key in labels]


def _course(penalties: list[float], values: list[float], name: str, ax: canvas.Axes) -> None:
    ax.plot(penalties, values, "o-" if len(values) < 30 else "-", color=canvas.ANSWER, markersize=4)
    ax.set(xlabel="penalty", ylabel=name)
    if min(values, default=0) > 0:
        ax.set(xscale="log", yscale="log")


def _state(name: str, values: Floats, ax: canvas.Axes) -> None:
    values = np.squeeze(values)
    if values.ndim == 2:
        canvas.image(ax, np.arange(len(values)), np.arange(values.shape[1]), values)
        ax.set(xlabel="first index", ylabel="second index")
        ax.set_title(canvas.label(name), fontsize="medium")
    else:
        ax.plot(values.ravel(), "-" if values.size > 3 else "o", color=canvas.ANSWER)
        ax.set(xlabel="index", ylabel=canvas.label(name))
