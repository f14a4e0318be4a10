"""NumPy's .npy files."""

import numpy as np

from enkal.errors import InputError
from enkal.formats.source import Source
from enkal.linalg.backend import Floats


def array(source: Source) -> Floats:
    """A column is a position on the last axis."""
    try:
        found = np.load(source.path, allow_pickle=False)
        for column in source.columns:
            found = found[..., column - 1] if isinstance(column, int) else found[column]
        return np.asarray(found).astype(float, casting="same_kind")
    except (ValueError, TypeError, EOFError, IndexError, KeyError) as error:
        raise InputError(f"{source.name} cannot be read: {error}") from None
