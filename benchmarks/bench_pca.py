"""The exact analyzer: whole AnalyzeDataset runs over 1,000-row Arrow batches, on one worker.

Rows are float32 with variances that fall as 1 / i, and k is 32, unless a line says otherwise.
"""

import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_transform.beam import analyzer_cache

from benchmarks import harness, spectra, tft_runs
from benchmarks.harness import Row
from tests import support
from tft_ext import analyzers
from tft_ext.core.batch import Batch
from tft_ext.core.statistics import aggregator_for


def dataset(n, d, batch_size=1000, convert=lambda x: x, **more):
    distinct = min(n, 50_000)
    columns = {"x": convert(spectra.embeddings(distinct, d))}
    columns |= {name: make(distinct) for name, make in more.items()}
    return tft_runs.Dataset(columns, batch_size, n // distinct)


def ours(inputs, k=32, **options):
    return analyzers.pca_model(inputs["x"], k, **options).components


def theirs(inputs, k=32, dtype=tf.float32):
    return tft.pca(tf.cast(inputs["x"], dtype), k, dtype)


def theirs_in_double(inputs):
    return theirs(inputs, dtype=tf.float64)


def bench_headline():
    times = tft_runs.race(dataset(2_000_000, 64), ours, tft_runs.floor, theirs, rounds=5)
    yield Row("PCA", "analyzer", "2M x 64", times[0], "TFT's floor", times[1], 1 / 1.15)
    yield Row("PCA", "analyzer", "2M x 64", times[0], "tft.pca", times[2])
    times = tft_runs.race(dataset(1_000_000, 768), ours, theirs, theirs_in_double, tft_runs.floor)
    note = f"TFT's floor is {times[3]:.2f} s"
    yield Row("PCA", "analyzer", "1M x 768", times[0], "tft.pca", times[1], 1.3, note=note)
    yield Row("PCA", "analyzer", "1M x 768", times[0], "tft.pca in float64", times[2], 2)
    for n, d, target in [(50_000, 2048, 2), (20_000, 4096, 3)]:
        times = tft_runs.race(dataset(n, d), ours, theirs)
        yield Row("PCA", "analyzer", f"{n // 1000}k x {d:,}", times[0], "tft.pca", times[1], target)


def _run_wide(statistic):
    tft_runs.analyze(dataset(20_000, 4096), statistic)


def bench_memory():
    mine, peer = (harness.in_new_process(_run_wide, s)[1] for s in (ours, theirs))
    yield Row("PCA, peak memory", "analyzer", "20k x 4,096", mine, "tft.pca", peer, 1, "GB")


def bench_unusual_inputs():
    def weighted(inputs):
        return ours(inputs, weights=inputs["w"])

    def z_scores_first(inputs):
        return theirs({"x": tft.scale_to_z_score(inputs["x"], elementwise=True)})

    def twenty(statistic):
        return lambda inputs: [statistic({"x": part}, 4) for part in tf.split(inputs["x"], 20, 1)]

    def covariance(module):
        return lambda inputs: module.covariance(inputs["x"], tf.float32)

    usual = "300k x 256"
    for feature, size, data, mine, peer_name, peer in [
        ("PCA", "1,000 x 64", dataset(1000, 64), ours, "tft.pca", theirs),
        ("PCA, batches of one row", "3,000 x 256", dataset(3000, 256, 1), ours, "tft.pca", theirs),
        (
            "PCA, float64",
            usual,
            dataset(300_000, 256, convert=np.float64),
            ours,
            "tft.pca",
            theirs_in_double,
        ),
        (
            "PCA, int64",
            usual,
            dataset(300_000, 256, convert=lambda x: np.int64(100 * x)),
            ours,
            "tft.pca in float64",
            theirs_in_double,
        ),
        (
            "PCA, weights",
            usual,
            dataset(300_000, 256, w=np.random.default_rng(0).random),
            weighted,
            "tft.pca, no weights",
            theirs,
        ),
        (
            "PCA, standardized",
            usual,
            dataset(300_000, 256),
            lambda i: ours(i, standardize=True),
            "z-scores, then tft.pca",
            z_scores_first,
        ),
        ("PCA, more columns than rows", "500 x 3,000", dataset(500, 3000), ours, "tft.pca", theirs),
        (
            "PCA, k = 1,000",
            "50k x 1,024",
            dataset(50_000, 1024),
            lambda i: analyzers.pca(i["x"], 1000, tf.float32),
            "tft.pca",
            lambda i: theirs(i, 1000),
        ),
        (
            "20 PCAs",
            "100k x 32 each",
            dataset(100_000, 640),
            twenty(lambda i, k: analyzers.pca(i["x"], k, tf.float32)),
            "tft.pca",
            twenty(theirs),
        ),
        (
            "Covariance",
            "100k x 1,024",
            dataset(100_000, 1024),
            covariance(analyzers),
            "tft.covariance",
            covariance(tft),
        ),
    ]:
        times = tft_runs.race(data, mine, peer)
        yield Row(feature, "analyzer", size, times[0], peer_name, times[1])


def cached_run(data, statistic, folder, cached, new):
    """Analyzes `cached` spans from the cache in `folder`, and `new` more, which it adds to it."""
    keys = [analyzer_cache.DatasetKey(f"span{number}") for number in range(cached + new)]
    with tempfile.TemporaryDirectory() as temp, tft_beam.Context(temp), support.pipeline() as p:
        cache = p | analyzer_cache.ReadAnalysisCacheFromFS(folder, keys[:cached]) if cached else {}
        spans = dict.fromkeys(keys[:cached]) | {k: data.read(p, k.key) for k in keys[cached:]}
        analyze = tft_beam.AnalyzeDatasetWithCache(tft_runs.keeping(statistic))
        _, written = (spans, cache, data.config) | analyze
        _ = written | analyzer_cache.WriteAnalysisCacheToFS(p, temp if cached else folder)


def bench_cache():
    x = spectra.embeddings(5000, 1024)
    aggregator, combiner = (
        aggregator_for("pca_model", output_dim=32),
        tft.analyzers.PCACombiner((1024, 32), 32, np.float32),
    )
    mine = aggregator.add(aggregator.empty(), Batch(x))
    peer, coder = combiner.add_input(combiner.create_accumulator(), [x]), combiner.accumulator_coder
    times = harness.race(
        lambda: aggregator.decode(aggregator.encode(mine)),
        lambda: coder.decode_cache(coder.encode_cache(peer)),
    )
    yield Row(
        "Cache entry, write and read",
        "cached analyzer",
        "d = 1,024",
        times[0],
        "tft.pca",
        times[1],
        5,
    )
    sizes = len(aggregator.encode(mine)) / 1e6, len(coder.encode_cache(peer)) / 1e6
    yield Row(
        "Cache entry, size", "cached analyzer", "d = 1,024", sizes[0], "tft.pca", sizes[1], 4, "MB"
    )

    data = dataset(2000, 512)
    for spans in (3, 30):
        with tempfile.TemporaryDirectory() as folder:
            runs = [(ours, f"{folder}/ours"), (theirs, f"{folder}/theirs")]
            for statistic, place in runs:
                cached_run(data, statistic, place, 0, spans)
            times = harness.race(
                *(lambda r=r, n=spans: cached_run(data, *r, n, 1) for r in runs), rounds=1
            )
        yield Row(
            "PCA, one new span",
            "cached analyzer",
            f"{spans} cached, d = 512",
            times[0],
            "tft.pca",
            times[1],
        )
