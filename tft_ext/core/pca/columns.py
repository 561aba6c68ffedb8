"""Each column's mean and variance, and products with rows that are centred only implicitly."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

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


@dataclasses.dataclass(frozen=True)
class Standardizer:
    """Turns x into (x - origin) / (scale * unit), with `mean` for NaN.

    `unit` brings the largest column to a spread of 1, so that float32 products cannot overflow.
    """

    mean: np.ndarray
    variance: np.ndarray
    origin: np.ndarray
    scale: np.ndarray

    def mean_squares(self) -> np.ndarray:
        """The diagonal of the matrix that is decomposed."""
        return (self.variance + np.square(self.mean - self.origin)) / np.square(self.scale)

    @functools.cached_property
    def unit(self) -> float:
        return float(np.sqrt(self.mean_squares().max()))

    def of(self, block: Batch, single: bool) -> Rows:
        """A block's standardized rows, in float32 if that is allowed and holds their range."""
        gain = 1 / (self.scale * self.unit)
        dtype = np.float32 if single and gain.min() > 1e-20 and gain.max() < 1e20 else np.float64
        x = block.x
        if not sparse.issparse(x):
            return Rows(self._dense(x, slice(None), dtype), slice(None), gain.astype(dtype))
        if x.size and np.isnan(x.data.min()):
            filled = np.where(np.isnan(x.data), self.mean[x.indices], x.data)
            x = sparse.csr_array((filled, x.indices, x.indptr), x.shape)
        # Subtracting a mean after the product cancels if it is large. Such a column is nearly
        # full, so it costs little as a dense one.
        (far,) = np.nonzero(np.square(self.origin) > 100 * self.variance)
        dense = self._dense(x[:, far].toarray(), far, dtype) if len(far) else None
        rest = x.astype(dtype, copy=False)
        return Rows(dense, far, gain.astype(dtype), rest, self.origin.astype(dtype))

    def _dense(self, x: np.ndarray, columns: Any, dtype: type[np.floating]) -> np.ndarray:
        origin = self.origin[columns]
        high = origin.astype(np.result_type(x, dtype))
        z = np.subtract(x, high, order="C").astype(dtype, copy=False)
        low = origin - high
        if (np.square(low) > 1e-8 * self.variance[columns]).any():
            z -= low.astype(dtype)
        if np.isnan(z.min()):
            np.copyto(z, self.mean[columns] - origin, where=np.isnan(z), casting="same_kind")
        return z


@dataclasses.dataclass(frozen=True)
class Rows:
    """A block's centred `dense` part in `columns`, and `rest - origin` in the others."""

    dense: np.ndarray | None
    columns: Any
    gain: np.ndarray
    rest: Any = None
    origin: Any = None

    def times(self, basis: np.ndarray) -> np.ndarray:
        scaled = np.multiply(basis, self.gain[:, None], dtype=self.gain.dtype, order="C")
        scores: Any = 0
        if self.dense is not None:
            scores = self._gemm(1.0, scaled[self.columns].T, self.dense.T).T
        if self.rest is not None:
            scaled[self.columns] = 0
            scores = self.rest @ scaled + (scores - np.einsum("i,ij->j", self.origin, scaled))
        return scores

    def transposed_times(self, scores: np.ndarray) -> np.ndarray:
        """Right once summed over all blocks: `origin` drops out, as centred scores sum to 0."""
        if self.rest is None:
            product = np.empty((len(self.gain), scores.shape[1]), scores.dtype)
        else:
            product = self.rest.T @ scores
        if self.dense is not None:
            product[self.columns] = self._gemm(1.0, scores.T, self.dense.T, trans_b=True).T
        product *= self.gain[:, None]
        return product

    @property
    def _gemm(self) -> Any:
        return blas.get_blas_funcs("gemm", dtype=self.gain.dtype)
