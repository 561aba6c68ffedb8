"""Input files for the benchmarks that read from disk."""

import pathlib

import numpy as np
import pyarrow as pa
from pyarrow import parquet

WIDTH = 768
ROWS_PER_FILE = 81_920  # 252 MB of float32.


def lists(values):
    """An Arrow list for each row of a matrix, as embeddings are stored."""
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values[0].size
    return pa.ListArray.from_arrays(offsets, values.ravel())


def write_embeddings(folder, files):
    """Parquet files of ids and embeddings, with Arrow's default settings and 50 MB row groups.

    The columns' spreads fall as 1 / sqrt(i), in a random order and about a mean that is not 0.
    """
    random = np.random.default_rng(11)
    spreads = random.permutation(np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5)
    mean = random.standard_normal(WIDTH, np.float32)
    paths = [str(pathlib.Path(folder, f"part-{i}.parquet")) for i in range(files)]
    for i, path in enumerate(paths):
        x = random.standard_normal((ROWS_PER_FILE, WIDTH), np.float32) * spreads + mean
        ids = pa.array(np.arange(len(x)) + i * len(x)).cast(pa.string())
        parquet.write_table(pa.table({"id": ids, "embedding": lists(x)}), path, 16_384)
    return paths
