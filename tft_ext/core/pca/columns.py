"""Each column's mean and variance, in one mergeable pass."""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy import sparse

from tft_ext.core.batch import Batch
from tft_ext.core.pca.centering import Center, centered, centered_with_gaps, shifted_sparse


@dataclasses.dataclass(frozen=True, slots=True)
class Columns:
    """The centre of the values that are present, and their squares about it."""

    center: Center
    squares: np.ndarray

    @classmethod
    def empty(cls, width: int) -> Columns:
        return cls.unpack(width, np.zeros((4, width)))

    @classmethod
    def of_block(cls, block: Batch) -> Columns:
        if sparse.issparse(block.x):
            return cls._of_sparse(block)
        total = cls.empty(block.width)
        for part in block.blocks(max(1 << 18, 64 * block.width)):  # Float64 that stays in cache.
            if np.isnan(part.x.min()):
                center, z, _ = centered_with_gaps(part, np.float64)
            else:
                center, z = centered(part)
            total = total.joined(cls(center, np.einsum("ij,ij->j", z, z)))
        return total

    @classmethod
    def _of_sparse(cls, block: Batch) -> Columns:
        shift, z = shifted_sparse(block)
        weights = np.ones(len(block)) if block.weights is None else block.weights

        def column_sums(values: np.ndarray) -> np.ndarray:
            return sparse.csr_array((values, z.indices, z.indptr), z.shape).T @ weights

        weight = np.full(block.width, block.total_weight)
        missing = np.isnan(z.data)
        if missing.any():
            z.data[missing] = 0
            weight -= column_sums(missing)
            weight[np.bincount(z.indices[missing], minlength=block.width) == len(block)] = 0
        sums = column_sums(z.data)
        offset = sums / np.where(weight > 0, weight, 1)
        squares = np.maximum(column_sums(np.square(z.data)) - sums * offset, 0)
        return cls(Center(weight, shift, offset), squares)

    def joined(self, other: Columns) -> Columns:
        center, step, share = self.center.joined(other.center)
        return Columns(center, self.squares + other.squares + self.center.weight * share * step**2)

    def pack(self) -> np.ndarray:
        return np.stack([self.center.weight, self.center.shift, self.center.offset, self.squares])

    @classmethod
    def unpack(cls, width: int, array: np.ndarray) -> Columns:
        if array.shape != (4, width):
            raise ValueError(f"they are not the moments of {width} columns")
        return cls(Center(*array[:3]), array[3])
