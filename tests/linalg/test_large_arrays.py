"""Ensembles on disk and in other array libraries. Those on a GPU run wherever there is one."""

import tracemalloc

import numpy as np
import pytest

import enkal as ek
from enkal.linalg.backend import standard_normal, to_host
from enkal.linalg.storage import memory

KINDS = ["plain", "adaptive", "distance", "own"]


def case(kind, parameters=4000):
    rng = np.random.default_rng(0)
    ensemble, coords = rng.standard_normal((16, parameters)), rng.random(parameters)
    localization = {
        "plain": None,
        "adaptive": "adaptive",
        "distance": ek.DistanceTaper(0.2, coords[:24], coords),
        "own": rng.random((parameters, 24)),
    }[kind]
    noise = 0.5 ** np.abs(np.subtract.outer(np.arange(24), np.arange(24)))
    options = {"data": rng.standard_normal(24), "noise_cov": noise, "seed": 0, "localization": localization}
    return ensemble, ensemble[:, :24].copy(), options


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chunks", [(16, 700), (1, 4000)])
def test_zarr_and_dask_give_the_result_in_memory(kind, chunks, tmp_path, monkeypatch):
    zarr, da = pytest.importorskip("zarr"), pytest.importorskip("dask.array")
    monkeypatch.setattr("enkal.linalg.storage.stored._READ_AT_ONCE", 2**14)
    ensemble, outputs, options = case(kind)
    expected = ek.update(ensemble, outputs, **options)
    lazy = ek.update(da.from_array(ensemble, chunks), da.from_array(outputs), **options)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-12)
    stored = zarr.create_array(tmp_path / "a", shape=ensemble.shape, chunks=chunks, dtype=float)
    stored[:] = ensemble
    np.testing.assert_allclose(ek.update(stored, outputs, **options), expected, atol=1e-12)
    assert ek.update(stored, outputs, out=stored, **options) is stored
    np.testing.assert_allclose(stored[:], expected, atol=1e-12)


@pytest.mark.parametrize("layout", [{"chunks": (16, 700)}, {"dtype": ">f8"}])
def test_an_hdf5_dataset_is_streamed_and_updated_in_place(layout, tmp_path, monkeypatch, peak_bytes):
    monkeypatch.setattr("enkal.linalg.storage.stored._READ_AT_ONCE", 2**14)
    ensemble, outputs, options = case("plain", 40_000)
    expected = ek.update(ensemble, outputs, **options)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("a", data=ensemble, **layout)
        assert peak_bytes(lambda: ek.update(stored, outputs, out=stored, **options)) < ensemble.nbytes / 2
        np.testing.assert_allclose(stored[:], expected, atol=1e-12)


def test_a_big_endian_ensemble_keeps_its_precision_and_can_be_updated_in_place():
    ensemble, outputs, options = case("distance")
    swapped, expected = ensemble.astype(">f4"), ek.update(ensemble.astype("f4"), outputs, **options)
    assert ek.update(swapped, outputs, **options).dtype == np.float32
    ek.update(swapped, outputs, out=swapped, **options)
    np.testing.assert_array_equal(swapped, expected)


def test_masked_values_and_unknown_shapes_on_dask_are_refused():
    da = pytest.importorskip("dask.array")
    ensemble, outputs, options = case("plain")
    lazy = da.from_array(ensemble, (16, 700))
    with pytest.raises(ek.InputError, match="compute_chunk_sizes"):
        ek.update(lazy[:, lazy[0] > 0], outputs, **options)
    with pytest.raises(ek.InputError, match="holds NaN"):
        ek.update(da.ma.masked_greater(lazy, 3), outputs, **options).compute()


@pytest.mark.parametrize(
    ("line", "folder", "name"), [("0::", "", "memory.max"), ("4:memory:", "memory", "memory.limit_in_bytes")]
)
def test_the_memory_limit_of_a_batch_job_is_found_above_the_process(line, folder, name, tmp_path):
    (step := tmp_path / folder / "slurm/job_7/step_0").mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text("4000000000\n")
    (tmp_path / "cgroup").write_text(f"9:pids:/\n{line}/slurm/job_7/step_0\n")
    assert list(memory._group_limits(tmp_path / "cgroup", tmp_path)) == [4_000_000_000]


def test_a_bad_value_on_disk_is_found_before_anything_is_written(tmp_path):
    zarr = pytest.importorskip("zarr")
    ensemble, outputs, options = case("plain")
    ensemble[3, 3999] = np.nan
    stored = zarr.create_array(tmp_path / "a", shape=ensemble.shape, chunks=(16, 700), dtype=float)
    stored[:] = ensemble
    with pytest.raises(ek.InputError, match="member 3, parameter 3999"):
        ek.update(stored, outputs, out=stored, **options)
    np.testing.assert_array_equal(stored[:], ensemble)


def test_a_memory_map_is_updated_in_place_with_little_memory(tmp_path):
    ensemble, outputs, options = case("plain", 400_000)
    np.save(tmp_path / "a.npy", ensemble)
    mapped, expected = np.load(tmp_path / "a.npy", mmap_mode="r+"), ek.update(ensemble, outputs, **options)
    tracemalloc.start()
    ek.update(mapped, outputs, out=mapped, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * ensemble.nbytes
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-12)


def test_a_result_larger_than_memory_is_refused_at_once():
    _, outputs, options = case("plain")
    with pytest.raises(ek.InputError, match=r"would take 128,000 GB.* as out"):
        ek.update(np.broadcast_to(outputs[:, :1], (16, 10**12)), outputs, **options)


@pytest.fixture(params=["strict", "torch cpu", "jax cpu", "torch cuda", "jax gpu", "cupy gpu"])
def place(request):
    """A function that copies an array to a library and a device."""
    library, _, device = request.param.partition(" ")
    if library == "strict":
        yield pytest.importorskip("array_api_strict").asarray
    elif library == "cupy":
        yield pytest.importorskip("cupy").asarray
    elif library == "torch":
        torch = pytest.importorskip("torch")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("no GPU")
        yield lambda array: torch.tensor(array, device=device)
    else:
        jax = pytest.importorskip("jax")
        if device == "gpu" and jax.default_backend() != "gpu":
            pytest.skip("no GPU")
        with jax.enable_x64():
            yield lambda array: jax.device_put(array, jax.devices(device)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_other_libraries_give_numpys_update_on_their_own_device(place, kind):
    ensemble, outputs, options = case(kind)
    there = place(ensemble)
    for square_root in (True, False):  # the perturbations are centred, so the mean does not depend on them
        updated = ek.update(there, place(outputs), square_root=square_root, **options)
        assert (type(updated), updated.device, updated.dtype) == (type(there), there.device, there.dtype)
        difference = to_host(updated) - ek.update(ensemble, outputs, square_root=square_root, **options)
        assert np.abs(difference if square_root else difference.mean(axis=0)).max() < 1e-9
    single = ek.update(place(ensemble.astype("f4")), place(outputs.astype("f4")), square_root=True, **options)
    np.testing.assert_allclose(to_host(single), ek.update(ensemble, outputs, square_root=True, **options), atol=1e-4)
    with pytest.raises(ek.InputError, match="one library and on one device"):
        ek.update(there, outputs, **options)


def test_draws_are_seeded_and_standard_normal(place):
    model, rng = place(np.zeros(1)), np.random.default_rng(0)
    first, second = (to_host(standard_normal(rng, (100, 400), model)) for _ in range(2))
    assert (first == to_host(standard_normal(np.random.default_rng(0), (100, 400), model))).all()
    assert np.abs([first.mean(), (first.var() - 1) / 2**0.5, (first * second).mean()]).max() < 4 / 200


@pytest.mark.parametrize("method", [ek.EnKF(), ek.ETKF(), ek.LETKF(radius=4)], ids=repr)
def test_filters_stay_on_the_device(place, method):
    rng, kinds = np.random.default_rng(0), set()
    initial, data = place(rng.standard_normal((60, 8))), rng.standard_normal((6, 8))

    def step(members):
        kinds.add((type(members), str(members.device)))
        return 0.9 * members

    stated = {"noise_sd": 0.5, "model_sd": 0.3}
    model = ek.StateSpace(step, np.eye(8), initial=initial, coords=np.arange(8), observed_coords=np.arange(8), **stated)
    track = ek.assimilate(model, data, method, seed=0)
    on_host = ek.StateSpace(0.9 * np.eye(8), np.eye(8), initial=to_host(initial), **stated)
    exact = ek.assimilate(on_host, data, ek.KalmanFilter())
    assert kinds == {(type(initial), str(initial.device))}
    # Sampling error in the gain is about sqrt(8 / 60) of the posterior sd for each unit of innovation.
    assert (
        np.sqrt(np.mean(((track.mean - exact.mean) / exact.sd) ** 2))
        < 1
        < np.sqrt(np.mean((exact.mean / exact.sd) ** 2))
    )


@pytest.mark.parametrize("noise", [1.0, 1e-2, 1e-5])
def test_the_path_for_accelerators_gives_the_same_mean_and_spread(noise, monkeypatch):
    xp, rng = pytest.importorskip("array_api_strict"), np.random.default_rng(0)
    monkeypatch.setattr("enkal.linalg.analysis.on_accelerator", lambda _: True)
    ensemble = rng.standard_normal((200, 3))
    matrix = rng.standard_normal((3, 500))
    outputs, data = ensemble @ matrix, matrix.sum(axis=0) + noise * rng.standard_normal(500)
    exact = ek.update(ensemble, outputs, data, noise_sd=noise, square_root=True)
    updated = to_host(ek.update(xp.asarray(ensemble), xp.asarray(outputs), data, noise_sd=noise, seed=0))
    np.testing.assert_allclose(updated.mean(axis=0), exact.mean(axis=0), atol=0.01 * exact.std(axis=0).min())
    np.testing.assert_allclose(updated.std(axis=0), exact.std(axis=0), rtol=4 / 400**0.5)


@pytest.mark.parametrize("members", [6, 30])
def test_a_local_filter_takes_reversed_and_read_only_data_and_agrees_with_numpy(place, members):
    rng = np.random.default_rng(0)
    initial, data = rng.standard_normal((members, 8)), rng.standard_normal((2, 8))[:, ::-1]
    data.flags.writeable = False
    there, here = (
        ek.assimilate(ek.StateSpace(0.9, 1, initial=each, noise_sd=1, coords=np.arange(8)), data, ek.LETKF(3), seed=0)
        for each in (place(initial), initial)
    )
    np.testing.assert_allclose([there.mean, there.sd], [here.mean, here.sd], atol=1e-9)
