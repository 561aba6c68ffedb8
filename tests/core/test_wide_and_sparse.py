"""The randomized solver, and sparse rows with either solver."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

from tests.oracles import assert_matches_svd, assert_same, falling, svd_pca
from tft_ext import local


def counts(n=1500, d=400, offset=0.0):
    """Zipf words in 20 topics. With an offset, one column is full and far from 0."""
    random = np.random.default_rng(0)
    words = (random.zipf(1.5, (n, 12)) + 19 * random.integers(0, 20, (n, 1))) % d
    x = np.zeros((n, d), np.float32)
    np.add.at(x, (np.arange(n)[:, None], words), 1)
    x[:, 7] += offset
    return x


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["flat", "slow", "fast", "counts"])
def test_the_sketch_captures_99_percent_and_reports_true_variances(name, standardize, offset):
    if name == "counts":
        x = counts(offset=offset)
        x = x[:, x.std(axis=0) > 0]
    else:
        x = np.float32(
            50 * falling(1500, 400, {"flat": 0.25, "slow": 0.5, "fast": 2}[name]) + offset
        )
    weights = np.random.default_rng(1).random(len(x))
    given = sparse.csr_array(x) if name == "counts" else x
    model = local.pca_model(
        given, 10, weights=weights, standardize=standardize, solver="randomized"
    )
    variances = svd_pca(x, weights, standardize)[1]
    assert model.explained_variance.sum() > 0.99 * variances[:10].sum()
    scores = (x - model.mean) / model.scale @ model.components
    true = np.cov(scores.T, aweights=weights, bias=True)
    assert_allclose(true, np.diag(model.explained_variance), atol=1e-7 * true[0, 0])
    assert_allclose(model.explained_variance_ratio, true.diagonal() / variances.sum(), rtol=1e-6)
    assert_allclose(model.components.T @ model.components, np.eye(10), atol=1e-12)


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
@pytest.mark.parametrize("rank", [1, 3, 30])
def test_the_sketch_is_exact_at_low_rank(rank, unit):
    x = falling(200, rank, 8) @ falling(rank, 90) * unit
    assert_matches_svd(local.pca_model(x, 5, solver="randomized"), x)


def test_the_seed_fixes_the_sketch():
    x = falling(300, 100, 0.3)
    first, again, other = (local.pca_model(x, 3, solver="randomized", seed=s) for s in (1, 1, 2))
    assert_same(first, again, 0)
    assert not np.array_equal(first.components, other.components)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_sparse_rows_equal_dense_ones(form, offset):
    x, weights = counts(offset=offset), np.random.default_rng(2).integers(0, 3, 1500)
    model = local.pca_model(form(x), 6, weights=weights)
    assert_matches_svd(model, x, weights, rtol=1e-9)
    for mapper in (local.apply_pca, local.reconstruction_error, local.mahalanobis_distance):
        assert_allclose(mapper(form(x), model), mapper(x, model), atol=1e-8)


def test_repeated_entries_add_up_without_touching_the_input():
    x = sparse.csr_array(([1.0, 2, 5], [0, 0, 1], [0, 2, 3]), (2, 60))
    assert_allclose(local.covariance(x), np.cov(x.toarray().T, bias=True))
    assert x.nnz == 3


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_uncentred_sparse_axes_equal_a_truncated_svd(solver):
    x = sparse.csr_array(counts() * 0.97 ** np.arange(400))
    expected = TruncatedSVD(3, algorithm="arpack").fit_transform(x)
    scores = local.apply_pca(x, local.pca_model(x, 3, center=False, solver=solver))
    assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-3)


def test_sparse_rows_are_never_made_dense():
    random = np.random.default_rng(3)
    at = random.integers(0, [[20_000], [200_000]], (2, 100_000))
    x = sparse.coo_array((np.ones(100_000), at), (20_000, 200_000))
    tracemalloc.start()
    local.apply_pca(x, local.pca_model(x, 2, solver="randomized"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6  # Dense, the rows take 32 GB.


@pytest.mark.parametrize("x", [np.zeros((2, 200_000)), sparse.csr_array((2, 200_000))])
def test_the_exact_solver_refuses_a_great_width(x):
    with pytest.raises(ValueError, match='solver="randomized"'):
        local.pca_model(x, 2)
