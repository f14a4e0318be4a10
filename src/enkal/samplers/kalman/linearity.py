"""How far a model is from linear over a set of draws, and what that means for a method that assumes it is."""

import numpy as np
from scipy import special

from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.posterior import precisions

_MOST_ROWS = 2000  # more draws would add only time
_LEAST_BULK = 0.5  # the typical member's squared distance from the mean, as a share of that in a Gaussian
_TOO_NONLINEAR = 1.0  # an error of this sd in the log-likelihood leaves about a third of the draws effective


def regression(points: Floats, outputs: Floats) -> tuple[Floats, Floats]:
    """The least-squares slope of `outputs`, with a row for each coordinate, and the anomalies that it leaves."""
    anomalies, varying = points - points.mean(axis=0), outputs - outputs.mean(axis=0)
    slope = np.linalg.pinv(anomalies, rtol=1e-12) @ varying
    varying -= anomalies @ slope
    return slope, varying


def can_regress(study: Study, points: Floats) -> bool:
    """Whether there are twice the points that a linear fit needs, so that it does not explain everything."""
    return len(points) >= 2 * (study.problem.prior.dimension + 2)


def emulated_outputs(study: Study, points: Floats, parents: Indices, particles: Floats, outputs: Floats) -> Floats:
    """The outputs at the particles `parents`, carried to `points` along the particles' regression."""
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        carried = outputs[parents] + (points - particles[parents]) @ regression(particles, outputs)[0]
    return study.likelihood.within_domain(carried)


def noise_weights(study: Study, residuals: Floats) -> Floats:
    """What puts each column of residuals in units of the noise level that these members infer on average."""
    return np.mean(1 / precisions(study, residuals), axis=0) ** -0.5


def scaled_residuals(study: Study, outputs: Floats) -> Floats:
    residuals = study.likelihood.residuals(outputs)
    return residuals * noise_weights(study, residuals)


def with_nonlinearity(
    verdict: Verdict, study: Study, points: Floats, outputs: Floats, most: float = _TOO_NONLINEAR
) -> Verdict:
    """Unreliable if a linear fit to the model misplaces the draws' log-likelihoods by over `most`."""
    if not can_regress(study, points):
        return verdict
    rows = slice(None, None, max(1, len(points) // max(_MOST_ROWS, 4 * points.shape[1])))
    residuals = scaled_residuals(study, outputs[rows])
    _, unexplained = regression(study.problem.prior.scores(points[rows]), residuals)
    error = float(np.std(np.vecdot(unexplained, residuals) - np.vecdot(unexplained, unexplained) / 2))
    measure = f"Over the draws, treating the model as linear changes the log-likelihood by {error:.2g} (sd)."
    if error > most:
        return verdict.lowered("unreliable", f"{measure} That is too nonlinear for this method. Use ek.SMC().")
    return verdict.noting(measure) if error > 0.01 else verdict


def with_strays(verdict: Verdict, points: Floats) -> Verdict:
    """A linear model keeps Gaussian draws Gaussian. Others can crush all but a few, and then any model seems linear."""
    count, size = points.shape
    squares = count * np.square(np.linalg.qr(points - points.mean(axis=0))[0]).sum(axis=1)
    if np.median(squares) >= _LEAST_BULK * special.chdtri(size, 0.5):
        return verdict
    reason = "A few stray members carry the covariance, so the model is too nonlinear for this method."
    return verdict.lowered("unreliable", f"{reason} Use ek.SMC().")


def unadjusted_verdict(study: Study, points: Floats, outputs: Floats, jacobian: bool, local: bool) -> Verdict:
    """For particle systems with no Metropolis test, which are at best approximate."""
    reason = "Without a Jacobian the method is biased on a nonlinear model, and can miss a tail or a mode unnoticed."
    if jacobian:
        reason = "No Metropolis test corrects these dynamics, and their bias was not measured."
    verdict = Verdict("approximate", (reason,))
    if jacobian:
        return verdict
    if local:
        return verdict.noting("Separate modes keep the members that reached them, so their weights may be wrong.")
    return with_nonlinearity(verdict, study, points, outputs)
