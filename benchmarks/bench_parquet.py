"""`ComputePCA` on 2 GB of Parquet embeddings, beside the two usual ways to do that out of core.

Every contender starts from the same eight files, in the page cache, and ends with 16 axes. Ours
reads each file with Arrow's `iter_batches` in a `FlatMap`, on Beam's embedded runner with one
worker. scikit-learn's `IncrementalPCA` gets batches from the same reader, of its own default size
of 5 d rows. Spark ML runs in local mode on every core, with its session started and warmed before
the clock. Imports are not timed. A peer takes up to minutes, so it runs once; ours is the median
of three runs around it. The note gives the largest relative difference between the answers.
Spark is as pip installs it: where the system has no libblas, it uses its Java BLAS, and logs that.
"""

import os
import statistics
import tempfile

import apache_beam as beam
import numpy as np
from pyarrow import parquet
from sklearn.decomposition import IncrementalPCA

import tft_ext
from benchmarks.harness import Row, race
from benchmarks.input_files import ROWS_PER_FILE, WIDTH, write_embeddings
from tft_ext.beam import ComputePCA

FILES, K = 8, 16


def batches(path):
    file = parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
    yield from file.iter_batches(5 * WIDTH, columns=["embedding"], use_threads=False)


def ours(paths, result):
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(paths) | beam.FlatMap(batches)
        _ = rows | ComputePCA(K) | beam.Map(tft_ext.save, result)


def incremental(paths):
    pca = IncrementalPCA(K)
    for path in paths:
        for batch in batches(path):
            pca.partial_fit(batch["embedding"].flatten().to_numpy().reshape(-1, WIDTH))
    return pca.explained_variance_ratio_


def spark_ml(session, paths, rows=None):
    from pyspark.ml.feature import PCA
    from pyspark.ml.functions import array_to_vector

    table = session.read.parquet(*paths)
    table = table if rows is None else table.limit(rows)
    vectors = table.select(array_to_vector("embedding").alias("x"))
    return PCA(k=K, inputCol="x").fit(vectors).explainedVariance.toArray()


def compare(paths, folder, name, peer, target):
    result, shares = os.path.join(folder, "model"), []
    first, theirs = race(lambda: ours(paths, result), lambda: shares.append(peer()), rounds=1)
    later = race(lambda: ours(paths, result), lambda: ours(paths, result), rounds=1)
    error = np.abs(shares[0] / tft_ext.load(result).explained_variance_ratio - 1).max()
    size = f"{FILES * ROWS_PER_FILE:,} x {WIDTH} in 2 GB of Parquet, k = {K}"
    seconds = statistics.median([first, *later])
    note = f"its variances differ by {error:.0e}"
    return Row("PCA", "plain Beam", size, seconds, name, theirs, target, note=note)


def bench_incremental():
    with tempfile.TemporaryDirectory() as folder:
        paths = write_embeddings(folder, FILES)
        yield compare(paths, folder, "IncrementalPCA", lambda: incremental(paths), 6)


def bench_spark():
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "6g",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.master("local[*]").config(map=settings)
    with tempfile.TemporaryDirectory() as folder, builder.getOrCreate() as session:
        session.sparkContext.setLogLevel("ERROR")
        paths = write_embeddings(folder, FILES)
        spark_ml(session, paths[:1], rows=2000)
        yield compare(paths, folder, "Spark ML", lambda: spark_ml(session, paths), 10)
