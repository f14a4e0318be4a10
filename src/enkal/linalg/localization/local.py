"""A square-root analysis for each point, from the data near it, solved a stack at a time."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Array, constant, equal_weights, like, namespace, take
from enkal.linalg.gram import GramSolution, signal_bound
from enkal.linalg.localization.neighbours import Neighbours, Patch
from enkal.linalg.transform import Transform

_FEW = 0.6


def local_update(residuals: Array, near: Neighbours, ensembles: Sequence[Array]) -> list[Array]:
    """`ensembles` after the analyses, in which each datum's precision is multiplied by its taper.

    `residuals` are whitened, with a column of zeros for a datum that is missing. The ensembles have a column for each
    point. Any further columns have no position, and take the average update of the points that data reach.
    """
    xp = namespace(residuals)
    fields = [each[:, : near.points].T[:, :, None] for each in ensembles]
    columns = fields[0] if len(fields) == 1 else xp.concat(fields, axis=2)
    if near.order is not None:
        columns = take(columns, near.order)
    unplaced = ensembles[0].shape[1] > near.points
    moved, total, start = [], 0.0, 0
    for factors in _changes(residuals, near):
        block = columns[start : start + factors[0].shape[0], ...]
        change = block - block[:, :1, :]
        for factor in reversed(factors):
            change = like(factor, block) @ change
        moved.append(block + change)
        start += block.shape[0]
        if unplaced:
            total = total + xp.sum(reduce(operator.matmul, factors), axis=0)
    columns = near.in_place(moved[0] if len(moved) == 1 else xp.concat(moved))
    updated = [columns[:, :, index].T for index in range(len(ensembles))]
    if not unplaced:
        return updated
    average = Transform(total / max(near.reached, 1))
    pairs = zip(updated, ensembles, strict=True)
    return [xp.concat([field, average.apply(each[:, near.points :])], axis=1) for field, each in pairs]


def _changes(residuals: Array, near: Neighbours) -> Iterator[tuple[Array, ...]]:
    """For each patch, factors of the (points, J, J) changes. They are solved for among the data, if those are few."""
    xp, members = namespace(residuals), residuals.shape[0]
    mean = constant(equal_weights, members, residuals) @ residuals
    # A datum's anomalies and its mean lie side by side, so one gather and one product give both G and b.
    table = xp.concat([(residuals - mean).T, mean[:, None]], axis=1) * (members - 1) ** -0.5
    table = np.ascontiguousarray(table) if xp is np else table
    strongest = float(xp.finfo(residuals.dtype).eps) ** -0.35  # beyond it, forming G would cost too many digits
    transposed = xp.matrix_transpose
    for patch in near.patches:
        local = take(table, patch.data.ravel())
        local = xp.reshape(local, (*patch.data.shape, members + 1))
        if few := patch.data.shape[1] < _FEW * members:
            local = local * like(np.sqrt(patch.taper), local)[:, :, None]
            anomalies = local[:, :, :members]
            gram, offset = anomalies @ transposed(anomalies), transposed(local[:, :, members:])
        else:
            products = transposed(local * like(patch.taper, local)[:, :, None]) @ local[:, :, :members]
            gram, offset = xp.asarray(products[:, :members, :], copy=True), products[:, members:, :]
        if not (bound := signal_bound(gram)) < strongest:
            yield (_one_by_one(residuals, patch),)
        elif few:
            yield GramSolution(gram, offset, bound).data_space_change(anomalies), anomalies
        else:
            yield (GramSolution(gram, offset, bound).square_root_change(),)


def _one_by_one(residuals: Array, patch: Patch) -> Array:
    identity = constant(np.eye, residuals.shape[0], residuals)
    tapered = (take(residuals, data, 1) * like(np.sqrt(taper), residuals) for data, taper in zip(*patch, strict=True))
    return namespace(residuals).stack([Analysis(each).square_root(1.0).moved(identity) - identity for each in tapered])
