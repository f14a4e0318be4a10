import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

ROOT = Path(__file__).parents[2]


def test_the_tank_example_finds_real_objects_with_six_electrodes_missing(data_folder, tmp_path):
    example, folder = runpy.run_path(ROOT / "examples/eit_tank.py"), data_folder / "ktc2023"
    empty, truth = loadmat(folder / "ref.mat"), loadmat(folder / "training/true1.mat")["truth"]
    currents, channels = empty["Injref"].T, empty["Mpat"].T
    voltages = loadmat(folder / "training/data1.mat")["Uel"].reshape(76, 31)
    voltages[currents[:, :6].any(axis=1)] = voltages[:, :6] = np.nan
    chances, _ = example["reconstruct"](empty["Uelref"], voltages, currents, channels, nodes=600, members=200, steps=12)
    image = example["labelled"](chances)
    for phase in (1, 2):
        assert ((image == phase) & (truth == phase)).sum() > 0.75 * ((image == phase) | (truth == phase)).sum()
    pytest.importorskip("matplotlib")
    example["draw"](chances, tmp_path / "tank.png")
    assert (tmp_path / "tank.png").read_bytes().startswith(b"\x89PNG")
