"""Separate features, missing values and keys: whole AnalyzeDataset runs, as in bench_pca."""

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
from sklearn.mixture import GaussianMixture

from benchmarks import harness, spectra, tft_runs
from benchmarks.harness import Row
from tft_ext import analyzers, local


def with_gaps(x):
    return np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.float32("nan"), x)


def separate(x):
    return tft_runs.Dataset({f"f{i}": column for i, column in enumerate(x.T)}, repeat=5)


def bench_separate_features():
    def floor(inputs):
        return tft.max(tf.add_n(list(inputs.values())))

    x = spectra.embeddings(100_000, 40)
    times = tft_runs.race(separate(x), lambda i: analyzers.pca_model(i, 8).components, floor)
    yield Row(
        "PCA, 40 features", "analyzer", "500k x 40", times[0], "TFT's floor", times[1], 1 / 1.2
    )


def bench_missing_values():
    def filled(inputs):
        return analyzers.pca_model(inputs, 16, nan_policy="mean").components

    for size, d, make in [
        ("500k x 40", 40, separate),
        ("200k x 768", 768, lambda x: tft_runs.Dataset({"x": x}, repeat=2)),
    ]:
        x = spectra.embeddings(100_000, d)
        (gapped,), (whole,) = (tft_runs.race(make(rows), filled) for rows in (with_gaps(x), x))
        yield Row(
            'PCA, "mean", 5% missing', "analyzer", size, gapped, "complete data", whole, 1 / 3
        )


def bench_keys():
    random = np.random.default_rng(0)
    x = spectra.embeddings(1_000_000, 16)
    for count, target in [(1000, None), (10_000, 1 / 3)]:
        shares = 1 / np.arange(1, count + 1)
        key = random.choice(count, len(x), p=shares / shares.sum()).astype(str)
        times = tft_runs.race(
            tft_runs.Dataset({"x": x, "key": key}),
            lambda i: analyzers.pca_model_per_key(i["x"], i["key"], 4).models.components,
            lambda i: analyzers.pca_model(i["x"], 4).components,
        )
        yield Row(
            f"PCA, {count:,} string keys",
            "analyzer",
            "1M x 16",
            times[0],
            "one global PCA",
            times[1],
            target,
        )


def bench_mixture_keys():
    columns = {"x": spectra.embeddings(100_000, 8), "key": np.arange(100_000) % 1000}
    data, groups = (
        tft_runs.Dataset(columns),
        [np.float64(columns["x"][n::1000]) for n in range(1000)],
    )

    def statistic(inputs):
        return analyzers.gaussian_mixture_per_key(inputs["x"], inputs["key"], 3).models.means

    analyzer, in_memory, loop, floor = harness.race(
        lambda: tft_runs.analyze(data, statistic),
        lambda: local.gaussian_mixture_per_key(columns["x"], columns["key"], 3),
        lambda: [GaussianMixture(3, random_state=0).fit(group) for group in groups],
        lambda: tft_runs.analyze(data, tft_runs.floor),
        rounds=1,
    )
    feature, size, peer = (
        "gaussian_mixture, 1,000 keys",
        "100k x 8, K = 3",
        "scikit-learn, in a loop",
    )
    yield Row(feature, "analyzer", size, analyzer, peer, loop, note=f"TFT's floor is {floor:.2f} s")
    yield Row(feature, "local", size, in_memory, peer, loop)
