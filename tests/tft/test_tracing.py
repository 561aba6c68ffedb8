"""What is known while tracing: shapes, types and mistakes."""

import tempfile
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_transform.graph_context import TFGraphContext

from tft_ext import analyzers, local, mappers


def trace(function, *specs):
    """Returns what `function` returned, and the graph."""
    kept = []

    def traced(*args):
        kept.append(function(*args))

    with tempfile.TemporaryDirectory() as folder, TFGraphContext(tf.Module(), folder, {}):
        graph = tf.function(traced, autograph=False).get_concrete_function(*specs).graph
    return kept[0], graph


def rows(*shape, dtype=tf.float32):
    return tf.TensorSpec([None, *shape], dtype)


@pytest.mark.parametrize(
    ("given", "asked", "expected"),
    [
        (tf.float32, None, tf.float32),
        (tf.float16, None, tf.float32),
        (tf.int64, None, tf.float64),
        (tf.float64, None, tf.float64),
        (tf.float32, tf.float64, tf.float64),
    ],
)
def test_shapes_and_types(given, asked, expected):
    def fit(x):
        model = analyzers.pca_model(x, 2, dtype=asked)
        return model, analyzers.gaussian_mixture(x, 3, dtype=asked), mappers.apply_pca(x, model)

    (model, mixture, scores), _ = trace(fit, rows(8, dtype=given))
    for tensor, shape, dtype in [
        (model.components, [8, 2], expected),
        (model.noise_variance, [], expected),
        (model.count, [], tf.int64),
        (mixture.covariances, [3, 8, 8], expected),
        (mixture.converged, [], tf.bool),
        (scores, [None, 2], tf.float32),
    ]:
        assert (tensor.shape.as_list(), tensor.dtype) == (shape, dtype)


def twice(x):
    return [analyzers.pca_model(x, 1, name="same") for _ in range(2)]


def together_too_large(x):
    return [analyzers.covariance(x, tf.float32) for _ in range(2)]


MISTAKES = [
    (
        lambda x: analyzers.pca(x, 12, tf.float32, "embedding"),
        [rows(8)],
        "pca 'embedding': output_dim is 12, but x has 8 columns; pass at most 8.",
    ),
    (lambda x: analyzers.pca_model(x, 0.9), [rows(8)], "pca_model: output_dim must be an integer"),
    (lambda x: analyzers.pca(x, 1, tf.float32), [rows()], "pca: x has rank 1"),
    (lambda x: analyzers.covariance(x, tf.float32), [rows(2, 3)], "covariance: x has rank 3"),
    (lambda x: analyzers.covariance(x, tf.int64), [rows(2)], "dtype must be a float type"),
    (analyzers.pca_model, [rows(None)], "width of x is unknown"),
    (analyzers.pca_model, [tf.TensorSpec(None)], "rank of x is unknown"),
    (analyzers.pca_model, [tf.SparseTensorSpec([None, None])], "width of x is unknown"),
    (
        analyzers.pca_model,
        [{"a": rows(), "city": rows(dtype=tf.string)}],
        "feature 'city' must hold real numbers",
    ),
    (lambda x, w: analyzers.pca_model(x, weights=w), [rows(3), rows(3)], "weights has shape"),
    (lambda x: analyzers.pca_model(x, 2), [rows(200_000)], 'solver="randomized"'),
    (analyzers.pca_model, [rows(19_000)], "SavedModel has room for 2.00 GB"),
    (lambda x: analyzers.pca_model(x, 500, solver="randomized"), [rows(10**6)], "a sketch for 500"),
    (lambda x: analyzers.gaussian_mixture(x, 5000), [rows(3)], "the limit is 1024"),
    (lambda x: analyzers.gaussian_mixture(x, 100), [rows(5000)], "too large|has room for"),
    (together_too_large, [rows(12_000)], "SavedModel has room for 0.85 GB"),
    (lambda x: analyzers.gaussian_mixture(x, 0), [rows(3)], "gaussian_mixture: num_components"),
    (lambda x: analyzers.gaussian_mixture(x, 2), [tf.SparseTensorSpec([None, 3])], "x is sparse"),
    (
        lambda m, c: analyzers.reduce_mixture(m, c, 2),
        [rows(3), rows(2, 2)],
        "covariances has shape",
    ),
    (analyzers.pca_model_per_key, [rows(3), rows()], "key must hold strings or integers"),
    (twice, [rows(3)], "pca_model 'same': another analyzer has this name"),
    (lambda x: analyzers.pca_model(x, 1, align_to=analyzers.pca_model(x, 1)), [rows(3)], "NumPy"),
    (
        lambda x, y: mappers.apply_pca(y, analyzers.pca_model(x)),
        [rows(3), rows(4)],
        "apply_pca: rows have 4 columns",
    ),
    (
        lambda x: mappers.apply_pca({"a": x["a"]}, analyzers.pca_model(x)),
        [{"a": rows(), "b": rows()}],
        "lacks the model's feature 'b'",
    ),
    (
        lambda x: local.apply_pca(np.ones((1, 3)), analyzers.pca_model(x)),
        [rows(3)],
        "holds tensors",
    ),
]


@pytest.mark.parametrize(("function", "specs", "message"), MISTAKES)
def test_a_mistake_is_refused_while_tracing(function, specs, message):
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        trace(function, *specs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # Also past a limit of size.


def test_an_analyzer_outside_a_graph_points_to_local():
    with pytest.raises(ValueError, match=r"tft_ext\.local"):
        analyzers.pca_model(tf.ones((3, 2)))


def test_the_graph_does_not_grow_with_the_keys():
    def num_ops(keys):
        x = np.random.default_rng(0).random((2 * keys, 3))
        result = local.pca_model_per_key(
            x, np.arange(2 * keys).astype(str)[np.arange(2 * keys) // 2], 2
        )
        _, graph = trace(
            lambda x, k: mappers.apply_pca(x, result, key=k), rows(3), rows(dtype=tf.string)
        )
        return len(graph.get_operations())

    assert num_ops(200) == num_ops(1000)
