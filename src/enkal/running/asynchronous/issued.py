"""The points that an asynchronous study has asked for."""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.samplers.emulated.asynchronous.stages import UNPLANNED, AsynchronousState


@dataclass(eq=False)
class Issued:
    """A row for each, in the order of their ids: every plan, and after it what was taken from its reserve.

    Attributes:
        serials: The numbers by which the method knows them.
        taken: Which runs the method has been told.
        plan_begins: The first row of the latest plan.
    """

    points: Floats
    serials: Indices
    taken: Flags
    plan_begins: int = 0

    @classmethod
    def of(cls, state: AsynchronousState) -> "Issued":
        return cls(state.points, state.serials, np.zeros(len(state.points), bool))

    def add_plan(self, state: AsynchronousState, *, starts_over: bool) -> None:
        """A method that `starts_over` numbers its points anew, and waits for none of the earlier ones."""
        if starts_over:
            self.serials = np.full_like(self.serials, UNPLANNED)
        self.plan_begins = len(self.points)
        self._add(state.points, state.serials)

    def reserve_used(self, state: AsynchronousState) -> int:
        return len(self.points) - self.plan_begins - len(state.points)

    def add_reserve(self, state: AsynchronousState, count: int) -> None:
        """As many of `count` points as it has left."""
        points = state.reserve[self.reserve_used(state) :][: max(count, 0)]
        self._add(points, np.full(len(points), UNPLANNED))

    def _add(self, points: Floats, serials: Indices) -> None:
        self.points, self.serials = np.vstack([self.points, points]), np.append(self.serials, serials)
        self.taken = np.append(self.taken, np.zeros(len(points), bool))
