"""Plain versioned data on disk: a NumPy .npz file whose `header` entry is JSON. Nothing is pickled."""

import dataclasses
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import UnionType
from typing import IO, Any, BinaryIO, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from enkal.errors import InputError

FORMAT_VERSION = 2

PathLike = str | os.PathLike[str]
Empty = Callable[[tuple[int, ...], Any], Any]

T = TypeVar("T")

_AT_ONCE = 2**19


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk. Until then `path` is untouched."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        with suppress(OSError):  # not every system can sync a folder
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    finally:
        partial.unlink(missing_ok=True)


def write(path: PathLike, kind: str, content: Mapping[str, Any]) -> None:
    """Saves nested dataclasses, dicts, lists, arrays, numbers, strings and None.

    Dataclasses come back as dicts, and tuples as lists, until `restored` is told what they were.
    """
    arrays: dict[str, Any] = {}
    names: dict[int, str] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = names.setdefault(id(value), f"array{len(arrays)}")
            arrays[name] = value
            return {"array": name}
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        if isinstance(value, Mapping):
            return {"dict": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"enkal": kind, "version": FORMAT_VERSION, "content": encode(content)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as zipped:
        for name, array in ({"header": np.frombuffer(header.encode(), np.uint8)} | arrays).items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as entry:
                _write_array(entry, array)


def _write_array(file: IO[bytes], array: Any) -> None:
    """NumPy would copy a large array, 16 MB at a time."""
    if array.nbytes > _AT_ONCE and array.dtype.kind == "f" and array.flags.c_contiguous:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).view(np.uint8))
    else:
        np.lib.format.write_array(file, array, allow_pickle=False)


def read(path: PathLike, kind: str, empty: Empty = np.empty) -> dict[str, Any]:
    """`empty` makes room for each array of floats, given its shape and type."""
    with _opened(path) as (zipped, header):
        if (found := header["enkal"]) == kind:
            arrays = {each.filename.removesuffix(".npy"): _array(zipped, each, empty) for each in zipped.infolist()}
            return _decode(header["content"], arrays)
    raise InputError(f"{path} holds a {found}, not a {kind}")


def restored(kind: type[T], content: Any) -> T:
    """The dataclass `kind`, from what `read` gave for it. Raises `TypeError` if the fields do not fit.

    Annotations say which parts are dataclasses or tuples, so a file never chooses the code that runs.
    """
    return _as_annotated(kind, content)


@contextmanager
def restoring(path: PathLike) -> Iterator[None]:
    """Blames the file if, within the block, what was read from it lacks a field or has one that does not fit."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error})") from error


def _as_annotated(annotation: Any, value: Any) -> Any:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if not isinstance(value, dict | list):
        return value
    if origin in (Union, UnionType):
        options = [option for option in arguments if option is not type(None)]
        for option in options[:-1]:
            with suppress(TypeError):
                if (converted := _as_annotated(option, value)) is not value:
                    return converted
        return _as_annotated(options[-1], value)
    if isinstance(value, dict):
        if isinstance(origin, type) and dataclasses.is_dataclass(origin):
            hints = get_type_hints(origin)
            return origin(**{name: _as_annotated(hints.get(name), item) for name, item in value.items()})
        return {key: _as_annotated(arguments[-1], item) for key, item in value.items()} if arguments else value
    if hasattr(origin, "_fields"):  # a named tuple
        return origin(*map(_as_annotated, get_type_hints(origin).values(), value))
    if origin is tuple and arguments and Ellipsis not in arguments:
        return tuple(map(_as_annotated, arguments, value))
    items = [_as_annotated(arguments[0], item) for item in value] if arguments else value
    return tuple(items) if origin is tuple else items


def kind_of(path: PathLike) -> str:
    with _opened(path) as (_, header):
        return str(header["enkal"])


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zipped:
                header = json.loads(_array(zipped, zipped.getinfo("header.npy"), np.empty).tobytes())
                if (version := int(header["version"])) <= FORMAT_VERSION:
                    yield zipped, header
                    return
        except (zipfile.BadZipFile, ValueError, KeyError, TypeError, AttributeError, EOFError, OSError) as error:
            raise InputError(f"{path} is not a file saved by enkal, or it is damaged ({error})") from error
    require_readable(path, version)


def require_readable(path: PathLike, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; this enkal reads up to {FORMAT_VERSION}. Upgrade enkal")


def _array(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo, empty: Empty) -> Any:
    with zipped.open(entry) as file:
        if entry.file_size > _AT_ONCE and np.lib.format.read_magic(file) == (1, 0):
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
            if (
                dtype.kind == "f"
                and not by_columns
                and math.prod(shape) * dtype.itemsize == entry.file_size - file.tell()
            ):
                flat = (array := empty(shape, dtype)).reshape(-1).view(np.uint8)
                for start in range(0, len(flat), _AT_ONCE):
                    flat[start : start + _AT_ONCE] = np.frombuffer(file.read(_AT_ONCE), np.uint8)
                return array
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _decode(value: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    return {key: _decode(item, arrays) for key, item in value["dict"].items()}
