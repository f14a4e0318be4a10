"""One refit: from all runs so far to an emulator, its posterior, and the draws to run next."""

from dataclasses import replace
from functools import partial

import numpy as np

from enkal.core.method import Study
from enkal.emulator.large.fit import fitted
from enkal.linalg.backend import Flags, Floats
from enkal.samplers.large.checks import PROBE_WIDTH, PROBES, alike, explains_the_prior
from enkal.samplers.large.emulated_posterior import EmulatedPosterior, Sample
from enkal.samplers.large.mending import Mending
from enkal.samplers.large.noise import noise_view
from enkal.samplers.large.reach import latent_for
from enkal.samplers.large.schedule import LARGEST_ROUND, ROUGH, Schedule, paired_runs
from enkal.samplers.large.state import Drawn, Learned, Training
from enkal.samplers.large.target import Errors

_FEWEST_CHAINS = 100
"""With fewer, the error of their mean would hide how far a round moved it."""

_SETTLED, _IMPROVING = 0.075, 0.75
"""Learning ends when a round moves the mean by less than the sampling error of 200 draws, in posterior sds, and no
longer cuts the emulator's squared error to this share. A rough emulator's mean can stand still by chance, so it must
do so twice."""

_MOST_CHECKS = 3
"""Once the error is negligible, learning ends after this many failed checks, unless the error is still falling fast."""


class Refit:
    """`newest` is the last round of `training`, and `before` is what the fit before this one left."""

    def __init__(
        self, study: Study, training: Training, newest: Drawn, before: Learned | None, rng: np.random.Generator
    ) -> None:
        self._latent, self._before, self._rng = latent_for(study.problem), before, rng
        self._of_draws = bool(study.problem.prior.members)
        self._viewpoint = np.median(training.outputs[-len(newest) :], axis=0), np.median(newest.noise_scores, axis=0)
        self._noise = noise_view(study.likelihood, *self._viewpoint)
        residuals, settings = self._noise.residuals(training.outputs), before.settings if before else None
        self._fit = fit = fitted(self._latent, training.points, residuals, training.rounds, settings)
        # A run of an opposite pair is too easy to predict from its twin.
        judges = fit.runs.newest[0 if before else paired_runs(len(newest)) :][-LARGEST_ROUND:]
        errors = Errors.of(fit.errors[judges] / np.sqrt(fit.runs.remoteness[judges, None]))
        self._chains_from = partial(EmulatedPosterior, fit.emulator.reduced(self._latent), errors, self._noise, rng=rng)
        rows = np.arange(max(Schedule(study).draws, _FEWEST_CHAINS)) % len(newest)
        self.posterior = self._chains_from(
            newest.points[rows], residuals[fit.runs.newest[rows]], newest.noise_scores[rows]
        )
        self._sample = self.posterior.sample()

    def learned(self) -> Learned:
        sample, target, before, drift = self._sample, self.posterior.target, self._before, np.inf
        error = target.errors.total(target.working.weights) / len(target.working.weights)
        offered = self.posterior.exact + (before.offered if before else 0)
        if before:
            change = self._values((sample.mean - before.mean)[None])[0]
            variances = self._values(sample.points).var(axis=0) + np.finfo(float).tiny
            drift = float(np.sqrt(np.mean(change**2 / variances)))
        return Learned(
            settings=self._fit.settings,
            viewpoint=self._viewpoint[0],
            viewpoint_scores=self._viewpoint[1],
            working=target.working,
            proposed=self._drawn(sample),
            exact=self.posterior.exact,
            offered=offered,
            mixed=sample.mixed,
            mean=sample.mean,
            settled=self._is_settled(drift, error, offered),
            drift=drift,
            error=error,
            promised_misfit=float(np.median(target.working.misfits(sample.promised))),
        )

    def _is_settled(self, drift: float, error: float, offered: int) -> bool:
        before = self._before
        if before is None:
            return False
        if not self.posterior.exact:
            calm = drift < _SETTLED and error >= _IMPROVING * before.error
            return calm and (error < ROUGH or before.drift < _SETTLED)
        if self._of_draws:  # there is nothing to check
            return before.exact
        return offered > _MOST_CHECKS and error >= _IMPROVING**2 * before.error

    def mending(self, proposed: Drawn, ran: Drawn, ok: Flags) -> Mending:
        """For the draws `proposed` a round ago, of which those that are `ok` `ran`.

        They are first shifted to the newest mean, which also takes the sampling error out of theirs. Those that
        failed count in their own mean, so that the shift does not take the others to where the model fails.
        """
        sample, promised = self._sample, self._noise.residuals(proposed.outputs)
        shift = sample.mean - proposed.points.mean(axis=0)
        return Mending(
            emulator=self._fit.emulator,
            weights=self.posterior.target.working.weights,
            anchors=ran.points + shift.astype(np.float32),
            promised=promised[ok] + (sample.promised_mean - promised.mean(axis=0)),
            points=ran.points,
            residuals=self._noise.residuals(ran.outputs),
            lengths=np.ones(len(ran)),
            waiting=np.arange(len(ran)),
        )

    def doubt(self) -> str:
        """Fresh runs check the emulator only where the draws are. This looks for what might lie elsewhere."""
        sample = self._sample
        if not sample.mixed:
            return "unmixed"
        if not explains_the_prior(self._fit):
            return "unexplained"
        starts = self._rng.standard_normal((_FEWEST_CHAINS, self._latent.all_scores))
        explorers = self._chains_from(
            starts, sample.promised[: len(starts)], sample.noise_scores[: len(starts)]
        ).sample()
        return "" if alike(self._values(sample.points), self._values(explorers.points)) else "other mode"

    def probes(self) -> tuple[Floats, Floats]:
        """Points beyond the prior's usual range, and the residuals that the emulator gives if it is followed there."""
        points = PROBE_WIDTH * self._rng.standard_normal((PROBES, self._latent.all_scores))
        emulator = self._fit.emulator
        unlimited = replace(emulator, limits=np.full_like(emulator.limits, np.inf) * [[-1], [1]]).reduced(self._latent)
        return points, unlimited.outputs(unlimited.model(unlimited.along(points))[0])

    def made_up(self, draws: Drawn, count: int) -> Drawn:
        """`draws`, followed by the emulator's until there are `count`."""
        draws = draws.joined(self._drawn(self._sample))
        while len(draws) < count:
            draws = draws.joined(self._drawn(self.posterior.sample()))
        return draws.part(slice(count))

    def _values(self, points: Floats) -> Floats:
        return self._latent.values(points[:, self._latent.resolved].astype(float))

    def _drawn(self, sample: Sample) -> Drawn:
        return Drawn(sample.points, self._noise.outputs(sample.promised), sample.noise_scores)
