"""The front of the NumPy interfaces: from what users hold to flat rows, and back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tft_ext.core import checks, features, shapes
from tft_ext.core.batch import Batch
from tft_ext.core.keys import as_keys


@dataclasses.dataclass(slots=True)
class Rows:
    """(n, d) values, and the shape that the n rows came in. Ragged rows have `lengths`."""

    values: Any
    leading: tuple[int | None, ...]
    lengths: list[int] | None = None
    names: tuple[str, ...] | None = None
    covariances: np.ndarray | None = None

    def batch(self, weights: Any = None, key: Any = None) -> Batch:
        if weights is not None:
            weights = self.spread("weights", weights, _as_weights)
        keys = None if key is None else self.spread("key", key, as_keys)
        return Batch(self.values, weights, self.covariances, keys, self.names)

    def spread(self, name: str, value: Any, convert: Any) -> np.ndarray:
        """One weight or key for each flat row, from one for each row or each token."""
        if self.lengths is not None and _is_nested(value, 1):
            if list(map(len, value)) != self.lengths:
                raise ValueError(f"{name} must have as many values in each row as x has tokens.")
            return convert(np.concatenate(value))
        array = convert(value)
        rank = shapes.per_row_rank(name, array.shape, self.leading)
        if self.lengths is not None:
            if array.size != len(self.lengths):
                raise ValueError(f"{name} must have one value a row, or one list a row.")
            return np.repeat(array.ravel(), self.lengths)
        tokens = math.prod(size or 0 for size in self.leading[rank:])
        return array.ravel() if tokens == 1 else np.repeat(array.ravel(), tokens)

    def restore(self, output: np.ndarray) -> Any:
        """Gives one output for each flat row the shape that the rows came in."""
        if self.lengths is not None:
            return np.split(output, np.cumsum(self.lengths)[:-1])
        return output.reshape((*self.leading, *output.shape[1:]))


def rows(x: Any, pool: bool | None = False, fitted: Any = None) -> Rows:
    """Reads a matrix, dense or sparse, a mapping of features, or tokens.

    Args:
      x: as the user gave it.
      pool: the analyzer's option; None in a mapper.
      fitted: in a mapper, the model whose `feature_names` give the order of features.
    """
    names = lengths = None
    if isinstance(x, Mapping) or (hasattr(x, "columns") and hasattr(x, "items")):
        x, names = _stacked(x, fitted)
    elif sparse.issparse(x):
        shapes.check_rows(x.shape, pool)
        x = _canonical(x)
    elif pool is not False and _is_nested(x, 2):
        parts = [checks.numbers_of("x", part) for part in x]
        widths = {part.shape[1:] for part in parts if len(part)}
        if len(widths) != 1 or len(width := widths.pop()) != 1:
            raise ValueError("each row of x must be (tokens, d), with one d for all rows.")
        lengths = [len(part) for part in parts]
        if len(set(lengths)) > 1:
            values = np.concatenate([part.reshape(-1, *width) for part in parts])
            return Rows(values, (len(parts), None), lengths)
        x = np.stack(parts)
    else:
        x = checks.numbers_of("x", x)
    shapes.check_rows(x.shape, pool)
    flat = x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return Rows(flat, x.shape[:-1], names=names)


def components(means: Any, covariances: Any) -> Rows:
    """Reads a mixture's components, one to a row or a whole mixture in each row."""
    means = checks.numbers_of("means", means)
    covariances = checks.numbers_of("covariances", covariances)
    shapes.check_components(means.shape, covariances.shape)
    leading = means.shape[:-1]
    flat = [a.reshape(math.prod(leading), *a.shape[len(leading) :]) for a in (means, covariances)]
    return Rows(flat[0], leading, covariances=flat[1])


def _as_weights(value: Any) -> np.ndarray:
    return checks.numbers_of("weights", value).astype(np.float64, copy=False)


def _is_nested(value: Any, rank: int) -> bool:
    """Whether `value` is a Python sequence of arrays or lists of that rank."""
    if not isinstance(value, list | tuple):
        return False
    first = next((part for part in value if not hasattr(part, "__len__") or len(part)), None)
    for _ in range(rank):
        if not isinstance(first, list | tuple | np.ndarray) or not len(first):
            return False
        first = first[0]
    return True


def _canonical(x: Any) -> Any:
    x = sparse.csr_array(x)
    x = sparse.csr_array((checks.numbers_of("x", x.data), x.indices, x.indptr), x.shape)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def _stacked(x: Any, fitted: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    features.refuse_repeats([str(name) for name in x])
    parts = {str(name): _feature(str(name), value) for name, value in x.items()}
    widths = {name: features.width_of(name, part.shape) for name, part in parts.items()}
    order: Sequence[str] = list(widths)
    if fitted is not None:
        order = features.feature_order(widths, fitted.feature_names)
    names = features.column_names({name: widths[name] for name in order})
    count = len(parts[order[0]])
    for name, part in parts.items():
        if len(part) != count:
            raise ValueError(
                f"feature {name!r} has {len(part)} rows, but {order[0]!r} has {count}."
            )
    columns = [parts[name].reshape(count, widths[name]) for name in order]
    if len(columns) == 1:
        return columns[0], names
    # Stacked by columns, so each feature is copied in one run.
    return np.concatenate([column.T for column in columns]).T, names


def _feature(name: str, value: Any) -> np.ndarray:
    if getattr(value, "dtype", None) == np.dtype(object):
        value = value.tolist()  # A DataFrame's column of vectors.
    return checks.numbers_of(f"feature {name!r}", value)
