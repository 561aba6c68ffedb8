"""The weight, mean and scatter of rows: sums and outer products, about a shift."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from tft_ext.core.batch import Batch
from tft_ext.core.pca import single
from tft_ext.core.pca.centering import Center, centered, products_about, sample_of, shifted_sparse

# After float32 proves too coarse, this many runs go straight to float64.
_BACK_OFF = 12


@dataclasses.dataclass(slots=True)
class Moments:
    """The scatter is `matrix + sum(z'z for z in rows)`, in float64.

    Centred rows are kept as they are until they outgrow the triangle, so a few rows of a great
    width cost no d x d matrix. `matrix` is in Fortran order, and only its lower triangle is used.
    """

    width: int
    center: Center | None = None
    matrix: np.ndarray | None = None
    rows: list[np.ndarray] = dataclasses.field(default_factory=list)
    runs_in_double: int = 0

    def add_dense(self, run: Sequence[Batch], axes: int | None) -> None:
        """Adds rows. `axes` is as for `single.loud_columns`; None rules out float32 products."""
        if not self.add_products(run, axes):
            for block in run:
                center, z = centered(block)
                self._add_rows(z if len(z) > 1 else z[:0])
                self._add_center(center)

    def add_products(self, run: Sequence[Batch], axes: int | None) -> bool:
        """The fast way, for long runs of finite values. If it returns False, nothing was added."""
        self.runs_in_double -= 1
        if axes is not None and self.runs_in_double < 0 and single.applies(run):
            if self._add_in_single(run, axes):
                return True
            self.runs_in_double = _BACK_OFF
        if sum(map(len, run)) <= max(single.MIN_ROWS, self.width // 2):
            return False
        found = products_about(sample_of(run), run, np.float64)
        if found is not None:
            self.add_scatter(found.center, found.scatter)
        return found is not None

    def add_sparse(self, block: Batch) -> None:
        shift, z = shifted_sparse(block)
        weighted = z if block.weights is None else sparse.diags(block.weights) @ z
        total = block.total_weight
        offset = np.asarray(weighted.sum(axis=0)).ravel() / total
        scatter = (z.T @ weighted).toarray(order="F")
        scatter = blas.dsyr(-total, offset, a=scatter, lower=True, overwrite_a=True)
        self.add_scatter(Center(total, shift, offset), scatter)

    def add_scatter(self, center: Center, scatter: np.ndarray) -> None:
        """Adds rows that are known by their centre and the lower triangle of their scatter."""
        self._add_matrix(scatter)
        self._add_center(center)

    def merge(self, other: Moments) -> None:
        if other.matrix is not None:
            self._add_matrix(other.matrix)
        for z in other.rows:
            self._add_rows(z)
        if other.center is not None:
            self._add_center(other.center)

    def scatter(self) -> np.ndarray:
        """The lower triangle. Do not write to it."""
        if self.matrix is None:
            self.matrix = np.zeros((self.width, self.width), order="F")
        rows, self.rows = self.rows, []
        if rows:
            self._add_rows(np.concatenate(rows))
        return self.matrix

    def factor(self) -> np.ndarray:
        """The rows that are still kept as they are."""
        return np.concatenate([np.empty((0, self.width)), *self.rows])

    def pack(self) -> list[np.ndarray]:
        """Weight, shift and offset, and then the rows (2-D) or the packed triangle (1-D)."""
        c = self.center or Center(0.0, np.zeros(self.width), np.zeros(self.width))
        body = self.factor() if self.matrix is None else lapack.dtrttp(self.scatter(), "L")[0]
        return [np.concatenate([[c.weight], c.shift, c.offset]), body]

    @classmethod
    def unpack(cls, width: int, arrays: Sequence[np.ndarray]) -> Moments:
        head, body = arrays
        shapes = ((width * (width + 1) // 2,), (len(body), width))
        if head.shape != (1 + 2 * width,) or body.shape not in shapes:
            raise ValueError(f"they are not the moments of {width} columns")
        head = head.copy()  # Or the small centre would keep all the bytes alive.
        center = Center(head[0], head[1 : 1 + width], head[1 + width :]) if head[0] > 0 else None
        if body.ndim == 2:
            return cls(width, center, rows=[body])
        return cls(width, center, lapack.dtpttr(width, body, "L")[0])

    def _add_in_single(self, run: Sequence[Batch], axes: int) -> bool:
        """Adds the run with float32 products, or returns False if they are not enough."""
        sample = sample_of(run)
        found = products_about(sample, run, np.float32)
        if found is None:
            return False
        center, scatter, squares = found
        loud = single.loud_columns(scatter, squares, sample, axes)
        if loud is None:
            return False
        if len(loud):
            scatter[loud, :] = scatter[:, loud] = 0
            center = self._add_columns(run, loud)
        self.add_scatter(center, scatter)
        return True

    def _add_center(self, other: Center) -> None:
        if self.center is None:
            self.center = other
            return
        weight = self.center.weight
        self.center, step, share = self.center.joined(other)
        self._add_rows(np.sqrt(weight * share) * step[None])

    def _add_rows(self, z: np.ndarray) -> None:
        if not len(z):
            return
        if self.matrix is None and len(z) + sum(map(len, self.rows)) <= self.width // 2:
            self.rows.append(z)
        else:
            self.matrix = blas.dsyrk(1.0, z.T, 1.0, self.scatter(), lower=True, overwrite_c=True)

    def _add_matrix(self, scatter: np.ndarray) -> None:
        matrix = self.scatter()
        matrix += scatter

    def _add_columns(self, run: Sequence[Batch], columns: np.ndarray) -> Center:
        """Adds these columns of a run's scatter, and the rows that mirror them."""
        center, strip = None, np.zeros((self.width, len(columns)))
        for block in run:
            own, z = centered(block)
            strip += blas.dgemm(1.0, z.T, z[:, columns])
            if center is not None:
                weight, (own, step, share) = center.weight, center.joined(own)
                strip += weight * share * np.outer(step, step[columns])
            center = own
        strip[columns] /= 2
        matrix = self.scatter()
        matrix[:, columns] += strip
        matrix[columns, :] += strip.T
        return own
