"""The figures of a study's report."""

import base64
import io
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from enkal.cli.study_file.data.datasets import Dataset
from enkal.errors import counted, listing, optional
from enkal.explaining.explanation import Explanation
from enkal.explaining.sobol.result import Sensitivity
from enkal.formats.keys.columns import key_text
from enkal.linalg.backend import Floats, Indices
from enkal.results import contents
from enkal.results.plots import canvas, fit
from enkal.results.plots.fields import field_names
from enkal.results.result import Result

_MOST_SERIES = 12
"""In one figure."""
_MOST_OF_A_KIND = 48
"""Of fields, of series of data, and of forecasts. Each takes up to a second to draw."""

T = TypeVar("T")


class Figure(NamedTuple):
    """`picture` is a PNG file in base 64, and `width` is in pixels on the page."""

    caption: str
    picture: str
    width: int


class Figures:
    """`left_out` says what was not drawn, so that nothing is missing unnoticed."""

    def __init__(self) -> None:
        optional("matplotlib", "plot").use("agg")
        self.drawn, self.left_out = list[Figure](), list[str]()

    def of_parameters(self, result: Result) -> None:
        fields = field_names(result)
        numbers = sum(contents.width(each) for name, each in contents.parameters(result).items() if name not in fields)
        if numbers:
            self._add("Each parameter against its prior", result.plot_marginals())
        if numbers > 1 and result.samples is not None:
            self._add("How the parameters depend on each other", result.plot_pairs())
        for name in self._first(fields, fields, "field"):
            self._add(f"The values of {name}", result.plot_field(name))

    def of_data(self, result: Result, sets: list[Dataset]) -> None:
        series = [(*each, _quantity(dataset, each[0])) for dataset in sets for each in _series(dataset)]
        names = [f"{part} {title}".strip() for part, _, _, _, title, _ in series]
        for page in _pages(self._first(series, names, "data plot")):
            panels = [partial(_panel, result, *each, not at) for at, each in enumerate(page)]
            self._add("The model against the data", canvas.drawn(panels))
        self._add("Residuals", canvas.drawn([partial(fit.residuals, result)]))

    def of_forecasts(self, result: Result, keys: dict[str, Any]) -> None:
        """`keys` has, for some forecasts, the values of each key that picks their rows."""
        names = list(contents.forecasts(result))
        for page in _pages(self._first(names, names, "forecast")):
            along = {name: key for name in page if (key := _along(keys.get(name, {}))) is not None}
            axes = result.plot_predictions(page, x={name: keys[name][key] for name, key in along.items()})
            for name, ax in zip(page, np.ravel(axes), strict=False):
                ax.set_xlabel(canvas.label(along[name]) if name in along else ax.get_xlabel())
            self._add("Forecasts", axes)

    def of_rounds(self, result: Result | None, groups: list[dict[str, Any]]) -> None:
        panels = [partial(fit.convergence, result)] if result and result.history else []
        if 1 < len(groups) <= _MOST_SERIES:  # the table has any number
            panels.append(partial(_misfits, groups))
        if panels:
            self._add("The misfit of each round", canvas.drawn(panels))

    def of_answer(self, caption: str, answer: Explanation | Sensitivity | None) -> None:
        if answer:
            self._add(caption, answer.plot())

    def _first(self, items: Sequence[T], names: Sequence[str], kind: str) -> Sequence[T]:
        if rest := names[_MOST_OF_A_KIND:]:
            self.left_out.append(
                f"{counted(len(rest), f'further {kind}')}: {listing(rest, len(rest), _MOST_OF_A_KIND)}"
            )
        return items[:_MOST_OF_A_KIND]

    def _add(self, caption: str, axes: Any) -> None:
        self.drawn.append(Figure(caption, *_picture(axes)))


def _pages(items: Sequence[T]) -> Iterator[list[T]]:
    return (list(items[first : first + _MOST_SERIES]) for first in range(0, len(items), _MOST_SERIES))


def _misfits(groups: list[dict[str, Any]], ax: Any) -> None:
    for each in groups:
        rounds = each["chi_square"]
        ax.plot(list(rounds), np.divide(list(rounds.values()), each["data"]), ".-", label=canvas.label(each["group"]))
    ax.axhline(1, color=canvas.PRIOR, linestyle="--")
    ax.set(xlabel="round", ylabel="median chi-square for each datum", yscale="log")
    canvas.whole_ticks(ax.xaxis)
    canvas.legend(ax)


def _along(keys: dict[Any, Any]) -> Any:
    """The key of numbers or dates that has the most values."""
    numeric = [key for key, values in keys.items() if all(isinstance(value, float | datetime) for value in values)]
    return max(numeric, key=lambda key: len(set(keys[key])), default=None)


def _series(dataset: Dataset) -> Iterator[tuple[str, Indices, Floats | None, str, str]]:
    """Along one key, and apart for each value of the other keys if those are few."""
    along = _along(dataset.keys)
    others = {key: values for key, values in dataset.keys.items() if key != along}
    for part, rows in dataset.parts.items():
        titles = np.array(
            [", ".join(f"{key} = {key_text(values[row])}" for key, values in others.items()) for row in rows]
        )
        if along is None or len(distinct := dict.fromkeys(titles.tolist())) > _MOST_SERIES:
            yield part, np.arange(len(rows)), None, "row", ""
            continue
        x = np.array(dataset.keys[along])[rows]
        yield from ((part, np.flatnonzero(titles == each), x[titles == each], str(along), each) for each in distinct)


def _quantity(dataset: Dataset, part: str) -> str:
    """The data's own title, which often has their unit."""
    return dataset.column if isinstance(dataset.column, str) and part == dataset.name else part


def _panel(
    result: Result,
    part: str,
    rows: Indices,
    x: Floats | None,
    along: str,
    title: str,
    quantity: str,
    first: bool,
    ax: Any,
) -> None:
    fit.series(result, part, rows, x, ax, explained=first)
    ax.set(xlabel=canvas.label(along), ylabel=canvas.label(quantity))
    ax.set_title(canvas.label(title), fontsize="medium")


def _picture(axes: Any) -> tuple[str, int]:
    """Their figure as a PNG file in base 64, and its width on the page."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(memory := io.BytesIO(), format="png", dpi=150)
    optional("matplotlib.pyplot", "plot").close(figure)
    return base64.b64encode(memory.getvalue()).decode(), round(90 * figure.get_figwidth())
