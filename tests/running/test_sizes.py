"""A size that can only be a slip is refused before anything of that size is made."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.models.lorenz import lorenz96


def study(data=1):
    return ek.Problem(lambda x: np.full(data, x), prior=stats.norm(), data=np.zeros(data), noise_sd=1)


def state_space(size=1):
    return ek.StateSpace(0.9, 1, initial=stats.norm(np.zeros(size)), noise_sd=1, model_sd=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ek.sample(study(), members=1e9), "members is 1,000,000,000, and the limit is 10,000,000"),
        (lambda: ek.optimize(study(), members=10**30), "the limit is"),
        (lambda: ek.Run(study(10**6), ek.ESMDA(), members=10**7), "members = 10,000,000 would take"),
        (lambda: ek.assimilate(state_space(), [1.0], ek.ParticleFilter(), members=1e9), "the limit is"),
        (lambda: ek.Filter(state_space(10**6), ek.ETKF(), members=10**7), "would take"),
        (lambda: ek.assimilate(state_space(), [1.0], forecast=1e9), "forecast is"),
        (lambda: ek.assimilate(state_space(100), np.zeros(10**7), members=2000, keep_ensembles=True), "would take"),
        (lambda: ek.Filter(state_space()).forecast(1e12), "steps is"),
        (lambda: ek.twin(state_space(), 1e9), "times is"),
        (lambda: lorenz96(10**10), "size is"),
        (lambda: ek.assimilate(state_space(), [1.0]).rank_histogram(1e10), "bins is"),
    ],
)
def test_an_absurd_size_is_refused(call, message):
    with pytest.raises(ek.InputError, match=message):
        call()
