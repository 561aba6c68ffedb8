"""Products with rows that are standardized, and if they are sparse centred, only implicitly."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas


@dataclasses.dataclass(frozen=True)
class Standardizer:
    """Turns x into (x - origin) / (scale * unit), with `mean` for NaN.

    `unit` brings the largest column to a spread of 1, so that float32 products cannot overflow.
    """

    mean: np.ndarray
    variance: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    fills: bool

    def mean_squares(self) -> np.ndarray:
        """The diagonal of the matrix that is decomposed."""
        return (self.variance + np.square(self.mean - self.origin)) / np.square(self.scale)

    @functools.cached_property
    def unit(self) -> float:
        return float(np.sqrt(self.mean_squares().max()))

    @functools.cached_property
    def gain(self) -> np.ndarray:
        return 1 / (self.scale * self.unit)

    def centered(self, x: np.ndarray, columns: Any, dtype: Any) -> np.ndarray:
        """Dense values of these columns, less their origin."""
        origin = self.origin[columns]
        high = origin.astype(np.result_type(x, dtype))
        z = np.subtract(x, high, order="C").astype(dtype, copy=False)
        low = origin - high
        if (np.square(low) > 1e-8 * self.variance[columns]).any():
            z -= low.astype(dtype)
        if self.fills:
            np.copyto(z, self.mean[columns] - origin, where=np.isnan(z), casting="same_kind")
        return z


class Projector:
    """Multiplies standardized rows by a basis, without making sparse ones dense."""

    def __init__(self, rows: Standardizer, basis: np.ndarray, single: bool) -> None:
        self._rows = rows
        in_range = 1e-20 < rows.gain.min() <= rows.gain.max() < 1e20
        dtype = np.float32 if single and in_range else np.float64
        self._basis = np.multiply(basis, rows.gain[:, None], dtype=dtype, order="C")
        self._gemm = blas.get_blas_funcs("gemm", dtype=dtype)

    def scores(self, x: Any) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The scores, and the function that multiplies by the centred rows, transposed.

        Its products are right once summed over all rows, and multiplied by `gain`: the origin of
        sparse rows drops out, since centred scores sum to 0.
        """
        if not sparse.issparse(x):
            return self._dense_scores(x, slice(None), self._basis)
        if self._rows.fills:
            filled = np.where(np.isnan(x.data), self._rows.mean[x.indices], x.data)
            x = sparse.csr_array((filled, x.indices, x.indptr), x.shape)
        far, near_basis, bias = self._for_sparse
        near = x.astype(self._basis.dtype, copy=False)
        scores = near @ near_basis - bias
        if not len(far):
            return scores, near.T.__matmul__
        far_scores, far_back = self._dense_scores(x[:, far].toarray(), far, self._basis[far])

        def back(weighted: np.ndarray) -> np.ndarray:
            product = near.T @ weighted
            product[far] = far_back(weighted)
            return product

        return scores + far_scores, back

    def _dense_scores(
        self, x: np.ndarray, columns: Any, basis: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        z = self._rows.centered(x, columns, basis.dtype)
        scores = self._gemm(1.0, basis.T, z.T).T
        return scores, lambda weighted: self._gemm(1.0, weighted.T, z.T, trans_b=True).T

    @functools.cached_property
    def _for_sparse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Subtracting a mean after the product cancels if it is large. Such a column is nearly
        # full, so it costs little as a dense one.
        origin, near_basis = self._rows.origin, self._basis
        (far,) = np.nonzero(np.square(origin) > 100 * self._rows.variance)
        if len(far):
            near_basis = near_basis.copy()
            near_basis[far] = 0
        return far, near_basis, np.einsum("i,ij->j", origin, near_basis).astype(near_basis.dtype)
