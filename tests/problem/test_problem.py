import numpy as np
import pytest
from problems import Linear, assert_same_result, decay_problem
from scipy import stats
from scipy.linalg import block_diag

import enkal as ek

EXACT = ek.ESMDA(steps=2, update="square-root")


def test_dict_data_with_a_kind_of_noise_for_each_key_and_missing_values():
    linear = Linear(3, 10)
    dense, factor = 0.2 + 0.3 * np.eye(3), np.arange(4.0)
    cov = block_diag(dense, np.outer(factor, factor) + np.eye(4) / 2, np.diag([1, 2, 3]))
    data = linear.data.copy()
    data[[1, 5, 9]] = np.nan
    seen = np.isfinite(data)

    def split(y):
        return {"a": y[:3], "b": y[3:7].reshape(2, 2), "c": y[7:]}

    noise = {"c": [1, 2, np.nan], "a": dense, "b": ek.LowRank(factor, 0.5)}
    problem = ek.Problem(lambda u: split(linear.forward(u)), prior=linear.prior, data=split(data), noise_cov=noise)
    result = ek.sample(problem, EXACT, seed=0)
    weighted = np.linalg.solve(cov[np.ix_(seen, seen)], linear.matrix[seen]).T
    posterior = np.linalg.inv(np.eye(3) + weighted @ linear.matrix[seen])
    np.testing.assert_allclose(result.estimate, posterior @ weighted @ data[seen], atol=1e-10)
    np.testing.assert_allclose(np.cov(result.samples.T), posterior, atol=1e-10)
    np.testing.assert_allclose(result.predictions["c"], linear.forward(result.samples)[:, 7:], atol=1e-12)


def test_masked_data_and_lists_are_like_nan_and_arrays():
    linear = Linear()
    masked = np.ma.masked_array(linear.data, [0, 1, 0, 0, 0, 0])
    results = [
        ek.sample(linear.problem(data=data), EXACT, seed=0) for data in (masked, masked.tolist(), masked.filled(np.nan))
    ]
    assert_same_result(results[0], results[2])
    assert_same_result(results[1], results[2])


def test_forecasts_are_kept_and_never_fitted():
    plain = decay_problem()
    result = ek.sample(plain, EXACT, seed=0)
    np.testing.assert_allclose(result.predictions["half_life"], np.log(2) / result.samples["rate"])
    odd = ek.sample(decay_problem(lambda p: plain.forward(p) | {"half_life": [np.nan, np.inf]}), EXACT, seed=0)
    np.testing.assert_equal(odd.samples, result.samples)
    assert not odd.failures
    assert "half_life[1]" in odd.summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forward": "model.exe"}, "forward must be a function"),
        ({"noise_sd": stats.poisson(3)}, "noise_sd is discrete"),
        ({"prior": stats.norm}, "Call it with its parameters"),
        ({"prior": {"a": 3.0}}, r"prior\['a'\] must be a SciPy distribution"),
        ({"prior": [stats.norm(), stats.norm()]}, "Put several in a dict"),
        ({"prior": stats.wishart(3, np.eye(2))}, "must be a SciPy distribution of one variable"),
        ({"prior": {}}, "prior needs at least one entry"),
        ({"prior": stats.norm(0, [1, 0])}, "prior has invalid parameters"),
        ({"prior": stats.Normal(mu=0, sigma=-1)}, "prior has invalid parameters"),
        ({"prior": stats.norm(0, np.inf)}, "not finite"),
        ({"prior": {"a": ek.Draws(np.eye(3)), "b": ek.Draws(np.eye(4))}}, "same number of realisations"),
        ({"data": [np.nan, np.nan]}, "data has no finite value"),
        ({"data": []}, "data has no finite value"),
        ({"data": ["1", "a"]}, "data must be real numbers"),
        ({"data": {"a": [[1], [1, 2]]}}, r"data\['a'\] must be real numbers"),
        ({"noise_sd": {"a": 1}}, "data is one array"),
        ({"data": {"a": 1, "b": 2}, "noise_sd": {"a": 1, "B": 1}}, "noise_sd has the keys"),
        ({"data": {"a": 1, "b": 2}, "noise_sd": {"a": 1, "b": 0}}, r"noise_sd\['b'\] must be positive"),
        ({"noise_sd": [1, 2, 3]}, "noise_sd has shape"),
        ({"noise_sd": None, "noise_cov": [[1, 2], [2, 1]]}, "noise_cov is not positive definite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ek.InputError, match=message):
        ek.Problem(**{"forward": None, "prior": stats.norm(), "data": [1, 2], "noise_sd": 1} | change)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"array": [[1, 2]]}, "at least 2 realisations"),
        ({"array": [[1, 2], [1, np.nan]]}, "realisation 1"),
        ({"coords": np.zeros((2, 2))}, "coords of Draws"),
        ({"bounds": (1, 0)}, "crossed"),
        ({"bounds": (0, 0.5)}, "outside their bounds"),
        ({"bounds": 3}, "bounds of Draws must be"),
    ],
)
def test_bad_draws_are_named(arguments, message):
    with pytest.raises(ek.InputError, match=message):
        ek.Draws(**{"array": np.eye(3)} | arguments)
