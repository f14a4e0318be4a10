"""Tapers, neighbours, local analyses, and the kernel's route by matrix products."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import enkal as ek
from enkal.linalg.analysis import Analysis
from enkal.linalg.localization.local import local_update
from enkal.linalg.localization.neighbours import gaspari_cohn, neighbours
from enkal.linalg.noise import noise_covariance
from enkal.models.lorenz import lorenz96


def test_the_taper_is_the_published_polynomial():
    z = np.linspace(1, 2, 9)
    far = z**5 / 12 - z**4 / 2 + 5 * z**3 / 8 + 5 * z**2 / 3 - 5 * z + 4 - 2 / (3 * z)
    assert_allclose(gaspari_cohn(z / 2), far, atol=1e-14)
    assert_allclose(gaspari_cohn(np.array([0, 0.25, 0.5, 1, 7])), [1, 263 / 384, 5 / 24, 0, 0])
    grid = np.linspace(0, 3, 60)
    assert np.linalg.eigvalsh(gaspari_cohn(np.abs(grid - grid[:, None]))).min() > 0


def dense_taper(points, data, radius, period):
    gaps = np.abs(points[:, None] - data)
    for axis, length in enumerate(period):
        if length:
            gaps[..., axis] = np.minimum(gaps[..., axis] % length, -gaps[..., axis] % length)
    return gaspari_cohn(np.linalg.norm(gaps / radius, axis=2))


@given(st.integers(0, 10**6), st.lists(st.sampled_from([None, 3.0, 10.0]), min_size=1, max_size=3), st.integers(1, 500))
def test_neighbours_are_those_of_a_search_of_all_pairs(seed, period, pairs):
    rng = np.random.default_rng(seed)
    points, data = rng.uniform(-5, 5, (30, len(period))), rng.normal(0, 2, (20, len(period)))
    data[:3], radius, values = points[:3], rng.uniform(0.5, 6, len(period)), rng.standard_normal(20)
    near, expected = neighbours(points, data, radius, period, pairs), dense_taper(points, data, radius, period)
    assert_allclose([near.sums(values), near.sums(values, 2)], [expected @ values, expected**2 @ values], atol=1e-12)
    assert near.reached == np.count_nonzero(expected.any(axis=1))


@pytest.mark.parametrize("signal", [0.1, 10, 1e6])
@pytest.mark.parametrize("pairs", [20, 10_000])
@pytest.mark.parametrize("members", [6, 30])
def test_each_point_gets_its_own_square_root_update(signal, pairs, members):
    rng = np.random.default_rng(0)
    points, data = np.arange(25.0)[:, None], rng.uniform(0, 12, (14, 1))
    ensemble, outputs = rng.standard_normal((members, 25)), signal * rng.standard_normal((members, 14))
    (updated,) = local_update(outputs.copy(), neighbours(points, data, 4, None, pairs), [ensemble])
    for index, taper in enumerate(dense_taper(points, data, 4, [None])):
        near, column = taper > 0, ensemble[:, [index]]
        if near.any():
            column = ek.update(column, outputs[:, near], 0 * taper[near], noise_cov=1 / taper[near], square_root=True)
        assert_allclose(updated[:, [index]], column, atol=1e-7 if near.any() else 1e-11, rtol=0)


def test_a_local_filters_memory_is_linear_in_the_state(peak_bytes):
    def peak(size):
        model = lorenz96(size)
        return peak_bytes(lambda: ek.assimilate(model, np.zeros((1, size)), ek.LETKF(8), members=8))

    assert peak(20_000) < 4.4 * peak(5_000)


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(1, 30), st.floats(-6, 2), st.sampled_from([0.3, 1.0]))
def test_products_and_factors_agree_with_the_dense_formulas(seed, members, data, scale, step):
    residuals = 10**scale * np.random.default_rng(seed).standard_normal((members, data)) + 1
    quick, factored = Analysis(residuals.copy()), Analysis(residuals.copy())
    factored.factors()
    for rule in ("square-root", "unperturbed"):
        assert_allclose(
            *(each.transform(rule, step, None).apply(np.eye(members)) for each in (quick, factored)), atol=1e-9
        )
    spread, mean = np.atleast_2d(np.cov(residuals.T)), residuals.mean(0)
    inverse = np.linalg.inv(np.eye(data) + spread)
    _, sizes, axes = np.linalg.svd((residuals - mean) / np.sqrt(members - 1), full_matrices=False)
    shares = sizes**2 / (1 + sizes**2)  # products with the inverse would lose the digits that are compared
    signal = (axes @ mean) ** 2 @ (shares / (1 + sizes**2)), shares.sum(), np.sqrt(2 * np.sum(shares**2))
    inverted = Analysis(residuals.copy())
    inverted.transform("unperturbed", step, None)
    for each in (quick, factored, inverted):
        assert_allclose(each.innovation(), [mean @ inverse @ mean, -np.linalg.slogdet(inverse)[1]], atol=1e-8)
        assert_allclose(each.signal(), signal, atol=1e-8)


def test_covariances_colour_and_give_their_determinant():
    full, factor = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1.0, -2.0, 0.5])
    stated = ek.BlockDiagonal([full, [4.0], ek.LowRank(factor, 0.5)])
    dense = block_diag(full, 4, np.outer(factor, factor) + 0.5 * np.eye(3))
    covariance = noise_covariance("noise_cov", stated, np.ones(6, bool), dense)
    root = covariance.colour(np.eye(6))
    assert_allclose(root.T @ root, dense, atol=1e-12)
    assert_allclose(covariance.whiten(root), np.eye(6), atol=1e-12)
    assert covariance.log_determinant() == pytest.approx(np.linalg.slogdet(dense)[1])
