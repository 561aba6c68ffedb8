"""TFT's analyzer cache: a cached span is not read again, and a stale entry is never used."""

import subprocess
import sys
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from tensorflow_transform.beam import analysis_graph_builder, analyzer_cache

import tft_ext
from tests import support
from tests.oracles import assert_same, blobs
from tft_ext import analyzers, local, mappers


def run(preprocessing_fn, spans, folder):
    """Analyzes with the cache in `folder`. A span of None must come from the cache."""
    keys = {name: analyzer_cache.DatasetKey(name) for name in spans}
    cache_dir, output = str(folder / "cache"), tempfile.mkdtemp(dir=folder)
    with tft_beam.Context(str(folder / "temp")), support.pipeline(workers=2) as p:
        cache = p | analyzer_cache.ReadAnalysisCacheFromFS(cache_dir, list(keys.values()))
        data = dict.fromkeys(keys.values())
        for name, columns in spans.items():
            if columns is not None:
                batches, config = support.dataset(columns, 20)
                data[keys[name]] = p | name >> beam.Create(batches).with_output_types(
                    pa.RecordBatch
                )
        transform_fn, written = (data, cache, config) | tft_beam.AnalyzeDatasetWithCache(
            preprocessing_fn
        )
        _ = written | analyzer_cache.WriteAnalysisCacheToFS(p, cache_dir)
        _ = transform_fn | tft_beam.WriteTransformFn(output)
    return output


def test_a_cached_span_is_not_read_again(tmp_path):
    def preprocessing_fn(inputs):
        return {"y": mappers.compute_and_apply_pca(inputs["x"], 1, name="x")}

    run(
        preprocessing_fn,
        {"old": {"x": np.float32([[0], [2]])}, "none": {"x": np.ones((0, 1), np.float32)}},
        tmp_path,
    )
    spans = {"old": None, "none": None, "new": {"x": np.float32([[4], [6]])}}
    model = tft_ext.load(run(preprocessing_fn, spans, tmp_path))
    assert (model.mean[0], model.explained_variance[0], model.count) == pytest.approx((3, 5, 4))


def test_every_analyzer_is_cached_and_a_warm_start_keeps_the_cache(tmp_path):
    x, _ = blobs(200, 3, 2)
    columns = {"x": x, "variances": np.ones_like(x), "key": np.arange(200) // 70}

    def fit_all(library, c, earlier):
        x, variances, key = c["x"], c["variances"], c["key"]
        calls = {
            "covariance": ((x,), {} if library is local else {"dtype": tf.float64}),
            "pca_model": ((x, 2), {"align_to": earlier.get("pca_model")}),
            "pca_model_per_key": ((x, key, 2), {"align_to": earlier.get("pca_model_per_key")}),
        }
        for name, args in {
            "reduce_mixture": (x, variances, 2),
            "reduce_mixture_per_key": (x, variances, key, 2),
            "gaussian_mixture": (x, 2),
            "gaussian_mixture_per_key": (x, key, 2),
        }.items():
            calls[name] = args, {"initial_guess": earlier.get(name)}
        return {
            name: getattr(library, name)(
                *args, **options, **({} if library is local else {"name": name})
            )
            for name, (args, options) in calls.items()
        }

    def starting_from(earlier):
        def preprocessing_fn(inputs):
            fit_all(analyzers, inputs, earlier)
            return {"key": inputs["key"]}

        return preprocessing_fn

    old, new = ({k: v[part] for k, v in columns.items()} for part in (slice(100), slice(100, None)))
    first = run(starting_from({}), {"old": old}, tmp_path)
    earlier = {name: tft_ext.load(first, name) for name in fit_all(local, old, {})}
    second = run(starting_from(earlier), {"old": None, "new": new}, tmp_path)
    for name, expected in fit_all(local, columns, earlier).items():
        assert_same(tft_ext.load(second, name), expected, 1e-6)


def cache_keys(statistic):
    def preprocessing_fn(inputs):
        statistic(inputs["x"])
        return inputs

    specs, spans = {"x": tf.TensorSpec([None, 200])}, [analyzer_cache.DatasetKey("span")]
    (key,) = analysis_graph_builder.get_analysis_cache_entry_keys(
        preprocessing_fn, specs, spans, False
    )
    return key


def pca(x, k=2, **options):
    return analyzers.pca_model(x, k, **options)


def variants():
    ones, twos = tf.ones(200), 2 * tf.ones(200)
    variables = tf.Variable(ones), tf.Variable(twos)
    return [
        pca,
        lambda x: pca(x, 3),
        lambda x: pca(x, standardize=True),
        lambda x: pca(x, nan_policy="omit"),
        lambda x: pca(x, weights=x[:, 0]),
        lambda x: pca(x, weights=x[:, 1]),
        lambda x: pca(x + 2),
        lambda x: pca(x + 3),
        lambda x: pca(x * 2),
        lambda x: pca(tf.sin(x)),
        lambda x: pca(tf.cos(x)),
        lambda x: pca(x * ones),
        lambda x: pca(x * twos),
        lambda x: pca(x * variables[0]),
        lambda x: pca(x * variables[1]),
        lambda x: pca(tf.function(lambda v: tf.sin(v))(x)),
        lambda x: pca(tf.function(lambda v: tf.cos(v))(x)),
        lambda x: pca(tf.cond(x[0, 0] > 0, lambda: x + 2, lambda: x)),
        lambda x: pca(tf.cond(x[0, 0] > 0, lambda: x + 3, lambda: x)),
        lambda x: pca(tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x)),
        lambda x: analyzers.covariance(x, tf.float32),
        lambda x: analyzers.covariance(x, tf.float64),
        lambda x: analyzers.gaussian_mixture(x[:, :3], 2),
        lambda x: analyzers.gaussian_mixture(x[:, :3], 50),
        lambda x: analyzers.gaussian_mixture(x[:, :3], 2, seed=1),
    ]


def test_every_change_gives_another_key_and_another_process_the_same():
    keys = [cache_keys(variant) for variant in variants()]
    assert list(map(keys.index, keys)) == list(range(len(keys)))
    code = "from tests.tft.test_cache import *; print([cache_keys(v) for v in variants()[::-1]])"
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert child.stdout.strip() == str(keys[::-1])


def test_the_randomized_solver_reads_every_span(tmp_path):
    def preprocessing_fn(inputs):
        return {"y": mappers.compute_and_apply_pca(inputs["x"], 1, solver="randomized", name="x")}

    spans = {"old": {"x": np.float32([[0], [2]])}, "new": {"x": np.float32([[4], [6]])}}
    assert tft_ext.load(run(preprocessing_fn, spans, tmp_path)).explained_variance == pytest.approx(
        [5]
    )
