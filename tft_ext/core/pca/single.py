"""Outer products in float32, which are twice as fast, where they are enough.

The rounding of entry (i, j) of a float32 z'z is about 2e-7 * s_i * s_j, for columns of spread s.
That moves any variance by about 2e-7 * max(s**2). So a run of rows may use float32 for the columns
whose s**2 is at most 100 times its smallest wanted variance; further rows can only raise that
variance. The few columns that are louder are redone in float64.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from tft_ext.core.batch import Batch

_MARGIN = 100.0
# Counts and flags repeat their products, whose rounding then adds up instead of averaging out.
_REPEATS_PENALTY = 20.0
# Fewer rows or columns than this gain nothing, and average less of the rounding away.
MIN_ROWS = 2048
_MIN_WIDTH = 32


def applies(run: Sequence[Batch]) -> bool:
    x = run[0].x
    return x.dtype == np.float32 and x.shape[1] >= _MIN_WIDTH and sum(map(len, run)) >= MIN_ROWS


def loud_columns(
    scatter: np.ndarray, squares: np.ndarray, sample: np.ndarray, axes: int
) -> np.ndarray | None:
    """The columns whose products must be redone in float64, or None if nearly all must.

    Args:
      scatter: the lower triangle, from float32 products.
      squares: the sums of the squares of the values that were multiplied.
      sample: some of the rows.
      axes: how many leading variances must be right. The sum of the rest must be too. With 0,
        only the entries themselves.
    """
    width = len(squares)
    if not (squares.max() < 1e37 and squares.min(where=squares > 0, initial=np.inf) > 1e-28):
        return None  # Overflow or underflow.
    if ((squares == 0) & (sample > sample[0]).any(axis=0)).any():
        return None  # Underflow all the way.
    if axes == 0:
        return np.empty(0, np.intp)
    loudness = squares * np.where(_repeats(sample), _REPEATS_PENALTY, 1)
    size = min(width, 3 * axes + 16)
    if size > max(256, width // 4):
        # Too many axes to bound one by one: see whether every variance is large enough.
        lowered = scatter.copy(order="F")
        np.fill_diagonal(lowered, scatter.diagonal() - loudness / _MARGIN)
        _, failed = lapack.spotrf(lowered, lower=True, overwrite_a=True, clean=False)
        return None if failed else np.empty(0, np.intp)
    # By Cauchy's interlacing, a principal submatrix's eigenvalues bound the whole's from below.
    chosen = np.sort(np.argsort(squares)[-size:])
    corner = scatter[np.ix_(chosen, chosen)].astype(np.float64)
    bounds = linalg.eigvalsh(corner, check_finite=False)[::-1] - 2e-6 * loudness.max()
    loud = loudness > _MARGIN * bounds[axes - 1]
    if loud.sum() > width // 8:
        return None
    if axes < width and _MARGIN * bounds[axes:].sum() < np.sqrt(np.square(loudness[~loud]).sum()):
        return None
    return np.flatnonzero(loud)


def _repeats(sample: np.ndarray) -> np.ndarray:
    """For each column, whether many of its values are the same, or nearly."""
    ordered = np.sort(sample.T, axis=1)
    span = np.fmax.reduce(ordered, axis=1) - ordered[:, 0]
    return (np.diff(ordered, axis=1) <= 1e-4 * span[:, None]).mean(axis=1) > 0.2
