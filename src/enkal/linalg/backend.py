"""The little that the Array API leaves out: random draws, triangular solves and copies to the host."""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias, TypeVar, cast

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from enkal.errors import InputError

Array: TypeAlias = Any
"""An array of any library that follows the Array API."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

BLOCK_SIZE = 2**17
"""Numbers in a block of work: few enough to stay in a core's cache."""

DEVICE_BLOCK_SIZE = 2**25
"""The same for other libraries than NumPy, whose calls cost more and whose devices want more work at once."""

F = TypeVar("F", bound=Callable[..., Any])


def namespace(array: Array) -> Any:
    # NumPy follows the standard by itself, and skipping the wrapper matters on tiny problems.
    return np if isinstance(array, np.ndarray) else compat.array_namespace(array)


def is_foreign(value: object) -> bool:
    """Whether `value` is an array of another library than NumPy."""
    return not isinstance(value, (np.ndarray, np.generic, float, int)) and compat.is_array_api_obj(value)


def to_host(array: Array) -> Any:
    if type(array) is np.ndarray or not is_foreign(array):
        return array
    if compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_dask_array(array):
        return array.compute()
    return np.asarray(array) if compat.is_jax_array(array) else np.from_dlpack(array)


def precision(array: Array) -> Any:
    """The dtype, whatever the order of its bytes. Files from simulators are often big-endian."""
    return array.dtype.newbyteorder("=") if isinstance(array.dtype, np.dtype) else array.dtype


def host_floats(name: str, value: object, *, keep_float32: bool = False) -> Floats:
    """A user's real numbers as a NumPy array, with masked or missing ones as NaN. It may share memory with `value`."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    array = host_numbers(name, value, keep_float32=keep_float32)
    if array.dtype.kind == "c":
        raise InputError(f"{name} must be real numbers, but it is complex")
    return array


def host_numbers(name: str, value: object, *, keep_float32: bool = False) -> Any:
    """The same for numbers that may be complex."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    try:
        array = np.asanyarray(to_host(value))
        if value is None or array.dtype.kind not in "biufcO":
            raise TypeError(f"found {'None' if value is None else array.dtype}")
        if array.dtype.kind == "O" and (pandas := sys.modules.get("pandas")):
            array = np.ma.masked_where(pandas.isna(array), array).filled(np.nan)  # its NA is no number
        dtype: Any = np.float32 if keep_float32 and precision(array) == np.float32 else np.float64
        if array.dtype.kind == "c":
            dtype = np.complex128
        return np.asarray(np.ma.filled(array.astype(dtype, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers in a regular array ({error})") from None


def extremes(values: Floats) -> tuple[float, float]:
    """The least and the greatest of a vector, or NaN if it holds one. On short vectors it beats min and max by 4x."""
    return values.item(values.argmin()), values.item(values.argmax())


def like(value: Array, model: Array) -> Array:
    """`value` in the library, precision and device of `model`."""
    if isinstance(model, np.ndarray):
        return np.asarray(value, model.dtype)
    if type(value) is type(model):
        return namespace(model).astype(value, model.dtype, copy=False)
    if isinstance(value, np.ndarray):  # PyTorch takes no reversed view, and warns of a read-only one
        value = value if value.flags.writeable and min(value.strides, default=0) >= 0 else value.copy()
    return namespace(model).asarray(value, dtype=model.dtype, device=compat.device(model))


def constant(make: Callable[[int], Floats], size: int, model: Array) -> Array:
    """`like(make(size), model)`, remembered for the next call. It must not be changed."""
    if isinstance(model, np.ndarray):
        return _constant(make, size, np, model.dtype, None)
    device = model.device.id if compat.is_cupy_array(model) else compat.device(model)  # CuPy's cannot be hashed
    return _constant(make, size, namespace(model), model.dtype, device)


@lru_cache(maxsize=16)
def _constant(make: Callable[[int], Floats], size: int, xp: Any, dtype: Any, device: Any) -> Array:
    return xp.asarray(make(size), dtype=dtype, device=device)


def equal_weights(count: int) -> Floats:
    return np.full(count, 1 / count)


def square_sum(array: Array) -> float:
    """It is finite only if every entry is, which makes it the quickest test of that."""
    return float(np.vdot(array, array) if isinstance(array, np.ndarray) else namespace(array).sum(array * array))


def take(array: Array, indices: Indices, axis: int = 0) -> Array:
    if isinstance(array, np.ndarray):
        return array.take(indices, axis)
    xp = namespace(array)
    return xp.take(array, xp.asarray(indices, device=compat.device(array)), axis=axis)


def widest(array: Array) -> Array:
    """`array` in float64, where its device has that."""
    xp = namespace(array)
    if xp is np or "float64" in xp.__array_namespace_info__().dtypes(device=compat.device(array)):
        return array if array.dtype == xp.float64 else xp.astype(array, xp.float64)
    return array


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...], model: Array) -> Array:
    """Draws like `model`. On the CPU one seed gives one answer in every library. A GPU makes its own from the seed."""
    if isinstance(model, np.ndarray) or not on_accelerator(model):
        return like(rng.standard_normal(shape), model)
    seed = int(rng.integers(2**63))
    if compat.is_torch_array(model):
        import torch

        generator = torch.Generator(model.device).manual_seed(seed)
        return torch.randn(tuple(shape), generator=generator, dtype=model.dtype, device=model.device)
    if compat.is_jax_array(model):
        import jax

        with jax.default_device(compat.device(model)):
            return jax.random.normal(jax.random.fold_in(jax.random.key(seed >> 32), seed % 2**31), shape, model.dtype)
    cupy = import_module("cupy")
    with model.device:
        return cupy.random.Generator(cupy.random.Philox4x3210(seed, size=2**14)).standard_normal(shape, model.dtype)


def on_device_of(array: Array, function: F) -> F:
    """`function`, in the setting that the array's library needs.

    CuPy works on its current GPU, wherever the operands are. On a GPU, JAX keeps only three digits in a product of
    float32 matrices unless it is told otherwise.
    """
    if (
        array is None
        or isinstance(array, np.ndarray)
        or not (compat.is_jax_array(array) or compat.is_cupy_array(array))
    ):
        return function

    def call(*arguments: Any) -> Any:
        with array.device if compat.is_cupy_array(array) else import_module("jax").default_matmul_precision("highest"):
            return function(*arguments)

    return cast(F, call)


def on_accelerator(array: Array) -> bool:
    if compat.is_torch_array(array):
        return array.device.type != "cpu"
    if compat.is_jax_array(array):
        return getattr(compat.device(array), "platform", "cpu") != "cpu"
    return compat.is_cupy_array(array)


def solve_lower(factor: Array, rows: Array) -> Array:
    """Solves `factor @ x = row` for each row, where `factor` is lower triangular."""
    if isinstance(rows, np.ndarray):
        from scipy.linalg import solve_triangular

        return solve_triangular(factor, rows.T, lower=True, check_finite=False).T
    if compat.is_torch_array(rows):
        import torch

        return torch.linalg.solve_triangular(factor, rows.T, upper=False).T
    if compat.is_jax_array(rows):
        import jax.scipy.linalg

        return jax.scipy.linalg.solve_triangular(factor, rows.T, lower=True).T
    if compat.is_cupy_array(rows):
        import cupyx.scipy.linalg

        return cupyx.scipy.linalg.solve_triangular(factor, rows.T, lower=True).T
    return namespace(rows).linalg.solve(factor, rows.T).T


def blocks(count: int, across: int, size: int = BLOCK_SIZE) -> Iterator[slice]:
    """Slices that cover `count` rows or columns of length `across`, about `size` numbers at a time."""
    width = max(1, size // max(1, across))
    return (slice(start, min(start + width, count)) for start in range(0, count, width))
