"""Looking for modes in which parameters have traded places.

No slope leads from one such mode to another, so the emulator cannot show it. One run at the exchanged parameters does.
"""

import numpy as np

from enkal.emulator.design import furthest
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.exploration.local_modes import not_ruled_out
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.emulated.state import Runs
from enkal.samplers.emulated.symmetry.exchanges import exchanges
from enkal.samplers.emulated.symmetry.twins import Twins


def symmetry_tests(
    posterior: EmulatedPosterior, draws: Floats, runs: Runs, twins: list[Twins], rng: np.random.Generator
) -> Floats:
    """The twin of the best run under each untested exchange that might fit, and a second pair where twins agree."""
    undecided = [each for each in twins if each.exchange not in posterior.symmetry]
    second = [each.second_pair(runs, rng) for each in undecided if each.needs_second_pair]
    best = posterior.emulator.interpolant.points[0]
    as_run = runs.points[(posterior.symmetry.ordered(runs.points) == best).all(axis=1).argmax()]
    first = np.array([as_run[each.exchange] for each in undecided if not len(each.rows)]).reshape(-1, len(best))
    return np.vstack([*second, not_ruled_out(posterior.emulator, first, draws)])


def twins_of_draws(
    posterior: EmulatedPosterior, draws: Floats, runs: Runs, agreeing: list[Twins], count: int, rng: np.random.Generator
) -> Floats:
    """Those of the `draws` that lie furthest from the earlier twins, with the `agreeing` exchanges in turn."""
    if not count:
        return draws[:0]
    ordered, rows = posterior.ordered(draws), np.concatenate([each.rows[:, 0] for each in agreeing])
    frame = posterior.emulator.interpolant.frame
    chosen = draws[furthest(frame(ordered), frame(posterior.ordered(runs.points[rows])), count)]
    permutations = np.resize(rng.permutation([each.exchange for each in agreeing]), chosen.shape)
    return np.take_along_axis(chosen, permutations, axis=1)


def untried_images(posterior: EmulatedPosterior, draws: Floats, tried: Floats) -> Floats:
    """The best run under each exchange that might fit, and that takes the draws where no run has been."""
    emulator, frame = posterior.emulator, Frame.of(draws)
    permutations = [each for each in exchanges(posterior.problem.prior) if each not in posterior.symmetry]
    if not permutations:
        return draws[:0]
    images = emulator.interpolant.points[0][np.array(permutations)]
    reach = max(np.linalg.norm(frame(each), axis=1).max() for each in (draws, emulator.interpolant.points[:1]))
    untried = [np.linalg.norm(frame(tried[:, each]), axis=1).min() > reach for each in permutations]
    return not_ruled_out(emulator, images[untried], draws)
