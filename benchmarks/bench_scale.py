"""Plain Beam against its floor, and how PCA grows with ten times the rows, shards and keys."""

import time

import apache_beam as beam
import numpy as np

from benchmarks import harness, spectra
from benchmarks.harness import Row
from tft_ext import local
from tft_ext.beam import ComputeCovariance, ComputePCA, FitGaussianMixture, ReduceMixture
from tft_ext.core.batch import Batch
from tft_ext.core.statistics import aggregator_for


def bench_plain_beam():
    from benchmarks import tft_runs

    def run(elements, transform):
        with beam.Pipeline("FnApiRunner") as p:
            _ = tft_runs.source(p, elements) | transform

    def floor_and(in_memory, elements):
        run(elements, beam.combiners.Count.Globally())
        in_memory()

    x = spectra.embeddings(400_000, 256)
    narrow, keys = np.ascontiguousarray(x[:, :8]), np.arange(400_000) // 1000 % 100
    batches, small = np.split(x, 400), np.split(narrow, 400)
    for feature, size, elements, transform, in_memory in [
        ("PCA", "400k x 256", batches, lambda: ComputePCA(16), lambda: local.pca_model(x, 16)),
        (
            "PCA",
            "1,000 x 256",
            batches[:1],
            lambda: ComputePCA(16),
            lambda: local.pca_model(x[:1000], 16),
        ),
        (
            "PCA, single rows",
            "100k x 256",
            list(x[:100_000]),
            lambda: ComputePCA(16),
            lambda: local.pca_model(x[:100_000], 16),
        ),
        (
            "PCA, 100 keys",
            "400k x 256",
            list(zip(keys[::1000].tolist(), batches, strict=True)),
            lambda: ComputePCA(16).per_key(),
            lambda: local.pca_model_per_key(x, keys, 16),
        ),
        ("Covariance", "400k x 256", batches, ComputeCovariance, lambda: local.covariance(x)),
        (
            "Mixture fit, K = 10",
            "400k x 8",
            small,
            lambda: FitGaussianMixture(10),
            lambda: local.gaussian_mixture(narrow, 10),
        ),
        (
            "Mixture reduction, K = 10",
            "400k x 8",
            [(m, m * m + 1) for m in small],
            lambda: ReduceMixture(10),
            lambda: local.reduce_mixture(narrow, narrow**2 + 1, 10),
        ),
    ]:
        times = harness.race(
            lambda e=elements, t=transform: run(e, t()),
            lambda e=elements, m=in_memory: floor_and(m, e),
        )
        yield Row(feature, "plain Beam", size, times[0], "Beam's count, plus local", times[1])


def _rows(count):
    aggregator, batch = (
        aggregator_for("pca_model", output_dim=16),
        Batch(spectra.embeddings(1000, 256)),
    )
    total = aggregator.empty()
    for _ in range(count // 1000):
        total = aggregator.add(total, Batch(batch.x.copy()))
    aggregator.finish(total)


def _shards(count):
    aggregator, batch = (
        aggregator_for("pca_model", output_dim=16),
        Batch(spectra.embeddings(1000, 256)),
    )
    total = aggregator.empty()
    for _ in range(count):
        shard = aggregator.encode(aggregator.add(aggregator.empty(), batch))
        total = aggregator.merge(total, aggregator.decode(shard))
    aggregator.finish(total)


def _keys(count):
    local.pca_model_per_key(spectra.embeddings(20 * count, 16), np.arange(20 * count) % count, 4)


def _timed(function, count):
    start = time.perf_counter()
    function(count)
    return time.perf_counter() - start


def bench_ten_times():
    for unit, function, count in [
        ("rows", _rows, 1_000_000),
        ("shards", _shards, 300),
        ("keys", _keys, 10_000),
    ]:
        (short, low), (long, high) = (
            harness.in_new_process(_timed, function, n) for n in (count, 10 * count)
        )
        note = f"peak memory {low:.2f} GB, then {high:.2f} GB"
        yield Row(
            f"PCA, ten times the {unit}",
            "aggregator",
            f"{10 * count:,} {unit}",
            long,
            f"10 x {count:,} {unit}",
            10 * short,
            note=note,
        )
