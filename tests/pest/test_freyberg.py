"""The USGS's Freyberg model, from its PEST files as they are."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from enkal.formats.pest.control import Control


@pytest.fixture
def freyberg(data_folder, case):
    shutil.copytree(data_folder / "pest/freyberg", "freyberg", copy_function=shutil.copyfile)
    Path("freyberg").chmod(0o755)
    return Path("freyberg").absolute()


@pytest.mark.skipif(not shutil.which("mf6"), reason="MODFLOW 6 is not on the PATH; .ci/modflow installs it")
@pytest.mark.parametrize("name", ["ies", "glm"])
def test_check_gives_the_outputs_of_pest_plus_plus(data_folder, case, freyberg, name):
    with open(data_folder / "pest/freyberg_initial_outputs.csv") as file:
        theirs = {row["observation"]: float(row["value"]) for row in csv.DictReader(file)}
    found = case.json("check", freyberg / f"freyberg6_run_{name}.pst")
    assert round(found["phi"], 3) == 381.847
    assert len(theirs) == 1025
    ours = {key: output["model"] for key, output in found["outputs"].items()}
    assert ours == pytest.approx(theirs, rel=1e-5)  # PEST++ wrote six digits


@pytest.mark.filterwarnings("ignore")
def test_pyemu_reads_the_same(data_folder, pyemu):
    path = data_folder / "pest/freyberg/freyberg6_run_ies.pst"
    ours, theirs = Control(path), pyemu.Pst(str(path))
    assert ours.parameters.names == theirs.par_names
    assert ours.observations.names == theirs.obs_names
    assert np.allclose(ours.parameters.initial, theirs.parameter_data.parval1, rtol=1e-12, atol=0)
    assert np.allclose(ours.observations.weights, theirs.observation_data.weight, rtol=1e-12, atol=0)
