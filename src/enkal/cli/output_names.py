"""A name for each value that a study's model gives, which stays the same when the data are edited."""

from collections.abc import Mapping

from enkal.cli.study_file.data.datasets import Dataset, keyed_labels
from enkal.cli.study_file.programs import DatasetProgram
from enkal.core.run_table import Names
from enkal.programs.files import text_digest
from enkal.programs.outputs import Output


def output_names(forward: object, datasets: list[Dataset]) -> Names:
    """A command's values are named by where they are read, so that a forecast and a datum can be the same value."""
    outputs: Mapping[str, Output] = forward.outputs if isinstance(forward, DatasetProgram) else {}
    names = {name: _read_from(output, name, 1) for name, output in outputs.items()}
    for dataset in datasets:
        output, count = outputs.get(dataset.name), len(dataset.values)
        labels = _read_from(output, dataset.name, count) if output else dataset.labels()
        names.pop(dataset.name, None)
        names |= {part: [labels[row] for row in rows] for part, rows in dataset.parts.items()}
    return names


def _read_from(output: Output, name: str, count: int) -> list[str]:
    """Without keys, `count` values are named by their place."""
    source = f"{output.column or name} in {output.file} ({text_digest(output.identity(with_rows=False))[:6]})"
    keys = {str(key).casefold(): column.labels() for key, column in output.keys.items()}
    return keyed_labels(source, dict(sorted(keys.items()))) or [f"{source}[{row}]" for row in range(count)]
