"""The outcome of learning, as text and as a picture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from enkal import archive
from enkal.core.failures import Failure
from enkal.core.verdict import Verdict
from enkal.errors import InputError, counted
from enkal.optimizers.regularization.penalty import Penalty
from enkal.problem.layout import as_given, by_name
from enkal.results.display import COLOURS, Block, as_html, as_text
from enkal.results.plots import canvas

_KIND = "learned regularization"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearnedRegularization:
    """What `learn_regularization` returns. With several weights, `kappa`, `log_sd` and `path` are dicts by name.

    Attributes:
        regularization: For `optimize(regularization=...)`: a number, or a `Penalty`.
        kappa: The learned weight.
        log_sd: The standard error of its logarithm, from the scatter among pairs. NaN on a bound.
        on_bound: Whether it ended on one of its bounds.
        path: The weight at each evaluation: an offline step, or an online pair.
        history: For each evaluation a dict of "pairs" fitted and "unfitted", their mean "loss", and "runs" so far.
        loss: The mean loss of the training pairs at the end.
        pairs: How many were fitted.
        linear: Whether the model was found linear, and checked to be so at the fits.
        verdict: How far to trust the answer, and why.
        runs: Model evaluations, failed ones included.
        rounds: Batches that had to run one after another.
        failures: Every failed run.
        method: The method and its settings, as text.
        seed: Repeats the study. It was drawn if none was given.
    """

    regularization: float | Penalty
    kappa: Any
    log_sd: Any
    on_bound: Any
    path: Any
    history: list[dict[str, float]]
    loss: float
    pairs: int
    linear: bool
    verdict: Verdict
    runs: int
    rounds: int
    failures: list[Failure]
    method: str
    seed: int

    @property
    def interval(self) -> Any:
        """The lower and upper ends of a 90% confidence interval, shaped like `kappa`."""
        sds, found = by_name("", self.log_sd), {}
        with np.errstate(over="ignore"):
            for name, kappa in by_name("", self.kappa).items():
                found[name] = tuple(np.exp(canvas.around(np.log(kappa), sds[name]))[::2].tolist())
        return as_given(found)

    def summary(self) -> str:
        """The weights with their intervals, the cost and the verdict."""
        return as_text(self._blocks())

    def _blocks(self) -> list[Block]:
        table = [["", "kappa", "5%", "95%"]]
        intervals, on_bound = by_name("", self.interval), by_name("", self.on_bound)
        for name, kappa in by_name("", self.kappa).items():
            ends = ["on bound", ""] if on_bound[name] else [f"{end:.4g}" for end in intervals[name]]
            table.append([name or "prior", f"{kappa:.4g}", *ends])
        cost = f"{counted(self.runs, 'run')} in {counted(self.rounds, 'round')}"
        title = f"Regularization learned by {self.method} from {counted(self.pairs, 'pair')}: {cost}"
        return [title, "", table, "", f"Mean loss: {self.loss:.4g}", self.verdict]

    def plot(self) -> Any:
        """One Matplotlib figure, with a panel for each weight."""
        title = f"Learned from {counted(self.pairs, 'pair')}: {self.verdict.level}"
        return canvas.overview(self._panels(), title, COLOURS[self.verdict.level])

    def plot_path(self, *, ax: Any = None) -> Any:
        """Each weight as it was learned, against the answer and its interval. It draws on `ax` if you give it."""
        return canvas.drawn(self._panels(), ax)

    def _panels(self) -> list[canvas.Panel]:
        return [partial(self._draw, name) for name in by_name("", self.kappa)]

    def _draw(self, name: str, ax: canvas.Axes) -> None:
        path, kappa, interval = (by_name("", each)[name] for each in (self.path, self.kappa, self.interval))
        ax.plot(np.arange(1, len(path) + 1), path, ".-" if len(path) < 50 else "-", color=canvas.ANSWER, label="path")
        ax.axhline(kappa, color=canvas.CONTRAST, linewidth=1, label=f"learned: {kappa:.3g}")
        if 0 < interval[0] < interval[1] < np.inf:
            ax.axhspan(*interval, color=canvas.CONTRAST, alpha=0.2, linewidth=0, label="90% interval")
        steps = "pair" if self.method.startswith("Online") else "step"
        ax.set(yscale="log", xlabel=steps, ylabel=canvas.label(f"weight of {name}" if name else "kappa"))
        canvas.whole_ticks(ax.xaxis)
        canvas.legend(ax)

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, which `ek.load` reads. Of a `Penalty`'s own terms it holds only the names."""
        learned = self.regularization
        plain = {"weights": learned.weights, "terms": list(learned.terms)} if isinstance(learned, Penalty) else learned
        archive.write(path, _KIND, vars(self) | {"regularization": plain})

    @classmethod
    def load(cls, path: archive.PathLike, terms: Mapping[str, Callable[[Any], Any]] | None = None) -> Self:
        """`terms` are the functions of the `Penalty` again, if it had any. They are needed only to fit with it."""
        saved = archive.read(path, _KIND)
        with archive.restoring(path):
            if isinstance(plain := saved["regularization"], dict):
                functions = {name: (terms or {}).get(name, partial(_not_saved, name)) for name in plain["terms"]}
                saved["regularization"] = Penalty(plain["weights"], functions)
            return archive.restored(cls, saved)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def __repr__(self) -> str:
        return f"<LearnedRegularization: {self.verdict.level}, from {self.runs:,} runs; print it for a summary>"


def _not_saved(name: str, _parameters: Any) -> NoReturn:
    raise InputError(
        f"a file holds no code, so the term {name!r} must be given again: "
        f"ek.LearnedRegularization.load(path, terms={{{name!r}: function}})"
    )
