"""Speed of the mixtures, beside pypmc, Stone Soup and scikit-learn.

Inputs are clusters of random shape and weight, `gap` deviations from their nearest neighbour, or
New York's flights of 2013. Peers run with their default settings, and the time to build their
input objects is not counted. An analyzer's time is a whole AnalyzeDataset run over Arrow batches
of float32 on one worker, tracing included.
"""

import time
import tracemalloc

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitMixture

from benchmarks import mixture_peers as peers
from benchmarks import tft_runs
from benchmarks.harness import Row, race
from benchmarks.mixture_data import cloud, clustered_rows, flight_tables
from tft_ext import analyzers, local
from tft_ext.core.batch import Batch
from tft_ext.core.mixture.fit import GaussianMixture
from tft_ext.core.mixture.reduce import ReduceMixture


def timed(function, *arguments, **options):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def reducing(inputs, k, **options):
    weights, means, covariances, _ = inputs
    return lambda: local.reduce_mixture(means, covariances, k, weights=weights, **options)


def bench_reduce_with_guess():
    """From one random guess. The note is the largest difference between the two results."""
    rng = np.random.default_rng(101)
    for n, d, k, target in [(1000, 2, 5, 100), (2000, 8, 10, 100), (1000, 32, 10, 20)]:
        inputs = cloud(n, d, k, 5, rng, 1.0)
        guess = peers.random_guess(inputs, k, rng)
        ours = reducing(inputs, k, initial_guess=guess)
        seconds, (*theirs, _) = timed(peers.pypmc(inputs, guess))
        mixture = ours().active()
        parts = mixture.means, mixture.covariances, mixture.weights
        gap = max(np.abs(a - b).max() for a, b in zip(parts, theirs, strict=True))
        size, note = f"{n:,} x {d}, K = {k}", f"results differ by {gap:.0e}"
        (mine,) = race(ours, calls=5)
        yield Row("reduce_mixture, guess", "local", size, mine, "pypmc", seconds, target, note=note)


def bench_reduce_without_guess():
    """A tracker's scan. Stone Soup is fastest when the components are as wide as the clusters."""
    rng = np.random.default_rng(102)
    for n, target in [(200, 2), (2000, 10)]:
        for gap, width in [(10, 1.0), (4, 0.6)]:
            inputs = cloud(n, 4, 12, gap, rng, width)
            runs = [peers.stone_soup(inputs, 12) for _ in range(3)]
            ours, theirs = race(reducing(inputs, 12), lambda runs=runs: runs.pop()())
            size = f"{n:,} x 4, K = 12, gap {gap}"
            yield Row("reduce_mixture", "local", size, ours, "Stone Soup", theirs, target)


def bench_reduce_analyzer():
    """pypmc's time is that of one run on 2,000 of the components, times 500."""
    rng = np.random.default_rng(103)
    inputs = cloud(1_000_000, 6, 20, 6, rng, 0.5)
    few = inputs.take(slice(2000))
    theirs = timed(peers.pypmc(few, peers.random_guess(few, 20, rng)))[0] * 500
    names = ("w", "x", "covariances")
    data = tft_runs.Dataset(dict(zip(names, map(np.float32, inputs[:3]), strict=True)))

    def reduce(x):
        return analyzers.reduce_mixture(x["x"], x["covariances"], 20, weights=x["w"]).means

    floor, ours = race(
        lambda: tft_runs.analyze(data, tft_runs.floor), lambda: tft_runs.analyze(data, reduce)
    )
    size, note = "1,000,000 x 6, K = 20", f"TFT's floor is {floor:.2f} s"
    yield Row("reduce_mixture", "analyzer", size, ours, "pypmc", theirs, 200, note=note)


def bench_gaussian_mixture():
    """scikit-learn is timed once. The note is how much likelier than its fit `local`'s is."""
    rng = np.random.default_rng(104)
    cases = [("flights", flight_tables(rng)["flights"], 10, "full")]
    for n, d, k, gap in [(300_000, 5, 10, 10), (300_000, 16, 20, 4), (1_000_000, 8, 12, 4)]:
        cases.append((f"gap {gap}", clustered_rows(n, d, k, gap, rng)[0], k, "full"))
    cases.append(("gap 8", clustered_rows(100_000, 64, 10, 8, rng)[0], 10, "full"))
    cases.append(("gap 8", clustered_rows(100_000, 256, 10, 8, rng)[0], 10, "diag"))
    for name, x, k, kind in cases:
        yield from _fit_rows(name, np.float32(x), k, kind)


def _fit_rows(name, x, k, kind):
    # scikit-learn gets float64, since it keeps float32 throughout and can then fail to factorize.
    peer = ScikitMixture(k, covariance_type=kind, random_state=0)
    theirs, _ = timed(peer.fit, x.astype(np.float64))
    data = tft_runs.Dataset({"x": x})
    fits = []

    def statistic(inputs):
        return analyzers.gaussian_mixture(inputs["x"], k, covariance_type=kind).means

    in_memory, analyzer, floor = race(
        lambda: fits.append(local.gaussian_mixture(x, k, covariance_type=kind)),
        lambda: tft_runs.analyze(data, statistic),
        lambda: tft_runs.analyze(data, tft_runs.floor),
        rounds=2,
    )
    feature = "gaussian_mixture" + ("" if kind == "full" else f", {kind}")
    size = f"{len(x):,} x {x.shape[1]}, K = {k}, {name}"
    for interface, ours, target, note in [
        ("local", in_memory, 5, f"{fits[0].log_likelihood - peer.score(x):+.3f} nats a row"),
        ("analyzer", analyzer, 2, f"TFT's floor is {floor:.2f} s"),
    ]:
        aim = target if x.shape[1] <= 16 and k <= 20 else None
        yield Row(feature, interface, size, ours, "scikit-learn", theirs, aim, note=note)


def bench_many_components():
    x = clustered_rows(100_000, 8, 200, 8, np.random.default_rng(106))[0]
    yield from _fit_rows("gap 8", np.float32(x), 200, "full")


def bench_ten_times_the_rows():
    """One accumulator is fed batches of 1,000 and finished. The peer is a tenth of the input."""
    rng = np.random.default_rng(105)
    weights, means, covariances, _ = cloud(200_000, 6, 20, 6, rng)
    rows = Batch(np.float32(clustered_rows(600_000, 8, 12, 4, rng)[0]))
    components = Batch(np.float32(means), weights, np.float32(covariances))
    for feature, aggregator, batch in [
        ("reduce_mixture", ReduceMixture(num_components=20), components),
        ("gaussian_mixture", GaussianMixture(num_components=12), rows),
    ]:
        figures = []
        for repeat in (10, 1):
            seconds, stored = timed(_stream, aggregator, batch, repeat)
            tracemalloc.start()
            _stream(aggregator, batch, repeat)
            figures.append((seconds, stored / 1e6, tracemalloc.get_traced_memory()[1] / 1e6))
            tracemalloc.stop()
        size = f"{10 * len(batch):,} x {batch.width}"
        goals = [("time", "s", 1 / 11), ("accumulator", "MB", 1), ("peak memory", "MB", None)]
        for (what, unit, target), large, small in zip(goals, *figures, strict=True):
            yield Row(
                f"{feature}, {what}", "aggregator", size, large, "a tenth", small, target, unit
            )


def _stream(aggregator, batch, repeat):
    """Returns the size of the accumulator's bytes."""
    accumulator = aggregator.empty()
    for start in [*range(0, len(batch), 1000)] * repeat:
        aggregator.add(accumulator, batch[start : start + 1000])
    aggregator.finish(accumulator)
    return len(aggregator.encode(accumulator))
