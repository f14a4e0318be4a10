"""One round of the default optimiser: of each of its descents, and of the scan that may begin more."""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, product

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Diagnostics, State
from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.descent import Descent, DescentRound, descent_from
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.multistart.evidence import leaves_no_signal, needs_no_rival, starts_lacking
from enkal.optimizers.multistart.minima import Minimum, best_of, with_end
from enkal.optimizers.multistart.profile import Profile
from enkal.optimizers.multistart.scan import Scan, can_scan
from enkal.optimizers.regularization.rules import rule_of

_MORE_DRAWS = 20  # beyond `members`: a start is the best of these draws, which cost little beside a descent
_FEW_DRAWS, _WIDER = 4, 1.5  # for every other start, in prior sds: the best of many keeps to the broadest basin
_MOST_STARTS, _MOST_IN_VAIN = 30, 8  # the second while the lowest end is no minimum
_MOST_REPROFILED = 3  # more would be a slope without an end
_MOST_AT_ONCE = 1000  # runs in a round, up to which descents go side by side; a budget must have room for a round


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchState(State):
    """`points` are the batches of the `descents`, then that of a `scan` of the best of the `minima`.

    Each of `origins` is the index of the minimum whose scan began that descent, or None. `waiting` are starts that the
    user gave and that have not had their turn. `weight` is the prior's, and `probing` is how a new descent begins.
    `profiles` come last, and have the rounds to themselves. They have found a better fit `reprofiled` times.
    """

    weight: float
    descents: list[Descent] = field(default_factory=list)
    origins: list[int | None] = field(default_factory=list)
    waiting: Floats | None = None
    minima: list[Minimum] = field(default_factory=list)
    scan: Scan | None = None
    profiles: list[Profile] = field(default_factory=list)
    reprofiled: int = 0
    probing: Probing = field(default_factory=Probing)

    @property
    def starts(self) -> int:
        """The independent ones that have been made."""
        return sum(each.independent for each in self.minima) + self.origins.count(None)


@dataclass(frozen=True)
class Plan:
    """What the user asked for: so many `starts`, if any number, and intervals at `level` for the `profiled` axes.

    A search `for_sampling` always scans, since a mode that fits only as well matters too. It needs no starts to agree,
    since the sampler goes on to search the prior for fewer runs.
    """

    starts: int | None
    profiled: list[int]
    level: float
    for_sampling: bool = False


def is_alone(setting: Setting) -> bool:
    """Whether there can be only one descent: if a round sees only some directions, or a rule adapts the weight."""
    return not setting.whole or rule_of(setting.study) is not None


class Search:
    def __init__(self, setting: Setting, state: SearchState, plan: Plan) -> None:
        self.setting, self.state, self.plan = setting, state, plan

    def advanced(self, outputs: Outputs) -> tuple[SearchState, Diagnostics]:
        if self.state.profiles:
            self._profiled(outputs)
            return self.planned(), {}
        old, reports = self.state, []
        edges = list(accumulate((len(each.batch) for each in old.descents), initial=0))
        least = min((each.cost for each in old.minima if each.converged), default=math.inf)
        self.state = replace(old, descents=[], origins=[])
        for descent, origin, edge in zip(old.descents, old.origins, pairwise(edges), strict=True):
            going = DescentRound(self.setting, descent, least)
            descent = going.advanced(outputs.part(slice(*edge)))
            self.setting = going.setting
            self._take(descent, origin, going)
            reports += [going.report] if going.report else []
        if old.scan is not None:
            self._scanned(old.scan, outputs.part(slice(edges[-1], None)))
        report = min(reports, key=lambda report: report["objective"], default={})
        return self.planned(), report

    def _add(self, descent: Descent, origin: int | None) -> None:
        self.state = replace(
            self.state, descents=[*self.state.descents, descent], origins=[*self.state.origins, origin]
        )

    def _take(self, descent: Descent, origin: int | None, going: DescentRound) -> None:
        """Keeps a descent going, or records its end."""
        end = None
        if descent.outcome is not None:
            end = Minimum.at(self.setting, descent, going.optimality)
            if not self.state.minima or end.cost < self.state.minima[best_of(self.state.minima)].cost:
                self.state = replace(self.state, probing=descent.probing.elsewhere())
        elif descent.iterate is not None and descent.iterate.fresh and going.optimality and going.optimality.near:
            end = next((each for each in self.state.minima if each.attracts(descent.iterate.here)), None)
        if end is None:
            self._add(descent, origin)
        else:
            self.state = replace(self.state, minima=with_end(self.state.minima, end, origin))

    def _scanned(self, scan: Scan, outputs: Outputs) -> None:
        minima = list(self.state.minima)
        best = minima[index := best_of(minima)]
        scan = scan.advanced(self.setting, best, self.setting.scoring.residuals(outputs))
        if len(scan.batch):
            self.state = replace(self.state, scan=scan)
            return
        minima[index] = replace(best, scanned=True, oscillates=scan.oscillates)
        self.state = replace(self.state, scan=None, minima=minima)
        for start in self.setting.space.projected(scan.promising(best)):
            self._add(descent_from(self.setting, start, self.state.probing), index)

    def _profiled(self, outputs: Outputs) -> None:
        """If a profile finds a better fit, the search goes on from there, and the profiles are made again."""
        best, profiles, row = self.state.minima[index := best_of(self.state.minima)], list(self.state.profiles), 0
        for place, profile in self._profiles_in_turn().items():
            assert profile.descent is not None
            rows, row = slice(row, row + len(profile.descent.batch)), row + len(profile.descent.batch)
            descent = DescentRound(profile.held(self.setting), profile.descent, -math.inf).advanced(outputs.part(rows))
            if descent.iterate is not None and descent.iterate.best.cost < best.cost - best.margin:
                self.state = replace(self.state, profiles=[], reprofiled=self.state.reprofiled + 1)
                self._add(descent_from(self.setting, descent.iterate.best.coordinates, self.state.probing), index)
                return
            if descent.iterate is None:  # its start failed, and draws of the prior would not keep to the profile
                descent = replace(profile.descent, outcome="stalled")
            profiles[place] = profile.after(self.setting, best, descent, self.plan.level)
        self.state = replace(self.state, profiles=profiles)

    def _profiles_in_turn(self) -> dict[int, Profile]:
        going = [(place, each) for place, each in enumerate(self.state.profiles) if each.descent is not None]
        return dict(going[: max(_MOST_AT_ONCE // self.setting.study.members, 1)])

    def planned(self) -> SearchState:
        """With whatever is to begin now, and the points of all that goes on."""
        if not self.state.profiles:
            self._begin_descents()
        if not (self.state.descents or self.state.scan or self.state.profiles):
            self._begin_profiles()
        profiled = [each.descent for each in self._profiles_in_turn().values()]
        batches = [each.batch for each in (*self.state.descents, self.state.scan, *profiled) if each is not None]
        points = self.setting.points(np.vstack([np.empty((0, self.setting.dimension)), *batches]))
        return replace(self.state, points=points, done=not batches, weight=self.setting.weight)

    def _begin_descents(self) -> None:
        """Those that the user asked for, or else, once all have ended, as many as could settle the search."""
        state, setting = self.state, self.setting
        waiting = 0 if state.waiting is None else len(state.waiting)
        if self.plan.starts or waiting or is_alone(setting):
            self._start(max((self.plan.starts or 1) - state.starts, waiting))
        elif not state.descents and state.scan is None:
            best = state.minima[best_of(state.minima)]
            wants_scan = self.plan.for_sampling or not needs_no_rival(setting, best)
            if best.converged and not best.scanned and wants_scan and can_scan(setting):
                self.state = replace(state, scan=Scan.of(setting, best))
                return
            if self.plan.for_sampling and leaves_no_signal(setting, best):
                return
            most = _MOST_STARTS if best.converged else _MOST_IN_VAIN
            self._start(min(starts_lacking(setting, state.minima), most - state.starts))

    def _start(self, count: int) -> None:
        draws = self.setting.study.members + _MORE_DRAWS
        for _ in range(min(count, max(_MOST_AT_ONCE // draws, 1) - len(self.state.descents))):
            if (waiting := self.state.waiting) is None:
                is_bold = self.state.starts >= 2 and self.state.starts % 2 == 0
                batch = self.setting.draws(_FEW_DRAWS, _WIDER) if is_bold else self.setting.draws(draws)
                self._add(Descent(batch, self.state.probing), None)
            else:
                self.state = replace(self.state, waiting=waiting[1:] if len(waiting) > 1 else None)
                self._add(descent_from(self.setting, waiting[0], self.state.probing), None)

    def _begin_profiles(self) -> None:
        best = self.state.minima[best_of(self.state.minima)]
        if best.errors is not None and self.state.reprofiled <= _MOST_REPROFILED:
            ends = product(self.plan.profiled, (-1, 1))
            profiles = [Profile.begun(self.setting, best, axis, side, self.plan.level) for axis, side in ends]
            self.state = replace(self.state, profiles=profiles)
