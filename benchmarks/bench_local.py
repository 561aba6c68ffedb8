"""In memory, against scikit-learn on float64, which it needs to be right at an offset."""

import functools
import subprocess
import sys

import numpy as np
from sklearn import decomposition, impute, mixture, preprocessing

from benchmarks import harness, spectra
from benchmarks.harness import Row
from tft_ext import local


def line(feature, size, ours, peer_name, peer, target=None, calls=1):
    mine, theirs = harness.race(ours, peer, rounds=5, calls=calls)
    return Row(feature, "local", size, mine, peer_name, theirs, target)


def bench_fitting():
    for n, d, k, target in [
        (100_000, 768, 16, 2),
        (1_000_000, 32, 8, None),
        (200, 20, 2, None),
        (500, 20_000, 16, None),
        (20_000, 1000, 990, None),
    ]:
        x = spectra.embeddings(n, d) + np.float32(1e3)
        yield line(
            f"PCA, k = {k}",
            f"{n:,} x {d:,}",
            functools.partial(local.pca_model, x, k),
            "scikit-learn",
            lambda x=x, k=k: decomposition.PCA(k).fit(x.astype(np.float64)),
            target,
            calls=50 if n < 1000 and d < 100 else 1,
        )


def bench_options():
    x, size = np.float64(spectra.embeddings(200_000, 256)), "200,000 x 256"
    random, pca = np.random.default_rng(0), decomposition.PCA(16)
    weights, counts = random.random(len(x)), np.int64(100 * x)
    gapped = np.where(random.random(x.shape) < 0.05, np.nan, x)
    key = random.integers(0, 1000, len(x))

    def by_key():
        groups = np.split(x[np.argsort(key), :16], np.cumsum(np.bincount(key))[:-1])
        return [decomposition.PCA(4).fit(group) for group in groups]

    for feature, ours, peer_name, peer in [
        ("PCA, float64", lambda: local.pca_model(x, 16), "scikit-learn", lambda: pca.fit(x)),
        (
            "PCA, int64",
            lambda: local.pca_model(counts, 16),
            "scikit-learn",
            lambda: pca.fit(counts),
        ),
        (
            "PCA, standardized",
            lambda: local.pca_model(x, 16, standardize=True),
            "scikit-learn",
            lambda: pca.fit(preprocessing.StandardScaler().fit_transform(x)),
        ),
        (
            'PCA, "mean"',
            lambda: local.pca_model(gapped, 16, nan_policy="mean"),
            "scikit-learn",
            lambda: pca.fit(impute.SimpleImputer().fit_transform(gapped)),
        ),
        (
            "Covariance, weights",
            lambda: local.covariance(x, weights=weights),
            "numpy.cov",
            lambda: np.cov(x.T, aweights=weights),
        ),
        (
            "PCA of 16 columns, 1,000 keys",
            lambda: local.pca_model_per_key(x[:, :16], key, 4),
            "scikit-learn, in a loop",
            by_key,
        ),
    ]:
        yield line(feature, size, ours, peer_name, peer)


def bench_scoring():
    x = np.float64(spectra.embeddings(100_000, 256))
    model, pca = local.pca_model(x, 32), decomposition.PCA(32).fit(x)
    for rows, calls in [(x, 1), (x[:1], 200)]:
        size, partial = f"{len(rows):,} x 256", functools.partial
        yield line(
            "apply_pca",
            size,
            partial(local.apply_pca, rows, model),
            "scikit-learn",
            partial(pca.transform, rows),
            calls=calls,
        )
        yield line(
            "mahalanobis_distance",
            size,
            partial(local.mahalanobis_distance, rows, model),
            "scikit-learn",
            partial(pca.score_samples, rows),
            calls=calls,
        )
    for d, k, kind in [(16, 16, "full"), (8, 200, "full"), (256, 16, "diag")]:
        rows = np.ascontiguousarray(x[:50_000, :d])
        fitted = local.gaussian_mixture(rows[:4000], k, covariance_type=kind)
        peer = mixture.GaussianMixture(k, covariance_type=kind).fit(rows[:4000])
        yield line(
            f"mixture_log_prob, K = {k}, {kind}",
            f"50,000 x {d}",
            functools.partial(local.mixture_log_prob, rows, fitted),
            "scikit-learn",
            functools.partial(peer.score_samples, rows),
        )


def bench_imports():
    def importing(module):
        command = [sys.executable, "-c", f"import {module}"]
        return lambda: subprocess.run(command, check=True, capture_output=True)

    for interface, ours, peer in [
        ("local", "tft_ext.local", "sklearn.decomposition"),
        ("plain Beam", "tft_ext.beam", "apache_beam"),
        ("analyzer", "tft_ext.analyzers", "tensorflow_transform.beam"),
    ]:
        times = harness.race(importing(ours), importing(peer))
        yield Row("Import", interface, "", times[0], peer, times[1])
