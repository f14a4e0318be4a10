"""The runs of one model: their parameters, outputs and failures. Data, noise, priors and methods have no part in it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Flags, Floats, Indices, host_floats
from enkal.linalg.rows import first_occurrences
from enkal.problem.layout import Layout, Values, by_name, entry_name
from enkal.problem.outputs import same_but_for_ones

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Names: TypeAlias = dict[str, list[str]]
"""For some outputs, a name for each of their values."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunTable:
    """A row for each run of one model. `RunTable.of` makes one from runs that were made elsewhere.

    Attributes:
        parameter_rows, output_rows: Each run's arrays, laid end to end in the order of their shapes.
        ids: Each run's id in its study. It is negative for a run that the study took over from earlier work.
        seeds: What a stochastic model was given, or 0 if that is not known.
        errors: The reason and the details for a run that gave no outputs, and None for the others.
        unusable: The names of outputs that were no arrays of numbers.
        output_names: What the values of labelled outputs are called, by which data with other rows can find them.
        version: That of the model, if one was stated.
    """

    parameter_shapes: Shapes
    output_shapes: Shapes
    parameter_rows: Floats
    output_rows: Floats
    ids: Indices
    seeds: Indices
    errors: list[tuple[str, str] | None]
    unusable: tuple[str, ...] = ()
    output_names: Names = field(default_factory=dict)
    version: str | None = None

    @classmethod
    def of(cls, parameters: Values, outputs: Values, *, version: str | None = None) -> "RunTable":
        """From arrays shaped like the prior and the data, with a leading axis of runs. NaN marks a failed run."""
        given = {"parameters": by_name("parameters", parameters), "outputs": by_name("outputs", outputs)}
        inputs, results = (
            {key: np.atleast_1d(host_floats(entry_name(name, key), array)) for key, array in named.items()}
            for name, named in given.items()
        )
        counts = sorted({len(array) for array in (*inputs.values(), *results.values())})
        if len(counts) > 1 or not counts[0]:
            raise InputError(f"parameters and outputs need one row for each run, but their arrays have {counts} rows")
        if not all(np.isfinite(array).all() for array in inputs.values()):
            raise InputError("the parameters of a run must be finite")
        return cls(
            parameter_shapes=shapes_of(inputs),
            output_shapes=shapes_of(results),
            parameter_rows=rows_of(inputs),
            output_rows=rows_of(results),
            ids=np.arange(counts[0]),
            seeds=np.zeros(counts[0], np.intp),
            errors=[None] * counts[0],
            version=None if version is None else str(version),
        )

    @classmethod
    def joined(cls, tables: Sequence["RunTable"]) -> "RunTable":
        """One after the other. An output has the shape that most runs gave it, and is NaN for the other runs."""
        votes: dict[str, Counter[tuple[int, ...]]] = {}
        for table in tables:
            for key, shape in table.output_shapes.items():
                votes.setdefault(key, Counter())[shape] += len(table)
        shapes = {key: counts.most_common(1)[0][0] for key, counts in votes.items()}
        return cls(
            parameter_shapes=tables[0].parameter_shapes,
            output_shapes=shapes,
            parameter_rows=np.vstack([table.parameter_rows for table in tables]),
            output_rows=np.vstack([table.outputs_as(shapes) for table in tables]),
            ids=np.concatenate([table.ids for table in tables]),
            seeds=np.concatenate([table.seeds for table in tables]),
            errors=[error for table in tables for error in table.errors],
        )

    @property
    def parameters(self) -> Values:
        """Shaped like the prior, with a leading axis."""
        return Layout(self.parameter_shapes, "parameter").split(self.parameter_rows)

    @property
    def outputs(self) -> Values:
        """Shaped like what the model returns, with a leading axis."""
        return Layout(self.output_shapes, "output").split(self.output_rows)

    @property
    def gave_numbers(self) -> Flags:
        return np.asarray(np.isfinite(self.output_rows).any(axis=1))

    def outputs_as(self, shapes: Shapes) -> Floats:
        """Rows of the outputs that `shapes` names, in its order. One that is missing or has another shape is NaN."""
        return _rearranged(self.output_rows, self.output_shapes, shapes)

    def parameters_as(self, shapes: Shapes) -> Floats:
        return _rearranged(self.parameter_rows, self.parameter_shapes, shapes)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "RunTable":
        """The runs that a slice, a mask or a list of rows picks."""
        return replace(
            self,
            parameter_rows=self.parameter_rows[rows],
            output_rows=self.output_rows[rows],
            ids=self.ids[rows],
            seeds=self.seeds[rows],
            errors=[self.errors[row] for row in np.arange(len(self))[rows]],
        )

    def __repr__(self) -> str:
        return f"<RunTable: {len(self):,} runs>"


def distinct(runs: RunTable) -> RunTable:
    """The first run at each point."""
    return runs[first_occurrences(runs.parameter_rows)]


def shapes_of(named: Mapping[str, Floats]) -> Shapes:
    """Of one row of each array."""
    return {key: array.shape[1:] for key, array in named.items()}


def rows_of(named: Mapping[str, Floats]) -> Floats:
    """Arrays with a leading axis, side by side in a new array."""
    return np.concatenate([array.reshape(len(array), array[0].size) for array in named.values()], axis=1)


def lacking(found: Shapes, wanted: Shapes) -> list[str]:
    """The names in `wanted` that are not found with such a shape."""
    return [key for key, shape in wanted.items() if key not in found or not same_but_for_ones(found[key], shape)]


def _rearranged(rows: Floats, found: Shapes, wanted: Shapes) -> Floats:
    if list(found.items()) == list(wanted.items()):
        return rows
    source, target = Layout(found, ""), Layout(wanted, "")
    arranged = np.full((len(rows), target.size), np.nan)
    for key in wanted.keys() - lacking(found, wanted):
        arranged[:, target.slices[key]] = rows[:, source.slices[key]]
    return arranged
