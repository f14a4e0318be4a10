"""The shape of the source, which a reader has to hold in mind."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import enkal

MOST_FILES = 17
"""About fifteen modules, beside the `__init__.py` and `public.py` that only name things."""


def modules(root):
    names = {path: path.relative_to(root.parent).with_suffix("").parts for path in root.rglob("*.py")}
    return {".".join(parts).removesuffix(".__init__"): path for path, parts in names.items()}


def imports(path, known):
    """The modules among `known` that a file imports, wherever it does so."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in known)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            wanted = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from {name if name in known else node.module for name in wanted} & known.keys()


def refuse_circles(root):
    known = modules(root)
    TopologicalSorter({name: set(imports(path, known)) - {name} for name, path in known.items()}).prepare()


def test_no_modules_import_each_other_in_a_circle():
    refuse_circles(Path(enkal.__file__).parent)


@pytest.mark.parametrize("back", ["def f():\n    import toy.a", "if TYPE_CHECKING:\n    from toy.a import A"])
def test_a_hidden_circle_would_be_found(back, tmp_path):
    (root := tmp_path / "toy").mkdir()
    (root / "a.py").write_text("from toy import b")
    (root / "b.py").write_text(back)
    with pytest.raises(CycleError):
        refuse_circles(root)


def test_no_folder_has_more_files_than_a_reader_can_survey():
    counts = Counter(path.parent for path in modules(Path(enkal.__file__).parent).values())
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES}
