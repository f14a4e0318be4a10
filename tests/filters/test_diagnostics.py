"""Diagnostics and the verdict must tell a sound filter from a wrong one, without the truth."""

import re

import numpy as np
import pytest
from scipy import stats
from state_spaces import NOISE_COV, linear

import enkal as ek
from enkal.models.lorenz import lorenz96

DATA = ek.twin(linear(), 1500, seed=0).observations
LORENZ = ek.twin(lorenz96(), 400, seed=0)


def says(track, words):
    return any(words in reason for reason in track.verdict.reasons)


@pytest.mark.parametrize(
    ("method", "members"), [(ek.KalmanFilter(), None), (ek.ETKF(inflation=1), 60), (ek.ParticleFilter(), 500)]
)
def test_ranks_and_spread_are_right_for_the_right_noise_only(method, members):
    right, wrong = (
        ek.assimilate(linear(noise_cov=NOISE_COV * scale), DATA, method, members=members, seed=0) for scale in (1, 0.4)
    )
    for bins in (None, 7):
        counts = right.rank_histogram(bins), wrong.rank_histogram(bins)
        limit = 2 * stats.chi2(len(counts[0]) - 1).isf(0.01)  # a time step's two data are correlated
        assert stats.chisquare(counts[0]).statistic < limit < stats.chisquare(counts[1]).statistic
    assert right.rank_histogram().sum() == DATA.size
    ratios = [np.divide(*track.spread_and_error()) for track in (right, wrong)]
    assert np.abs(ratios[0] - 1).max() < 4 / (2 * len(DATA)) ** 0.5 < np.abs(ratios[1] - 1).min()


def test_forecasts_that_are_too_low_fill_the_top_ranks():
    counts = ek.assimilate(linear(), DATA[:100] + 100 * np.arange(1, 101)[:, None], ek.ETKF(), seed=0).rank_histogram()
    assert counts.argmax() == len(counts) - 1 == 50


def test_right_models_are_verified():
    levels = [ek.assimilate(linear(), ek.twin(linear(), 200, seed=s).observations).verdict.level for s in range(20)]
    assert set(levels) == {"verified"}


@pytest.mark.parametrize(
    "changes",
    [
        {"noise_cov": NOISE_COV * 2},
        {"noise_cov": NOISE_COV / 2},
        {"model_cov": 0.02},
        {"step": 0.9},
        {"initial": stats.expon([0, 0, 0])},
    ],
    ids=lambda changes: ", ".join(changes),
)
def test_wrong_models_are_not_verified(changes):
    assert ek.assimilate(linear(**changes), DATA).verdict.level != "verified"


@pytest.mark.parametrize("data", [DATA[:3], np.full((50, 2), np.nan)])
def test_too_few_data_verify_nothing(data):
    assert ek.assimilate(linear(), data).verdict.level == "approximate"


@pytest.mark.parametrize(("members", "inflation", "diverges"), [(24, 1.03, False), (10, 1.03, True), (18, 1, True)])
def test_divergence_is_noticed(members, inflation, diverges):
    track = ek.assimilate(lorenz96(), LORENZ.observations, ek.ETKF(inflation=inflation), members=members, seed=0)
    assert (track.rmse(LORENZ.truth)[-50:].mean() > 1) == diverges
    assert (track.verdict.level, says(track, "diverged")) == ("unreliable" if diverges else "approximate", diverges)


def test_an_error_that_hides_under_the_noise_is_noticed():
    times = np.arange(3000)
    data = 0.6 * np.sin(times / 20) + np.random.default_rng(0).standard_normal(3000)
    track = ek.assimilate(ek.StateSpace(1, 1, initial=stats.norm(), noise_sd=1.08), data)
    assert np.mean(track.chi_square) < 1.1
    assert (track.verdict.level, says(track, "correlation")) == ("unreliable", True)


def test_a_passing_loss_is_dated():
    data = DATA.copy()
    data[700:712] += 8 * np.random.default_rng(0).standard_normal((12, 2))
    track = ek.assimilate(linear(), data)
    first, last = map(int, re.search(r"between (\d+) and (\d+)", track.verdict.reasons[0]).groups())
    assert track.verdict.level == "approximate"
    assert 680 < first < 705 < 712 <= last < 850


def test_one_wild_value_is_not_called_divergence_but_is_named():
    data = DATA[:300].copy()
    data[299, 0] = 15
    track = ek.assimilate(linear(), data)
    assert (track.verdict.level, says(track, "time step 299")) == ("approximate", True)


@pytest.mark.parametrize("method", [ek.ParticleFilter(), ek.LETKF(1)], ids=str)
def test_many_looks_at_one_forecast_error_raise_no_false_alarm(method):
    def model(model_sd):
        places = {"coords": [0], "observed_coords": np.zeros(60)}
        return ek.StateSpace(0.5, np.ones((60, 1)), initial=stats.norm(), noise_sd=1, model_sd=model_sd, **places)

    data = ek.twin(model(2), 400, seed=0).observations
    right, wrong = (ek.assimilate(model(sd), data, method, members=None, seed=0) for sd in (2, 0.1))
    assert not says(right, "lost")
    assert (right.verdict.level, wrong.verdict.level) == ("approximate", "unreliable")


def test_collapsed_weights_are_noticed():
    track = ek.assimilate(lorenz96(), LORENZ.observations[:5], ek.ParticleFilter(), members=300, seed=0)
    assert track.effective_size[0] < 10
    assert (track.verdict.level, says(track, "collapsed")) == ("unreliable", True)
