"""One Kalman update on plain arrays, for people who have their own loop."""

import warnings
from typing import Any

import array_api_compat as compat
import numpy as np

from enkal.core.failures import describe, least_survivors, refilled, screen, too_many_failed
from enkal.errors import FailedRunsWarning, InputError, positive_number
from enkal.linalg.analysis import Analysis, UpdateRule
from enkal.linalg.backend import (
    BLOCK_SIZE,
    DEVICE_BLOCK_SIZE,
    Array,
    blocks,
    host_floats,
    is_foreign,
    like,
    namespace,
    on_device_of,
    precision,
    take,
    widest,
)
from enkal.linalg.localization.tapered import perturbations, tapered_update
from enkal.linalg.localization.tapers import check_localization, taper_for
from enkal.linalg.noise import given_noise, noise_covariance, observed_mask
from enkal.linalg.storage.memory import require_memory
from enkal.linalg.storage.stored import check_lengths, column_blocks, deferred, is_stored, streamed
from enkal.linalg.transform import Recombination


def update(
    ensemble: Array,
    outputs: Array,
    data: Array,
    *,
    noise_sd: Any = None,
    noise_cov: Any = None,
    step: float = 1.0,
    seed: int | np.random.Generator | None = None,
    localization: Any = None,
    square_root: bool = False,
    out: Array | None = None,
) -> Array:
    """The ensemble after one Kalman update with perturbed observations.

    Members whose outputs are not finite, or absurdly large, are left out and drawn anew from the updated ensemble.
    A `FailedRunsWarning` names them.

    Args:
        ensemble: (members, parameters), in float64 or float32, from any library that follows the Array API.
            The result is of the same kind. A memory map, a Zarr or an HDF5 array is read a block at a time, and a Dask
            array gives one that is yet to be computed.
        outputs: (members, data), the model's outputs for each member.
        data: (data,). NaN means not observed.
        noise_sd: The noise's standard deviation, a number or one for each datum.
        noise_cov: In place of `noise_sd`: variances, a covariance matrix, `BlockDiagonal` or `LowRank`.
        step: Divides the noise covariance. In ES-MDA it is 1 / alpha.
        seed: For the perturbations. In a loop pass one `Generator`, since each step needs new ones.
        localization: For far more parameters than members. "adaptive" keeps the correlations that stand out from
            sampling error. A `DistanceTaper` goes by distance. Your own taper is a matrix (parameters, data) of
            weights from 0 to 1, dense or sparse, or a function that gives its rows for an array of their indices.
        square_root: Update without perturbations, so that the covariance is exactly Kalman's too.
        out: Where to write the result. It may be `ensemble`.
    """
    stored = is_stored(ensemble)
    ensemble = _checked_store(ensemble) if stored else _matrix("ensemble", ensemble)
    outputs = _matrix("outputs", outputs)
    data = host_floats("data", data)
    _check_library(np.empty(0) if stored else ensemble, outputs)
    _check_shapes(ensemble, outputs, data)
    step, rng = positive_number("step", step), _generator(seed)
    if out is not None:
        _check_out(out, ensemble)
        _check_finite(ensemble)
    elif not compat.is_dask_array(ensemble) if stored else isinstance(ensemble, np.ndarray):
        size = ensemble.shape[0] * ensemble.shape[1] * ensemble.dtype.itemsize
        require_memory("the updated ensemble", size, "Give a memory map or a Zarr array as out, or ensemble itself")
    rule: UpdateRule = "square-root" if square_root else "perturbed"
    stated = given_noise(noise_sd, noise_cov)
    settings = stated, step, rule, rng, localization, ensemble.shape[1], out is not None
    transform = on_device_of(outputs, _transform)(outputs, data.ravel(), *settings)
    if stored and compat.is_dask_array(ensemble):
        return deferred(transform, ensemble)
    if stored or (out is not None and is_stored(out)):
        return streamed(transform, ensemble, np.empty(ensemble.shape, precision(ensemble)) if out is None else out)
    with np.errstate(invalid="ignore", over="ignore"):
        updated = on_device_of(ensemble, transform.apply)(ensemble, out)
    # A bad value spreads through its column, so one row reveals it without a pass over the ensemble.
    xp = namespace(updated)
    if xp.count_nonzero(xp.isfinite(updated[0, :])) < updated.shape[1]:
        _check_finite(ensemble)
        raise InputError(f"the update overflowed {ensemble.dtype}; rescale the ensemble")
    return updated


def _transform(
    outputs: Array,
    data: Array,
    stated: tuple[str, Any],
    step: float,
    rule: UpdateRule,
    rng: np.random.Generator,
    localization: Any,
    parameters: int,
    overwrites: bool,
) -> Recombination:
    observed = observed_mask(data)
    positions = observed.nonzero()[0]
    if len(positions) < data.size:
        outputs, data = take(outputs, positions, axis=1), data[positions]
    outputs = widest(outputs)
    noise = noise_covariance(*stated, observed, outputs)
    values = like(data, outputs)
    residuals, _, reasons = screen(
        outputs, lambda rows: noise.whiten(rows - values), lambda i: f"output[{positions[i]}]"
    )
    members = outputs.shape[0]
    if members - len(reasons) < least_survivors(members):
        raise too_many_failed(reasons, members, least_survivors(members))
    if localization is None:
        transform: Recombination = Analysis(residuals, step).transform(rule, step, rng)
    else:
        check_localization(localization, "adaptive")
        taper = taper_for(localization, parameters, observed.size, positions, check=overwrites)
        transform = tapered_update(
            residuals, noise, taper, rule, step, perturbations(residuals, rule, step, rng), parameters
        )
    if not reasons:
        return transform
    message = f"{len(reasons)} of {members} members were drawn anew from the updated ensemble:\n{describe(reasons)}"
    warnings.warn(message, FailedRunsWarning, stacklevel=3)
    return refilled(transform, ~np.isin(np.arange(members), list(reasons)), rng)


def _matrix(name: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.ndim == 2 and value.dtype == np.float64:
        return value
    array = value if is_foreign(value) and not is_stored(value) else host_floats(name, value, keep_float32=True)
    if array.ndim != 2:
        raise InputError(f"{name} must have two axes, with a row for each member; its shape is {tuple(array.shape)}")
    xp = namespace(array)
    if xp is not np and array.dtype not in (xp.float64, xp.float32):
        raise InputError(f"{name} must be float64 or float32, not {array.dtype}")
    return array


def _checked_store(ensemble: Array) -> Array:
    check_lengths("ensemble", ensemble)
    if len(ensemble.shape) != 2 or precision(ensemble) not in (np.float64, np.float32):
        raise InputError(
            f"ensemble must be (members, parameters) of float64 or float32, not {ensemble.shape} of {ensemble.dtype}"
        )
    return ensemble


def _check_library(ensemble: Array, outputs: Array, name: str = "outputs") -> None:
    xp = namespace(ensemble)
    if xp is not namespace(outputs) or (xp is not np and compat.device(ensemble) != compat.device(outputs)):
        kinds = [f"{type(array).__module__} on {compat.device(array)}" for array in (ensemble, outputs)]
        raise InputError(f"ensemble ({kinds[0]}) and {name} ({kinds[1]}) must be of one library and on one device")


def _check_shapes(ensemble: Array, outputs: Array, data: Array) -> None:
    if ensemble.shape[0] != outputs.shape[0]:
        raise InputError(
            f"ensemble has {ensemble.shape[0]} rows and outputs has {outputs.shape[0]}; both need one for each member"
        )
    if ensemble.shape[0] < 2:
        raise InputError(f"ensemble needs at least 2 members (rows), not {ensemble.shape[0]}")
    if data.ndim > 1 or data.size != outputs.shape[1]:
        raise InputError(f"data has shape {data.shape}, but outputs has {outputs.shape[1]} columns")


def _check_out(out: Array, ensemble: Array) -> None:
    if compat.is_dask_array(ensemble) or compat.is_dask_array(out):
        raise InputError("out does not go with Dask arrays. Store the result, with its to_zarr for instance")
    is_array = is_stored(out) or compat.is_array_api_obj(out)
    if not is_array or (out.shape, precision(out)) != (ensemble.shape, precision(ensemble)):
        raise InputError(f"out must be an array like ensemble: {tuple(ensemble.shape)} of {ensemble.dtype}")
    if getattr(out, "read_only", False) if is_stored(out) else not compat.is_writeable_array(out):
        raise InputError("out cannot be written to")
    if is_stored(out) or is_stored(ensemble):
        return
    _check_library(ensemble, out, "out")
    if isinstance(out, np.ndarray) and np.may_share_memory(out, ensemble):
        same = (out.ctypes.data, out.strides) == (ensemble.ctypes.data, ensemble.strides)
        if not same and np.shares_memory(out, ensemble):
            raise InputError("out overlaps ensemble; it must be ensemble itself or separate from it")


def _check_finite(ensemble: Array) -> None:
    members, width = ensemble.shape
    if isinstance(ensemble, np.ndarray) and not is_stored(ensemble):
        with np.errstate(invalid="ignore", over="ignore"):  # a bad value spoils a sum, and BLAS is quick at those
            if np.isfinite(np.ones(members, ensemble.dtype) @ ensemble).all():
                return
    size = DEVICE_BLOCK_SIZE if is_foreign(ensemble) else 4 * BLOCK_SIZE
    for block in column_blocks(ensemble) if is_stored(ensemble) else blocks(width, members, size):
        columns = ensemble[:, block]
        xp = namespace(columns)
        finite = xp.isfinite(columns)
        if not xp.all(finite):
            row, column = (int(axis[0]) for axis in xp.nonzero(~finite))
            raise InputError(f"ensemble holds NaN or infinity, first at member {row}, parameter {block.start + column}")


def _generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    try:
        # A stream of its own: `default_rng(seed)` may well have drawn the ensemble, and would repeat those numbers.
        return np.random.Generator(np.random.SFC64(seed))
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number of at least 0, a Generator or None, not {seed!r}") from None
