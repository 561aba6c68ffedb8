"""Reads an element of a PCollection: a row, a NumPy batch, a mapping or an Arrow record batch.

A reader's `single` recognizes one row, and the reader itself takes the batch that `gather` makes.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute
from scipy import sparse

from tft_ext._beam.gather import Single
from tft_ext.core import checks, inputs
from tft_ext.core.batch import Batch


@dataclasses.dataclass(frozen=True)
class RowReader:
    """`columns` and `weights` name features, for elements that have named ones."""

    columns: tuple[str, ...] | None = None
    weights: str | None = None
    pool: bool = False

    def single(self, element: Any) -> Single | None:
        if (features := _features(element)) is not None:
            # Dicts need not list their keys in one order.
            names = tuple(sorted(features) if features is element else features)
            return Single(tuple(map(features.__getitem__, names)), names)
        fields = element if _is_weighted(element) else (element,)
        return None if self.pool else _if_vector(fields)

    def __call__(self, element: Any) -> Batch:
        named = _named(element)
        if named is not None:
            names = self.columns or [name for name in named if name != self.weights]
            x = {name: _column(named, name) for name in names}
            weights = None if self.weights is None else _column(named, self.weights)
            return inputs.rows(x, self.pool).batch(weights)
        if self.columns or self.weights:
            raise ValueError("columns and weights are names, but the elements have no features.")
        x, weights = element if _is_weighted(element) else (element, None)
        return inputs.rows(x, self.pool).batch(weights)


@dataclasses.dataclass(frozen=True)
class ComponentReader:
    """The names are for elements that have named features; the weight's may be absent."""

    mean: str
    covariance: str
    weights: str | None

    def single(self, element: Any) -> Single | None:
        if (features := _features(element)) is not None:
            one = _if_vector((features.get(self.mean),))
            return one and Single(tuple(features.values()), tuple(features), one.form)
        return _if_vector(tuple(element)) if _is_component(element) else None

    def __call__(self, element: Any) -> Batch:
        named = _named(element)
        if named is not None:
            weight = self.weights or ("weight" if "weight" in named else None)
            element = [_column(named, n) for n in (self.mean, self.covariance, weight) if n]
        if not _is_component(element):
            raise ValueError("an element must be (means, covariances[, weights]), or name them.")
        means, covariances, weights = (*element, None)[:3]
        means = checks.numbers_of("means", means)
        covariances = checks.numbers_of("covariances", covariances)
        if means.ndim == 2 and covariances.shape == (len(means), means.shape[1] ** 2):
            covariances = covariances.reshape(*means.shape, means.shape[1])
        return inputs.components(means, covariances).batch(weights)


def _is_weighted(element: Any) -> bool:
    return isinstance(element, tuple) and len(element) == 2 and hasattr(element[0], "__len__")


def _is_component(element: Any) -> bool:
    return isinstance(element, tuple | list) and len(element) in (2, 3)


def _if_vector(fields: tuple[Any, ...]) -> Single | None:
    """The fields as one row, if the first is a vector."""
    first = fields[0]
    if isinstance(first, list | tuple):
        flat = not first or not hasattr(first[0], "__len__")
    else:
        flat = getattr(first, "ndim", None) == 1 and not sparse.issparse(first)
    if not flat:
        return None
    return Single(fields, None, (len(fields), len(first), getattr(first, "dtype", None)))


def _features(element: Any) -> Mapping[str, Any] | None:
    """Those of a mapping, a beam.Row or a named tuple."""
    if isinstance(element, np.ndarray):
        return None
    if isinstance(element, Mapping):
        return element
    return element._asdict() if hasattr(element, "_asdict") else None


def _named(element: Any) -> Mapping[str, Any] | None:
    if isinstance(element, pa.RecordBatch | pa.Table):
        return dict(zip(element.schema.names, element.columns, strict=True))
    return dict(element.items()) if hasattr(element, "columns") else _features(element)


def _column(named: Mapping[str, Any], name: str) -> Any:
    if name not in named:
        raise ValueError(f"there is no feature {name!r}; there are {', '.join(map(repr, named))}.")
    column = named[name]
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return _from_arrow(name, column) if isinstance(column, pa.Array) else column


def _from_arrow(name: str, column: pa.Array) -> np.ndarray:
    """Lists become rows of a matrix, without a copy where none is missing; nulls become NaN."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        if column.null_count == len(column) or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        return column.to_numpy(zero_copy_only=False)
    lengths = compute.list_value_length(column).fill_null(0).to_numpy()
    width = getattr(column.type, "list_size", None) or int(lengths.max(initial=0))
    if not width:
        raise ValueError(
            f"feature {name!r} is null or empty in a whole batch, so its width is unknown; store "
            "it as a fixed-size list, or use larger batches."
        )
    values, present = _from_arrow(name, column.flatten()), lengths > 0
    if (lengths[present] != width).any():
        shortest = lengths[present].min()
        raise ValueError(f"feature {name!r} has lists of {shortest} and of {width} values.")
    values = values.reshape(present.sum(), width, *values.shape[1:])
    if present.all():
        return values
    values = checks.numbers_of(f"feature {name!r}", values)
    filled = np.full((len(column), *values.shape[1:]), np.nan, values.dtype)
    filled[present] = values
    return filled
