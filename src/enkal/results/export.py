"""A result for other libraries: xarray and ArviZ, NetCDF, and pandas."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enkal import archive
from enkal.errors import InputError, optional
from enkal.problem.labels import Axes, flattened
from enkal.results import contents
from enkal.results.contents import named
from enkal.results.data import ResultData


class Dimension(NamedTuple):
    """An axis for xarray, with the coordinates along it by name."""

    name: str
    coordinates: dict[str, Any]


def dataframe(result: ResultData) -> Any:
    pandas = optional("pandas", "export")
    parts = [contents.columns(arrays) for arrays in (contents.parameters(result), contents.forecasts(result)) if arrays]
    names = [name for part, _ in parts for name in part]
    return pandas.DataFrame(np.hstack([table for _, table in parts]), columns=names).rename_axis("draw")


def datatree(result: ResultData) -> Any:
    xarray = optional("xarray", "export")
    data, outputs = named(result.data, "output"), contents.outputs(result)
    grids = _grid_dimensions(result)
    labels = _labelled_dimensions({name: contents.axes(result, name) for name in data}, outputs)
    if result.samples is None:
        groups = {
            "estimate": _dataset({name: row[0] for name, row in contents.parameters(result).items()}, grids),
            "predictions": _dataset(contents.fitted(result), labels),
        }
        if result.standard_errors is not None:
            groups["standard_errors"] = _dataset(named(result.standard_errors, "parameter"), grids)
    else:
        rng = np.random.default_rng(result.seed)
        noisy = {name: contents.simulated(result, name, rng) for name in data}
        groups = {
            "posterior": _dataset(contents.parameters(result), grids, drawn=True),
            "posterior_predictive": _dataset(noisy, labels, drawn=True),
            "predictions": _dataset(outputs, labels, drawn=True),
        }
        if result.context.independent:
            groups["log_likelihood"] = _log_likelihoods(result, labels)
    if result.context.prior:
        groups["prior"] = _dataset(named(result.context.prior, "parameter"), grids, drawn=True)
    tree = xarray.DataTree.from_dict(groups | {"observed_data": _dataset(data, labels)})
    tree.attrs = {
        "inference_library": "enkal",
        "goal": result.goal,
        "method": result.method,
        "verdict": result.verdict.level,
        "reasons": "\n".join(result.verdict.reasons),
        "emulated": int(result.emulated),
        "runs": result.runs,
        "failed_runs": len(result.failures),
        "seed": str(result.seed),  # it may not fit in 64 bits
    }
    return tree


def _log_likelihoods(result: ResultData, dimensions: dict[str, list[Dimension]]) -> Any:
    """Of each datum at each draw. ArviZ counts every entry as a datum, so data with gaps are listed without them."""
    arrays, dimensions = {}, dimensions.copy()
    for name, data in named(result.data, "output").items():
        terms, observed = contents.log_likelihoods(result, name), ~np.isnan(data)
        if observed.all():
            arrays[name] = terms
        elif observed.any():
            places = np.flatnonzero(observed)
            keys = flattened(axes, data.shape)[places].keys if (axes := contents.axes(result, name)) else {}
            labels = {f"{name}_observed_{key or 'label'}".replace("/", " per "): each for key, each in keys.items()}
            arrays[name] = terms[:, observed]
            dimensions[name] = [Dimension(f"{name}_observed", {f"{name}_observed": places} | labels)]
    return _dataset(arrays, dimensions, drawn=True)


def write_netcdf(result: ResultData, path: archive.PathLike) -> None:
    for module in ("h5py", "h5netcdf"):
        optional(module, "export")
    with archive.replacing(path) as file, tempfile.TemporaryDirectory() as folder:
        # Older versions of xarray write a tree only to a path.
        datatree(result).to_netcdf(written := Path(folder, "tree.nc"), engine="h5netcdf")
        file.write(written.read_bytes())


def _dataset(arrays: dict[str, Any], dimensions: Mapping[str, list[Dimension]], *, drawn: bool = False) -> Any:
    """Arrays with their `dimensions`. Those that have none get ArviZ's names for them."""
    variables = {}
    coordinates: dict[str, Any] = {}
    for name, array in arrays.items():
        values = np.array(array[None] if drawn else array)
        lead = [Dimension("chain", {}), Dimension("draw", {})] if drawn else []
        own = dimensions.get(name) or [Dimension(f"{name}_dim_{at}", {}) for at in range(values.ndim - len(lead))]
        for dimension, side in zip(lead + own, values.shape, strict=True):
            coordinates[dimension.name] = np.arange(side)
            coordinates |= {key: (dimension.name, labels) for key, labels in dimension.coordinates.items()}
        variables[name] = [dimension.name for dimension in lead + own], values
    for name in variables:
        if name in coordinates or "/" in name:
            cause = "it holds a slash" if "/" in name else "a dimension has that name"
            raise InputError(f"xarray cannot hold a variable called {name!r}: {cause}. Rename it, or use to_dataframe")
    return optional("xarray", "export").Dataset(variables, coordinates)


def _grid_dimensions(result: ResultData) -> dict[str, list[Dimension]]:
    grids = {key or "parameter": axes for key, axes in result.context.positions.items() if isinstance(axes, list)}
    return {
        name: [Dimension(f"{name}_dim_{at}", {f"{name}_dim_{at}": axis}) for at, axis in enumerate(axes)]
        for name, axes in grids.items()
    }


def _labelled_dimensions(axes: Mapping[str, Axes], variables: Collection[str]) -> dict[str, list[Dimension]]:
    """Outputs share a dimension if they have the same labels. A name that is in use gets the output's before it."""
    used = {"chain", "draw", *variables}

    def unused(name: str, output: str) -> str:
        name = name.replace("/", " per ")
        while name in used:
            name = f"{output}_{name}"
        used.add(name)
        return name

    shared: dict[Any, Dimension] = {}
    dimensions: dict[str, list[Dimension]] = {}
    for output, each in axes.items():
        for at, axis in enumerate(each):
            labels = tuple((key, values.tobytes()) for key, values in axis.keys.items())
            identity = (axis.name, labels) if labels and (axis.name or len(each) == 1) else (output, at)
            if identity not in shared:
                name = unused(axis.name or f"{output}_dim_{at}", output)
                keys = {name if len(axis.keys) == 1 else unused(key, output): axis.keys[key] for key in axis.keys}
                shared[identity] = Dimension(name, keys)
            dimensions.setdefault(output, []).append(shared[identity])
    return dimensions
