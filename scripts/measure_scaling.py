"""Measures the figures of docs/scaling.md: python scripts/measure_scaling.py sizes|rates

`sizes` gives each accumulator's bytes, and the peak memory that NumPy and Python allocate while
adding to it, merging three and finishing. `rates` times float32 rows of width 1,024; run it under
`taskset -c 0` for one core. A rate is the slope between a short and a long job, so start-up
does not count.
"""

import functools
import os
import sys
import tempfile
import time
import tracemalloc

import numpy as np

from tft_ext.core import inputs
from tft_ext.core.statistics import aggregator_for

WIDTH, NUM_AXES = 1024, 64


def _rows(count, width, seed=0):
    rows = np.random.default_rng(seed).standard_normal((count, width), np.float32)
    rows *= np.arange(1, width + 1, dtype=np.float32) ** -0.5
    return rows


def _peak(function, *arguments):
    tracemalloc.start()
    result = function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 1e6


def _summarize(aggregator, batches):
    accumulator = aggregator.empty()
    for batch in batches:
        aggregator.add(accumulator, batch)
    return aggregator.encode(accumulator)


def _merge(aggregator, encoded, count):
    total = aggregator.decode(encoded)
    for _ in range(count - 1):
        aggregator.merge(total, aggregator.decode(encoded))
    return aggregator.encode(total)


def _finish(aggregator, encoded):
    return aggregator.finish(aggregator.decode(encoded))


def _batches(count, width, kind):
    for seed in range(count // 1000):
        x = _rows(1000, width, seed)
        if kind == "gaps":
            x[seed % 20 :: 20, ::3] = np.nan
        rows = inputs.components(x, np.abs(x) + 1) if kind == "components" else inputs.rows(x)
        yield rows.batch(None)


def sizes():
    pca, mixture = {"output_dim": NUM_AXES}, {"num_components": 10}
    cases = [
        ("pca_model", 1024, 40_000, "rows", pca),
        ("pca_model", 4096, 20_000, "rows", pca),
        ("pca_model", 1024, 40_000, "gaps", {**pca, "nan_policy": "mean"}),
        ("pca_model", 16_384, 3_000, "rows", {**pca, "solver": "randomized"}),
        ("reduce_mixture", 16, 200_000, "components", mixture),
        ("gaussian_mixture", 16, 400_000, "rows", mixture),
        ("gaussian_mixture", 256, 40_000, "rows", {**mixture, "covariance_type": "diag"}),
    ]
    for function, width, count, kind, options in cases:
        aggregator = aggregator_for(function, **options)
        if "solver" in options:  # Its first pass only plans the sketch.
            first = _summarize(aggregator, _batches(count, width, kind))
            aggregator = _finish(aggregator, first)
        encoded, adding = _peak(_summarize, aggregator, _batches(count, width, kind))
        merging = _peak(_merge, aggregator, encoded, 3)[1]
        finishing = _peak(_finish, aggregator, encoded)[1]
        print(
            f"{function} d={width} {options}: {len(encoded) / 1e6:.2f} MB; peak MB to add "
            f"{adding:.0f}, merge {merging:.0f}, finish {finishing:.0f}"
        )


def _seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _rate(name, run, short, long, rows_each):
    run(1)
    seconds = _seconds(run, long) - _seconds(run, short)
    print(f"{name}: {(long - short) * rows_each / seconds:,.0f} rows/s")


def rates():
    import apache_beam as beam
    import pyarrow as pa
    import tensorflow as tf
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam
    from pyarrow import parquet
    from tfx_bsl.public import tfxio

    from tft_ext import analyzers, mappers
    from tft_ext.beam import ComputePCA

    x = _rows(10_000, WIDTH)
    aggregator = aggregator_for("pca_model", output_dim=NUM_AXES)
    batches = [inputs.rows(part).batch(None) for part in np.split(x, 10)]
    _rate("adding alone", lambda n: _summarize(aggregator, batches * n), 2, 22, len(x))
    encoded = _summarize(aggregator, batches)
    print(f"merging: {_seconds(_merge, aggregator, encoded, 100) * 10:.1f} ms an accumulator")
    print(f"finishing: {_seconds(_finish, aggregator, encoded):.2f} s")

    def preprocessing_fn(features):
        model = analyzers.pca_model(features["x"], NUM_AXES)
        return {"scores": mappers.apply_pca(features["x"], model)}

    def from_parquet(copies):
        with beam.Pipeline("FnApiRunner") as pipeline:
            files = pipeline | beam.Create([f"{folder}/rows.parquet"] * copies)
            read = beam.FlatMap(lambda path: parquet.ParquetFile(path).iter_batches(1000))
            _ = files | read | ComputePCA(NUM_AXES)

    def from_examples(name, copies):
        for copy in range(copies):
            os.link(f"{folder}/{name}", f"{folder}/{copies}-{copy}-{name}")
        schema = tft.DatasetMetadata.from_feature_spec(
            {"x": tf.io.FixedLenFeature([WIDTH], tf.float32)}
        ).schema
        source = tfxio.TFExampleRecord(
            f"{folder}/{copies}-*-{name}", schema=schema, validate=False, telemetry_descriptors=[]
        )
        with tft_beam.Context(f"{folder}/tmp"), beam.Pipeline("FnApiRunner") as pipeline:
            dataset = pipeline | source.BeamSource(), source.TensorAdapterConfig()
            _ = dataset | tft_beam.AnalyzeDataset(preprocessing_fn)

    with tempfile.TemporaryDirectory() as folder:
        table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH)})
        parquet.write_table(table, f"{folder}/rows.parquet", use_dictionary=False)
        _rate("ComputePCA on Parquet", from_parquet, 2, 22, len(x))
        for name, compression in [("rows.tfrecord", ""), ("rows.gz", "GZIP")]:
            with tf.io.TFRecordWriter(f"{folder}/{name}", compression) as writer:
                for row in x:
                    feature = {"x": {"float_list": {"value": row.tolist()}}}
                    writer.write(
                        tf.train.Example(features={"feature": feature}).SerializeToString()
                    )
            _rate(f"pca_model on {name}", functools.partial(from_examples, name), 2, 12, len(x))


if __name__ == "__main__":
    {"sizes": sizes, "rates": rates}[sys.argv[1]]()
