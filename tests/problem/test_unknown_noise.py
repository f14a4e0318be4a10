import numpy as np
import pytest
from problems import matches_moments
from scipy import special, stats

import enkal as ek
from enkal.problem.likelihoods.unknown_sd import UnknownSd


class RootInverseGamma:
    """The conjugate prior: the variance is inverse gamma with shape 3 and scale 2."""

    def icdf(self, p):
        return np.sqrt(2 / special.gammainccinv(3, p))

    def iccdf(self, p):
        return np.sqrt(2 / special.gammaincinv(3, p))

    def support(self):
        return 0, np.inf


@pytest.mark.parametrize("count", [1, 14, 10_000])
def test_the_conjugate_case(count):
    unknown = UnknownSd("noise_sd", "noise_sd", RootInverseGamma(), slice(0, count))
    squares = count * np.array([0.2, 0.9, 1.003, 1.01, 40])
    shape, scale = 3 + count / 2, 2 + squares * unknown.reference**2 / 2
    np.testing.assert_allclose(np.diff(unknown.log_likelihood(squares)), np.diff(-shape * np.log(scale)), atol=0.01)
    np.testing.assert_allclose(unknown.precision(squares), unknown.reference**2 * shape / scale, rtol=1e-3)
    precisions = unknown.draw(np.full(4000, squares[1]), np.random.default_rng(0)) ** -2
    assert matches_moments(precisions, shape / scale[1], shape / scale[1] ** 2, effective=2000)
    assert not matches_moments(precisions, (shape + 0.2 * shape**0.5) / scale[1], shape / scale[1] ** 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise_sd": stats.norm(1, 0.1)}, "noise_sd allows negative"),
        ({"noise_sd": stats.lognorm([1, 2])}, "one number"),
        ({"noise_sd": None, "noise_cov": stats.lognorm(1)}, "as noise_sd"),
        ({"prior": {"noise_sd": stats.norm()}}, "name of a parameter and of an unknown"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ek.InputError, match=message):
        ek.Problem(None, **{"prior": stats.norm(), "data": [1, 2], "noise_sd": stats.lognorm(1)} | change)


@pytest.mark.parametrize("method", [ek.ESMDA(4), ek.EKI()], ids=["ESMDA", "EKI"])
def test_methods_that_need_known_noise_refuse(method):
    with pytest.raises(ek.InputError, match="cannot infer an unknown noise_sd"):
        ek.Run(ek.Problem(None, prior=stats.norm(), data=[1, 2], noise_sd=stats.lognorm(1)), method)
    with pytest.raises(ek.InputError, match="stochastic"):
        ek.Run(ek.Problem(None, prior=stats.norm(), data=[1, 2], noise_sd=1, stochastic=True), method)
