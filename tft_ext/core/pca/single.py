"""Outer products in float32, which are twice as fast, where they are provably enough.

The rounding of entry (i, j) of a float32 z'z is about 2e-7 * s_i * s_j, for columns of spread s.
That moves any variance by about 2e-7 * max(s**2). So a block may use float32 for the columns whose
s**2 is at most 100 times its smallest wanted variance; further rows can only raise that variance.
"""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

MARGIN = 100.0
# Fewer rows or columns than this gain nothing, and average less of the rounding away.
MIN_ROWS = 2048
MIN_WIDTH = 32


def product(z: np.ndarray) -> np.ndarray:
    """The lower triangle of z'z. Overwrites the float32 rows z."""
    # Counts and flags repeat their products, whose rounding then adds up to 100 times the usual.
    # A reflection leaves z'z as it is, and makes the values all different.
    mirror = np.sin(np.arange(len(z), dtype=np.float32))
    mirror *= np.sqrt(2 / np.square(mirror).sum(dtype=np.float64))
    reflected = blas.sger(-1.0, blas.sgemv(1.0, z.T, mirror), mirror, a=z.T, overwrite_a=True)
    return blas.ssyrk(1.0, reflected, lower=True)


def loud_columns(scatter: np.ndarray, axes: int) -> np.ndarray | None:
    """The columns whose products must be redone in float64, or None if nearly all must.

    Args:
      scatter: the result of `product`.
      axes: how many leading variances must be right. The sum of the rest must be too. With 0,
        only the entries themselves.
    """
    squares = scatter.diagonal().astype(np.float64)
    width, loudest = len(squares), squares.max()
    if not (loudest < 1e37 and squares.min(where=squares > 0, initial=np.inf) > 1e-28):
        return None  # Overflow or underflow.
    if axes == 0:
        return np.empty(0, np.intp)
    size = min(width, 3 * axes + 16)
    if size > max(256, width // 4):
        # Too many axes to bound one by one: see whether every variance is large enough.
        lowered = scatter.copy(order="F")
        np.fill_diagonal(lowered, squares - loudest / MARGIN)
        _, failed = lapack.spotrf(lowered, lower=True, overwrite_a=True, clean=False)
        return None if failed else np.empty(0, np.intp)
    # By Cauchy's interlacing, a principal submatrix's eigenvalues bound the whole's from below.
    chosen = np.sort(np.argsort(squares)[-size:])
    corner = scatter[np.ix_(chosen, chosen)].astype(np.float64)
    bounds = linalg.eigvalsh(corner, check_finite=False)[::-1] - 2e-6 * loudest
    loud = squares > MARGIN * bounds[axes - 1]
    if loud.sum() > width // 8:
        return None
    if axes < width and MARGIN * bounds[axes:].sum() < np.sqrt(np.square(squares[~loud]).sum()):
        return None
    return np.flatnonzero(loud)
