import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse

import enkal as ek
from enkal.linalg.localization.neighbours import gaspari_cohn
from enkal.linalg.localization.tapers import taper_for


def case(members=20, parameters=300, data=30, seed=0):
    rng = np.random.default_rng(seed)
    coords, ensemble = rng.random((parameters, 2)), rng.standard_normal((members, parameters))
    seen = rng.integers(parameters, size=data)
    outputs = ensemble[:, seen] + 0.1 * rng.standard_normal((members, data))
    return ensemble, outputs, rng.standard_normal(data), coords, coords[seen]


def tapered_mean(ensemble, outputs, data, covariance, weights):
    """The textbook formula, with every matrix formed."""
    joint, split = np.cov(np.hstack([ensemble, outputs]).T), ensemble.shape[1]
    gain = joint[:split, split:] @ np.linalg.inv(joint[split:, split:] + covariance)
    return ensemble.mean(axis=0) + (weights * gain) @ (data - outputs.mean(axis=0))


def test_the_taper_is_gaspari_and_cohns():
    assert gaspari_cohn(np.array([0, 0.25, 0.5, 0.75, 1, 9])) == pytest.approx([1, 263 / 384, 5 / 24, 19 / 1152, 0, 0])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.integers(1, 90), st.floats(0.02, 2), st.sampled_from([None, 1.0]), st.booleans())
def test_distance_localisation_is_the_tapered_gain(parameters, count, radius, period, square_root):
    ensemble, outputs, data, coords, places = case(20, parameters, count)
    gaps = coords[:, None] - places
    gaps[..., 0] -= np.round(gaps[..., 0]) if period else 0
    weights = gaspari_cohn(np.linalg.norm(gaps / [radius, 2 * radius], axis=2))
    taper = ek.DistanceTaper([radius, 2 * radius], places, coords, period=[period, None])
    updated = ek.update(ensemble, outputs, data, noise_sd=0.5, step=0.5, localization=taper, square_root=square_root)
    expected = tapered_mean(ensemble, outputs, data, 0.5 * np.eye(count), weights)
    np.testing.assert_allclose(updated.mean(axis=0), expected, atol=1e-10)
    assert (updated == ensemble)[:, ~weights.any(axis=1)].all()


def test_a_tilted_ellipse_is_the_upright_one_turned():
    ensemble, outputs, data, coords, places = case()
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    tapers = [
        ek.DistanceTaper([0.5, 0.1], places, coords),
        ek.DistanceTaper(np.diag([0.5, 0.1]) @ turn, places @ turn, coords @ turn),
    ]
    upright, tilted = (ek.update(ensemble, outputs, data, noise_sd=1, seed=0, localization=each) for each in tapers)
    np.testing.assert_allclose(tilted, upright, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array, lambda weights: lambda rows: weights[rows]])
def test_an_own_taper_with_correlated_noise_and_missing_data(form):
    ensemble, outputs, data, _, _ = case()
    rng = np.random.default_rng(1)
    weights, factor = rng.random((300, 30)) * (rng.random((300, 30)) < 0.3), rng.standard_normal((10, 2))
    dense, variances = 0.7 ** np.abs(np.subtract.outer(*2 * [np.arange(10)])), rng.uniform(0.5, 2, 10)
    noise = ek.BlockDiagonal([dense, ek.LowRank(factor, variances), variances])
    matrix = linalg.block_diag(dense, factor @ factor.T + np.diag(variances), np.diag(variances))
    data[[3, 14]] = np.nan
    seen = np.isfinite(data)
    expected = tapered_mean(ensemble, outputs[:, seen], data[seen], matrix[seen][:, seen], weights[:, seen])
    updated = ek.update(ensemble, outputs, data, noise_cov=noise, localization=form(weights))
    np.testing.assert_allclose(updated.mean(axis=0), expected, atol=1e-10)


@pytest.mark.parametrize("count", [5, 60])
def test_a_taper_of_ones_changes_nothing(count):
    ensemble, outputs, data, _, _ = case(data=count)
    options = {"noise_sd": 0.3, "step": 0.4, "square_root": True}
    tapered = ek.update(ensemble, outputs, data, localization=np.ones((300, count)), **options)
    np.testing.assert_allclose(tapered, ek.update(ensemble, outputs, data, **options), atol=1e-10)


def test_adaptive_localisation_keeps_the_variance_that_the_plain_update_loses():
    ensemble = np.random.default_rng(0).standard_normal((100, 2000))
    arguments = ensemble, ensemble[:, :40], np.full(40, 2.0)
    local, plain = (ek.update(*arguments, noise_sd=0.5, seed=0, localization=each) for each in ("adaptive", None))
    assert local[:, 40:].var(axis=0, ddof=1).mean() > 0.9 > 0.75 > plain[:, 40:].var(axis=0, ddof=1).mean()
    assert local[:, 40:].mean(axis=0).std() < 0.3 * plain[:, 40:].mean(axis=0).std()
    assert local[:, :40].mean() == pytest.approx(1.6, abs=0.15)


@pytest.mark.parametrize("kind", ["adaptive", "distance"])
def test_units_constants_and_failed_members(kind):
    ensemble, outputs, data, coords, places = case(parameters=9000)
    ensemble[:, 7], outputs[:, 2], outputs[4] = 0.1, 0.3, np.nan
    options = {"seed": 0, "localization": "adaptive" if kind == "adaptive" else ek.DistanceTaper(0.3, places, coords)}
    units, data_units = np.logspace(-200, 200, 9000), np.logspace(-9, 9, 30)
    with pytest.warns(ek.FailedRunsWarning, match="member 4"):
        updated = ek.update(ensemble, outputs, data, noise_sd=0.5, **options)
    with pytest.warns(ek.FailedRunsWarning):
        scaled = ek.update(
            ensemble * units, outputs * data_units, data * data_units, noise_sd=0.5 * data_units, **options
        )
    assert (updated[:, 7] == 0.1).all()
    np.testing.assert_allclose(scaled / units, updated, atol=1e-9)


@pytest.mark.parametrize(
    ("localization", "message"),
    [
        ("distance", "localization must be 'adaptive'"),
        (0.3, "localization must be"),
        (ek.DistanceTaper, "localization must be"),
        (sparse.eye_array(300, 30) * -1, "from 0 to 1"),
        (np.ones((30, 300)), "a row for each of 300 parameters"),
        (np.full((300, 30), np.nan), "from 0 to 1"),
        (lambda rows: np.ones(30), r"gave shape \(30,\)"),
        (ek.DistanceTaper(1, np.zeros(30)), "needs coords"),
        (ek.DistanceTaper(1, np.zeros(30), np.zeros(299)), "each of 300 values"),
        (ek.DistanceTaper(1, np.zeros(29), np.zeros(300)), "data_coords has shape"),
        (ek.DistanceTaper(1, np.zeros((30, 2)), np.zeros(300)), "1 axes, but data_coords has 2"),
        (ek.DistanceTaper(-1, np.zeros(30), np.zeros(300)), "radius must be a positive"),
        (ek.DistanceTaper(np.ones((2, 2)), np.zeros((30, 2)), np.zeros((300, 2))), "independent rows"),
    ],
)
def test_bad_localization_is_named(localization, message):
    with pytest.raises(ek.InputError, match=message):
        ek.update(*case()[:3], noise_sd=1, localization=localization)


def test_a_bad_taper_leaves_an_ensemble_that_is_updated_in_place_whole():
    ensemble, outputs, data, _, _ = case(parameters=200_000, data=2)
    weights, before = np.ones((200_000, 2)), ensemble.copy()
    weights[-1] = -1
    with pytest.raises(ek.InputError, match="from 0 to 1"):
        ek.update(ensemble, outputs, data, noise_sd=1, localization=weights, out=ensemble)
    assert (ensemble == before).all()


@pytest.mark.parametrize("noise", [0.1, 1e-3, 1e-8])
def test_precise_data_that_the_members_cannot_span_do_no_harm(noise):
    field = ek.Matern(ek.Grid(1000, 1, "periodic"), length=0.02, smoothness=0.5)
    ensemble, truth = field.draw(100, 0), field.draw(1, 1)[0]
    arguments, options = (ensemble, ensemble[:, ::5], truth[::5]), {"noise_sd": noise, "square_root": True}
    plain, adaptive, ones = (
        ek.update(*arguments, localization=each, **options) for each in (None, "adaptive", np.ones((1000, 200)))
    )
    assert np.std(adaptive.mean(axis=0) - truth) < 1.1 * np.std(plain.mean(axis=0) - truth)
    np.testing.assert_allclose(ones, plain, atol=1e-5)


def test_a_bad_value_out_of_every_datums_range_is_still_found():
    ensemble = np.random.default_rng(0).standard_normal((20, 20_000))
    ensemble[5, 19_000], taper = np.nan, ek.DistanceTaper(5, np.arange(50), np.arange(20_000))
    with pytest.raises(ek.InputError, match="member 5, parameter 19000"):
        ek.update(ensemble, ensemble[:, :50], np.zeros(50), noise_sd=1, localization=taper)


@pytest.mark.parametrize("nugget", [0.3, 1e-9])
@pytest.mark.parametrize("count", [12, 60])
def test_adaptive_localisation_with_correlated_noise_ignores_the_order_and_units_of_the_data(count, nugget):
    ensemble, outputs, data, _, places = case(30, data=count)
    covariance = np.exp(-np.square(places[:, None] - places).sum(axis=2)) + nugget * np.eye(count)
    order, units = np.random.default_rng(1).permutation(count), np.logspace(-6, 6, count)
    options = {"localization": "adaptive", "square_root": True}
    updated = ek.update(ensemble, outputs, data, noise_cov=covariance, **options)
    restated = covariance[np.ix_(order, order)] * np.outer(units, units)
    shuffled = ek.update(ensemble, outputs[:, order] * units, data[order] * units, noise_cov=restated, **options)
    change = np.abs(updated - ensemble).max()
    assert change > 0.1
    assert np.abs(shuffled - updated).max() < 1e-13 / nugget * change


def test_adaptive_localisation_is_the_same_for_blocks_of_noise_as_for_their_matrix():
    ensemble, outputs, data, _, _ = case()
    parts = [0.7 ** np.abs(np.subtract.outer(*2 * [np.arange(size)])) for size in (10, 20)]
    whole, apart = (
        ek.update(ensemble, outputs, data, noise_cov=noise, localization="adaptive", square_root=True)
        for noise in (linalg.block_diag(*parts), ek.BlockDiagonal(parts))
    )
    np.testing.assert_allclose(apart, whole, atol=1e-10)


@pytest.mark.parametrize("square_root", [True, False])
def test_each_member_moves_by_the_tapered_gain(square_root):
    ensemble, outputs, data, _, _ = case()
    weights, anomalies = np.random.default_rng(1).random((300, 30)), outputs - outputs.mean(axis=0)
    joint = np.cov(np.hstack([ensemble, outputs]).T)
    precision = np.eye(30) + 0.3 * joint[300:, 300:]
    gain = weights * (0.3 * joint[:300, 300:] @ np.linalg.inv(precision))
    if square_root:
        anomalies = anomalies @ np.linalg.inv(np.eye(30) + np.linalg.inv(linalg.sqrtm(precision)))
    else:
        noise = np.random.default_rng(2).standard_normal((20, 30))
        anomalies += (noise - noise.mean(axis=0)) / 0.3**0.5
    options = {"step": 0.3, "seed": np.random.default_rng(2), "square_root": square_root}
    updated = ek.update(ensemble, outputs, data, noise_sd=1, localization=weights, **options)
    np.testing.assert_allclose(updated, ensemble + (data - outputs.mean(axis=0) - anomalies) @ gain.T, atol=1e-10)


def test_the_position_and_weights_of_a_missing_datum_may_be_missing_too():
    ensemble, outputs, data, coords, places = case()
    weights = gaspari_cohn(np.linalg.norm(coords[:, None] - places, axis=2) / 0.4)
    data[3] = np.nan
    expected = ek.update(ensemble, outputs, data, noise_sd=1, seed=0, localization=weights)
    places[3], weights[:, 3] = np.nan, np.nan
    for taper in (ek.DistanceTaper(0.4, places, coords), weights, sparse.csr_array(weights)):
        updated = ek.update(ensemble, outputs, data, noise_sd=1, seed=0, localization=taper)
        np.testing.assert_allclose(updated, expected, atol=1e-12)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.lil_matrix])
def test_a_sparse_taper_is_written_out_only_near_its_weights(form):
    weights = sparse.kron(sparse.eye_array(4000), np.full((5, 1), 0.5), format="csr")
    tiles = list(taper_for(form(weights), 20_000, 4000, np.arange(4000)).tiles(2**12, np.empty(0)))
    assert sum(tile.weights.size for tile in tiles) < 0.02 * 20_000 * 4000
    assert np.array_equal(np.concatenate([tile.columns for tile in tiles]), np.arange(20_000))
    assert sum(tile.weights.sum() for tile in tiles) == weights.sum()
    for columns, data, part in tiles:
        np.testing.assert_array_equal(part.T, weights[columns][:, data].toarray())
