"""Quality of the mixtures. Every figure is a loss in nats, so lower is better, as with times.

A reduction's loss is the mean KL divergence of the original components to the result, by the plain
formula. A fit's is the negative log-likelihood of a held-out tenth of the rows. Analyzers run on
two workers.
"""

import tempfile

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitMixture

from benchmarks import mixture_peers as peers
from benchmarks.harness import Row
from benchmarks.mixture_data import cloud, clustered_rows, distance, flight_tables, true_clusters
from tests import support
from tft_ext import analyzers, local


def analyzed(columns, statistic):
    """The result of the analyzer that `statistic(inputs, name=...)` calls."""

    def preprocessing_fn(inputs):
        statistic(inputs, name="mixture")
        return {"x": inputs["x"][:, 0]}

    with tempfile.TemporaryDirectory() as folder:
        transform = support.analyze(preprocessing_fn, columns, folder, workers=2, batch_size=5000)
        return transform.load("mixture").active()


def bench_reduction_in_one_pass():
    """One more cluster, 300 deviations away, has 0.02% of the components."""
    rng = np.random.default_rng(201)
    for n, d, k, gap, order in [
        (100_000, 2, 50, 12, "sorted"),
        (100_000, 16, 5, 12, "shuffled"),
        (100_000, 3, 30, 3, "shuffled"),
        (100_000, 12, 20, 3, "sorted"),
        (10_000, 64, 6, 8, "shuffled"),
    ]:
        inputs = cloud(n, d, k - 1, gap, rng, 0.2)
        far = slice(None, None, 5000)
        inputs.means[far], inputs.labels[far] = 300 + rng.normal(size=(n // 5000, d)), k
        inputs = inputs.take(np.argsort(inputs.labels)) if order == "sorted" else inputs
        weights, means, covariances, _ = inputs
        mixture = analyzed(
            {"w": weights.astype("f4"), "x": means.astype("f4"), "s": covariances.astype("f4")},
            lambda x, name, k=k: analyzers.reduce_mixture(
                x["x"], x["s"], k, weights=x["w"], name=name
            ),
        )
        guess = true_clusters(inputs)
        best = local.reduce_mixture(means, covariances, k, weights=weights, initial_guess=guess)
        ours = distance(inputs, mixture.means, mixture.covariances)
        kept = "kept" if np.abs(mixture.means - 300).max(1).min() < 2 else "LOST"
        yield Row(
            "reduce_mixture, distance",
            "analyzer",
            f"{n:,} x {d}, K = {k}, gap {gap}, {order}",
            ours,
            "from the true clusters",
            best.distance,
            None if d > 16 else 1 / (1.005 if gap > 10 else 1.03),
            "nats",
            f"{ours / best.distance:.4f} times; far cluster {kept}",
        )


def bench_reduction_beside_peers():
    rng = np.random.default_rng(202)
    for n, d, k, gap in [(200, 4, 12, 4), (500, 2, 5, 3), (1000, 8, 8, 6)]:
        weights, means, covariances, _ = inputs = cloud(n, d, k, gap, rng, 0.7)
        ours = local.reduce_mixture(means, covariances, k, weights=weights)
        starts = [peers.pypmc(inputs, peers.random_guess(inputs, k, rng)) for _ in range(10)]
        mine, size = distance(inputs, ours.means, ours.covariances), f"{n:,} x {d}, K = {k}"
        for peer, runs in [
            ("pypmc, best of 10", starts),
            ("Stone Soup", [peers.stone_soup(inputs, k)]),
        ]:
            theirs = min(distance(inputs, *run()[:2]) for run in runs)
            yield Row(
                "reduce_mixture, distance", "local", size, mine, peer, theirs, 1 - 1e-9, "nats"
            )


def bench_held_out_likelihood():
    """The target is to be within 0.02 nats a row, up to 16 columns."""
    rng = np.random.default_rng(203)
    cases = [(name, x, 10, "full") for name, x in flight_tables(rng).items()]
    for n, d, k, gap, kind in [
        (300_000, 5, 10, 2.5, "full"),
        (300_000, 16, 20, 3, "full"),
        (60_000, 64, 8, 6, "full"),
        (40_000, 256, 10, 6, "diag"),
    ]:
        cases.append((f"gap {gap}", clustered_rows(n, d, k, gap, rng)[0], k, kind))
    for name, x, k, kind in cases:
        held, x = x[::10], np.delete(x, np.s_[::10], 0).astype("f4")
        peer = ScikitMixture(k, covariance_type=kind, random_state=0).fit(x.astype("f8"))
        mixture = analyzed(
            {"x": x},
            lambda inputs, name, k=k, kind=kind: analyzers.gaussian_mixture(
                inputs["x"], k, covariance_type=kind, name=name
            ),
        )
        ours, theirs = -local.mixture_log_prob(held, mixture).mean(), -peer.score(held)
        yield Row(
            f"gaussian_mixture, {kind}, loss",
            "analyzer",
            f"{len(x):,} x {x.shape[1]}, K = {k}, {name}",
            ours,
            "scikit-learn",
            theirs,
            theirs / (theirs + 0.02) if x.shape[1] <= 16 else None,
            "nats",
            f"{theirs - ours:+.3f} nats a row",
        )
