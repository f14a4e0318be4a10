from pathlib import Path

import pytest

import enkal as ek
from enkal.cli.study_file.data.datasets import datasets
from enkal.cli.study_file.sections import Section


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")

    def reader(content, *arguments, name="out.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ek.Output(name, *arguments, **options).read(folder)

    return reader


@pytest.fixture
def data(tmp_path):
    """The column y of a data file, as a study reads it."""

    def reader(content, name="data.csv", **settings):
        if content is not None:
            Path(tmp_path, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        table = {"y": {"file": name, "noise_sd": 1} | settings}
        return datasets(Section(tmp_path / "problem.toml", ("data",), table))[0][0]

    return reader
