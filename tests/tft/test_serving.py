"""Every mapper gives the same values in memory and in each way of serving a transform graph."""

import dataclasses
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from numpy.testing import assert_allclose
from scipy import special, stats

from tests import support
from tests.oracles import blobs
from tft_ext import Mixture, analyzers, local, mappers
from tft_ext._graph import scoring

X, LABELS = blobs(10_000, 6, 3)
COLUMNS = {
    "x": np.float32(X + 1e5),
    "gaps": np.float32(np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X + 1e5)),
    "variances": np.float32(np.random.default_rng(1).random(X.shape)),
    "key": LABELS,
}
EARLIER = local.pca_model(X[:100], 3)
FAR = Mixture.from_parameters([1, 1], [[1e5] * 6, [0] * 6], np.full((2, 6), 100))
NAMES = ("pca", "filled", "full", "diag", "pca by key", "mixture by key")


def score(library, c, models):
    x, pca = c["x"], models["pca"]
    return {
        "scores": library.apply_pca(x, pca),
        "white": library.apply_pca(x, pca, whiten=True),
        "inverted": library.invert_pca(c["variances"][:, :3], pca, whiten=True),
        "error": library.reconstruction_error(x, pca),
        "errors": library.reconstruction_error(c["gaps"], models["filled"], per_feature=True),
        "distance": library.mahalanobis_distance(x, pca),
        "log_prob": library.mixture_log_prob(x, models["full"]),
        "diagonal_log_prob": library.mixture_log_prob(x, models["diag"]),
        "far_log_prob": library.mixture_log_prob(x, FAR),
        "shares": library.mixture_responsibilities(x, models["full"]),
        "component": library.mixture_component(c["gaps"], models["full"]),
        "nearest": library.nearest_component(x, c["variances"], models["full"]),
        "keyed_scores": library.apply_pca(x, models["pca by key"], key=c["key"]),
        "keyed_log_prob": library.mixture_log_prob(x, models["mixture by key"], key=c["key"]),
    }


def preprocessing_fn(inputs):
    x, key = inputs["x"], inputs["key"]
    models = [
        analyzers.pca_model(x, 3, align_to=EARLIER, name="pca"),
        analyzers.pca_model(inputs["gaps"], 3, standardize=True, nan_policy="mean", name="filled"),
        analyzers.gaussian_mixture(x, 3, name="full"),
        analyzers.gaussian_mixture(x, 3, covariance_type="diag", name="diag"),
        analyzers.pca_model_per_key(x, key, 2, name="pca by key"),
        analyzers.gaussian_mixture_per_key(x, key, 2, name="mixture by key"),
    ]
    return score(mappers, inputs, dict(zip(NAMES, models, strict=True)))


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            scoring, "_VALUES_AT_ONCE", 50_000
        )  # So that keyed mappers take several runs.
        return support.analyze(preprocessing_fn, COLUMNS, tmp_path_factory.mktemp("transform"))


def check(serve, transform):
    models = {name: transform.load(name) for name in NAMES}
    for size in (0, 1, 10_000):
        columns = {name: column[:size] for name, column in COLUMNS.items()}
        outputs = serve({name: tf.constant(column) for name, column in columns.items()})
        for name, expected in score(local, columns, models).items():
            assert outputs[name].shape == expected.shape, name
            # A few float32 roundings of values of about 50, or of the output itself.
            rtol = 2e-7 if name == "inverted" else 1e-4
            assert_allclose(outputs[name], expected, rtol=rtol, atol=1e-4, err_msg=name)


def layer_of(transform):
    return tft.TFTransformOutput(transform.folder).transform_features_layer()


SPECS = {name: tf.TensorSpec([None, *c.shape[1:]], c.dtype, name) for name, c in COLUMNS.items()}


def test_numpy_models_in_eager_mode(transform):
    models = {name: transform.load(name) for name in NAMES}
    check(lambda columns: score(mappers, columns, models), transform)


def test_saved_model_with_tensorflow_alone(transform, tmp_path):
    np.savez(tmp_path / "in.npz", **COLUMNS)
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["tft_ext", "tensorflow_transform", "apache_beam"]))
import numpy as np, tensorflow as tf
model, columns = tf.saved_model.load({transform.folder + "/transform_fn"!r}), np.load("in.npz")
for size in (0, 1, 10_000):
    outputs = model.transform_fn({{name: tf.constant(columns[name][:size]) for name in columns}})
    np.savez(str(size), **outputs)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    check(lambda columns: np.load(tmp_path / f"{len(columns['x'])}.npz"), transform)


def test_tf_keras_functional_model(transform):
    inputs = {k: tf_keras.Input(s.shape[1:], dtype=s.dtype) for k, s in SPECS.items()}
    check(tf_keras.Model(inputs, layer_of(transform)(inputs)), transform)


def test_keras_3_model_behind_a_tf_example_signature(transform, tmp_path):
    layer = layer_of(transform)

    class Transformed(keras.Model):
        def call(self, inputs):
            return layer(inputs)

    model = Transformed()
    features = {k: tf.io.FixedLenFeature(s.shape[1:], s.dtype) for k, s in SPECS.items()}
    module = tf.Module()
    module.layer = layer
    module.serve = tf.function(lambda examples: model(tf.io.parse_example(examples, features)))
    signature = module.serve.get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(module, str(tmp_path), signatures=signature)
    served = tf.saved_model.load(str(tmp_path))
    coder = tft.coders.ExampleProtoCoder(tft.DatasetMetadata.from_feature_spec(features).schema)

    def serve(columns):
        rows = zip(*(column.numpy() for column in columns.values()), strict=True)
        examples = [coder.encode(dict(zip(columns, row, strict=True))) for row in rows]
        return served.signatures["serving_default"](tf.constant(examples, tf.string))

    check(serve, transform)


def test_xla(transform):
    check(tf.function(layer_of(transform), jit_compile=True), transform)


def test_litert_with_builtin_ops(transform):
    layer = layer_of(transform)
    function = tf.function(lambda **columns: layer(columns)).get_concrete_function(**SPECS)
    flat = tf.lite.TFLiteConverter.from_concrete_functions([function], layer).convert()

    def serve(columns):
        return Interpreter(model_content=flat).get_signature_runner()(**columns)

    check(serve, transform)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("apart", [3, 100, 1e4, 1e9])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_components_far_apart_keep_their_digits(dtype, apart, kind):
    means = np.array([[0, 0], [1, -1], [0.3, 1]]) * apart + 0.1
    covariance = np.array([[1, 0.6], [0.6, 1]]) * (1 if kind == "full" else np.eye(2))
    mixture = Mixture.from_parameters([1, 1, 1], means, [covariance] * 3)
    mixture = dataclasses.replace(mixture, covariance_type=kind)
    x = local.sample(mixture, 3000).astype(dtype)
    joint = [stats.multivariate_normal(mean, covariance).logpdf(x) for mean in means]
    expected = special.logsumexp(joint, axis=0) - np.log(3)
    assert_allclose(local.mixture_log_prob(x, mixture), expected, atol=1e-8)
    assert_allclose(mappers.mixture_log_prob(x, mixture), expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("keyed", [False, True])
def test_sparse_rows_with_an_offset_and_gaps(keyed):
    x = np.float32(np.where(X[:300] > 0, X[:300], 0) + 1e5 * np.eye(6)[0])
    x[::7, 2] = np.nan
    key = {"key": np.array(["a", "b", "c"])[LABELS[:300]]} if keyed else {}
    fit = local.pca_model_per_key if keyed else local.pca_model
    model = fit(x, **key, output_dim=2, nan_policy="mean")
    for name in ("apply_pca", "mahalanobis_distance"):
        actual = getattr(mappers, name)(tf.sparse.from_dense(x), model, **key)
        assert_allclose(actual, getattr(local, name)(x, model, **key), atol=1e-4)


def test_ragged_features_and_ragged_tokens_with_a_uniform_last_axis():
    model = local.pca_model({"a": X[:, 0], "b": X[:, 1]}, nan_policy="mean")
    scores = mappers.apply_pca({"b": tf.ragged.constant([[2.0], []]), "a": [0.0, 1.0]}, model)
    assert_allclose(scores, local.apply_pca([[0, 2], [1, np.nan]], model), atol=1e-5)
    tokens = tf.RaggedTensor.from_uniform_row_length(X[:3, :2].ravel(), 2)
    scores = mappers.apply_pca(tf.RaggedTensor.from_row_lengths(tokens, [2, 0, 1]), model)
    assert scores.shape.as_list() == [3, None, 2]
    assert_allclose(scores.values, local.apply_pca(X[:3, :2], model), atol=1e-5)


@pytest.mark.parametrize("count", [1, 31, 32, 242, 243, 1024, 8000])
@pytest.mark.parametrize("kind", [int, str])
def test_every_key_finds_its_own_model_and_others_the_fallback(count, kind):
    known = 2.0 * np.arange(count)
    result = local.pca_model_per_key(known[:, None], known.astype(int).astype(kind))
    asked = np.arange(-1, 2 * count + 1)
    means = mappers.invert_pca(np.zeros((len(asked), 1)), result, key=asked.astype(kind))
    assert_allclose(means[:, 0], np.where(np.isin(asked, known), asked, known.mean()))
