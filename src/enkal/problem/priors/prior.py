"""The whole prior, and the coordinates in which methods move."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.constraints import flat_bounds
from enkal.problem.fields.field import Field
from enkal.problem.layout import Layout, Values, as_given, by_name, entry_name
from enkal.problem.priors.discrete import Discrete
from enkal.problem.priors.distributions import Entry, Marginals, distribution_entry, is_discrete
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.joint import Fractions


def prior_entry(name: str, given: Any) -> Entry:
    if isinstance(given, Entry):
        return given
    if is_discrete(given):
        return Discrete(name, given)
    if type(given).__name__ == "dirichlet_frozen":
        return Fractions(name, given.alpha)
    return distribution_entry(name, given)


def settings_of(key: str, entry: Entry, coordinates: Floats) -> dict[str, Floats]:
    """An entry's inferred settings, each called "<key>_<name>" or, if the prior is one array, "<name>"."""
    inferred = entry.inferred(coordinates) if isinstance(entry, Field) else {}
    return {f"{key}_{name}" if key else name: values for name, values in inferred.items()}


def coordinate_shapes(entries: Mapping[str, Entry]) -> dict[str, tuple[int, ...]]:
    """Coordinates have the shape of the values where there are as many, and are otherwise a vector."""
    return {key: each.shape if math.prod(each.shape) == each.size else (each.size,) for key, each in entries.items()}


def centred_scores(members: int, size: int, rng: np.random.Generator) -> Floats:
    scores = rng.standard_normal((members, size))
    scores -= scores.mean(axis=0)
    return scores


class Prior:
    """Maps points, which are rows of coordinates, to the parameters that the model receives.

    A distribution's coordinates are its normal scores, so their prior is N(0, I). Those of `Draws` come last.
    """

    def __init__(self, prior: Any, bounds: Any = None) -> None:
        self.entries: dict[str, Entry] = {
            key: prior_entry(entry_name("prior", key), value) for key, value in by_name("prior", prior).items()
        }
        self._movers = self.entries
        self._draws = {key: entry for key, entry in self.entries.items() if isinstance(entry, Draws)}
        counts = {key: draws.members for key, draws in self._draws.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"all Draws in prior need the same number of realisations; they have {counts}")
        self.members = next(iter(counts.values()), None)
        """The number of realisations, or None if the prior has a density."""
        shapes = coordinate_shapes({key: entry for key, entry in self.entries.items() if key not in self._draws})
        self.scored = Layout(shapes, "parameter")
        """The coordinates that are normal scores."""
        self._layout = Layout(shapes | {key: (draws.size,) for key, draws in self._draws.items()}, "parameter")
        self.size = self._layout.size
        self.layout = Layout({key: entry.shape for key, entry in self.entries.items()}, "parameter")
        """The values that the model receives."""
        self._step = 1e-2 if self._draws else 1e-4  # of central differences; Draws may be float32
        self.bounds = None if bounds is None else flat_bounds(bounds, self.layout)

    @property
    def dimension(self) -> int:
        """The number of directions in which the prior varies."""
        return self.scored.size + (self._draws_whitener[1].shape[1] if self._draws else 0)

    def values(self, points: Floats) -> Values:
        """New arrays shaped like the prior, with a leading axis."""
        values = self._unclipped(points)
        if self.bounds is not None:  # methods keep within the bounds, so this takes off only round-off
            for key, at in self.layout.slices.items():
                np.clip(
                    values[key], *(edge[at].reshape(values[key].shape[1:]) for edge in self.bounds), out=values[key]
                )
        for key, entry in self.entries.items():
            if isinstance(entry, Marginals):
                values[key] = entry.for_model(values[key])
        return as_given(values)

    @cached_property
    def discrete(self) -> dict[str, Discrete]:
        return {key: entry for key, entry in self.entries.items() if isinstance(entry, Discrete)}

    def snapped(self, points: Floats) -> Floats:
        """The points with one score for each value of a discrete entry. The model cannot tell them from `points`."""
        points = points.copy() if self.discrete else points
        for key, entry in self.discrete.items():
            points[:, self._layout.slices[key]] = entry.scores(entry.values(points[:, self._layout.slices[key]]))
        return points

    def _unclipped(self, points: Floats) -> dict[str, Floats]:
        return {key: entry.values(points[:, self._layout.slices[key]]) for key, entry in self._movers.items()}

    def flat(self, scores: Floats) -> Floats:
        """The values at these scores as rows, whatever the bounds, and with angles unrolled."""
        return np.hstack([array.reshape(len(scores), -1) for array in self._unclipped(self.points(scores)).values()])

    @cached_property
    def scales(self) -> Floats:
        """Roughly how far each value ranges under the prior."""
        return np.ptp(self.flat(np.random.default_rng(0).standard_normal((4, self.dimension))), axis=0)

    def field_settings(self, points: Floats) -> dict[str, Floats]:
        """What is inferred with each field, such as its length scale."""
        settings: dict[str, Floats] = {}
        for key, entry in self._movers.items():
            settings |= settings_of(key, entry, points[:, self._layout.slices[key]])
        return settings

    def truncation_losses(self, points: Floats) -> dict[str, float]:
        """For each field that moves by its modes, its `truncation_loss` among these points."""
        fields = {key: entry for key, entry in self._movers.items() if isinstance(entry, Field)}
        return {key: field.truncation_loss(points[:, self._layout.slices[key]]) for key, field in fields.items()}

    def changes(self, scores: Floats, moves: Floats) -> Floats:
        """The change in the values along each of `moves` from `scores`, to first order."""
        steps = self._step / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-300)
        return (self.flat(scores + steps * moves) - self.flat(scores - steps * moves)) / (2 * steps)

    def derivative(self, scores: Floats, keys: Collection[str]) -> Any:
        """The slope of each value in each score, as a sparse matrix. It is left at zero outside the entries `keys`."""
        point, split, rows = self.points(scores[None])[0], self.scored.size, []
        for key, entry in self.entries.items():
            at = self._layout.slices[key]
            if key not in keys:
                rows.append(sparse.csr_array((math.prod(entry.shape), self.dimension)))
                continue
            if key in self._draws:
                moves = self._step * self._draws_whitener[2][:, at.start - split : at.stop - split]
            else:
                moves = self._step * (np.ones((1, entry.size)) if isinstance(entry, Marginals) else np.eye(entry.size))
            change = entry.values(point[at] + moves) - entry.values(point[at] - moves)
            slopes = change.reshape(len(moves), -1).astype(float) / (2 * self._step)
            block = sparse.diags_array(slopes[0]) if isinstance(entry, Marginals) else sparse.csr_array(slopes.T)
            rows.append(block @ sparse.eye_array(block.shape[1], self.dimension, k=min(at.start, split)))
        return sparse.vstack(rows, format="csr")

    def initial(self, members: int, rng: np.random.Generator) -> Floats:
        """An ensemble with exactly the prior's mean and, given more members than scores, its covariance too."""
        scores = centred_scores(members, self.scored.size, rng)
        if members > self.scored.size > 0:
            left, _, right = np.linalg.svd(scores, full_matrices=False)
            scores = np.sqrt(members - 1) * left @ right
        return np.hstack([scores, *(draws.initial() for draws in self._draws.values())]) if self._draws else scores

    def scores(self, points: Floats) -> Floats:
        """Points as `dimension` standard normal scores. `Draws` count as a Gaussian with their mean and covariance."""
        if not self._draws:
            return points
        mean, whitener, _ = self._draws_whitener
        split = self.scored.size
        return np.hstack([points[:, :split], (points[:, split:] - mean) @ whitener])

    def tail_probability(self, scores: Floats) -> float:
        """The prior's mass beyond these scores' distance from its centre."""
        return float(special.chdtrc(scores.size, scores @ scores))

    def points(self, scores: Floats) -> Floats:
        """The inverse of `scores`."""
        if not self._draws:
            return scores
        mean, _, colour = self._draws_whitener
        split = self.scored.size
        return np.hstack([scores[:, :split], mean + scores[:, split:] @ colour])

    @cached_property
    def _draws_whitener(self) -> tuple[Floats, Floats, Floats]:
        """The mean of the Draws' coordinates, the map from their anomalies to scores, and its inverse."""
        initial = np.hstack([draws.initial() for draws in self._draws.values()])
        mean = initial.mean(axis=0)
        sd = np.where(np.ptp(initial, axis=0) > 0, initial.std(axis=0, ddof=1), np.inf)
        _, singular, axes = np.linalg.svd((initial - mean) / sd / np.sqrt(len(initial) - 1), full_matrices=False)
        kept = singular > 1e-7
        colour = singular[kept, None] * axes[kept] * np.where(np.isfinite(sd), sd, 0)
        return mean, axes[kept].T / singular[kept] / sd[:, None], colour

    def identity(self) -> Any:
        return {key: entry.identity() for key, entry in self.entries.items()}
