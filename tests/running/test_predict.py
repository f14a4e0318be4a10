import dataclasses

import numpy as np
import pytest
from problems import decay_problem, problem_l

import enkal as ek


@pytest.fixture(scope="module")
def posterior():
    return ek.sample(decay_problem(), ek.ESMDA(2), members=60, seed=0)


def test_the_rows_are_the_same_posterior_draws_for_every_scenario(posterior):
    drawn = ek.predict(posterior, lambda p: p, draws=20)
    pairs = set(zip(posterior.samples["size"], posterior.samples["rate"], strict=True))
    assert len(set(zip(drawn["size"], drawn["rate"], strict=True)) & pairs) == 20
    doubled = ek.predict(posterior, lambda p: 2 * np.c_[p["size"], p["rate"]], draws=20, vectorized=True)
    np.testing.assert_equal(doubled, 2 * np.c_[drawn["size"], drawn["rate"]])
    np.testing.assert_equal(ek.predict(posterior, lambda p: p), posterior.samples)


def test_a_best_fit_gives_one_row_and_a_lone_array_stays_one():
    best = ek.optimize(problem_l(), ek.EKI(), seed=0)
    np.testing.assert_equal(ek.predict(best, lambda u: [u, -u]), [[best.estimate, -best.estimate]])


def test_the_model_does_not_receive_the_noise_levels(posterior):
    sds = {"level_sd": np.ones(60)}
    result = dataclasses.replace(posterior, noise_sd=sds, ensemble=posterior.ensemble | sds)
    assert set(ek.predict(result, lambda p: p)) == {"size", "rate"}


def test_a_stochastic_model_gets_a_seed_for_each_draw(posterior):
    seeds = ek.predict(posterior, lambda p, seed: seed, stochastic=True)
    assert len(set(seeds)) == 60
    np.testing.assert_equal(ek.predict(posterior, lambda p, seeds: seeds, stochastic=True, vectorized=True), seeds)


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: np.full(2, np.nan), lambda: np.ones(3)])
def test_failed_runs_keep_their_rows_and_are_reported(posterior, failure):
    high = posterior.samples["size"] > np.quantile(posterior.samples["size"], 0.75)
    limit = posterior.samples["size"][~high].max()
    with pytest.warns(ek.FailedRunsWarning, match="15 of 60 runs failed") as caught:
        outputs = ek.predict(posterior, lambda p: failure() if p["size"] > limit else np.ones(2))
    np.testing.assert_equal(np.isnan(outputs).all(axis=1), high)
    assert [failed.id for failed in caught[0].message.failures] == np.flatnonzero(high).tolist()


def test_a_store_serves_more_draws_and_forgets_a_scenario_that_never_worked(posterior, tmp_path):
    with pytest.raises(ek.FailedRunsError, match=r"(?s)every run failed.*KeyError: 'sise'"):
        ek.predict(posterior, lambda p: p["sise"], draws=10, store=tmp_path)
    calls = []
    for draws in (10, 25, 25, 5):
        found = ek.predict(posterior, lambda p: calls.append(p) or p["size"], draws=draws, store=tmp_path)
        np.testing.assert_equal(found, ek.predict(posterior, lambda p: p["size"], draws=draws))
    assert len(calls) == 25 + 3  # each resume repeats one run
    with pytest.raises(ek.InputError, match="other result"):
        ek.predict(ek.sample(decay_problem(), ek.ESMDA(2), seed=1), lambda p: p, store=tmp_path)
    with pytest.raises(ek.InputError, match="it was a prediction"):
        ek.sample(decay_problem(), store=tmp_path)


def test_workers_do_not_change_a_prediction(posterior):
    np.testing.assert_equal(ek.predict(posterior, lambda p: p, workers=2), posterior.samples)


def test_a_warning_names_the_rows_that_failed(posterior):
    size = ek.predict(posterior, lambda p: p["size"], draws=5)
    with pytest.warns(ek.FailedRunsWarning, match="row 3: the model returned None") as caught:
        ek.predict(posterior, lambda p: None if p["size"] == size[3] else 1, draws=5)
    assert [failure.member for failure in caught[0].message.failures] == [3]
