"""Synthetic rows whose variances fall by a power law, as those of real embeddings do."""

import numpy as np
from scipy import fft, sparse


def embeddings(n, d, power=1.0, seed=0):
    """Float32 rows with variances i ** -power along mixed axes, about a mean of their own size."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, d), np.float32)
    x *= random.permutation(np.arange(1, d + 1, dtype=np.float32) ** (-power / 2))
    x = fft.dct(x, norm="ortho", overwrite_x=True)
    x += random.standard_normal(d, np.float32) * x[:1000].std()
    return x


def word_counts(n, d, words=100, topics=60, seed=0):
    """CSR counts: a Zipf background, and in each row one topic that has Zipf words of its own."""
    random = np.random.default_rng(seed)
    ranks = np.minimum(np.exp(random.random((n, words)) * np.log(d + 1)), d).astype(np.int64) - 1
    topic = random.integers(0, topics, n)[:, None]
    shifted = (ranks + (topic + 1) * (d // (topics + 1))) % d
    columns = np.where(random.random((n, words)) < 0.4, shifted, ranks)
    rows = np.repeat(np.arange(n), words)
    counts = sparse.csr_array((np.ones(n * words, np.float32), (rows, columns.ravel())), (n, d))
    counts.indices, counts.indptr = counts.indices.astype(np.int32), counts.indptr.astype(np.int32)
    return counts
