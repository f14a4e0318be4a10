import subprocess
import sys
import tempfile

import numpy as np
import pytest
from problems import assert_same_result, solve
from scipy import stats

import enkal as ek
from enkal.linalg.storage import spill


@pytest.fixture
def spilling(monkeypatch):
    monkeypatch.setattr(spill, "LEAST_SPILLED", 2**16)


def draws(width=100_000, dtype=np.float32):
    return np.random.default_rng(0).random((40, width), dtype)


def problem(prior, forward=lambda fields: fields[:, :60]):
    return ek.Problem(forward, prior=prior, data=np.full(60, 0.8), noise_sd=0.2, vectorized=True)


@pytest.mark.parametrize("stored", [False, True])
def test_a_study_peaks_under_three_times_its_draws_with_those_counted(spilling, peak_bytes, stored, tmp_path):
    def job():
        array, first = draws(), []

        def forward(fields):
            first.append((fields[0] == array[0]).all())
            return np.where(np.arange(40)[:, None] == 7, np.nan, fields[:, :60])

        stated = problem(ek.Draws(array, bounds=(0, 1)), forward)
        samples = ek.sample(stated, ek.ESMDA(2), seed=0, store=tmp_path if stored else None).samples
        assert first == [True, False, False]
        assert (samples.dtype, samples.min(), samples.max()) == (np.float32, 0, 1)

    assert peak_bytes(job) < 3 * draws().nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's figure for the peak")
def test_so_does_the_process_with_the_pages_of_its_files_counted():
    script = """
import re, numpy as np, enkal as ek
def peak(width):
    draws = np.random.default_rng(0).random((100, width))
    problem = ek.Problem(lambda u: u[:20], prior=ek.Draws(draws), data=np.ones(20), noise_sd=0.2)
    ek.sample(problem, ek.ESMDA(1), seed=0).summary()
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print((-peak(1000) + peak(150_000)) / (100 * 150_000 * 8))
"""
    assert float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 3


@pytest.mark.parametrize("localization", ["auto", None])
def test_draws_in_a_file_stay_out_of_memory(spilling, peak_bytes, localization, tmp_path):
    np.save(tmp_path / "draws.npy", draws(dtype=float))
    array = np.load(tmp_path / "draws.npy", mmap_mode="r")
    peak = peak_bytes(lambda: ek.sample(problem(ek.Draws(array)), ek.ESMDA(2, localization=localization), seed=0))
    assert peak < array.nbytes / 3


@pytest.mark.parametrize("method", [ek.ESMDA(2), ek.EnRML(3, localization="adaptive"), ek.EKI(localization="adaptive")])
def test_spilling_changes_nothing_and_a_model_may_overwrite_its_input(method, monkeypatch, tmp_path):
    def forward(p):
        outputs = p["field"][:, :60] + p["shift"][:, None]
        p["field"][:] = np.nan
        return outputs

    np.save(tmp_path / "draws.npy", draws(3000, float))
    prior = {"field": ek.Draws(np.load(tmp_path / "draws.npy", mmap_mode="r")), "shift": stats.norm(0, 0.1)}
    expected = solve(problem(prior, forward), method, seed=0)
    monkeypatch.setattr(spill, "LEAST_SPILLED", 2**16)
    solve(problem(prior, forward), method, seed=0, store=tmp_path / "store", max_runs=40)
    assert_same_result(solve(problem(prior, forward), method, store=tmp_path / "store"), expected)


def test_a_resumed_state_is_read_into_a_file_and_its_damage_is_found(spilling, tmp_path):
    stated = problem(ek.Draws(draws(10_000)))
    run = ek.Run(stated, ek.ESMDA(2), seed=0, store=tmp_path / "store")
    run.save(tmp_path / "run.npz")
    for again in (
        ek.Run(stated, ek.ESMDA(2), store=tmp_path / "store"),
        ek.Run.load(tmp_path / "run.npz", stated, ek.ESMDA(2)),
    ):
        assert spill.is_mapped(again.state.points)
        np.testing.assert_array_equal(again.state.points, run.state.points)
    content = bytearray((tmp_path / "run.npz").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "run.npz").write_bytes(content)
    with pytest.raises(ek.InputError, match="damaged"):
        ek.Run.load(tmp_path / "run.npz", stated, ek.ESMDA(2))


def test_without_a_folder_for_temporary_files_the_array_is_in_memory(spilling, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert spill.is_mapped(spill.spilled((100, 1000), float)[3:, ::2])
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    assert not spill.is_mapped(spill.spilled((100, 1000), float))


def test_an_array_that_fits_neither_on_disk_nor_in_memory_is_refused_without_filling_the_disk(monkeypatch):
    monkeypatch.setattr(spill, "_new_file", lambda size: pytest.fail("the disk was tried"))
    with pytest.raises(ek.InputError, match=r"would take 8,000,000 GB.*TMPDIR"):
        spill.spilled((100, 10**13), float)


@pytest.mark.parametrize("library", ["zarr", "dask.array"])
def test_chunked_draws_go_into_a_file_and_give_the_same_result(spilling, library):
    module, array = pytest.importorskip(library), draws(3000).reshape(40, 60, 50)
    chunked = ek.Draws((module.array if library == "zarr" else module.from_array)(array, chunks=(8, 7, 50)))
    assert spill.is_mapped(chunked.array)
    results = [
        ek.sample(problem(each, lambda u: u[:, :, 0]), ek.ESMDA(2), seed=0) for each in (chunked, ek.Draws(array))
    ]
    assert_same_result(*results)


@pytest.mark.parametrize("localization", [None, "adaptive"])
def test_an_ensemble_larger_than_memory_is_refused_by_its_cells_and_not_its_modes(localization, monkeypatch):
    monkeypatch.setattr("enkal.linalg.storage.memory.memory_limit", lambda: 10**8)
    field = ek.Matern(ek.Grid((200, 200)), length=0.3, modes=20)
    with pytest.raises(ek.InputError, match=r"would take 0\.\d+ GB.*fewer members"):
        ek.Run(problem(field), ek.ESMDA(localization=localization), members=1000)
