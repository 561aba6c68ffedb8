"""The scatter that rows would have if each missing value were its column's mean.

The means are not known until the end, so three sums are kept over the pairs that are present. With
m the mask of present values and z = m * (x - mean): z'z, z'm and m'm. They give z'z about any other
mean exactly.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas

from tft_ext.core.batch import Batch
from tft_ext.core.pca import single
from tft_ext.core.pca.centering import Center, centered_with_gaps, sample_of
from tft_ext.core.pca.eigen import symmetric
from tft_ext.core.pca.moments import Moments


@dataclasses.dataclass(frozen=True, slots=True)
class Pairs:
    """z'z and m'm as lower triangles, and z'm whole."""

    center: Center
    zz: np.ndarray
    zm: np.ndarray
    mm: np.ndarray

    @classmethod
    def of_block(cls, block: Batch, axes: int | None) -> Pairs:
        # Without weights m'm holds small integers, which float32 adds exactly.
        if axes is not None and block.weights is None and single.applies([block]):
            with np.errstate(over="ignore", invalid="ignore"):
                center, z, m = centered_with_gaps(block, np.float32)
                zm = blas.sgemm(1.0, z.T, m.T, trans_b=True)
                zz = blas.ssyrk(1.0, z.T, lower=True)
            squares = zz.diagonal().astype(np.float64)
            loud = single.loud_columns(zz, squares, sample_of([block]), axes)
            if loud is not None and not len(loud):
                sums = zz, zm, blas.ssyrk(1.0, m.T, lower=True)
                return cls(center, *(part.astype(np.float64) for part in sums))
        center, z, m = centered_with_gaps(block, np.float64)
        zz, mm = (blas.dsyrk(1.0, part.T, lower=True) for part in (z, m))
        return cls(center, zz, blas.dgemm(1.0, z.T, m.T, trans_b=True), mm)

    @classmethod
    def of_complete(cls, moments: Moments, center: Center) -> Pairs:
        scatter = moments.scatter()
        weights = np.full(moments.width, center.weight)
        mm = np.full_like(scatter, center.weight)
        return cls(dataclasses.replace(center, weight=weights), scatter, np.zeros_like(scatter), mm)

    def joined(self, other: Pairs) -> Pairs:
        center, step, share = self.center.joined(other.center)
        ours, theirs = self._raised(-share * step), other._raised((1 - share) * step)
        return Pairs(center, ours[0] + theirs[0], ours[1] + theirs[1], self.mm + other.mm)

    def _raised(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """z'z and z'm after z becomes z + m * step."""
        moved = step[:, None] * symmetric(self.mm)
        zm = self.zm + moved
        return self.zz + zm * step + step[:, None] * self.zm.T, zm

    def pack(self) -> list[np.ndarray]:
        c = self.center
        triangles = np.tril(self.zz) + np.tril(self.mm, -1).T  # The diagonal of m'm is the weight.
        return [np.stack([c.weight, c.shift, c.offset]), triangles, self.zm]

    @classmethod
    def unpack(cls, width: int, arrays: Sequence[np.ndarray]) -> Pairs:
        if [array.shape for array in arrays] != [(3, width), (width, width), (width, width)]:
            raise ValueError(f"they are not the sums over pairs of {width} columns")
        head, triangles, zm = arrays
        mm = np.triu(triangles, 1).T + np.diag(head[0])
        return cls(Center(*head), np.tril(triangles), zm, mm)
