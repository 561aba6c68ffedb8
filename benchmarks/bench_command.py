"""The `tft-ext` command as a process, from its start to its end, on files in the page cache.

A fit cannot be faster than importing TFT, so small files are set beside that import plus the 3 s
that the command may add (`apply` needs no TensorFlow, and is set beside the import alone). Large
files are set beside the scripts in `command_peers.py`; the note gives the import's share of ours.
Memory is the process's peak resident size, on a file and on eight such files.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.harness import Row, race
from benchmarks.input_files import ROWS_PER_FILE, WIDTH, lists, write_embeddings

# A child's peak counts that of the process which started it, so a small one stands between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
size = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(size / (1e6 if sys.platform == "darwin" else 1e6 / 1024))"""


def python(*words):
    """Runs Python, and returns its peak memory in MB."""
    words = [sys.executable, "-S", "-c", _PEAK, sys.executable, *map(str, words)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout)


def command(output, *words):
    return lambda: python("-m", "tft_ext.cli", *words, "--output", output, "--overwrite")


def script(job, source, folder):
    return lambda: python("-m", "benchmarks.command_peers", job, source, f"{folder}/peer")


def import_tft():
    python("-c", "import tensorflow_transform")


def write_clusters(folder, rows, width):
    """Rows around 16 centres as CSV, and as the means of Gaussians in Parquet."""
    random = np.random.default_rng(12)
    centres = 2 * random.standard_normal((16, width))
    x = centres[random.integers(16, size=rows)] + random.standard_normal((rows, width))
    csv.write_csv(pa.table({f"c{i}": c for i, c in enumerate(x.round(5).T)}), f"{folder}/rows.csv")
    roots = random.standard_normal((rows, 4, 4)) / 3
    table = pa.table({"mean": lists(x[:, :4]), "covariance": lists(roots @ roots.swapaxes(1, 2))})
    parquet.write_table(table, f"{folder}/gaussians.parquet")
    return f"{folder}/rows.csv", f"{folder}/gaussians.parquet"


def bench_small():
    with tempfile.TemporaryDirectory() as folder:
        rows, gaussians = write_clusters(folder, 300, 8)
        jobs = {
            "pca": ["pca", rows, "--components", 2],
            "mixture": ["mixture", rows, "--components", 3],
            "reduce": ["reduce", gaussians, "--components", 3],
            "apply": ["apply", f"{folder}/pca", rows],
        }
        runs = [command(f"{folder}/{name}", *words) for name, words in jobs.items()]
        floor, *times = race(import_tft, *runs, rounds=2)
    for name, seconds in zip(jobs, times, strict=True):
        peer = ("importing TFT", floor) if name == "apply" else ("importing TFT + 3 s", floor + 3)
        yield Row(name, "command", "300 rows", seconds, *peer, 1)


def bench_embeddings():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as data:
        paths = write_embeddings(data, 8)
        fit = ["pca", "--components", 16]
        least, most = command(f"{folder}/pca", *fit, paths[0]), command(f"{folder}/pca", *fit, data)
        peaks = [least()]
        apply = command(f"{folder}/apply", "apply", f"{folder}/pca", data)
        times = race(
            lambda: peaks.append(most()),
            script("incremental_pca", data, folder),
            apply,
            script("apply_pca", data, folder),
            rounds=1,
        )
    size = f"{8 * ROWS_PER_FILE:,} x {WIDTH} in 2 GB of Parquet, k = 16"
    yield Row("pca", "command", size, times[0], "IncrementalPCA script", times[1], 2)
    note = "the peer scores in float32, and gives no Mahalanobis distance and no report"
    yield Row("apply", "command", size, times[2], "scikit-learn script", times[3], 1, note=note)
    yield Row("pca, memory", "command", size, peaks[1], "ours on 1/8 of it", peaks[0], 0.9, "MB")


def bench_tables():
    with tempfile.TemporaryDirectory() as folder:
        rows, gaussians = write_clusters(folder, 1_000_000, 16)
        (floor,) = race(import_tft, rounds=1)
        note = f"{floor:.1f} s of ours is importing TFT; the peer holds all rows in memory"
        table = f"1,000,000 x 16 in {os.path.getsize(rows) / 1e6:.0f} MB of CSV"
        for name, source, k, size, job, peer in [
            ("pca", rows, 4, table, "pandas_pca", "pandas and PCA"),
            ("mixture", rows, 16, table, "pandas_mixture", "pandas and GaussianMixture"),
            ("reduce", gaussians, 16, "1,000,000 x 4 in Parquet", "local_reduce", "tft_ext.local"),
        ]:
            ours = command(f"{folder}/{name}", name, source, "--components", k)
            seconds, theirs = race(ours, script(job, source, folder), rounds=1)
            yield Row(name, "command", f"{size}, k = {k}", seconds, peer, theirs, note=note)
