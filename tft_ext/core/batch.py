"""The one form in which every interface hands data to an aggregator."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

# Squares of such values, summed over 1e18 rows of any allowed width, still fit a float64.
MAX_MAGNITUDE = 1e140


@dataclasses.dataclass(slots=True)
class Batch:
    """Rows, or mixture components. The arrays are the caller's: never write to them.

    Attributes:
      x: (n, d) float32 or float64, dense or CSR: the rows, or the components' means.
      weights: (n,) float64. None means ones.
      covariances: (n, d, d), or (n, d) for diagonal ones, float32 or float64. None for rows.
      keys: (n,) int64, or objects that are str or bytes. Only for per-key aggregators.
      names: the columns' names, if x came from a mapping of features. Only `add` reads them.
    """

    x: Any
    weights: np.ndarray | None = None
    covariances: np.ndarray | None = None
    keys: np.ndarray | None = None
    names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return self.x.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Batch:
        return Batch(*[None if part is None else _rows_of(part, rows) for part in self._parts()])

    def _parts(self) -> tuple[Any, ...]:
        return self.x, self.weights, self.covariances, self.keys

    @property
    def width(self) -> int:
        return self.x.shape[1]

    @property
    def size(self) -> int:
        """How many values are stored."""
        return self.x.size + (0 if self.covariances is None else self.covariances.size)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def stacks_with(self, other: Batch) -> bool:
        """Whether `concatenate` can join the two without changing a type or a shape."""
        return self._form() == other._form()

    def _form(self) -> list[Any]:
        return [None if p is None else (type(p), p.dtype.num, p.ndim) for p in self._parts()]

    def blocks(self, size: int) -> Iterator[Batch]:
        """Splits into equal blocks, of `size` to twice `size` stored values each."""
        pieces = self.size // size
        if pieces <= 1:
            yield self
            return
        step = -(-len(self) // pieces)
        for start in range(0, len(self), step):
            yield self[start : start + step]


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Joins batches of one form."""
    if len(batches) == 1:
        return batches[0]

    def join(parts: tuple[Any, ...]) -> Any:
        if parts[0] is None:
            return None
        return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

    return Batch(*map(join, zip(*(batch._parts() for batch in batches), strict=True)))


def regroup(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """Consecutive batches in groups of at least `size` stored values; the last may have fewer."""
    group, held = [], 0
    for batch in batches:
        group.append(batch)
        held += batch.size
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def screen(batch: Batch, nan_policy: str, names: Sequence[str] | None) -> tuple[Batch, int]:
    """Returns the rows that count, and how many `nan_policy="omit"` dropped.

    Rows of weight 0 go first and unchecked, so padding may hold anything. What is left has
    positive weights and finite values, but for the NaN that `nan_policy="mean"` fills later.
    """
    if batch.weights is not None and len(batch) and not _all_between(batch.weights, 5e-324):
        if (batch.weights < 0).any():
            raise ValueError(
                f"weights must not be negative, but one is {np.nanmin(batch.weights):g}."
            )
        batch = batch[batch.weights != 0]
    parts = {"x": batch.x, "weights": batch.weights}
    if batch.covariances is not None:
        parts = {"means": batch.x, "weights": batch.weights, "covariances": batch.covariances}
    spoiled = None
    for label, part in parts.items():
        values = part.data if sparse.issparse(part) else part
        fillable = nan_policy == "mean" and label == "x"
        limit = MAX_MAGNITUDE**2 if label == "covariances" else MAX_MAGNITUDE
        if values is None or _all_between(values, -limit, limit, skip_nan=fillable):
            continue
        huge = np.isfinite(values) & (np.abs(values) > np.float64(limit))
        if huge.any():
            raise ValueError(
                f"{_place(label, part, huge, names)} holds {values[huge][0]:g}, so large that "
                f"sums of squares would overflow; rescale it to at most {limit:g}."
            )
        bad = np.isinf(values) if fillable else ~np.isfinite(values)
        if nan_policy != "omit":
            value = values[bad][0]
            found = "NaN (a missing value)" if np.isnan(value) else f"{value:g}"
            raise ValueError(
                f"{_place(label, part, bad, names)} holds {found}; "
                'fix the data, or pass nan_policy="omit" to leave such rows out.'
            )
        spoiled = np.zeros(len(batch), bool) if spoiled is None else spoiled
        spoiled[_coordinates(part, bad)[0]] = True
    if spoiled is None:
        return batch, 0
    return batch[~spoiled], int(spoiled.sum())


def column_name(index: int, names: Sequence[str] | None) -> str:
    """How messages refer to a column."""
    return f"column {index}" if names is None else f"column {names[index]!r}"


def _rows_of(part: Any, rows: slice | np.ndarray) -> Any:
    if isinstance(part, np.ndarray) or not isinstance(rows, slice) or rows.step is not None:
        return part[rows]
    # SciPy's own slicing looks at every entry, which is several times slower.
    start, stop, _ = rows.indices(part.shape[0])
    ends = part.indptr[start : max(start, stop) + 1]
    stored = slice(ends[0], ends[-1])
    arrays = part.data[stored], part.indices[stored], ends - ends[0]
    return sparse.csr_array(arrays, (len(ends) - 1, part.shape[1]))


def _all_between(
    values: np.ndarray, low: float, high: float = MAX_MAGNITUDE, skip_nan: bool = False
) -> bool:
    if not values.size:
        return True
    if values.dtype == np.float32 and not skip_nan:  # None is out of range: one pass will do.
        return bool(np.isfinite(values).all())
    least, most = (np.fmin, np.fmax) if skip_nan else (np.minimum, np.maximum)
    return low <= float(least.reduce(values, None)) and float(most.reduce(values, None)) <= high


def _coordinates(part: Any, marked: np.ndarray) -> tuple[np.ndarray, ...]:
    if sparse.issparse(part):
        (at,) = np.nonzero(marked)
        return np.searchsorted(part.indptr, at, "right") - 1, part.indices[at]
    return np.nonzero(marked)


def _place(label: str, part: Any, marked: np.ndarray, names: Sequence[str] | None) -> str:
    if part.ndim == 1:
        return label
    return f"{column_name(int(_coordinates(part, marked)[1][0]), names)} of {label}"
