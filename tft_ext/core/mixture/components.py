"""Weighted Gaussians as plain moments, and the one exact operation on them: pooling."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse


@dataclasses.dataclass(frozen=True, slots=True)
class Components:
    """Never written to, so the arrays can be shared.

    Attributes:
      weights: (n,) float64.
      means: (n, d) float64.
      spreads: (n, m) the covariances' upper triangles, diagonal by diagonal, less trailing zeros:
        m is 0 for rows, d for diagonal covariances and d (d + 1) / 2 for full ones.
    """

    weights: np.ndarray
    means: np.ndarray
    spreads: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: slice | np.ndarray) -> Components:
        if isinstance(rows, slice) or rows.dtype == bool:
            return Components(self.weights[rows], self.means[rows], self.spreads[rows])
        return Components(self.weights[rows], self.means.take(rows, 0), self.spreads.take(rows, 0))

    @property
    def width(self) -> int:
        return self.means.shape[1]

    @property
    def variances(self) -> np.ndarray:
        return self.spreads[:, : self.width] if self.spreads.size else np.zeros_like(self.means)

    @property
    def covariances(self) -> np.ndarray:
        """(n, d, d), or (n, d) if diagonal."""
        if self.spreads.shape[1] <= self.width:
            return self.variances
        return self.spreads.take(_layout(self.width)[2], 1)

    def reweighted(self, weights: np.ndarray) -> Components:
        return Components(weights, self.means, self.spreads)

    def runs(self, length: int) -> Iterator[Components]:
        return (self[start : start + length] for start in range(0, len(self), length))


def spread_size(width: int, diagonal: bool) -> int:
    return width if diagonal else width * (width + 1) // 2


def entries(width: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each entry of a spread."""
    return _layout(width)[:2]


def as_spreads(covariances: np.ndarray) -> np.ndarray:
    """Packs a stack of symmetric or diagonal covariances into a new array."""
    if covariances.ndim == 2:
        return covariances.copy()
    width = covariances.shape[1]
    return covariances.reshape(-1, width * width).take(_layout(width)[3], 1)


def outer_products(columns: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fills `out` (m, n) with the spreads v v' of the vectors in `columns` (d, n)."""
    width, at = len(columns), 0
    for offset in range(width if len(out) > width else 1):
        length = width - offset
        np.multiply(columns[:length], columns[offset:], out=out[at : at + length])
        at += length
    return out


def join(parts: Sequence[Components]) -> Components:
    if len(parts) == 1:
        return parts[0]
    weights = np.concatenate([part.weights for part in parts])
    spreads, at = np.zeros((len(weights), max(part.spreads.shape[1] for part in parts))), 0
    for part in parts:
        spreads[at : at + len(part), : part.spreads.shape[1]] = part.spreads
        at += len(part)
    return Components(weights, np.concatenate([part.means for part in parts]), spreads)


def normalized(parts: Components) -> Components:
    """With weights that sum to 1, and stay far enough above 0 to be multiplied."""
    return parts.reweighted(np.maximum(parts.weights / parts.weights.sum(), 1e-200))


def pool(parts: Components, labels: np.ndarray, diagonal: bool) -> Components:
    """The weight, mean and covariance of each group of equal labels, in the labels' order.

    Everything is measured from a member of the group, so nothing cancels, and a column that is
    constant in a group keeps its value and a variance of exactly 0. Weights must be positive.
    """
    # NumPy sorts 16-bit keys by radix.
    order = np.argsort(labels.astype(np.uint16) if labels.max() < 2**16 else labels, kind="stable")
    sizes = np.bincount(labels)
    sizes = sizes[sizes > 0]
    bounds = np.concatenate([[0], sizes.cumsum()])
    starts = bounds[:-1]
    shares = parts.weights[order]
    weights = np.add.reduceat(shares, starts)
    shares /= weights.repeat(sizes)

    offsets = parts.means.take(order, 0)
    anchors = offsets[starts]
    offsets -= anchors.repeat(sizes, 0)
    shifts = np.add.reduceat(offsets * shares[:, None], starts)
    offsets -= shifts.repeat(sizes, 0)
    offsets *= np.sqrt(shares)[:, None]

    size = spread_size(parts.width, diagonal)
    if diagonal:
        spreads = np.add.reduceat(np.square(offsets, out=offsets), starts)
    elif len(parts) * size > 1000 * len(sizes):  # Then a product for each group pays for its call.
        spreads = np.empty((len(sizes), size))
        for spread, group in zip(spreads, np.split(offsets, starts[1:]), strict=True):
            (group.T @ group).take(_layout(parts.width)[3], out=spread, mode="clip")
    else:
        products = outer_products(offsets.T.copy(), np.empty((size, len(parts))))
        spreads = np.add.reduceat(products, starts, 1).T.copy()
    if own := min(size, parts.spreads.shape[1]):
        averages = sparse.csr_array((shares, order, bounds), shape=(len(sizes), len(parts)))
        spreads[:, :own] += averages @ parts.spreads[:, :own]
    return Components(weights, anchors + shifts, spreads)


def total(parts: Components, diagonal: bool) -> Components:
    """The one Gaussian with the moments of them all."""
    shares = parts.weights / parts.weights.sum()
    anchor = parts.means[shares.argmax()]
    offsets = parts.means - anchor
    shift = shares @ offsets
    offsets -= shift
    scatter = shares @ offsets**2 if diagonal else (offsets.T * shares) @ offsets
    spreads = as_spreads(scatter[None])
    own = min(spreads.size, parts.spreads.shape[1])
    spreads[0, :own] += shares @ parts.spreads[:, :own]
    return Components(parts.weights.sum(keepdims=True), (anchor + shift)[None], spreads)


def pool_pairs(first: Components, second: Components) -> Components:
    """Pools each component with its counterpart. A negative weight takes a member out."""
    weights = first.weights + second.weights
    share = (second.weights / weights)[:, None]
    offsets = second.means - first.means
    rows, columns = (index[: first.spreads.shape[1]] for index in entries(first.width))
    spreads = offsets.take(rows, 1) * offsets.take(columns, 1)
    spreads *= share
    spreads += first.spreads
    spreads *= 1 - share
    spreads[:, : second.spreads.shape[1]] += share * second.spreads
    return Components(weights, first.means + share * offsets, spreads)


def distinct(parts: Components) -> Components:
    """Sorts by value and joins equal components, so that order and repetition leave no trace."""
    parts = parts[np.argsort(parts.means[:, 0])]
    if np.diff(parts.means[:, 0]).all():
        return parts
    values = np.hstack([parts.means, parts.spreads])
    order = np.lexsort([parts.weights, *values.T[::-1]])
    starts = np.flatnonzero(np.concatenate([[True], np.diff(values[order], axis=0).any(1)]))
    return parts[order[starts]].reweighted(np.add.reduceat(parts.weights[order], starts))


@functools.lru_cache(maxsize=16)
def _layout(width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's row and column, each matrix cell's entry, and each entry's flat cell."""
    rows = np.concatenate([np.arange(width - offset) for offset in range(width)])
    columns = rows + np.arange(width).repeat(np.arange(width, 0, -1))
    entry = np.empty((width, width), np.intp)
    entry[rows, columns] = entry[columns, rows] = np.arange(len(rows))
    return rows, columns, entry, rows * width + columns
