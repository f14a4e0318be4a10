"""The heavy algebra of regression on thousands of runs and unknowns. Rows are runs."""

import copy
from collections.abc import Callable

from enkal.linalg.backend import Array, blocks, like, namespace, widest

_GRAM_BLOCK = 2**22
_NEGLIGIBLE = 1e-12
"""Of the largest eigenvalue of a Gram matrix. Below it, an eigenvector is round-off."""


def gram(rows: Array) -> Array:
    """rows @ rows.T in float64, which is summed a block of columns at a time so that `rows` is never copied whole."""
    parts = (widest(rows[:, block]) for block in blocks(rows.shape[1], rows.shape[0], _GRAM_BLOCK))
    return sum(part @ part.T for part in parts)


def combined(coefficients: Array, rows: Array) -> Array:
    """coefficients.T @ rows in float64, likewise."""
    parts = blocks(rows.shape[1], rows.shape[0], _GRAM_BLOCK)
    return namespace(rows).concat([coefficients.T @ widest(rows[:, block]) for block in parts], axis=1)


def gaussian_kernel(first: Array, second: Array) -> Array:
    """exp(-|a - b|^2 / 2) for each row a of `first` and each row b of `second`."""
    xp = namespace(first)
    exponent = first @ second.T
    exponent -= xp.vecdot(first, first)[:, None] / 2
    exponent -= xp.vecdot(second, second) / 2
    return xp.exp(exponent)


def positive_inverse(matrix: Array) -> Array:
    """The inverse of a positive definite matrix."""
    xp = namespace(matrix)
    root = _lower_inverse(xp.linalg.cholesky(matrix))
    return root.T @ root


def _lower_inverse(factor: Array, smallest: int = 64) -> Array:
    """By halves, so that nearly all of the work is matrix products."""
    xp, half = namespace(factor), factor.shape[0] // 2
    if half < smallest:
        return xp.linalg.inv(factor)
    first, second = _lower_inverse(factor[:half, :half]), _lower_inverse(factor[half:, half:])
    corner = -second @ (factor[half:, :half] @ first)
    return xp.concat([xp.concat([first, xp.zeros_like(corner.T)], axis=1), xp.concat([corner, second], axis=1)])


def principal_axes(rows: Array) -> tuple[Array, Array]:
    """The eigenvalues of rows.T @ rows that are not negligible, largest first, and its eigenvectors as rows."""
    xp, wide = namespace(rows), rows.shape[0] < rows.shape[1]
    squares, vectors = xp.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares, vectors = xp.flip(squares), xp.flip(vectors, axis=1)
    count = int(xp.count_nonzero(squares > _NEGLIGIBLE * squares[0]))
    squares, axes = squares[:count], vectors[:, :count].T
    return squares, (axes @ rows) / xp.sqrt(squares)[:, None] if wide else axes


class LowRankUpdate:
    """Powers of I + R'R, for a matrix R of few rows or few columns. Eigenvalues of R'R under `least` are left out."""

    def __init__(self, rows: Array, least: float = 0.0) -> None:
        squares, axes = principal_axes(widest(rows))
        count = int(namespace(rows).count_nonzero(squares > least))
        self._eigenvalues, self._axes = 1 + squares[:count], like(axes[:count, :], rows)

    def scaled(self, factor: float) -> "LowRankUpdate":
        """I + factor R'R."""
        scaled = copy.copy(self)
        scaled._eigenvalues = 1 + factor * (self._eigenvalues - 1)
        return scaled

    def power(self, rows: Array, exponent: float) -> Array:
        """Each of `rows` times that power."""
        return rows + ((rows @ self._axes.T) * like(self._eigenvalues**exponent - 1, rows)) @ self._axes


def conjugate_gradients(
    product: Callable[[Array], Array], targets: Array, preconditioner: Array, start: Array, tolerance: float, most: int
) -> Array:
    """Solves K_k a_k = y_k for every column k at once, where `product` applies each column's own matrix K_k.

    It stops when r'Pr, for the residuals r and the preconditioner P, averages `tolerance` times y'a.
    """
    xp = namespace(targets)
    tiny = xp.finfo(targets.dtype).smallest_normal
    solution, residuals = start, targets - product(start)
    direction = preconditioner @ residuals
    size = xp.sum(residuals * direction, axis=0)
    for _ in range(most):
        moved = product(direction)
        length = size / (xp.sum(direction * moved, axis=0) + tiny)
        solution, residuals = solution + length * direction, residuals - length * moved
        steepest = preconditioner @ residuals
        earlier, size = size, xp.sum(residuals * steepest, axis=0)
        if xp.mean(size / (xp.abs(xp.sum(targets * solution, axis=0)) + tiny)) < tolerance:
            break
        direction = steepest + size / (earlier + tiny) * direction
    return solution
