"""Whittle-Matérn Gaussian fields: Weissmann (2020), 2.2.4.

In d dimensions the covariance sd^2 (r / l)^nu K_nu(r / l) / (2^(nu - 1) Gamma(nu)) belongs to the operator
beta (tau^2 - Laplacian)^-alpha, with tau = 1 / l, alpha = nu + d / 2 and

    beta = sd^2 (4 pi)^(d / 2) tau^(2 nu) Gamma(alpha) / Gamma(nu).

The source's beta = l^d gamma leaves out the factor l^(-2 alpha) that comes from taking l^2 out of the bracket.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from enkal.errors import InputError, positive_number, whole_number
from enkal.linalg.backend import Floats, blocks, host_floats, like
from enkal.problem.fields.coarse import CoarseField
from enkal.problem.fields.field import Field, Settings, pointwise
from enkal.problem.fields.grid import Grid, eigenvalues
from enkal.problem.fields.scattered import expansion
from enkal.problem.fields.series import GridSeries, PointSeries, Truncation, lowest_first, padded
from enkal.problem.priors.distributions import is_distribution

_REFLECTION = 2e-3  # the most that a wall of a padded box may add to a correlation
_USUAL = 1.645  # unknown settings are provided for up to this score: 90% of their prior
_DEFAULT_SHARE = 0.99
_FEW_POINTS = 1024
_SMOOTHEST = 30.0  # beyond it the Bessel function overflows at distances that matter


class Operator(NamedTuple):
    """beta (tau^2 - Laplacian)^-alpha. Each is a number, or a column with a row for each member."""

    log_beta: Any
    tau: Any
    alpha: Any

    def variances(self, eigenvalues: Floats) -> Floats:
        return np.exp(self.log_beta - self.alpha * np.log(self.tau**2 + eigenvalues))

    def variance(self, dimension: int) -> Any:
        """At a point of unbounded space."""
        return np.exp(self.log_beta - _log_beta_at_unit_sd(self.tau, self.alpha - dimension / 2, dimension))

    def on_grid(self, grid: Grid) -> Floats:
        """The variance of each of a grid's modes, with that of the shorter waves which look like it there.

        Those along the coarser axes are summed, until the waves left out are about equally short on every axis.
        """
        if not np.all(self.tau):
            return self.variances(eigenvalues(grid))
        spacing = grid.spacing
        reach = np.minimum(np.floor(spacing / spacing.min() / 2 + 0.1), 64 if len(spacing) < 3 else 10).astype(int)
        total = self.unresolved(spacing / (2 * reach + 1)) * np.prod(2 * reach + 1)
        for alias in itertools.product(*(range(-most, most + 1) for most in reach)):
            total = total + self.variances(eigenvalues(grid, 2 * np.pi * np.array(alias) / spacing))
        return total

    def unresolved(self, spacing: Floats) -> Any:
        """The variance of waves too short for a grid, spread evenly over its modes.

        k^2 / (tau^2 + k^2) has a beta distribution under the spectrum. A ball of the same volume stands for the box of
        wavenumbers that the grid holds.
        """
        d, cell = len(spacing), float(np.prod(spacing))
        radius = 2 * math.sqrt(math.pi) * (math.gamma(d / 2 + 1) / cell) ** (1 / d)
        beyond = special.betainc(self.alpha - d / 2, d / 2, self.tau**2 / (self.tau**2 + radius**2))
        return cell * self.variance(d) * beyond


def _log_beta_at_unit_sd(tau: Any, nu: Any, d: int) -> Any:
    return d / 2 * math.log(4 * math.pi) + 2 * nu * np.log(tau) + special.gammaln(nu + d / 2) - special.gammaln(nu)


def matern_correlation(distances: Floats, smoothness: float) -> Floats:
    """At distances in units of the length."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = (distances / 2) ** smoothness * special.kv(smoothness, distances) * (2 / math.gamma(smoothness))
    return np.where(np.isfinite(values), np.minimum(values, 1), distances < 1)


class GaussianField(Field):
    """What `Matern` and `LaplacianField` share: all but the names of their settings.

    Unknown settings are non-centred (Chada, Iglesias, Roininen and Stuart 2018): the basis is fixed, the scores of
    its coefficients are independent of the settings, and the settings only scale them.
    """

    def __init__(
        self, where: Any, settings: Settings, mean: Any, modes: int | None, share: float | None, envelope: Any = 1.0
    ) -> None:
        self.settings, self._truncation = settings, _truncation(modes, share)
        self.where = where = where if isinstance(where, Grid) else _checked_points(where)
        self.shape = where.shape if isinstance(where, Grid) else (len(where),)
        self._dimension = len(where.shape) if isinstance(where, Grid) else where.shape[1]
        self._mean, self._envelope = pointwise("mean", mean, self.shape), pointwise("sd", envelope, self.shape)
        if (self._envelope < 0).any():
            raise InputError("sd must not be negative")
        self._check()
        self._basis: Floats | None = None
        bounded = isinstance(where, Grid) and where.boundary != "open"
        by_transform = isinstance(where, Grid) and not self._truncation and math.prod(self.shape) > _FEW_POINTS
        if bounded or by_transform or settings.size:
            self._series = self._series_on(where)
            self._scales = None if settings.size else self._scales_at(self._operator(settings.known))
            self.size = settings.size + len(self._series.weights)
        else:
            operator = self._operator(settings.known)
            nu = operator.alpha - self._dimension / 2
            self._basis = expansion(self.points, lambda r: matern_correlation(r * operator.tau, nu), self._truncation)
            self._basis *= math.sqrt(operator.variance(self._dimension)) * self._envelope.ravel()
            self.size = len(self._basis)

    @abstractmethod
    def _operator(self, settings: Mapping[str, Any]) -> Operator: ...

    @abstractmethod
    def _check(self) -> None:
        """Refuses settings that give no field."""

    def values(self, coordinates: Floats) -> Floats:
        if self._basis is not None:
            return (coordinates @ self._basis).reshape(-1, *self.shape) + self._mean
        values = np.empty((len(coordinates), *self.shape))
        for rows in blocks(len(values), self._series.width):
            scores, scales = coordinates[rows], self._scales
            if scales is None:
                scales = self._scales_at(self._operator(self.settings.at(scores)))
            terms = self._series.sum(scores[:, self.settings.size :] * scales)
            terms = terms.reshape(-1, *self.shape)
            np.add(terms * self._envelope if self._envelope.ndim else terms, self._mean, out=values[rows])
        return values

    def anomalies(self, scores: Floats) -> Floats:
        """Flat rows of the field less its mean, with unknown settings at their medians, in the precision of `scores`.

        It is linear in them.
        """
        if self._basis is not None:
            return scores @ like(self._basis, scores)
        terms = self._series.sum(scores * like(self._median_scales, scores))
        return terms.reshape(len(scores), -1) * like(self._envelope.ravel(), scores)

    def anomalies_transposed(self, rows: Floats) -> Floats:
        """The transpose of `anomalies`, which takes a gradient in the values to one in the scores."""
        if self._basis is not None:
            return rows @ like(self._basis, rows).T
        return self._series.sum_transposed(rows * like(self._envelope.ravel(), rows)) * like(self._median_scales, rows)

    def coarsened(self, most: int) -> CoarseField | None:
        """`anomalies` on about `most` points. None if they have no more as they are, or lie on no grid."""
        if self._basis is not None or not isinstance(self._series, GridSeries) or self._series.width <= most:
            return None
        return CoarseField(self._series, self._median_scales, self._envelope, most)

    def term_variances(self) -> Floats:
        """In proportion to the variance that each score gives `anomalies`."""
        if self._basis is not None:
            return np.vecdot(self._basis, self._basis)
        return np.square(self._median_scales / self._series.weights)

    @cached_property
    def _median_scales(self) -> Floats:
        return self._scales_at(self._operator(self.settings.at(np.zeros((1, self.settings.size))))).ravel()

    def inferred(self, coordinates: Floats) -> dict[str, Floats]:
        return self.settings.inferred(coordinates)

    def truncation_loss(self, coordinates: Floats) -> float:
        if not self._truncation or self.settings.size:
            return 0.0
        operator = self._operator(self.settings.known)
        if self._basis is None:  # the grid has a boundary, and its modes have unit norm
            assert isinstance(self._series, GridSeries)
            variances = operator.variances(eigenvalues(self.where))
            lost = (variances.sum() - variances[self._series.chosen].sum()) / math.prod(self.where.extent)
            lost *= np.mean(self._envelope**2)
        else:
            kept = np.vdot(self._basis, self._basis) / self._basis.shape[1]
            lost = operator.variance(self._dimension) * np.mean(self._envelope**2) - kept
        return float(lost / (self.values(coordinates).var(axis=0).mean() + 1e-300))

    def identity(self) -> Any:
        settings = self.settings.identity()
        return [type(self).__name__, self.where, settings, self._mean, self._envelope, self._truncation]

    @property
    def points(self) -> Floats:
        """The position of each value, as rows."""
        return self.where.points.reshape(-1, self._dimension) if isinstance(self.where, Grid) else self.where

    def _scales_at(self, operator: Operator) -> Floats:
        series = self._series
        if isinstance(series, GridSeries) and not self._truncation.modes:
            variances = operator.on_grid(series.box)[..., series.chosen]
        else:
            variances = operator.variances(series.eigenvalues)
        if self._truncation.modes and not (isinstance(self.where, Grid) and self.where.boundary != "open"):
            # Many of the modes describe the padding. What they lose would tie the sd to the other settings.
            variances *= operator.variance(self._dimension) / (variances @ series.mean_squares)[..., None]
        return np.sqrt(variances) * self._series.weights

    def _series_on(self, where: Grid | Floats) -> GridSeries | PointSeries:
        corners = itertools.product((-_USUAL, _USUAL), repeat=self.settings.size)
        usual = [self._operator(self.settings.at(np.array([corner]))) for corner in corners]
        if isinstance(where, Grid):
            box, window = padded(where, self._margin(usual)) if where.boundary == "open" else (where, ())
            return GridSeries(box, _leading(box, usual, self._truncation) if self._truncation else None, window)
        margin = self._margin(usual)
        extent = np.ptp(where, axis=0) + 2 * margin
        truncation = self._truncation or Truncation(share=_DEFAULT_SHARE)
        candidates = 16 * (truncation.modes or 2**16)
        box = Grid(np.ceil(extent * (candidates / extent.prod()) ** (1 / len(extent))) + 1, extent, "neumann")
        return PointSeries(box, _leading(box, usual, truncation), where - where.min(axis=0) + margin)

    def _margin(self, operators: list[Operator]) -> float:
        """How far off a wall must be. A point's mirror image in it is twice as far."""
        steps = np.arange(1, 800) / 8
        margins = []
        for _, tau, alpha in operators:
            nu = min(np.asarray(alpha).item() - self._dimension / 2, _SMOOTHEST)
            margins.append(steps[np.argmax(matern_correlation(2 * steps, nu) < _REFLECTION)] / np.asarray(tau).item())
        return float(max(margins))


class Matern(GaussianField):
    """A Gaussian field with the Matérn covariance.

    Args:
        where: A `Grid`, or the coordinates (points, axes) of a mesh's nodes or cells or of any scattered points.
        length: Correlation is a function of distance / length: exp(-r / length) at smoothness 1/2.
        sd: The standard deviation at a point, away from any boundary of the grid. An array gives one for each point.
        smoothness: The field has derivatives of every order below it.
        mean: A number, or an array of the field's shape.
        modes: Keep only this many leading terms of the Karhunen-Loève expansion.
        variance_share: Keep only as many as hold this share of the variance.

    Each of `length`, `sd` and `smoothness` may be a SciPy distribution, and is then inferred with the field.
    """

    def __init__(
        self,
        where: Any,
        *,
        length: Any,
        sd: Any = 1.0,
        smoothness: Any = 1.5,
        mean: Any = 0.0,
        modes: int | None = None,
        variance_share: float | None = None,
    ) -> None:
        sd, envelope = (1.0, sd) if not is_distribution(sd) and np.ndim(sd) else (sd, 1.0)
        settings = Settings({"length": length, "sd": sd, "smoothness": smoothness}, least=0)
        super().__init__(where, settings, mean, modes, variance_share, envelope)

    def _check(self) -> None:
        for name, value in self.settings.known.items():
            positive_number(name, value)
        if self.settings.known.get("smoothness", 0) > _SMOOTHEST:
            raise InputError(f"smoothness must be at most {_SMOOTHEST:g}, where the covariance is all but Gaussian")

    def _operator(self, settings: Mapping[str, Any]) -> Operator:
        tau, nu = 1 / settings["length"], settings["smoothness"]
        log_beta = 2 * np.log(settings["sd"]) + _log_beta_at_unit_sd(tau, nu, self._dimension)
        return Operator(log_beta, tau, nu + self._dimension / 2)


class LaplacianField(GaussianField):
    """A Gaussian field with covariance beta (tau^2 - Laplacian)^-alpha: Weissmann (2020), (7.19) and (7.20).

    Its variance is finite only if alpha is over half the dimension. On a grid with a boundary, a lower alpha is
    allowed if `modes` is given. With a Dirichlet boundary tau may be 0. Each of beta, tau and alpha may be a SciPy
    distribution. The other arguments are those of `Matern`.
    """

    def __init__(
        self,
        where: Any,
        *,
        alpha: Any,
        tau: Any = 1.0,
        beta: Any = 1.0,
        mean: Any = 0.0,
        modes: int | None = None,
        variance_share: float | None = None,
    ) -> None:
        settings = Settings({"beta": beta, "tau": tau, "alpha": alpha}, least=0)
        super().__init__(where, settings, mean, modes, variance_share)

    def _check(self) -> None:
        known, half = self.settings.known, self._dimension / 2
        boundary = self.where.boundary if isinstance(self.where, Grid) else "open"
        positive_number("beta", known.get("beta", 1))
        if known.get("tau") == 0 and boundary != "dirichlet":
            raise InputError(
                "tau may be 0 only on a Grid with a Dirichlet boundary; elsewhere the variance is infinite"
            )
        if (alpha := self.settings.lowest("alpha")) <= half and not (self._truncation.modes and boundary != "open"):
            raise InputError(
                f"alpha of {alpha:g} is too rough for {self._dimension}-D: the variance is infinite unless it is "
                f"over {half:g}. Raise it, or truncate the expansion with modes on a Grid that has a boundary"
            )
        if known.get("alpha", 0) > _SMOOTHEST + half:
            raise InputError(f"alpha must be at most {_SMOOTHEST + half:g}, where the covariance is all but Gaussian")

    def _operator(self, settings: Mapping[str, Any]) -> Operator:
        return Operator(np.log(settings["beta"]), settings["tau"], settings["alpha"])


def _leading(box: Grid, operators: list[Operator], truncation: Truncation) -> Any:
    """The modes to keep, so that `truncation` holds for each of `operators`."""
    squares = eigenvalues(box)
    if (truncation.modes or 0) > len(squares):
        raise InputError(f"modes is {truncation.modes:,}, but this grid has only {len(squares):,}")
    order = lowest_first(squares)
    if truncation.modes:
        return order[: truncation.modes]
    spectra = (operator.on_grid(box).ravel()[order] for operator in operators)
    return order[: max(truncation.count(spectrum, spectrum.sum()) for spectrum in spectra)]


def _truncation(modes: int | None, share: float | None) -> Truncation:
    if modes is not None and share is not None:
        raise InputError("give modes or variance_share, not both")
    if share is not None and positive_number("variance_share", share) > 1:
        raise InputError(f"variance_share must be at most 1, not {share!r}")
    return Truncation(None if modes is None else whole_number("modes", modes, 1), share)


def _checked_points(where: Any) -> Floats:
    if isinstance(where, tuple):
        raise InputError(
            f"where must be a Grid or an array of points. For a grid of shape {where}, use ek.Grid({where})"
        )
    points = host_floats("where, unless it is a Grid,", where).copy()
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not len(points) or not 1 <= points.shape[1] <= 3 or not np.isfinite(points).all():
        raise InputError(f"where must be a Grid, or finite coordinates (points, 1 to 3); its shape is {points.shape}")
    return points
