"""The leading eigenvectors of a covariance, by the fastest method that is sure of them."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

_EPSILON = 2.0**-52
_MAX_GRADED_WIDTH = 1024


class Spectrum(NamedTuple):
    """The k largest eigenvalues, falling, their (d, k) vectors, and the sum of the others.

    `resolution` is the size below which an eigenvalue is the solver's own rounding.
    """

    values: np.ndarray
    vectors: np.ndarray
    rest: float
    resolution: float


def symmetric(lower: np.ndarray) -> np.ndarray:
    """The whole matrix of a lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def of_matrix(lower: np.ndarray, k: int) -> Spectrum:
    """Decomposes a matrix given by its lower triangle."""
    width, diagonal = len(lower), lower.diagonal()
    if not diagonal.any():
        return Spectrum(np.zeros(k), np.eye(width, k), 0.0, 0.0)
    found = _lanczos(lower, k) if width > 1200 and 16 * k <= width else None
    spectrum = _spectrum(*(found or _dense(lower, k)), diagonal)
    return _graded(lower, k) if _needs_grading(spectrum, diagonal) else spectrum


def of_rows(rows: np.ndarray, k: int) -> Spectrum:
    """Decomposes rows'rows through the smaller rows rows'."""
    diagonal = np.einsum("ij,ij->j", rows, rows)
    if not diagonal.any():
        return Spectrum(np.zeros(k), np.eye(len(diagonal), k), 0.0, 0.0)
    rank = min(k, len(rows))
    small = of_matrix(blas.dsyrk(1.0, rows.T, trans=True, lower=True), rank)
    vectors = np.zeros((len(diagonal), k), order="F")
    vectors[:, :rank] = blas.dgemm(1.0, rows.T, small.vectors)
    spectrum = _spectrum(np.pad(small.values, (0, k - rank)), orthonormal(vectors), diagonal)
    if _needs_grading(spectrum, diagonal):
        return _graded(blas.dsyrk(1.0, rows.T, lower=True), k)
    return spectrum


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the given ones in order; zero columns are completed."""
    if len(columns) > 20 * columns.shape[1]:
        # Cholesky QR, twice, is ten times faster. The second Gram matrix tells if it can work.
        syrk, trmm = blas.get_blas_funcs(("syrk", "trmm"), dtype=columns.dtype)
        potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), dtype=columns.dtype)
        rows = columns.T
        for again in (False, True):
            gram = syrk(1.0, rows, lower=True)
            lower, failed = potrf(gram, lower=True)
            if failed or (again and not np.linalg.norm(gram - np.eye(len(gram))) < 0.3):
                break
            rows = trmm(1.0, trtri(lower, lower=True)[0], rows, lower=True, overwrite_b=again)
        else:
            return rows.T
    return linalg.qr(columns, mode="economic", check_finite=False)[0]


def _spectrum(values: np.ndarray, vectors: np.ndarray, diagonal: np.ndarray) -> Spectrum:
    values = np.maximum(values, 0)
    rest = max(diagonal.sum() - values.sum(), 0.0) if len(values) < len(diagonal) else 0.0
    return Spectrum(values, vectors, rest, max(len(diagonal), 64) * _EPSILON * values[0])


def _dense(lower: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    width = len(lower)
    if width > 64 and 6 * k < width:
        subset = (width - k, width - 1)
        values, vectors = linalg.eigh(lower, subset_by_index=subset, check_finite=False)
        if len(values) == k:  # dsyevr can return fewer when the cut falls inside a cluster.
            return values[::-1], vectors[:, ::-1]
    values, vectors, failed = lapack.dsyevd(lower, lower=True)
    if failed:
        raise ValueError("the eigenvalues of the covariance did not converge.")
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def _lanczos(lower: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Several times faster than a full reduction. None if it is slow or misses a value."""
    from scipy.sparse import linalg as iterative  # Slow to import, and seldom needed.

    width, unit = len(lower), lower.diagonal().max()
    lower = np.asfortranarray(lower)
    operator = iterative.LinearOperator(
        lower.shape, lambda v: blas.dsymv(1 / unit, lower, v, lower=True), dtype=np.float64
    )
    start = np.random.default_rng(0).standard_normal(width)
    try:
        values, vectors = iterative.eigsh(
            operator, k, which="LA", v0=start, ncv=2 * k + 32, maxiter=width // (4 * k + 128)
        )
    except iterative.ArpackError:
        return None
    values, vectors = unit * np.maximum(values[::-1], 0), vectors[:, ::-1]
    # Lanczos can miss a copy of a repeated eigenvalue. It has not if what is left of the matrix
    # has none above the last one found, which a Cholesky factorization proves.
    left = blas.dsyrk(1.0, vectors * np.sqrt(values), -1.0, lower, lower=True)
    np.fill_diagonal(left, left.diagonal() + values[-1] * (1 + 1e-7) + 64 * _EPSILON * values[0])
    _, failed = lapack.dpotrf(left, lower=True, overwrite_a=True, clean=False)
    return None if failed else (values, vectors)


def _needs_grading(spectrum: Spectrum, diagonal: np.ndarray) -> bool:
    """Whether small variances were lost to columns in much larger units."""
    left_out = len(diagonal) - len(spectrum.values)
    smallest = spectrum.rest / left_out if left_out else spectrum.values[-1]
    return (
        smallest < 1e-10 * spectrum.values[0]
        and len(diagonal) <= _MAX_GRADED_WIDTH
        and diagonal[diagonal > 0].min() < 1e-6 * diagonal.max()
    )


def _graded(lower: np.ndarray, k: int) -> Spectrum:
    """Every eigenvalue to high relative accuracy, whatever the columns' units.

    The rank is decided on the correlation scale, and Jacobi's method, which scaling does not
    disturb, decomposes the factor (Drmac and Veselic, 2008).
    """
    width, spread = len(lower), np.sqrt(lower.diagonal())
    unit = np.where(spread > 0, spread, 1)
    values, vectors = _dense(np.tril(lower) / unit / unit[:, None], width)
    kept = values > max(width, 64) * _EPSILON * values[0]
    factor = spread[:, None] * vectors[:, kept] * np.sqrt(values[kept])
    # joba=2 pivots rows as well as columns, and jobu=1 completes the basis. V is not needed, but
    # without it (jobv=3) the routine takes a shortcut that loses the small entries of U.
    singular, axes, _, work, _, failed = lapack.dgejsv(factor, joba=2, jobu=1, jobv=0, jobp=0)
    if failed:
        raise ValueError("the eigenvalues of the covariance did not converge.")
    values = np.pad(np.square(singular * (work[0] / work[1])), (0, width - len(singular)))
    return Spectrum(values[:k], axes[:, :k], values[k:].sum(), 0.0)
