"""Products with rows that are standardized, and if they are sparse centred, only implicitly."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

# Sparse products jump about in the basis. A strip this narrow stays in cache: three times faster.
_STRIP = 16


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
        self._rows, self._unscaled = rows, basis
        in_range = 1e-20 < rows.gain.min() <= rows.gain.max() < 1e20
        self._dtype = np.float32 if single and in_range else np.float64
        self._gemm = blas.get_blas_funcs("gemm", dtype=self._dtype)
        self._strips = [slice(at, at + _STRIP) for at in range(0, basis.shape[1], _STRIP)]
        # Subtracting a mean after a sparse product cancels if it is large. Such a column is nearly
        # full, so it costs little as a dense one.
        (self._far,) = np.nonzero(np.square(rows.origin) > 100 * rows.variance)

    def scores(self, x: Any) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The scores, and the function that multiplies by the centred rows, transposed.

        Its products are right once summed over all rows, and multiplied by `gain`: the origin of
        sparse rows drops out, since centred scores sum to 0.
        """
        if not sparse.issparse(x):
            return self._dense_scores(x, slice(None), self._whole)
        if self._rows.fills:
            filled = np.where(np.isnan(x.data), self._rows.mean[x.indices], x.data)
            x = sparse.csr_array((filled, x.indices, x.indptr), x.shape)
        near, far, (strips, bias) = x.astype(self._dtype, copy=False), self._far, self._near
        scores = self._times(near, strips) - bias
        if len(far):
            basis = self._scaled(far, slice(None))
            far_scores, far_back = self._dense_scores(x[:, far].toarray(), far, basis)
            scores += far_scores

        def back(weighted: np.ndarray) -> np.ndarray:
            product = self._times(near.T, [weighted[:, strip] for strip in self._strips])
            if len(far):
                product[far] = far_back(weighted)
            return product

        return scores, back

    def _times(self, x: Any, strips: list[np.ndarray]) -> np.ndarray:
        """SciPy's sparse products use one core, unlike BLAS, but release the interpreter's lock."""
        product = np.empty((x.shape[0], self._unscaled.shape[1]), self._dtype)

        def fill(columns: slice, strip: np.ndarray) -> None:
            product[:, columns] = x @ strip

        with futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, self._strips, strips))
        return product

    def _dense_scores(
        self, x: np.ndarray, columns: Any, basis: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        z = self._rows.centered(x, columns, self._dtype)
        scores = self._gemm(1.0, basis.T, z.T).T
        return scores, lambda weighted: self._gemm(1.0, weighted.T, z.T, trans_b=True).T

    def _scaled(self, rows: Any, columns: slice) -> np.ndarray:
        gain = self._rows.gain[rows, None]
        return np.multiply(self._unscaled[rows, columns], gain, dtype=self._dtype, order="C")

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self._scaled(slice(None), slice(None))

    @functools.cached_property
    def _near(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The basis in strips, without the far columns, and the origin's scores on it."""
        strips = [self._scaled(slice(None), strip) for strip in self._strips]
        for strip in strips:
            strip[self._far] = 0
        bias = np.concatenate([np.einsum("i,ij->j", self._rows.origin, s) for s in strips])
        return strips, bias.astype(self._dtype)
