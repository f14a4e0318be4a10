"""From PEST's long lists of names to the few named arrays that a problem holds."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from enkal.errors import listing
from enkal.linalg.backend import Indices
from enkal.problem.priors.copula import Block

FEW = 24
"""Up to this many parameters or forecasts are each shown by themselves. More are shown by group."""

_NAMED_GROUPS = 3


def grouped(chosen: Indices, groups: Sequence[str], blocks: Sequence[Block] = ()) -> dict[str, Indices]:
    """The chosen indices by group. Groups that a block of correlations joins become one."""
    titles = list(dict.fromkeys(groups[at] for at in chosen))
    numbers = {title: number for number, title in enumerate(titles)}
    pairs = {(numbers[groups[block.indices[0]]], numbers[groups[at]]) for block in blocks for at in block.indices}
    ends = np.reshape(sorted(pairs), (-1, 2)).astype(int).T
    sets = connected_components(sparse.coo_array((np.ones(len(pairs)), ends), (len(titles),) * 2), directed=False)[1]
    joined: dict[int, list[str]] = {}
    for title, number in zip(titles, sets.tolist(), strict=True):
        joined.setdefault(number, []).append(title)
    names = {number: listing(each, len(each), _NAMED_GROUPS) for number, each in joined.items()}
    members: dict[str, list[int]] = {}
    for at in chosen.tolist():
        members.setdefault(names[sets[numbers[groups[at]]]], []).append(at)
    return {name: np.array(indices) for name, indices in members.items()}


def within(indices: Indices, blocks: Sequence[Block]) -> list[Block]:
    """The blocks that lie among these ascending indices, counted from the first of them."""
    inside = (block for block in blocks if block.indices[0] in indices)
    return [Block(np.searchsorted(indices, block.indices), block.correlation) for block in inside]


def unlike(name: str, taken: Collection[str], remark: str) -> str:
    """`name`, with a remark if it has another meaning already."""
    return f"{name} ({remark})" if name in taken else name


def element_labels(places: Mapping[str, Indices], names: Sequence[str]) -> dict[str, str]:
    """PEST's name for each `key[index]`. `places` has an array of indices into `names` for each key."""
    return {
        f"{key}[{', '.join(map(str, index))}]": names[at]
        for key, indices in places.items()
        for index, at in zip(np.ndindex(indices.shape), indices.ravel().tolist(), strict=True)
        if indices.ndim
    }
