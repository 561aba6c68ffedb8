"""Mappers as called from a loaded transform SavedModel, in process."""

import functools
import tempfile

import numpy as np
import tensorflow as tf
from sklearn.mixture import GaussianMixture

from benchmarks import harness, spectra
from benchmarks.harness import Row
from tests import support
from tft_ext import analyzers, mappers


def served(mapper, columns):
    """Analyzes the columns, and returns a function of a size that makes a call on that many."""
    with tempfile.TemporaryDirectory() as folder:
        support.analyze(lambda inputs: {"y": mapper(inputs)}, columns, folder)
        model = tf.saved_model.load(f"{folder}/transform_fn")

    def on(size):
        inputs = {name: tf.constant(column[:size]) for name, column in columns.items()}
        model.transform_fn(inputs)
        return lambda: model.transform_fn(inputs)

    return on


def lines(feature, width, ours, peer_name, peer, target=None):
    for size, calls in [(10_000, 10), (1, 300)]:
        times = harness.race(ours(size), peer(size), rounds=7, calls=calls)
        aim = target if size > 1 else None
        yield Row(feature, "SavedModel", f"{size:,} x {width}", times[0], peer_name, times[1], aim)


def bench_apply_pca():
    columns = {"x": spectra.embeddings(10_000, 768)}
    mean, axes = columns["x"][0], columns["x"][:128].T
    ours = served(lambda i: mappers.compute_and_apply_pca(i["x"], 128), columns)
    bare = served(lambda i: (i["x"] - mean) @ axes, columns)
    yield from lines("apply_pca, k = 128", 768, ours, "a bare (x - mean) @ W", bare, 1 / 1.15)


def bench_keys():
    columns = {"x": spectra.embeddings(10_000, 16), "key": (np.arange(10_000) % 1000).astype(str)}
    ours = served(lambda i: mappers.compute_and_apply_pca(i["x"], 4, key=i["key"]), columns)
    plain = served(lambda i: mappers.compute_and_apply_pca(i["x"], 4), columns)
    yield from lines("apply_pca, 1,000 keys", 16, ours, "one global PCA", plain)


def bench_mixture_log_prob():
    random = np.random.default_rng(0)
    noise, centers = spectra.embeddings(10_000, 16, 0.5), random.standard_normal((16, 16))
    for feature, apart, target in [("", 1, 4), (", 1e4 apart", 1e4, 2)]:
        x = noise + apart * centers[np.arange(10_000) % 16]
        ours = served(
            lambda i: mappers.mixture_log_prob(i["x"], analyzers.gaussian_mixture(i["x"], 16)),
            {"x": x},
        )
        peer = GaussianMixture(16, random_state=0).fit(x)
        yield from lines(
            f"mixture_log_prob, K = 16, float64{feature}",
            16,
            ours,
            "scikit-learn",
            lambda size, x=x, peer=peer: functools.partial(peer.score_samples, x[:size]),
            target,
        )
