"""Runs the scoring formulas on stock TensorFlow ops."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tft_ext._graph import factors, inputs
from tft_ext._graph import keys as keys_lib
from tft_ext.core import checks, scoring
from tft_ext.core.factors import ALWAYS_DOUBLE, flat_type, projection_name
from tft_ext.core.results import Mixture

# With a model for each key, rows gather their own factors: this many values at a time.
_VALUES_AT_ONCE = 1 << 22

Factor = Callable[[str], tf.Tensor]


_OPS: Any = types.SimpleNamespace(
    argmax=tf.argmax,
    maximum=tf.maximum,
    reshape=tf.reshape,
    exp=tf.exp,
    sqrt=tf.sqrt,
    sum=tf.reduce_sum,
    max=tf.reduce_max,
    log=tf.math.log,
    isnan=lambda a: tf.not_equal(a, a),  # LiteRT has no IsNan.
    where=lambda condition, a, b: tf.where(condition, a, tf.convert_to_tensor(b, a.dtype)),
    length=lambda a: tf.shape(a)[0],
    matmul=tf.matmul,
    transpose=tf.linalg.matrix_transpose,
    square=tf.square,
    squared_norm=lambda a: tf.reduce_sum(tf.square(a), -1),
    cast=tf.cast,
    with_ones=lambda parts: tf.pad(tf.concat(parts, 1), [[0, 0], [0, 1]], constant_values=1),
)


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
        keys = None if key is None else rows.keys(key)
        table = factors.of(result, rows.float_type)
        return rows.restore(_score(function, model, table, rows, keys, options))


def _score(
    function: str,
    model: Any,
    table: factors.GraphFactors,
    rows: inputs.Rows,
    keys: tf.Tensor | None,
    options: dict[str, Any],
) -> tf.Tensor:
    get, dtype = (
        functools.cache(table.get),
        np.promote_types(table.float_type, rows.float_type).type,
    )
    at = None if keys is None else keys_lib.positions(table.key_index(), keys)
    parts, per_row = [rows.values], scoring.values_per_row(model, keyed=True)
    if isinstance(rows.values, tf.SparseTensor) and function == "apply_pca":
        function, parts = "finish_scores", [_project_sparse(rows.values, model, get, at)]
        per_row = model.components.shape[1] ** 2
    elif isinstance(rows.values, tf.SparseTensor):
        dense = tf.scatter_nd(rows.values.indices, rows.values.values, rows.values.dense_shape)
        parts = [tf.ensure_shape(dense, [None, rows.width])]
    if rows.covariances is not None:
        each = rows.width ** (rows.covariances.shape.rank - 1)
        parts.append(tf.reshape(rows.covariances, [-1, each]))
    # The output is float32, so that will do for the product. A float32 graph stays one, for LiteRT.
    product_type = flat_type(table.amplification, np.float32)
    product_type = None if product_type is np.float64 and dtype is np.float32 else product_type

    def formula(factor: Factor, *parts: tf.Tensor) -> tf.Tensor:
        scorer = scoring.Scorer(_OPS, model, lambda n: tf.cast(factor(n), dtype), product_type)
        output = getattr(scorer, function)(*(tf.cast(p, dtype) for p in parts), **options)
        return tf.cast(output, tf.float32) if output.dtype.is_floating else output

    if at is not None:
        return _by_key(formula, get, at, parts, max(_VALUES_AT_ONCE // per_row, 1))
    if isinstance(model, Mixture) and product_type is None:
        # LiteRT's batched product fails on no rows, so there is always one more.
        return formula(get, *(tf.pad(part, [[0, 1], [0, 0]]) for part in parts))[:-1]
    return formula(get, *parts)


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
    run = tf.range(tf.minimum(step, count))
    first = some(run)
    output = tf.pad(first, [[0, count - tf.size(run)]] + [[0, 0]] * (first.shape.rank - 1))
    output.set_shape([None, *first.shape[1:]])

    def another(start: tf.Tensor, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Every run is as long, since XLA wants one shape; so the last overlaps the one before.
        rows = tf.minimum(start, count - step) + run
        return start + step, tf.tensor_scatter_nd_update(output, rows[:, None], some(rows))

    loop = (tf.constant(step), output)
    return tf.while_loop(lambda start, _: start < count, another, loop, parallel_iterations=1)[1]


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
    scores = (
        tf.sparse.sparse_dense_matmul(narrow, picked(projection_name(model), [-1, k], used)) + bias
    )
    return tf.ensure_shape(scores, [None, k])
