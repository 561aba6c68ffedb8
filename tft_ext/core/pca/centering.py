"""Means that keep their low digits, and blocks of rows taken about them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from tft_ext.core.batch import MAX_MAGNITUDE, Batch


@dataclasses.dataclass(slots=True)
class Center:
    """Each column's total weight, and its mean as `shift + offset`.

    The shift is a value from the data, so the difference of two means is exact to the rounding of
    the spread, however far the data lies from 0. `weight` is one number unless values are missing.
    """

    weight: Any
    shift: np.ndarray
    offset: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.shift + self.offset

    def joined(self, other: Center) -> tuple[Center, np.ndarray, Any]:
        """The centre of both, the step from this mean to the other, and the other's share.

        The scatter of both is the sum of theirs plus `weight * share * step step'` (Chan, Golub
        and LeVeque, 1979).
        """
        weight = self.weight + other.weight
        step = (other.shift - self.shift) + (other.offset - self.offset)
        if np.ndim(weight):
            share = other.weight / np.where(weight > 0, weight, 1)
        else:
            share = other.weight / weight
        # Go from the heavier mean: a light outlier as the shift would cost the offset its digits.
        theirs = share > 0.5
        shift = np.where(theirs, other.shift, self.shift)
        offset = np.where(theirs, other.offset - (1 - share) * step, self.offset + share * step)
        return Center(weight, shift, offset), step, share


def centered(block: Batch) -> tuple[Center, np.ndarray]:
    """A dense block's centre, and new float64 rows z whose z'z is its scatter."""
    x, weights = block.x, block.weights
    shift = x[0 if weights is None else weights.argmax()].astype(np.float64)
    z = np.subtract(x, shift, order="C")
    total = block.total_weight
    # SciPy's BLAS throughout: NumPy has a thread pool of its own, and the two stall each other.
    offset = blas.dgemv(1 / total, z.T, np.ones(len(x)) if weights is None else weights)
    z -= offset
    if weights is not None:
        z *= np.sqrt(weights)[:, None]
    return Center(total, shift, offset), z


class Products(NamedTuple):
    """A run's centre, its scatter's lower triangle, and the squares that were summed for that."""

    center: Center
    scatter: np.ndarray
    squares: np.ndarray


def sample_of(run: Sequence[Batch]) -> np.ndarray:
    """About 64 rows from all over the run."""
    step = max(sum(map(len, run)) // 64, 1) | 1
    return np.concatenate([block.x[::step] for block in run])


def products_about(sample: np.ndarray, run: Sequence[Batch], dtype: Any) -> Products | None:
    """Takes one subtraction, where `centered` takes two.

    None if the sample missed the mean, or if a value is not finite or could be too large.
    """
    width, total = run[0].width, sum(block.total_weight for block in run)
    syrk, syr = blas.get_blas_funcs(("syrk", "syr"), dtype=dtype)
    # One more column, of ones, makes the same product give the sums.
    products = np.zeros((width + 1, width + 1), dtype, order="F")
    scratch = np.ones((max(map(len, run)), width + 1), dtype)  # Reused, so it stays in cache.
    with np.errstate(over="ignore", invalid="ignore"):
        shift = sample[0] + (sample - sample[0]).mean(axis=0, dtype=dtype)  # Exact if constant.
        for block in run:
            z = scratch[: len(block)]
            np.subtract(block.x, shift, out=z[:, :-1])
            if block.weights is not None:
                z[:, -1] = 1
                z *= np.sqrt(block.weights).astype(dtype)[:, None]
            products = syrk(1.0, z.T, 1.0, products, lower=True, overwrite_c=True)
        squares, sums = (part.astype(np.float64) for part in (products.diagonal(), products[-1]))
        products = syr(-1.0, sums / np.sqrt(total), a=products, lower=True, overwrite_a=True)
        scatter, squares, shift = products[:-1, :-1], squares[:-1], shift.astype(np.float64)
        bounded = np.abs(shift) + np.sqrt(squares) <= MAX_MAGNITUDE
        mild = squares <= 4 * scatter.diagonal()  # The correction did not cancel. False for NaN.
        if not (bounded & mild).all():
            return None
    return Products(Center(total, shift, sums[:-1] / total), scatter, squares)


def centered_with_gaps(
    block: Batch, dtype: type[np.floating]
) -> tuple[Center, np.ndarray, np.ndarray]:
    """As `centered`, by the values that are present; z is 0 elsewhere.

    Also returns the mask of present values, weighted as z is.
    """
    x, weights = block.x, block.weights
    present = x == x
    heaviest = present if weights is None else present * weights[:, None]
    shift = np.nan_to_num(x[heaviest.argmax(axis=0), np.arange(block.width)]).astype(dtype)
    z = np.subtract(x, shift, order="C")
    # Clamps NaN to 0 from both sides: several times faster than a masked assignment.
    z = np.fmax(z, 0) + np.fmin(z, 0, out=z)
    mask = present.astype(dtype, order="C")
    gemv = blas.sgemv if dtype is np.float32 else blas.dgemv
    each = np.ones(len(x), dtype) if weights is None else weights
    weight = gemv(1.0, mask.T, each).astype(np.float64)
    offset = gemv(1.0, z.T, each) / np.where(weight > 0, weight, 1)
    z -= offset.astype(dtype)
    if weights is not None:
        mask *= np.sqrt(weights).astype(dtype)[:, None]
    z *= mask
    return Center(weight, shift.astype(np.float64), offset), z, mask


def shifted_sparse(block: Batch) -> tuple[np.ndarray, Any]:
    """A shift, and a float64 copy of a sparse block less that shift, with no new entries.

    Only columns with a value in every row can be shifted. The others hold a 0, so their mean
    cannot be far from 0 in units of their spread.
    """
    z = block.x.astype(np.float64)
    first = slice(0, z.indptr[1])
    shift = np.zeros(block.width)
    shift[z.indices[first]] = np.nan_to_num(z.data[first])
    shift[np.bincount(z.indices, minlength=block.width) < len(block)] = 0
    if shift.any():
        z.data -= shift[z.indices]
    return shift, z
