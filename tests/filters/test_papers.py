"""The claims of Stuart (2021) about filters, and the standard scores on Lorenz-96."""

from functools import cache, partial

import numpy as np
import pytest
from example_scripts import example
from scipy import stats
from state_spaces import linear

import enkal as ek

pytestmark = pytest.mark.paper

LORENZ = example("track_lorenz_chaos")


@pytest.mark.parametrize(
    ("method", "sizes"),
    [
        (ek.EnKF(inflation=1), (50, 200, 800, 3200)),
        (ek.EnKF(inflation=1, mean_field=True), (50, 200, 800, 3200)),
        (ek.ETKF(inflation=1), (50, 200, 800, 3200)),
        (ek.ParticleFilter(), (200, 800, 3200, 12800)),
        (ek.ETPF(), (50, 100, 200, 400)),
    ],
    ids=str,
)
def test_the_error_against_the_kalman_filter_falls_as_the_root_of_the_members(method, sizes):
    data = ek.twin(linear(), 15, seed=0).observations
    kalman, points = ek.assimilate(linear(), data), []
    for members in sizes:
        for seed in range(12):
            track = ek.assimilate(linear(), data, method, members=members, seed=members + seed)
            points.append((members, np.sqrt(np.mean((track.mean - kalman.mean) ** 2 + (track.sd - kalman.sd) ** 2))))
    fit = stats.linregress(*np.log(points).T)
    print(f"{method}: rate {fit.slope:.2f} +- {fit.stderr:.2f}")
    assert abs(fit.slope + 1 / 2) < 3 * fit.stderr < abs(fit.slope + 1 / 4)


def independent(dimension):
    """A model of independent variables that are all observed, a twin of it, and the least mean squared error."""
    model = ek.StateSpace(0.7, 1, initial=stats.norm(np.zeros(dimension)), noise_sd=1, model_sd=0.7)
    twin = ek.twin(model, 20, seed=0)
    return model, twin, np.mean(ek.assimilate(model, twin.observations).rmse(twin.truth) ** 2)


def test_weights_collapse_as_the_dimension_grows_while_the_enkf_holds():
    sizes, errors = [], []
    for dimension in (1, 10, 30, 100):
        model, twin, best = independent(dimension)
        methods = ek.ParticleFilter(), ek.EnKF(inflation=1)
        particles, enkf = (ek.assimilate(model, twin.observations, each, members=1000, seed=0) for each in methods)
        sizes.append(np.median(particles.effective_size))
        errors.append([np.sqrt(np.mean(track.rmse(twin.truth) ** 2) / best) for track in (particles, enkf)])
        print(f"dimension {dimension}: {sizes[-1]:.1f} effective; error over the best {np.round(errors[-1], 2)}")
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > 300 > 3 > sizes[-1]
    assert np.max(errors, axis=0)[1] < 1.1 < 1.4 < errors[-1][0]
    assert particles.verdict.level == "unreliable" != enkf.verdict.level


def test_transport_keeps_equal_weights_but_collapses_with_the_dimension_all_the_same():
    """The slides' perfect transport is out of reach. ETPF builds one from the particles' weights."""
    errors = []
    for dimension in (1, 100):
        model, twin, best = independent(dimension)
        track = ek.assimilate(model, twin.observations, ek.ETPF(), members=300, seed=0, keep_ensembles=True)
        errors.append(np.sqrt(np.mean(track.rmse(twin.truth) ** 2) / best))
        assert track.weights is None or np.ptp(track.weights) == 0
    print(f"error over the best: {np.round(errors, 2)}")
    assert errors[0] < 1.1 < 1.4 < errors[1]


@cache
def twins():
    return [ek.twin(LORENZ.MODEL, 1200, seed=seed) for seed in range(5)]


def median_error(tracks):
    return np.median([each.rmse(twin.truth)[200:].mean() for each, twin in zip(tracks, twins(), strict=True)])


def test_3dvar_tracks_a_truth_that_a_free_run_loses_and_the_ensemble_filter_beats_it():
    free, variational, ensemble = map(
        median_error, zip(*(LORENZ.tracks(twin).values() for twin in twins()), strict=True)
    )
    print(f"free run {free:.2f}, 3DVAR {variational:.2f}, EnKF {ensemble:.2f}")
    assert free > 4  # two unrelated states are 5.1 apart
    assert ensemble * 1.5 < variational < 0.5


@pytest.mark.parametrize(
    ("kind", "members", "inflation", "published"),
    [
        (ek.EnKF, 40, 1.06, 0.22),
        (ek.ETKF, 24, 1.02, 0.18),
        (partial(ek.LETKF, 14.56), 7, 1.04, 0.22),
        (ek.ExtendedKalmanFilter, None, 1.06, 0.24),
    ],
)
def test_lorenz96_scores_are_as_good_as_dapper_publishes(kind, members, inflation, published):
    tuned, default = (
        median_error(
            [ek.assimilate(LORENZ.MODEL, twin.observations, method, members=members, seed=0) for twin in twins()]
        )
        for method in (kind(inflation=inflation), kind())
    )
    assert tuned < 1.1 * published
    assert default < 1.3 * published
