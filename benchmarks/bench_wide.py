"""The randomized solver, k = 40 on sparse counts and 32 on dense rows with variances i ** -0.5."""

import time

import numpy as np
import pyarrow as pa
from sklearn.decomposition import PCA

from benchmarks import harness, spectra
from benchmarks.harness import Row
from tft_ext import local

SPARSE = 150_000, 120_000


def _captured(model, exact):
    return f"captures {model.explained_variance.sum() / exact:.2%} of the exact variance"


def bench_sparse_in_memory():
    x, fitted = spectra.word_counts(*SPARSE), {}
    times = harness.race(
        lambda: fitted.update(ours=local.pca_model(x, 40, solver="randomized")),
        lambda: fitted.update(peer=PCA(40).fit(x)),
    )
    note = _captured(fitted["ours"], fitted["peer"].explained_variance_.sum() * (1 - 1 / SPARSE[0]))
    yield Row(
        "Randomized PCA, sparse",
        "local",
        "150k x 120k",
        times[0],
        "scikit-learn (ARPACK)",
        times[1],
        3,
        note=note,
    )


def bench_dense_in_memory():
    x, fitted = spectra.embeddings(6000, 16_384, 0.5) + np.float32(100), {}
    times = harness.race(
        lambda: fitted.update(ours=local.pca_model(x, 32, solver="randomized")),
        lambda: PCA(32, svd_solver="randomized").fit(x),
    )
    z = x - x.mean(axis=0, dtype=np.float64).astype(np.float32)
    note = _captured(fitted["ours"], np.linalg.eigvalsh(z @ z.T)[-32:].sum() / len(x))
    yield Row(
        "Randomized PCA",
        "local",
        "6,000 x 16,384",
        times[0],
        "scikit-learn (randomized)",
        times[1],
        note=note,
    )


def _analyze_counts():
    from benchmarks import tft_runs
    from tft_ext import analyzers, mappers

    def statistic(inputs):
        x = mappers.sparse_rows(inputs["ids"], inputs["values"], SPARSE[1])
        return analyzers.pca_model(x, 40, solver="randomized").components

    data = tft_runs.Dataset({"ids": [[0]], "values": [[0.0]], "batch": np.zeros(1)})
    data.batches = []
    for seed in range(SPARSE[0] // 1000):
        x = spectra.word_counts(1000, SPARSE[1], seed=seed)
        lists = [pa.ListArray.from_arrays(x.indptr, v) for v in (np.int64(x.indices), x.data)]
        lists.append(pa.LargeListArray.from_arrays(np.arange(1001), np.zeros(1000)))
        data.batches.append(pa.RecordBatch.from_arrays(lists, schema=data.config.arrow_schema))
    start = time.perf_counter()
    tft_runs.analyze(data, statistic)
    return time.perf_counter() - start


def bench_sparse_analyzer():
    seconds, peak = harness.in_new_process(_analyze_counts)
    note = f"{seconds:.1f} s; TensorFlow and the input included"
    yield Row(
        "Randomized PCA, sparse, peak memory",
        "analyzer",
        "150k x 120k",
        peak,
        "the aim",
        2,
        1,
        "GB",
        note,
    )


def bench_dense_analyzer():
    import tensorflow as tf
    import tensorflow_transform as tft

    from benchmarks import tft_runs
    from tft_ext import analyzers

    times = tft_runs.race(
        tft_runs.Dataset({"x": spectra.embeddings(20_000, 8192, 0.5)}),
        lambda inputs: analyzers.pca_model(inputs["x"], 32, solver="randomized").components,
        lambda inputs: tft.pca(inputs["x"], 32, tf.float32),
        rounds=1,
    )
    yield Row("Randomized PCA", "analyzer", "20k x 8,192", times[0], "tft.pca", times[1], 10)
