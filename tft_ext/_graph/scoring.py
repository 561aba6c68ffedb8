"""Runs the scoring formulas on stock TensorFlow ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tft_ext._graph import factors, inputs
from tft_ext._graph import keys as keys_lib
from tft_ext.core import checks, scoring
from tft_ext.core.factors import ALWAYS_DOUBLE

# With a model for each key, rows gather their own factors: this many values at a time.
_VALUES_AT_ONCE = 1 << 22

Factor = Callable[[str], tf.Tensor]


class _Ops:
    matmul, sum, max = map(staticmethod, (tf.matmul, tf.reduce_sum, tf.reduce_max))
    argmax, exp, log, sqrt = map(staticmethod, (tf.argmax, tf.exp, tf.math.log, tf.sqrt))
    maximum, transpose = map(staticmethod, (tf.maximum, tf.linalg.matrix_transpose))

    def isnan(self, a: tf.Tensor) -> tf.Tensor:
        return tf.not_equal(a, a)  # LiteRT has no IsNan.

    def where(self, condition: tf.Tensor, a: tf.Tensor, b: Any) -> tf.Tensor:
        return tf.where(condition, a, tf.convert_to_tensor(b, a.dtype))

    def squared_norm(self, a: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(a), -1)


_OPS: Any = _Ops()


@tf.autograph.experimental.do_not_convert
def score(
    function: str, result: Any, x: Any, key: Any, covariances: Any = None, **options: Any
) -> Any:
    """Applies the formula of that name to every row of `x`."""
    with checks.errors_of(function), tf.name_scope(function):
        model = scoring.single_model(function, result, key is not None, options)
        if function == "nearest_component":
            rows = inputs.components(x, covariances)
        else:
            rows = inputs.rows(x, None, model)
        scoring.check_width(function, model, rows.width)
        table = factors.of(result, rows.float_type)
        dtype = np.promote_types(table.float_type, rows.float_type).type
        at = (
            keys_lib.positions(table.key_index(), rows.keys(key))
            if table.key_index and key is not None
            else None
        )

        parts, per_row = [rows.values], scoring.values_per_row(model, keyed=True)
        if isinstance(rows.values, tf.SparseTensor) and function == "apply_pca":
            function, parts = "finish_scores", [_project_sparse(rows.values, model, table.get, at)]
            per_row = model.components.shape[1] ** 2
        elif isinstance(rows.values, tf.SparseTensor):
            dense = tf.scatter_nd(rows.values.indices, rows.values.values, rows.values.dense_shape)
            parts = [tf.ensure_shape(dense, [None, rows.width])]
        if rows.covariances is not None:
            each = rows.width ** (rows.covariances.shape.rank - 1)
            parts.append(tf.reshape(rows.covariances, [-1, each]))

        def formula(factor: Factor, *parts: tf.Tensor) -> tf.Tensor:
            scorer = scoring.Scorer(_OPS, model, lambda name: tf.cast(factor(name), dtype))
            output = getattr(scorer, function)(*(tf.cast(p, dtype) for p in parts), **options)
            return tf.cast(output, tf.float32) if output.dtype.is_floating else output

        get = functools.cache(table.get)
        if at is None:
            return rows.restore(formula(get, *parts))
        return rows.restore(_by_key(formula, get, at, parts, max(_VALUES_AT_ONCE // per_row, 1)))


def _by_key(
    formula: Callable[..., tf.Tensor], get: Factor, at: tf.Tensor, parts: list[tf.Tensor], step: int
) -> tf.Tensor:
    """Applies `formula` with each row's own factors, `step` rows at a time."""

    def some(rows: tf.Tensor) -> tf.Tensor:
        own = tf.gather(at, rows)
        chosen = (tf.expand_dims(tf.gather(part, rows), 1) for part in parts)
        return tf.squeeze(formula(lambda name: tf.gather(get(name), own), *chosen), 1)

    # The first run stays outside the loop, which makes the factors there and tells the shape.
    count = tf.size(at)
    step = tf.minimum(step, count)
    first = some(tf.range(step))
    # The others are as long, since XLA wants one shape; the last one repeats the last row.
    later = tf.range(step, count, tf.maximum(step, 1))
    runs = tf.minimum(tf.expand_dims(later, 1) + tf.range(step), count - 1)
    spec = tf.TensorSpec([None, *first.shape[1:]], first.dtype)
    others = tf.map_fn(
        some, runs, fn_output_signature=spec, parallel_iterations=1, infer_shape=False
    )
    others = tf.reshape(others, [-1, *first.shape[1:]])
    return tf.ensure_shape(tf.concat([first, others], 0)[:count], spec.shape)


def _project_sparse(x: tf.SparseTensor, model: Any, get: Factor, at: tf.Tensor | None) -> tf.Tensor:
    """Scores before whitening, in float64, since the mean can only be subtracted afterwards."""
    rows, columns = tf.unstack(x.indices, 2, 1)
    values, bias = tf.cast(x.values, tf.float64), get(ALWAYS_DOUBLE)
    if at is not None:  # Keys pick their own rows from one tall projection.
        columns += model.width * tf.cast(tf.gather(at, rows), tf.int64)
        bias = tf.squeeze(tf.gather(bias, at), 1)

    def picked(name: str, shape: list[int], which: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(tf.reshape(get(name), shape), which), tf.float64)

    if model.nan_policy == "mean":
        fill = picked("fill", [-1], columns) + picked("high", [-1], columns)
        values = tf.where(_OPS.isnan(values), fill, values)
    used, columns = tf.unique(columns, tf.int64)
    shape = tf.stack([x.dense_shape[0], tf.size(used, tf.int64)])
    narrow = tf.SparseTensor(tf.stack([rows, columns], 1), values, shape)
    k = model.components.shape[1]
    scores = tf.sparse.sparse_dense_matmul(narrow, picked("projection", [-1, k], used)) + bias
    return tf.ensure_shape(scores, [None, k])
