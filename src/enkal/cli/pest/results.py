"""Results in the files that PEST and PEST++ write, so that scripts which read those go on working."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enkal.archive import replacing
from enkal.cli.export import write_csv
from enkal.cli.pest.setup import PestSetup
from enkal.errors import counted
from enkal.linalg.backend import Floats
from enkal.problem.fingerprint import fingerprint
from enkal.problem.layout import member
from enkal.results.result import Result
from enkal.running.calling import Calling
from enkal.running.predict import Scenario

_SUFFIXES = (".par.csv", ".obs.csv", ".phi.csv", ".par", ".res")


class Realisations(NamedTuple):
    """Parameters, and the outputs that the model itself gave for them, by key and with a row for each."""

    parameters: dict[str, Floats]
    outputs: dict[str, Floats]
    added_runs: int = 0
    failed: int = 0


def already_run(result: Result) -> Realisations | None:
    """The draws, if the method ran the model at them."""
    return None if result.emulated or result.samples is None else Realisations(result.inputs, result.predictions)


def run_anew(result: Result, calling: Calling, count: int, store: Path, workers: Any) -> Realisations:
    """Runs `count` of the draws, or the best fit. The runs are kept within the study's store."""
    runs = Scenario(result, calling, count, store / f"realisations-{fingerprint(result.inputs)[:8]}")
    with runs.writing():
        outputs = runs.finish(workers, progress=True)
    worked = np.setdiff1d(np.arange(len(runs.chosen)), [failure.member for failure in runs.failed])
    return Realisations(member(runs.parameters, worked), member(outputs, worked), len(runs.chosen), len(runs.failed))


def phi_by_group(setup: PestSetup, outputs: Floats) -> dict[str, Floats]:
    """PEST's sum of squared weighted residuals for each group that is fitted, from rows of all observations."""
    observations, fitted = setup.control.observations, setup.data.fitted
    squares, groups = np.square(observations.weights * observations.residuals(outputs)), np.array(observations.groups)
    return {
        group: squares[..., fitted & (groups == group)].sum(axis=-1) for group in dict.fromkeys(groups[fitted].tolist())
    }


def in_order(setup: PestSetup, parameters: Floats, outputs: dict[str, Floats]) -> Floats:
    """A row of all observations, prior information included, for each row of all parameters."""
    observations = setup.control.observations
    table = np.full((len(parameters), len(observations.names)), np.nan)
    table[:, observations.outputs :] = setup.prior.transformed(parameters) @ observations.equations.T
    for key in setup.places.keys() & outputs.keys():
        table[:, setup.places[key]] = outputs[key]
    return table


def write(folder: Path, setup: PestSetup, realisations: Realisations | None) -> tuple[list[str], dict[str, Any]] | None:
    """Returns lines for the user, and their figures. Without realisations, it only removes files that are stale."""
    control, case = setup.control, setup.control.path.stem
    for suffix in _SUFFIXES:
        (folder / f"{case}{suffix}").unlink(missing_ok=True)
    if realisations is None:
        return None
    assignment, count = setup.prior.assignment(), len(next(iter(realisations.parameters.values())))
    parameters = np.array([assignment.values(member(realisations.parameters, row)) for row in range(count)])
    outputs, observations = in_order(setup, parameters, realisations.outputs), control.observations
    groups = phi_by_group(setup, outputs)
    phi = np.sum(list(groups.values()), axis=0)
    names = ["base"] if setup.best_fit else list(map(str, range(count)))
    tables = {
        "par": (control.parameters.names, parameters),
        "obs": (observations.names[: observations.outputs], outputs[:, : observations.outputs]),
        "phi": (["phi", *groups], np.column_stack([phi, *groups.values()])),
    }
    for kind, (header, table) in tables.items():
        rows = ([name, *row.tolist()] for name, row in zip(names, table, strict=True))
        write_csv(folder / f"{case}.{kind}.csv", ["real_name", *header], rows)
    if setup.best_fit:
        _write_parameters(folder / f"{case}.par", setup, parameters[0])
        _write_residuals(folder / f"{case}.res", setup, outputs[0])
    return _described(setup, realisations, phi), {
        "phi": np.median(phi),
        "realisations": count,
        "realisation_runs": realisations.added_runs,
    }


def _described(setup: PestSetup, realisations: Realisations, phi: Floats) -> list[str]:
    if setup.best_fit:
        return [f"Phi is {phi[0]:.6g} at the best fit, whose parameters and residuals are in .par and .res."]
    low, median, high = np.quantile(phi, [0.05, 0.5, 0.95])
    lines = [
        f"Phi of {counted(len(phi), 'realisation')}: median {median:.4g}, and nine in ten from {low:.4g} to {high:.4g}."
    ]
    if realisations.added_runs:
        lines[0] += f" They took {counted(realisations.added_runs, 'further run')}."
    if realisations.failed:
        lines.append(f"{realisations.failed:,} of those runs failed, and are left out of the ensemble files.")
    return lines


def _write_parameters(path: Path, setup: PestSetup, values: Floats) -> None:
    given = setup.control.parameters
    _write_columns(path, "double point", [given.names], [values, given.scale, given.offset])


def _write_residuals(path: Path, setup: PestSetup, outputs: Floats) -> None:
    given = setup.control.observations
    numbers = [given.values, outputs, given.residuals(outputs), np.where(setup.data.fitted, given.weights, 0.0)]
    _write_columns(path, " Name Group Measured Modelled Residual Weight", [given.names, given.groups], numbers)


def _write_columns(path: Path, first: str, words: list[list[str]], numbers: list[Floats]) -> None:
    widths = [max(map(len, column)) for column in words]
    cells = [[word.ljust(width) for word in column] for column, width in zip(words, widths, strict=True)]
    cells += [[f"{value: .16e}" for value in column.tolist()] for column in numbers]
    with replacing(path) as file:
        text = "\n".join([first, *(" " + "  ".join(row) for row in zip(*cells, strict=True)), ""])
        file.write(text.encode(errors="surrogateescape"))
