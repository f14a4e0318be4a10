"""`update` as users call it: hard inputs, precision, memory, other array libraries and bad input."""

import array_api_strict as strict
import numpy as np
import pytest
from problems import matches_moments
from scipy import sparse

import enkal as ek


def case(parameters=5, data=4, members=12):
    rng = np.random.default_rng(0)
    ensemble = rng.standard_normal((members, parameters))
    return ensemble, np.tanh(ensemble[:, :3] @ rng.standard_normal((3, data))), rng.standard_normal(data)


def test_square_root_update_of_three_members():
    forecast = np.array([[10.0], [11], [12]])
    analysis = ek.update(forecast, forecast, [13], noise_cov=1, square_root=True)
    assert (analysis.mean(), analysis.var(ddof=1)) == pytest.approx((12, 0.5))


def test_ten_correlated_looks_at_one_value():
    prior = np.array([[-1.0], [0], [1]])
    moved = ek.update(prior, np.tile(prior, 10), np.zeros(10), noise_cov=0.9 + 0.1 * np.eye(10), square_root=True)
    assert moved.var(ddof=1) == pytest.approx(0.476, abs=5e-4)


@pytest.mark.parametrize("shape", [(5, 4, 12), (5, 40, 12), (30_000, 40, 12)], ids=str)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_constant_parameter_stays_exactly(shape, dtype):
    ensemble, outputs, data = case(*shape)
    ensemble[:, 4], outputs[:, 1] = 0.1, 7.3
    moved = ek.update(ensemble.astype(dtype), outputs, data, noise_sd=0.5, seed=0)
    assert np.isfinite(moved).all()
    assert (moved[:, 4] == dtype(0.1)).all()


def test_outputs_that_are_all_equal_move_nothing():
    ensemble, _, data = case()
    np.testing.assert_allclose(
        ek.update(ensemble, np.full((12, 4), 0.3), data, noise_sd=1, seed=0), ensemble, atol=1e-14
    )


@pytest.mark.parametrize("shape", [(5, 4, 12), (30_000, 40, 12)], ids=str)
@pytest.mark.parametrize("offset", [0, 101325])
def test_float32_stays_float32_and_loses_only_its_last_digits(shape, offset):
    ensemble, outputs, data = case(*shape)
    ensemble, outputs = (ensemble + offset).astype(np.float32), outputs.astype(np.float32)
    moved = ek.update(ensemble, outputs, data, noise_sd=0.5, seed=0)
    exact = ek.update(ensemble.astype(float), outputs.astype(float), data, noise_sd=0.5, seed=0)
    assert moved.dtype == np.float32
    assert np.abs(moved - exact).max() <= max(1e-5, np.spacing(np.float32(offset)))


def test_in_place_equals_a_new_array_and_takes_little_memory(peak_bytes):
    ensemble, outputs, data = case(300_000, 40, 20)
    expected = ek.update(ensemble, outputs, data, noise_sd=0.5, seed=0)
    assert (
        peak_bytes(lambda: ek.update(ensemble, outputs, data, noise_sd=0.5, seed=0, out=ensemble))
        < ensemble.nbytes / 10
    )
    np.testing.assert_allclose(ensemble, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["diagonal", "low rank", "blocks"])
def test_300_000_outputs_take_a_small_multiple_of_their_size(kind, peak_bytes):
    ensemble, outputs, data = case(5, 300_000, 20)
    shared = ek.LowRank(np.ones((150_000, 2)), 1.0)
    cov = {"diagonal": 1, "low rank": ek.LowRank(np.ones(300_000), 1), "blocks": ek.BlockDiagonal([shared] * 2)}[kind]
    assert peak_bytes(lambda: ek.update(ensemble, outputs, data, noise_cov=cov, seed=0)) < 3 * outputs.nbytes


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12, -1e300])
def test_a_failed_member_is_named_and_the_others_update_without_it(value):
    ensemble, outputs, data = case()
    expected = ek.update(np.delete(ensemble, 7, 0), np.delete(outputs, 7, 0), data, noise_sd=0.5, square_root=True)
    outputs[7, 2] = value
    with pytest.warns(ek.FailedRunsWarning, match=r"member 7: .*output\[2\]"):
        moved = ek.update(ensemble, outputs, data, noise_sd=0.5, square_root=True, seed=0)
    np.testing.assert_allclose(np.delete(moved, 7, 0), expected, atol=1e-12)
    assert 0 < np.abs(moved[7] - expected).sum(axis=1).min() < 10


def test_the_seed_that_drew_the_ensemble_is_safe_to_use_again():
    prior = np.random.default_rng(0).standard_normal((5000, 1))
    assert matches_moments(ek.update(prior, prior, [2], noise_sd=0.5, seed=0), 1.6, 0.2)


def test_new_members_follow_the_updated_ensemble():
    prior = np.random.default_rng(0).standard_normal((2000, 1))
    outputs = np.where(np.arange(2000)[:, None] < 1800, prior, np.nan)
    with pytest.warns(ek.FailedRunsWarning):
        new = ek.update(prior, outputs, [2], noise_sd=0.5, seed=0)[1800:]
    assert (new.mean(), new.std()) == pytest.approx((1.6, 0.2**0.5), abs=4 * np.sqrt(2 * 0.2 / 200))


@pytest.mark.parametrize("size", [4, 40])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", ["diagonal", "dense", "low rank", "blocks"])
def test_only_the_array_api_is_used(size, dtype, kind):
    ensemble, outputs, data = (array.astype(dtype) for array in case(30_000, size))
    dense = 1e-9 * (0.5 + np.eye(size))
    cov = {
        "diagonal": 0.25,
        "dense": dense,
        "low rank": ek.LowRank(np.ones(size), 0.5),
        "blocks": ek.BlockDiagonal([[0.5], dense[1:, 1:]]),
    }[kind]
    data[1] = np.nan
    device = strict.Device("device1")
    foreign = [strict.asarray(array, device=device) for array in (ensemble, outputs, data)]
    moved = ek.update(*foreign, noise_cov=cov, seed=0)
    assert (moved.device, moved.dtype) == (device, getattr(strict, dtype))
    expected = ek.update(ensemble, outputs, data, noise_cov=cov, seed=0)
    np.testing.assert_allclose(np.from_dlpack(moved), expected, atol=1e-5 * np.abs(expected).max())


def test_failed_members_in_another_library():
    ensemble, outputs, data = case()
    outputs[3, 0] = np.nan
    with pytest.warns(ek.FailedRunsWarning, match="member 3"):
        moved = [
            ek.update(make(ensemble), make(outputs), data, noise_sd=1, seed=0) for make in (np.asarray, strict.asarray)
        ]
    np.testing.assert_allclose(np.from_dlpack(moved[1]), moved[0], atol=1e-12)


ENSEMBLE, OUTPUTS, DATA = case()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ensemble": ENSEMBLE.T}, "ensemble has 5 rows and outputs has 12"),
        ({"ensemble": ENSEMBLE[:, 0]}, "ensemble must have two axes"),
        ({"ensemble": ENSEMBLE[:1], "outputs": OUTPUTS[:1]}, "at least 2 members"),
        ({"ensemble": np.where(ENSEMBLE[6, 3] == ENSEMBLE, np.inf, ENSEMBLE)}, "member 6, parameter 3"),
        ({"ensemble": strict.asarray(ENSEMBLE)}, "one library"),
        ({"outputs": OUTPUTS * 1j}, "outputs must be real"),
        ({"data": DATA[:3]}, r"data has shape \(3,\)"),
        ({"data": DATA * np.nan}, "data has no finite value"),
        ({"data": DATA * np.inf}, "data holds infinity"),
        ({"noise_sd": None}, "exactly one of"),
        ({"noise_cov": 1}, "exactly one of"),
        ({"noise_sd": 0}, "noise_sd must be positive"),
        ({"noise_sd": [1, 1, -1, 1]}, "-1 for datum 2"),
        ({"noise_sd": np.eye(4)}, "noise_sd has shape"),
        ({"noise_sd": ek.LowRank(np.ones(4), 1)}, "give it as noise_cov"),
        ({"noise_sd": None, "noise_cov": np.ones((4, 4))}, "noise_cov is not positive definite"),
        ({"noise_sd": None, "noise_cov": np.tri(4)}, "noise_cov is not symmetric"),
        ({"noise_sd": None, "noise_cov": sparse.eye(4)}, "sparse"),
        ({"noise_sd": None, "noise_cov": ek.LowRank(np.ones((2, 4)), 1)}, "factor of noise_cov"),
        ({"noise_sd": None, "noise_cov": ek.BlockDiagonal([np.eye(3)])}, "cover 3 data"),
        ({"step": 0}, "step must be a positive"),
        ({"seed": -1}, "seed must be"),
        ({"out": np.empty((12, 4))}, "out must be"),
        ({"out": ENSEMBLE[::-1]}, "out overlaps"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ek.InputError, match=message):
        ek.update(**{"ensemble": ENSEMBLE, "outputs": OUTPUTS, "data": DATA, "noise_sd": 1} | change)


def test_a_refused_update_in_place_loses_nothing():
    ensemble, outputs, data = case()
    ensemble[3, 1] = np.nan
    before = ensemble.copy()
    with pytest.raises(ek.InputError):
        ek.update(ensemble, outputs, data, noise_sd=1, out=ensemble)
    np.testing.assert_equal(ensemble, before)


@pytest.mark.parametrize("data", [3, 40], ids=["low rank", "square"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_in_place_keeps_constant_columns_and_the_digits_of_offset_ones(data, order):
    rng = np.random.default_rng(0)
    spread, outputs = rng.standard_normal((20, 40_000)), rng.standard_normal((20, data))
    spread[:, ::50] = spread[:, 30_000:] = 0
    offsets = np.where(np.arange(40_000) % 25, 0.1, 2.0**30)
    ensemble = np.array(spread + offsets, order=order)
    expected = ek.update(ensemble - offsets, outputs, np.ones(data), noise_sd=1, seed=0)
    ek.update(ensemble, outputs, np.ones(data), noise_sd=1, seed=0, out=ensemble)
    assert (ensemble == offsets)[:, ~spread.any(axis=0)].all()
    np.testing.assert_allclose(ensemble - offsets, expected, rtol=0, atol=np.spacing(2.0**30))
