"""Whether the descents so far give good reason to think that the lowest minimum is the best one."""

from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.linearization.optimality import UNCOMMON
from enkal.optimizers.linearization.space import without_edges
from enkal.optimizers.multistart.minima import Minimum, best_of

_UNBEATABLE = 1.0  # a chi-square. No fit has one below 0, so none is better by as much as a standard error
_EXACT = 1e6  # spreads, of the outputs over the residuals: those are then the round-off of single precision
_CLEAR, _OVERWHELMING = 2.0, 5.0  # the same, if a fit explains four fifths of the data's variance and if 96%
_LIKELY = 0.1  # a chance. Local minima crowd the range from here down to a poor fit
_DETERMINED = 5.0  # prior sds; a larger standard error suggests a plateau, from which a slope need not lead down

_WEAK = 1.5  # a spread: such a fit leaves a third of the data's variance, and may have missed the signal
_LITTLE = 1.0  # one that leaves half, as a fit to the noise alone would

# The more signs there are that a better minimum could hide, the more starts must agree, and the more must be made.
_AGREEING, _IN_ALL = (2, 3, 3, 4), (2, 8, 12, 24)
_WITH_RIVALS = 4  # starts in all, at the least, once there is known to be another minimum
_MANY = 8  # starts; if it takes more to reach the best twice, twice is not enough
_SEVERAL_RIVALS = 3  # other minima; the same holds among so many
_MANY_RIVALS = 4  # other minima; among so many, residuals that are suspect point to one more
_NEVER = 8  # starts that go side by side, where no agreement would settle it and the search can only keep looking


def needs_no_rival(setting: Setting, minimum: Minimum) -> bool:
    """Whether a minimum fits so well that no other could be much better, and one descent is enough.

    A local minimum nearly always leaves a part of the signal in the residuals, which a known noise shows.
    """
    likelihood = setting.study.likelihood
    if not minimum.converged or minimum.poor:
        return False
    if minimum.spread > _EXACT or not minimum.accuracy:
        return True
    if likelihood.unknown_sds or likelihood.free:
        return False
    is_determined = minimum.errors is not None and minimum.errors.max() < _DETERMINED
    explains = minimum.spread > (_OVERWHELMING if minimum.patterned else _CLEAR)
    return explains and minimum.chance > _LIKELY and (is_determined or minimum.chi_square < _UNBEATABLE)


def leaves_no_signal(setting: Setting, minimum: Minimum) -> bool:
    """Whether its residuals look like the noise. An unknown noise must also leave the fit most of the variance."""
    is_clear = not setting.study.likelihood.unknowns or minimum.spread > _CLEAR
    return minimum.converged and is_clear and not (minimum.poor or minimum.patterned)


def _is_remote(setting: Setting, minimum: Minimum) -> bool:
    """Parameters that offset each other far out in the prior's tail often stand in for a feature that was missed."""
    scores = without_edges(setting.study.problem, setting.space.scores(minimum.point.coordinates))
    return setting.study.problem.prior.tail_probability(scores) < UNCOMMON


def support(minima: list[Minimum]) -> int:
    """How many independent starts led to the lowest cost, at once or by way of scans."""
    best = minima[best_of(minima)]

    def arrives(each: Minimum) -> bool:
        return each.ties_with(best) or (each.leads_to is not None and arrives(minima[each.leads_to]))

    return sum(each.independent for each in minima if arrives(each))


def starts_lacking(setting: Setting, minima: list[Minimum]) -> int:
    """The fewest further independent starts that could settle it."""
    best, starts = minima[best_of(minima)], sum(each.independent for each in minima)
    if needs_no_rival(setting, best):
        return 0
    rivals = sum(each.converged and not each.ties_with(best) for each in minima)
    is_suspect, is_weak = best.poor or best.patterned, best.spread < _WEAK
    is_remote = _is_remote(setting, best)
    if rivals and is_weak and (is_suspect or is_remote or best.spread < _LITTLE):
        return _NEVER
    if is_suspect and rivals >= _MANY_RIVALS:
        return _NEVER
    signs = sum([is_suspect or is_remote or best.chance < _LIKELY, is_weak, best.oscillates, is_suspect and rivals > 0])
    needed, least = _AGREEING[signs], _IN_ALL[signs]
    if rivals:
        least = max(least, _WITH_RIVALS)
    if starts > _MANY or rivals >= _SEVERAL_RIVALS:  # the best has a small basin, so a better one may have too
        needed = max(needed, _AGREEING[1])
    if not best.scanned:
        needed += 1
    return max(needed - support(minima), least - starts, 0)
