"""Components laid out so that comparing them with K Gaussians, or pooling them, is one product."""

from collections.abc import Iterator

import numpy as np

from tft_ext.core.mixture.components import (
    Components,
    as_spreads,
    entries,
    join,
    outer_products,
    pool,
    pool_pairs,
    spread_size,
)
from tft_ext.core.mixture.gaussians import Gaussians, variances_of

# Raw moments lose a factor of (distance from the centre / own spread)^2 in precision. A Gaussian
# for which that passes these limits is handled by differences instead.
_MAX_COST_LOSS = 1e6
_MAX_MOMENT_LOSS = 1e5


class Table:
    """Holds (1, m, S + m m') for each component, with m measured from the median.

    Attributes:
      parts: the components.
      diagonal: whether covariances between columns are ignored.
    """

    def __init__(self, parts: Components, diagonal: bool) -> None:
        self.parts, self.diagonal = parts, diagonal or parts.width == 1
        width, size = parts.width, spread_size(parts.width, diagonal)
        some = parts.means[:: len(parts) // 64 + 1]
        self._centre = np.sort(some, 0)[len(some) // 2]
        self._rows, self._columns = (index[:size] for index in entries(width))
        self._own = parts.spreads[:, :size]
        self._features = features = np.empty((1 + width + size, len(parts)))
        features[0] = 1
        np.subtract(parts.means.T, self._centre[:, None], out=features[1 : 1 + width])
        second = outer_products(features[1 : 1 + width], features[1 + width :])
        second[: self._own.shape[1]] += self._own.T

    def costs(self, targets: Gaussians) -> np.ndarray:
        """(K, n) cross-entropies, less the constant d log(2 pi) / 2."""
        width, precisions = self.parts.width, targets.precisions
        offsets = targets.means - self._centre
        pulls = _times(precisions, offsets[:, None])[:, 0]
        quadratic = as_spreads(precisions)
        quadratic[:, :width] /= 2
        constants = (targets.log_dets + (pulls * offsets).sum(1)) / 2
        factors = np.concatenate([constants[:, None], -pulls, quadratic], 1)
        costs = factors @ self._features[: factors.shape[1]]
        losses = (offsets * offsets * variances_of(precisions)).sum(1)
        if losses.max() > _MAX_COST_LOSS:
            own = self._own[:, : quadratic.shape[1]]
            for j in np.flatnonzero(losses > _MAX_COST_LOSS):
                gaps = self.parts.means - targets.means[j]
                squared = np.einsum("ij,ij->i", _times(precisions[j, None], gaps[None])[0], gaps)
                costs[j] = (targets.log_dets[j] + squared) / 2 + own @ quadratic[j, : own.shape[1]]
        return costs

    def pool(self, shares: np.ndarray) -> tuple[Components, np.ndarray]:
        """Pools the components into K groups, by each one's share (K, n) in each group.

        Returns:
          The groups that have any weight, and their indices.
        """
        width = self.parts.width
        masses = shares * self.parts.weights
        sums = masses @ self._features.T
        (used,) = sums[:, 0].nonzero()
        if len(used) < len(sums):
            sums = sums[used]
        moments = sums[:, 1:] / sums[:, :1]
        offsets = moments[:, :width]
        squares = offsets.take(self._rows, 1) * offsets.take(self._columns, 1)
        means, spreads = offsets + self._centre, moments[:, width:] - squares
        lossy = squares[:, :width] > _MAX_MOMENT_LOSS * spreads[:, :width]
        if lossy.any():
            (again,) = lossy.any(1).nonzero()
            labels, members = masses[used[again]].nonzero()
            weighted = self.parts[members].reweighted(masses[used[again[labels]], members])
            exact = pool(weighted, labels, self.diagonal)
            means[again], spreads[again] = exact.means, exact.spreads
        return Components(sums[:, 0], means, spreads), used


class Tables:
    """Any number of components, as tables of bounded size. Can be iterated many times."""

    def __init__(self, parts: Components, diagonal: bool, num_targets: int) -> None:
        self.parts, self.diagonal = parts, diagonal
        size = spread_size(parts.width, diagonal) + parts.width + num_targets
        small = len(parts) * size <= 1 << 22
        self._length = len(parts) if small else max((1 << 19) // size, 4 * num_targets, 512)
        self._kept = [Table(parts, diagonal)] if small else None

    def __iter__(self) -> Iterator[Table]:
        if self._kept:
            return iter(self._kept)
        return (Table(run, self.diagonal) for run in self.parts.runs(self._length))


def add_groups(
    first: tuple[Components, np.ndarray] | None, second: tuple[Components, np.ndarray]
) -> tuple[Components, np.ndarray]:
    """Adds up two results of `Table.pool`."""
    if first is None:
        return second
    groups, more = first[0], second[0]
    if np.array_equal(first[1], second[1]):
        return pool_pairs(groups, more), first[1]
    labels = np.concatenate([first[1], second[1]])
    diagonal = groups.spreads.shape[1] == groups.width
    return pool(join([groups, more]), labels, diagonal), np.unique(labels)


def _times(precisions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiplies (K, n, d) vectors by K full or diagonal precisions."""
    return vectors * precisions[:, None] if precisions.ndim == 2 else vectors @ precisions
