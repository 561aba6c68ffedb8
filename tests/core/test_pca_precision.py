"""The exact solver against a float64 SVD, on the inputs that break float32 arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.oracles import assert_matches_svd, assert_same, falling
from tft_ext import local
from tft_ext.core.batch import Batch
from tft_ext.core.pca import centering, eigen, single
from tft_ext.core.statistics import aggregator_for

N, D = 9000, 200


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def start_and_end(gap, small):
    start = noise(1, N)
    return np.c_[noise(2, N, D - 2) * small, start, start + gap * noise(3, N)]


def twin_flags(differ):
    """Pairs of 0/1 columns that seldom differ: rounding adds up, and their difference is small."""
    random = np.random.default_rng(4)
    flags = random.random((N, 3)) < 0.1
    twins = flags ^ (random.random((N, 3)) < differ)
    return np.c_[flags, twins, (random.random((N, D - 6)) < 0.3) * 1e-3]


INPUTS = {
    "embeddings": lambda: falling(N, D),
    "steep": lambda: falling(N, D, 6),
    "offset 1e5": lambda: 20 * falling(N, D) + 1e5,
    "wild units": lambda: falling(N, D) * np.logspace(-7, 6, D),
    "a few loud columns": lambda: falling(N, D) * np.r_[300, 100, np.ones(D - 2)],
    "start and end, 1e-4 apart": lambda: start_and_end(1e-4, 1e-6),
    "start and end, among equals": lambda: start_and_end(1e-4, 5e-5),
    "start and end, 1e-2 apart": lambda: start_and_end(1e-2, 5e-3),
    "twin flags": lambda: twin_flags(3e-3),
    "closer twin flags": lambda: twin_flags(3e-4),
    "counts": lambda: np.random.default_rng(5).poisson(np.exp(3 * falling(N, D))),
    "rank 6 and faint noise": lambda: noise(6, N, 6) @ noise(7, 6, D) + 1e-3 * noise(8, N, D),
    "drifting mean": lambda: falling(N, D) + np.linspace(0, 1e4, N)[:, None],
    "one outlier first": lambda: np.r_[1e4 * noise(9, 1, D), falling(N - 1, D)],
    "heavy tails": lambda: np.random.default_rng(10).standard_t(1.5, (N, D)),
    "huge": lambda: falling(N, D) * 1e25,
    "tiny": lambda: falling(N, D) * 1e-25,
}


@pytest.mark.parametrize("name", INPUTS)
def test_float32_input_matches_the_svd(name):
    x = INPUTS[name]().astype(np.float32)
    for k in (2, 6, 24, None):
        assert_matches_svd(local.pca_model(x, k), x)


@pytest.mark.parametrize("name", ["embeddings", "offset 1e5", "a few loud columns"])
def test_weighted_float32_input_matches_the_svd(name):
    x, weights = INPUTS[name]().astype(np.float32), np.exp(2 * noise(11, N))
    assert_matches_svd(local.pca_model(x, 8, weights=weights), x, weights)


@pytest.mark.parametrize(("name", "loud"), [("embeddings", []), ("a few loud columns", [0, 1])])
def test_ordinary_input_takes_the_fast_products(name, loud):
    run = [Batch(INPUTS[name]().astype(np.float32))]
    sample = centering.sample_of(run)
    _, scatter, squares = centering.products_about(sample, run, np.float32)
    assert single.loud_columns(scatter, squares, sample, 16).tolist() == loud


def test_a_sample_that_misses_the_mean_does_no_harm():
    x, weights = falling(N, 40), np.full(N, 1e-60)
    x[1::1000] += 1e9  # Nearly all the weight is in rows that no sample takes.
    weights[1::1000] = 1
    assert_matches_svd(local.pca_model(x, 3, weights=weights), x[1::1000], rtol=1e-9)


def test_a_block_that_needs_float64_gets_it_among_others_that_do_not():
    x = np.float32(np.r_[1e-6 * falling(3 * N, D), start_and_end(1e-4, 1e-6), 1e-6 * falling(N, D)])
    aggregator = aggregator_for("pca_model", output_dim=2)
    total = aggregator.empty()
    for start in range(0, len(x), 1000):
        total = aggregator.add(total, Batch(x[start : start + 1000]))
    assert_matches_svd(aggregator.finish(total), x)


@pytest.mark.parametrize("name", ["offset 1e5", "wild units", "counts", "huge", "tiny"])
def test_a_float32_covariance_is_right_on_the_correlation_scale(name):
    x = INPUTS[name]().astype(np.float32)
    expected = np.cov(x.astype(float).T, bias=True)
    spread = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    actual = aggregator_for("covariance", single=True).fit(Batch(x))
    assert_allclose(actual / spread, expected / spread, atol=2e-5)
    assert (actual == actual.T).all()


@pytest.mark.parametrize(("n", "d", "k"), [(40, 3000, 10), (40, 300, 300), (1500, 1300, 12)])
def test_wide_input_matches_the_svd(n, d, k):
    x = np.float32(noise(12, n, d) / np.sqrt(np.arange(1, d + 1)) + 1e3)
    assert_matches_svd(local.pca_model(x, k), x)


@pytest.mark.parametrize("width", [100, 1300])
def test_repeated_eigenvalues_are_all_found(width):
    values = np.r_[[9.0] * 5, [4.0] * 5, np.ones(width - 10)]
    spectrum = eigen.of_matrix(np.diag(values), 12)
    assert_allclose(spectrum.values, values[:12])
    assert_allclose(spectrum.vectors.T @ spectrum.vectors, np.eye(12), atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_units_and_offsets_change_no_standardized_model(seed):
    x = np.round(falling(500, 8, seed=seed) * 2**16) / 2**16  # Exact at an offset of 1e9.
    units = 10 ** np.random.default_rng(seed).uniform(-7, 6, 8)
    expected = local.pca_model(x, 3, standardize=True)
    assert_matches_svd(expected, x, standardize=True, rtol=1e-9)
    for changed in (x * units, x + 1e9):
        model = local.pca_model(changed, 3, standardize=True)
        assert_allclose(model.components, expected.components, atol=1e-9)
        assert_allclose(local.apply_pca(changed, model), local.apply_pca(x, expected), atol=2e-6)


@pytest.mark.parametrize("n", [500, 9])
def test_mahalanobis_distances_do_not_depend_on_units(n):
    x = falling(n, 8)
    changed = x * np.logspace(-7, 9, 8)[[3, 7, 0, 5, 1, 6, 2, 4]]
    z = x - x.mean(axis=0)
    expected = np.sqrt(np.einsum("ni,ij,nj->n", z, np.linalg.inv(z.T @ z / n), z))
    model = local.pca_model(changed)
    assert_allclose(local.mahalanobis_distance(changed, model), expected, rtol=1e-6)


def test_a_light_outlier_does_not_cost_the_mean_its_digits():
    x, weights = np.r_[[[1e12, 1e12]], falling(50, 2)], np.r_[1e-40, np.ones(50)]
    aggregator = aggregator_for("covariance")
    first, rest = (
        aggregator.add(aggregator.empty(), Batch(x[s], weights[s]))
        for s in (slice(1), slice(1, None))
    )
    merged = aggregator.merge(aggregator.flush(first), aggregator.flush(rest))
    assert_same(aggregator.finish(merged), np.cov(x[1:].T, bias=True))
