"""The likelihood that the user's arguments state."""

from collections.abc import Mapping
from typing import Any

from enkal.errors import InputError
from enkal.problem.labelled_data import aligned_noise
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.observations import Observations


def likelihood_for(observations: Observations, stated: Mapping[str, Any]) -> Likelihood:
    """`stated` has "noise_sd", "noise_cov" and "noise", of which all but one are None."""
    given = {argument: value for argument, value in stated.items() if value is not None}
    if len(given) != 1:
        raise InputError(
            "give exactly one of noise_sd (standard deviations), noise_cov (variances or a covariance) and noise "
            "(any distribution)"
        )
    ((argument, value),) = given.items()
    is_general = any(isinstance(each, Noise) for each in (value.values() if isinstance(value, Mapping) else [value]))
    if is_general and argument != "noise":
        raise InputError(f"{argument} holds an ek.Noise. Give it as noise, where plain sds may stand beside it")
    if argument == "noise" and not is_general:
        if not isinstance(value, Mapping):
            raise InputError(
                f"noise must be an ek.Noise, such as ek.Noise.poisson(), or a dict; it is a {type(value).__name__}. "
                "Give the sd of Gaussian noise, or a prior on it, as noise_sd"
            )
        argument = "noise_sd"
    if is_general:
        return NoiseLikelihood(observations, argument, value)
    value = aligned_noise(argument, value, observations.layout)
    if not observations.sides.any():
        return GaussianLikelihood(observations, argument, value)
    if argument == "noise_cov":
        raise InputError("data that are limits cannot have a noise_cov. Use noise_sd, or ek.Noise.autocorrelated")
    return NoiseLikelihood(observations, argument, value)
