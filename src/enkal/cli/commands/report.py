"""`enkal report`: a study's result as one web page, which loads nothing and runs no script."""

import base64
import io
import json
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from enkal import __version__
from enkal.archive import replacing
from enkal.cli.conclusion import labelled, saved_result
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report
from enkal.cli.study_file.datasets import Dataset, datasets, labels_of
from enkal.cli.study_file.study import load_study, outdated
from enkal.errors import InputError, optional
from enkal.formats.keys.columns import key_text
from enkal.linalg.backend import Floats, Indices
from enkal.results import contents
from enkal.results.display import as_html
from enkal.results.plots import canvas, fit
from enkal.results.plots.fields import field_names
from enkal.results.result import Result

_MOST_FAILURES, _MOST_FIELDS, _MOST_SERIES = 100, 6, 12


def report(study: Places) -> Report:
    root, result = load_study(study), saved_result(study)
    if conflict := outdated(study):
        raise InputError(f"{shown(study.file)} has changed since its result: {conflict}")
    setup = PestSetup(root) if "pest" in root.content else None
    sets = setup.data.datasets() if setup else datasets(root.section("data", required=True))[0]
    keys = json.loads((study.results / "summary.json").read_bytes())["forecast_keys"]
    given = {part: each.values[rows] for each in sets for part, rows in each.parts.items()}
    if not all(np.array_equal(values, result.data.get(part, []), equal_nan=True) for part, values in given.items()):
        raise InputError(
            f"the data of {shown(study.file)} have changed since its result. First: {study.command('run')}"
        )
    optional("matplotlib", "plot").use("agg")
    template = jinja2.Template(files("enkal.cli").joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        name=f"{study.file.parent.name}/{study.file.name}",
        result=result,
        verdict=as_html([result.verdict]),
        summary=as_html(labelled(result, setup.labels if setup else labels_of(keys))[:-1]),
        figures=[(caption, *_picture(axes)) for caption, axes in _figures(result, sets, keys)],
        failures=result.failures[:_MOST_FAILURES],
        version=__version__,
    )
    with replacing(path := study.results / "report.html") as file:
        file.write(page.encode(errors="replace"))
    level = result.verdict.level
    status = Exit.UNRELIABLE if level == "unreliable" else Exit.OK
    return Report(f"Wrote {shown(path)}. The result is {level}.", {"report": path, "verdict": level}, status)


def _figures(result: Result, sets: list[Dataset], keys: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    fields = field_names(result)
    if numbers := sum(contents.width(each) for name, each in contents.parameters(result).items() if name not in fields):
        yield "Each parameter against its prior", result.plot_marginals()
    if numbers > 1 and result.samples is not None:
        yield "How the parameters depend on each other", result.plot_pairs()
    for name in fields[:_MOST_FIELDS]:
        yield f"The values of {name}", result.plot_field(name)
    series = [(*each, _quantity(dataset, each[0])) for dataset in sets for each in _series(dataset)]
    for first in range(0, len(series), _MOST_SERIES):
        panels = [partial(_panel, result, *each, not at) for at, each in enumerate(series[first:][:_MOST_SERIES])]
        yield "The model against the data", canvas.drawn(panels)
    if forecasts := list(contents.forecasts(result))[:_MOST_SERIES]:
        along = {name: key for name in forecasts if (key := _along(keys.get(name, {}))) is not None}
        axes = result.plot_predictions(forecasts, x={name: keys[name][key] for name, key in along.items()})
        for name, ax in zip(forecasts, np.ravel(axes), strict=False):
            ax.set_xlabel(canvas.label(along[name]) if name in along else ax.get_xlabel())
        yield "Forecasts", axes
    yield (
        "Residuals, and the misfit of each round",
        canvas.drawn([partial(fit.residuals, result), partial(fit.convergence, result)]),
    )


def _along(keys: dict[Any, Any]) -> Any:
    """The numeric key with the most values."""
    numeric = [key for key, values in keys.items() if all(isinstance(value, float) for value in values)]
    return max(numeric, key=lambda key: len(set(keys[key])), default=None)


def _series(dataset: Dataset) -> Iterator[tuple[str, Indices, Floats | None, str, str]]:
    """Along one key, and apart for each value of the other keys if those are few."""
    along = _along(dataset.keys)
    others = {key: values for key, values in dataset.keys.items() if key != along}
    for part, rows in list(dataset.parts.items())[: 4 * _MOST_SERIES]:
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
