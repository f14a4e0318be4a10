from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from enkal import archive
from enkal.linalg.backend import Floats


@dataclass(frozen=True)
class Descent:
    point: Floats
    steps: int = 0


@dataclass(frozen=True)
class Scan:
    width: float


class Span(NamedTuple):
    low: float
    best: Descent


@dataclass(frozen=True)
class Search:
    current: Descent | Scan | None
    ended: tuple[Descent, ...]
    by_name: dict[str, list[Descent]]
    pair: tuple[int, Scan]
    span: Span


@pytest.mark.parametrize("current", [None, Scan(np.inf), Descent(np.ones(2), 3)])
def test_nested_dataclasses_come_back_as_they_were(tmp_path, current):
    one = Descent(np.arange(3.0))
    search = Search(current, (one, one), {"a": [one]}, (1, Scan(2.0)), Span(0.5, one))
    archive.write(tmp_path / "file", "test", {"search": search})
    assert repr(archive.restored(Search, archive.read(tmp_path / "file", "test")["search"])) == repr(search)


def test_fields_that_do_not_fit_are_refused():
    with pytest.raises(TypeError, match="pace"):
        archive.restored(Descent, {"point": np.ones(1), "pace": 1})
