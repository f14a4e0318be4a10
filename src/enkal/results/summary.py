"""A result in a few lines and tables."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from enkal.errors import counted
from enkal.linalg.backend import Floats
from enkal.problem.layout import by_name, element_name
from enkal.results import contents
from enkal.results.contents import named
from enkal.results.data import ResultData
from enkal.results.display import Block, Table

_ALL_ROWS = 12
_COMMONEST = 6


def blocks(result: ResultData) -> list[Block]:
    parameters = contents.parameters(result, unrolled=True)
    cost = f"{counted(result.runs, 'run')} in {counted(result.rounds, 'round')}"
    if result.failures:
        cost += f", {len(result.failures):,} failed"
    name = result.method.partition("(")[0]
    lines: list[Block]
    if result.goal == "posterior":
        draws = counted(len(next(iter(parameters.values()))), "draw")
        lines = [f"Posterior by {name}: {draws} from {cost}", "", _draws("", parameters), *_shares(result)]
    else:
        lines = [f"Best fit by {name}: {cost}", "", _best_fit(result)]
        names, values = contents.columns({name: parameters[name] for name in result.field_settings | result.noise_sd})
        lines += [f"{name} = {value:.4g}" for name, value in zip(names, values[0], strict=True)]
    if forecasts := contents.forecasts(result):
        title = "forecast" + " (emulated)" * result.emulated
        sampled = result.goal == "posterior"
        lines += ["", _draws(title, forecasts) if sampled else _best_forecasts(result, title, forecasts)]
    errors = ", ".join(f"{value:.4g}" + f" ({key})" * bool(key) for key, value in result.fit.rmse.items())
    fit = f"chi-square {result.fit.chi_square:.4g} for {result.fit.data:,} data; RMSE {errors}"
    lines += ["", f"Fit{' (emulated)' * result.emulated}: {fit}"]
    if result.fit.log_likelihood is not None:
        lines.append(
            f"Log-likelihood {result.fit.log_likelihood:.2f}; AIC {result.fit.aic:.2f}; BIC {result.fit.bic:.2f}"
        )
    if result.context.axes:
        lines.append(_largest_residual(result))
    if result.diagnostics:
        lines.append("Diagnostics: " + ", ".join(f"{name} {value:.5g}" for name, value in result.diagnostics.items()))
    return [*lines, result.verdict]


def _largest_residual(result: ResultData) -> str:
    residuals = {name: contents.residuals(result, name) for name in named(result.data, "output")}
    sizes = {name: np.nan_to_num(np.abs(each), nan=-1) for name, each in residuals.items() if each.size}
    name = max(sizes, key=lambda name: sizes[name].max())
    at = int(sizes[name].argmax())
    datum = element_name(name, sizes[name].shape, at, contents.axes(result, name))
    return f"Largest residual: {residuals[name].flat[at]:+.2g} noise sds, at {datum}"


def _draws(title: str, arrays: dict[str, Floats]) -> Table:
    return _table([title, "mean", "sd", "5%", "50%", "95%"], arrays, _draw_cells)


def _shares(result: ResultData) -> Iterator[str]:
    """The probabilities of the commonest values of each discrete parameter."""
    for key, names in result.context.categories.items():
        draws = by_name("samples", result.samples)[key]
        for at, column in enumerate(draws.reshape(len(draws), -1).T[:_ALL_ROWS]):
            common = Counter(column.tolist()).most_common(_COMMONEST)
            shares = (f"{names[value] if names else value} ({count / len(column):.1%})" for value, count in common)
            yield f"{element_name(key or 'parameter', draws.shape[1:], at)} is {', '.join(shares)}"


def _best_fit(result: ResultData) -> Table:
    best = named(result.inputs, "parameter")
    if result.standard_errors is None:
        return _table(["", "estimate"], best, _best_cells)
    errors = named(result.standard_errors, "parameter")
    pairs = {name: np.stack([row[0], errors[name]]) for name, row in best.items()}
    if result.intervals is None:
        return _table(["", "estimate", "standard error"], pairs, _error_cells, averaged=1)
    ends = named(result.intervals, "parameter")
    rows = {name: np.concatenate([pair, ends[name]]) for name, pair in pairs.items()}
    return _table(["", "estimate", "standard error", "interval from", "to"], rows, _interval_cells, averaged=1)


def _best_forecasts(result: ResultData, title: str, forecasts: dict[str, Floats]) -> Table:
    if result.prediction_errors is None:
        return _table([title, "estimate"], forecasts, _best_cells)
    errors = named(result.prediction_errors, "output")
    pairs = {name: np.stack([row[0], errors[name]]) for name, row in forecasts.items()}
    return _table([title, "estimate", "standard error"], pairs, partial(_error_cells, missing=""), averaged=1)


def _table(
    header: list[str], arrays: dict[str, Floats], cells: Callable[[Floats], list[str]], averaged: int | None = None
) -> Table:
    """A row for each element, whose `cells` are made from the values along the leading axis.

    A long array is shown by the elements with the lowest, median and highest mean of the first `averaged` values.
    """
    rows = [header]
    for name, array in arrays.items():
        flat = array.reshape(len(array), -1)
        size = flat.shape[1]
        shown = dict.fromkeys(range(size), "") if size <= _ALL_ROWS else _landmarks(flat[:averaged])
        for at, note in shown.items():
            rows.append([element_name(name, array.shape[1:], at) + note, *cells(flat[:, at].astype(float))])
        if len(shown) < size:
            rows.append([f"... {size - len(shown):,} more", *[""] * (len(header) - 1)])
    return rows


def _landmarks(flat: Floats) -> dict[int, str]:
    with np.errstate(all="ignore"):  # a forecast need not be finite
        order = np.argsort(flat.mean(axis=0), kind="stable")[[0, flat.shape[1] // 2, -1]]
    return dict(zip(order.tolist(), (", lowest", ", median", ", highest"), strict=True))


def _best_cells(row: Floats) -> list[str]:
    return [f"{row[0]:.6g}"]


def _interval_cells(row: Floats) -> list[str]:
    digits = digits_for(row[0], row[1])
    return [*_error_cells(row[:2]), *("" if np.isnan(end) else number(end, digits) for end in row[2:])]


def _error_cells(pair: Floats, missing: str = "on a bound") -> list[str]:
    best, error = pair
    if np.isnan(error):
        return [f"{best if abs(best) > np.finfo(float).tiny else 0:.6g}", missing]
    if np.isinf(error):
        return [f"{best:.6g}", "not determined"]
    return [number(best, digits_for(best, error)), number(error, 2)]


def _draw_cells(values: Floats) -> list[str]:
    with np.errstate(all="ignore"):  # a forecast need not be finite
        mean, sd, quantiles = values.mean(), values.std(ddof=1), np.quantile(values, [0.05, 0.5, 0.95])
    digits = digits_for(mean, sd)
    return [number(mean, digits), number(sd, 3), *(number(value, digits) for value in quantiles)]


def number(value: float, digits: int) -> str:
    """With that many significant digits, and no exponent up to a million."""
    text = f"{value:.{digits}g}"
    return f"{float(text):.0f}" if "e+" in text and abs(value) < 1e6 else text


def digits_for(value: float, sd: float) -> int:
    """Enough significant digits to show two of `sd`."""
    if not (0 < sd < abs(value) < math.inf):
        return 3 if sd else 6
    return min(max(3, math.floor(math.log10(abs(value))) - math.floor(math.log10(sd)) + 2), 15)
