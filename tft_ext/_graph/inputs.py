"""The front of the TensorFlow interfaces: from features as users have them to flat rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tft_ext.core import checks, features, shapes


@dataclasses.dataclass
class Rows:
    """(n, d) values, dense or sparse, and the tensors that tell what shape they came in."""

    values: Any
    source: Any
    ragged: tf.RaggedTensor | None = None
    names: tuple[str, ...] | None = None
    covariances: tf.Tensor | None = None

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def float_type(self) -> type[np.floating]:
        return np.float32 if _is_narrow(self.values.dtype) else np.float64

    def weights(self, weights: Any) -> tf.Tensor:
        return self._spread("weights", _numbers("weights", weights))

    def keys(self, key: Any) -> tf.Tensor:
        """Strings or int64."""
        key = _tensor("key", key)
        if key.dtype != tf.string and not (key.dtype.is_integer or key.dtype.is_bool):
            raise ValueError(f"key must hold strings or integers, but holds {key.dtype.name}.")
        return self._spread("key", key if key.dtype == tf.string else tf.cast(key, tf.int64))

    def restore(self, output: tf.Tensor) -> Any:
        """Gives one output for each flat row the shape that the rows came in."""
        if self.source.shape.rank > 2:
            shape = tf.concat([tf.shape(self.source)[:-1], tf.shape(output)[1:]], 0)
            static = self.source.shape[:-1] + output.shape[1:]
            output = tf.ensure_shape(tf.reshape(output, shape), static)
        # TFT finds a later analyzer's input by name, and the ops before differ between traces.
        output = tf.identity(output, "output")
        return output if self.ragged is None else self.ragged.with_flat_values(output)

    def _spread(self, name: str, value: Any) -> tf.Tensor:
        """One weight or key for each flat row, from one for each row or each token."""
        if isinstance(value, tf.SparseTensor) or (
            isinstance(value, tf.RaggedTensor) and self.ragged is None
        ):
            raise ValueError(f"{name} must be dense; give the feature a default value first.")
        if self.ragged is not None and isinstance(value, tf.RaggedTensor):
            shapes.per_row_rank(name, tuple(value.shape), tuple(self.ragged.shape[:-1]))
            message = f"{name} must have as many values in each row as x has tokens."
            same = tf.debugging.assert_equal(value.row_splits, self.ragged.row_splits, message)
            with tf.control_dependencies([] if same is None else [same]):
                value = tf.identity(value.flat_values)
        elif self.ragged is not None:
            shapes.per_row_rank(name, tuple(value.shape), (self.ragged.shape[0],))
            for rows in self.ragged.nested_value_rowids():
                value = tf.gather(tf.reshape(value, [-1]), rows)
        leading = tuple(self.source.shape[:-1])
        rank = shapes.per_row_rank(name, tuple(value.shape), leading)
        if len(leading) > 1:
            shape = tf.shape(self.source)[:-1]
            value = tf.reshape(
                value,
                tf.concat([shape[:rank], [1] * (len(leading) - rank)], 0)
                if rank < len(leading)
                else shape,
            )
            value = tf.broadcast_to(value, shape)
        return tf.reshape(value, [-1])


def rows(x: Any, pool: bool | None = False, fitted: Any = None) -> Rows:
    """As `core.inputs.rows`, for tensors."""
    names = ragged = None
    if isinstance(x, Mapping):
        x, names = _stacked(x, fitted)
    x = _numbers("x", x)
    shapes.check_rows(tuple(x.shape), pool)
    if isinstance(x, tf.SparseTensor) and x.shape.rank != 2:
        raise ValueError(f"sparse x has shape {x.shape}, but must be (batch, d).")
    if isinstance(x, tf.RaggedTensor):
        if x.flat_values.shape.rank == 1:  # The columns are a uniform partition of their own.
            values = tf.reshape(x.flat_values, [-1, x.shape[-1]])
            x = tf.RaggedTensor.from_nested_row_splits(values, x.nested_row_splits[:-1])
        if isinstance(x, tf.RaggedTensor):
            ragged, x = x, x.flat_values
    return Rows(x if x.shape.rank == 2 else tf.reshape(x, [-1, x.shape[-1]]), x, ragged, names)


def components(means: Any, covariances: Any) -> Rows:
    """As `core.inputs.components`, for tensors."""
    means, covariances = _numbers("means", means), _numbers("covariances", covariances)
    if not isinstance(means, tf.Tensor) or not isinstance(covariances, tf.Tensor):
        raise ValueError("means and covariances must be dense; pad them, with weights of 0.")
    shapes.check_components(tuple(means.shape), tuple(covariances.shape))
    width = means.shape[-1]
    each = [width] * (1 + covariances.shape.rank - means.shape.rank)
    flat = tf.reshape(covariances, [-1, *each])
    return Rows(tf.reshape(means, [-1, width]), means, covariances=flat)


def sparse_rows(ids: Any, values: Any, width: int) -> tf.SparseTensor:
    """See `mappers.sparse_rows`."""
    checks.integer("width", width)
    ids, values = (v.to_sparse() if isinstance(v, tf.RaggedTensor) else v for v in (ids, values))
    if not isinstance(ids, tf.SparseTensor) or ids.shape.rank != 2 or not ids.dtype.is_integer:
        raise ValueError("ids must be a (batch, None) SparseTensor or RaggedTensor of integers.")
    if values is not None and not isinstance(values, tf.SparseTensor):
        raise ValueError("values must be a SparseTensor or RaggedTensor, laid out as ids is.")
    columns = tf.cast(tf.reshape(ids.values, [-1]), tf.int64)
    numbers = (
        tf.ones_like(columns, tf.float32) if values is None else tf.reshape(values.values, [-1])
    )
    with tf.control_dependencies([_check(columns < width, f"an id is not below width={width}.")]):
        known = columns >= 0
    indices = tf.boolean_mask(tf.stack([ids.indices[:, 0], columns], 1), known)
    shape = tf.stack([ids.dense_shape[0], width])
    rows = tf.sparse.reorder(tf.SparseTensor(indices, tf.boolean_mask(numbers, known), shape))
    return tf.SparseTensor(rows.indices, rows.values, shape)  # Reordering forgets the width.


def _tensor(name: str, value: Any) -> Any:
    if not isinstance(value, tf.SparseTensor | tf.RaggedTensor):
        try:
            # Through NumPy, or Python floats would be rounded to float32.
            plain = isinstance(value, list | tuple) and not any(map(tf.is_tensor, value))
            value = tf.convert_to_tensor(np.asarray(value) if plain else value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a tensor ({error}).") from None
    if value.shape.rank is None:
        raise ValueError(f"the rank of {name} is unknown; set it, for instance by tf.ensure_shape.")
    return value


def _numbers(name: str, value: Any) -> Any:
    value = _tensor(name, value)
    if not (value.dtype.is_floating or value.dtype.is_integer or value.dtype.is_bool):
        raise ValueError(f"{name} must hold real numbers, but holds {value.dtype.name} values.")
    return _cast(value, tf.float32) if _is_narrow(value.dtype) else value


def _cast(value: Any, dtype: tf.DType) -> Any:
    cast = tf.cast(value, dtype)
    if isinstance(value, tf.SparseTensor):
        cast.set_shape(value.shape)  # tf.cast forgets it.
    return cast


def _is_narrow(dtype: tf.DType) -> bool:
    return dtype.is_floating and dtype.size <= 4


def _check(condition: tf.Tensor, message: str) -> Any:
    # The bare op: tf.debugging wraps it in a conditional, which is slow to trace and to run.
    return tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])


def _stacked(x: Mapping[Any, Any], fitted: Any) -> tuple[tf.Tensor, tuple[str, ...]]:
    features.refuse_repeats([str(name) for name in x])
    parts = {str(name): _numbers(f"feature {name!r}", value) for name, value in x.items()}
    widths = {name: features.width_of(name, _column_shape(part)) for name, part in parts.items()}
    order = list(widths) if fitted is None else features.feature_order(widths, fitted.feature_names)
    names = features.column_names({name: widths[name] for name in order})
    dtype = tf.float32 if all(part.dtype == tf.float32 for part in parts.values()) else tf.float64
    columns = [_dense(name, _cast(parts[name], dtype), widths[name]) for name in order]
    if all(column.shape.rank == 1 for column in columns):
        return tf.stack(columns, 1), names
    return tf.concat([c if c.shape.rank == 2 else tf.expand_dims(c, 1) for c in columns], 1), names


def _column_shape(part: Any) -> tuple[int | None, ...]:
    """An optional feature of unknown length is a scalar that may be absent."""
    optional = not isinstance(part, tf.Tensor) and part.shape.rank == 2 and part.shape[1] is None
    return tuple(part.shape[:1] if optional else part.shape)


def _dense(name: str, part: Any, width: int) -> tf.Tensor:
    """A feature with NaN wherever it is absent."""
    if isinstance(part, tf.Tensor):
        return part
    if isinstance(part, tf.RaggedTensor):
        part = part.to_sparse()
    shape = [part.dense_shape[0], width][: part.shape.rank]
    message = (
        f"the feature {name} has several values in a row, but an optional feature may have one at "
        "most; give it a fixed shape, or reduce it to one value first."
    )
    checked = [_check(part.indices[:, 1] < width, message)] if part.shape.rank == 2 else []
    with tf.control_dependencies(checked):
        dense = tf.raw_ops.SparseToDense(
            sparse_indices=part.indices,
            output_shape=tf.stack(shape),
            sparse_values=part.values,
            default_value=tf.constant(np.nan, part.dtype),
            validate_indices=False,
        )
    dense.set_shape([None, width][: part.shape.rank])
    return dense
