"""From the noise that a user states to a checked, factored covariance of the observed data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Array, Flags, Floats, extremes, host_floats, like, namespace
from enkal.linalg.covariance import Covariance, Dense, Diagonal, LowRankPlusDiagonal, joined


@dataclass(frozen=True, eq=False)
class LowRank:
    """The covariance `factor @ factor.T + diag(diagonal)`, for `noise_cov`.

    `factor` has a row for each datum and a column for each shared source of error. `diagonal` holds variances.
    """

    factor: Any
    diagonal: Any


@dataclass(frozen=True, eq=False)
class BlockDiagonal:
    """Independent groups of consecutive data, for `noise_cov`.

    Each of `blocks` is a square matrix, a vector of variances, a `LowRank` or a `BlockDiagonal`.
    """

    blocks: Any


def observed_mask(data: Floats) -> Flags:
    """Where there are data. NaN means not observed."""
    observed = np.isfinite(data)
    if np.count_nonzero(observed) < max(data.size, 1):
        if np.isinf(data).any():
            raise InputError("data holds infinity. Mark a value that was not observed with NaN")
        if not observed.any():
            raise InputError("data has no finite value")
    return observed


def given_noise(noise_sd: Any, noise_cov: Any) -> tuple[str, Any]:
    """The name and value of whichever was given."""
    if (noise_sd is None) == (noise_cov is None):
        raise InputError("give exactly one of noise_sd (standard deviations) and noise_cov (variances or a covariance)")
    return ("noise_sd", noise_sd) if noise_cov is None else ("noise_cov", noise_cov)


def noise_covariance(name: str, value: Any, observed: Flags, model: Array) -> Covariance:
    """The covariance of the observed data, in arrays like `model`.

    `name` starts with "noise_sd" or "noise_cov", and `observed` has the data's shape. The noise stated for
    unobserved data is dropped before anything is checked or factored.
    """
    is_sd = name.startswith("noise_sd")
    if isinstance(value, (LowRank, BlockDiagonal)):
        if is_sd:
            raise InputError(f"{name}: a {type(value).__name__} is a covariance, so give it as noise_cov")
        if isinstance(value, LowRank):
            return _low_rank(name, value, observed, model)
        return _blocks(name, value, observed, model)
    if hasattr(value, "tocsr"):
        raise InputError(f"{name} is a sparse matrix. Give its variances, an ek.BlockDiagonal or an ek.LowRank")
    array = host_floats(name, value)
    if not is_sd and array.shape == (observed.size, observed.size):
        return _dense(name, array, observed.ravel(), model)
    scales = _per_datum(name, array, observed)
    return Diagonal(like(scales if is_sd else np.sqrt(scales), model))


def _per_datum(name: str, array: Floats, observed: Flags) -> Floats:
    if array.ndim == 0:
        array = np.full(observed.shape, array)
    elif array.shape != observed.shape:
        try:
            array = np.broadcast_to(array, observed.shape)
        except ValueError:
            raise InputError(
                f"{name} has shape {array.shape}, which does not match data of shape {observed.shape}"
            ) from None
    values = array[observed]
    least, most = extremes(values) if values.size else (1, 1)
    if not 0 < least <= most < np.inf:
        index = np.flatnonzero(observed & ~((array > 0) & (array < np.inf)))[0]
        raise InputError(f"{name} must be positive and finite, but it is {array.flat[index]:g} for datum {index}")
    return values


def checked_correlation(name: str, matrix: Floats, sd: Floats) -> Floats:
    correlation = matrix / sd / sd[:, None]
    if not np.isfinite(correlation).all():
        raise InputError(f"{name} holds NaN or infinity")
    if np.abs(correlation - correlation.T).max() > 1e-5:
        raise InputError(f"{name} is not symmetric")
    return correlation


def _dense(name: str, matrix: Floats, observed: Flags, model: Array) -> Covariance:
    sd = np.sqrt(_per_datum(f"the diagonal of {name}", np.diagonal(matrix), observed))
    if not observed.all():
        matrix = matrix[np.ix_(observed, observed)]
    if np.count_nonzero(matrix) == len(sd):
        return Diagonal(like(sd, model))
    try:
        factor = np.linalg.cholesky(checked_correlation(name, matrix, sd))
        definite = np.diagonal(factor).min() ** 2 > len(sd) * np.finfo(float).eps
    except np.linalg.LinAlgError:
        definite = False
    if not definite:
        raise InputError(
            f"{name} is not positive definite. If it was estimated from fewer samples than there are data, "
            "add each datum's own variance to it, as ek.LowRank(factor, diagonal) does"
        )
    return Dense(like(factor * sd[:, None], model))


def _low_rank(name: str, value: LowRank, observed: Flags, model: Array) -> Covariance:
    factor = host_floats(f"the factor of {name}", value.factor)
    if factor.ndim not in (1, 2) or len(factor) != observed.size or not factor.size:
        raise InputError(
            f"the factor of {name} has shape {factor.shape}; it needs a row for each of {observed.size} data"
        )
    factor = factor.reshape(observed.size, -1)[observed.ravel()]
    if not np.isfinite(factor).all():
        raise InputError(f"the factor of {name} holds NaN or infinity")
    label = f"the diagonal of {name}"
    variances = host_floats(label, value.diagonal)
    variances = _per_datum(label, variances, observed.ravel() if variances.ndim == 1 else observed)
    diagonal = Diagonal(namespace(model).sqrt(like(variances, model)))
    return LowRankPlusDiagonal(like(factor, model), diagonal) if len(factor) else diagonal


def _blocks(name: str, value: BlockDiagonal, observed: Flags, model: Array) -> Covariance:
    sizes = block_sizes(name, value)
    if sum(sizes) != observed.size:
        raise InputError(f"the blocks of {name} cover {sum(sizes)} data, but there are {observed.size}")
    masks = np.split(observed.ravel(), np.cumsum(sizes)[:-1])
    return joined(
        [
            noise_covariance(f"{name}.blocks[{index}]", block, mask, model)
            for index, (block, mask) in enumerate(zip(value.blocks, masks, strict=True))
        ]
    )


def block_sizes(name: str, value: BlockDiagonal) -> list[int]:
    def size(block: Any) -> int:
        if isinstance(block, BlockDiagonal):
            return sum(block_sizes(name, block))
        return len(np.atleast_1d(host_floats(f"a block of {name}", getattr(block, "factor", block))))

    if not hasattr(value.blocks, "__len__"):
        raise InputError(f"the blocks of {name} must be a list")
    return [size(block) for block in value.blocks]
