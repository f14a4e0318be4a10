"""Results as CSV files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from enkal.archive import replacing
from enkal.core.failures import Failure
from enkal.linalg.backend import Floats
from enkal.results.contents import columns
from enkal.results.statistics import STATISTICS, described

_WIDE = 500


def as_cell(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from reading a name as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers at full precision; None and NaN as empty cells."""
    with replacing(path) as file:
        writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", newline=""))
        writer.writerow(map(as_cell, header))
        for row in rows:
            writer.writerow(as_cell(cell) if isinstance(cell, str) else cell if cell == cell else None for cell in row)
        text.detach()


def write_numbers(path: Path, header: Sequence[str], arrays: Sequence[Any]) -> None:
    """The same for arrays with a row each along their first axis, which are written side by side."""
    csv.writer(line := io.StringIO()).writerow(map(as_cell, header))
    with replacing(path) as file:
        file.write(line.getvalue().encode())
        for parts in zip(*arrays, strict=True):
            file.write((b",".join(_cells(part.ravel()) for part in parts if part.size) or b'""') + b"\r\n")


def _cells(numbers: Floats) -> bytes:
    if len(numbers) < _WIDE:
        return ",".join(map(repr, numbers.tolist())).replace("nan", "").encode()
    from scipy.io import mmwrite  # which finds the shortest exact digits six times as fast as Python does

    mmwrite(text := io.BytesIO(), numbers[:, None].astype(float))
    lines = text.getvalue().partition(b"\n%d 1\n" % len(numbers))[2]
    return lines.rstrip().replace(b"\n", b",").replace(b"NaN", b"").replace(b"Infinity", b"inf")


def names_of(arrays: Mapping[str, Any], labels: Mapping[str, str] | None = None) -> list[str]:
    """A name for each value of these arrays, or the label that stands for that name."""
    names = columns({name: array[:1] for name, array in arrays.items()})[0]
    return [labels.get(name, name) for name in names] if labels else names


def statistics(*arrays: Floats) -> list[list[float]]:
    """`STATISTICS` for each value of these arrays, over the finite ones along their first axis."""
    return [row for array in arrays for row in described(array).reshape(len(STATISTICS), -1).T.tolist()]


def write_failures(folder: Path, failures: Sequence[Failure]) -> None:
    path = folder / "failures.csv"
    if not failures:
        path.unlink(missing_ok=True)
        return
    known = failures[0].parameters or {}
    names, table = columns({name: [failure.parameters[name] for failure in failures] for name in known})
    values = table.tolist() if known else [[]] * len(failures)
    rows = (
        [each.id, each.round, each.reason, *row, each.traceback] for each, row in zip(failures, values, strict=True)
    )
    write_csv(path, ["id", "round", "reason", *names, "details"], rows)
