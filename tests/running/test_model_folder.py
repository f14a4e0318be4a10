"""A whole folder as a run's folder, patterns in files, and chains of commands."""

from pathlib import Path

import pytest

import enkal as ek
from enkal.programs.folder import ModelFolder

SCRIPT = """#!/bin/sh
cat in.txt grid/*.dat | awk '{ s += $1 } END { print s }' > out.txt
echo 0 > grid/a.dat
"""


@pytest.fixture
def base(tmp_path):
    files = {
        "model/sum.sh": SCRIPT,
        "model/grid/a.dat": "10\n",
        "model/grid/b.dat": "200\n",
        "model/out.txt": "999\n",
        "in.template": "{{ k }}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "model/sum.sh").chmod(0o755)
    return tmp_path


def program(base, command, **settings):
    return ek.Program(command, outputs="out.txt", templates={"in.txt": "in.template"}, base=base, **settings)


def test_each_run_has_its_own_copy_of_the_folder(base):
    model = program(base, ["./sum.sh"], folder="model")
    assert [model({"k": 1.0}), model({"k": 2.0})] == [211, 212]
    with pytest.raises(ek.ModelError, match=r"out\.txt"):
        program(base, ["true"], folder="model")({"k": 1.0})


def test_only_the_models_own_files_identify_it(base):
    def parts(**known):
        folder = ModelFolder(base / "model", left_out=["out.txt"])
        folder.disregard([base / "model/study.toml"], known)
        return set(folder.sources())

    before = parts()
    assert before == {"file sum.sh", "file grid/a.dat", "file grid/b.dat"}
    for name in (
        "study.store/runs",
        "study.results.old-1/fit.csv",
        "any name/study.json",
        "nohup.out",
        "study.toml",
        "plot.png",
    ):
        Path(base, "model", name).parent.mkdir(exist_ok=True)
        Path(base, "model", name).write_text('{"enkal": "store"}')
    (base / "model/messages.txt").touch()
    assert parts() == before | {"file plot.png"}
    assert parts(**dict.fromkeys(before)) == before


def test_a_run_never_writes_through_a_link(base):
    (base / "model/grid").rename(base / "grid")
    (base / "model/grid").symlink_to(base / "grid")
    (run := base / "run").mkdir()
    ModelFolder(base / "model", left_out=["grid/b.dat"]).copy_into(run)
    assert not (run / "grid").is_symlink()
    assert [path.name for path in (run / "grid").iterdir()] == ["a.dat"]


def test_patterns_in_files(base):
    settings = {"outputs": "out.txt", "templates": {"in.txt": "../in.template"}, "base": base / "model"}
    model = ek.Program(["./sum.sh"], files=["**/*.dat", "*.*"], **settings)
    assert model({"k": 1.0}) == 211
    assert "file out.txt" not in model.fingerprints()
    with pytest.raises(ek.InputError, match=r"matches '\*\.nam'"):
        ek.Program(["./sum.sh"], files=["*.nam"], **settings)


def test_a_chain_runs_in_turn_and_its_words_stay_text(base):
    odd = "a b; $(false) 'c'"
    chain = [["cp", "in.txt", odd], ["rm", "in.txt"], ["mv", odd, "in.txt"], ["./sum.sh"]]
    assert program(base, chain, folder="model")({"k": 1.0}) == 211
    with pytest.raises(ek.ModelError, match="status 1"):
        program(base, [["false"], *chain], folder="model")({"k": 1.0})
