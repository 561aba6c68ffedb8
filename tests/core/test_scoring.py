"""The NumPy mappers against SciPy and scikit-learn."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.decomposition import PCA

from tests.oracles import blobs, falling
from tft_ext import Mixture, local

X = falling(700, 6) * np.arange(1, 7) + 50


@pytest.mark.parametrize("standardize", [False, True])
def test_pca_mappers_match_scikit_learn(standardize):
    model = local.pca_model(X, 2, standardize=standardize)
    z = (X - X.mean(axis=0)) / (X.std(axis=0) if standardize else 1)
    peer, unbias = PCA(2).fit(z), len(X) / (len(X) - 1)
    residual = z - peer.inverse_transform(peer.transform(z))
    assert_allclose(local.apply_pca(X, model), peer.transform(z), atol=1e-9)
    assert_allclose(local.reconstruction_error(X, model, per_feature=True), residual**2, atol=1e-9)
    assert_allclose(local.reconstruction_error(X, model), np.sum(residual**2, axis=1))
    squared = np.einsum("ni,ij,nj->n", z, peer.get_precision() * unbias, z)
    assert_allclose(local.mahalanobis_distance(X, model), np.sqrt(squared))
    white = local.apply_pca(X, model, whiten=True)
    assert_allclose(np.cov(white.T, bias=True), np.eye(2), atol=1e-9)
    assert_allclose(local.invert_pca(white, model, whiten=True), X - residual * model.scale)


def some_mixture(diagonal):
    random = np.random.default_rng(0)
    factors = random.standard_normal((4, 3, 3))
    covariances = factors @ factors.swapaxes(1, 2) + 0.1 * np.eye(3)
    covariances *= np.eye(3) if diagonal else 1
    mixture = Mixture.from_parameters([2, 0, 1, 3], random.standard_normal((4, 3)), covariances)
    return dataclasses.replace(mixture, covariance_type="diag" if diagonal else "full")


@pytest.mark.parametrize("diagonal", [False, True])
def test_mixture_mappers_match_scipy(diagonal):
    mixture, x = some_mixture(diagonal), 30 * falling(500, 3) ** 3
    pairs = zip(mixture.means, mixture.covariances, strict=True)
    joint = np.transpose([stats.multivariate_normal(*pair).logpdf(x) for pair in pairs])
    joint += special.xlogy(1, mixture.weights)
    assert_allclose(local.mixture_log_prob(x, mixture), special.logsumexp(joint, axis=1))
    assert_allclose(
        local.mixture_responsibilities(x, mixture), special.softmax(joint, axis=1), atol=1e-9
    )
    assert_array_equal(local.mixture_component(x, mixture), joint.argmax(axis=1))


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("diagonal_input", [False, True])
def test_the_nearest_component_has_the_least_divergence(diagonal, diagonal_input):
    mixture, means = some_mixture(diagonal), 2 * falling(300, 3)
    factors = np.random.default_rng(1).standard_normal((300, 3, 3))
    covariances = factors @ factors.swapaxes(1, 2) * (np.eye(3) if diagonal_input else 1)
    costs = []
    for weight, mean, covariance in zip(
        mixture.weights, mixture.means, mixture.covariances, strict=True
    ):
        second = covariances + (means - mean)[:, :, None] * (means - mean)[:, None]
        trace = np.trace(np.linalg.solve(covariance, second), axis1=1, axis2=2)
        costs.append(trace + np.linalg.slogdet(covariance)[1] + (0 if weight else np.inf))
    given = np.einsum("nii->ni", covariances) if diagonal_input else covariances
    assert_array_equal(local.nearest_component(means, given, mixture), np.argmin(costs, axis=0))


def test_the_lowest_index_wins_a_tie():
    mixture = Mixture.from_parameters([0, 1, 1], [[0], [0], [0]], [[1], [1], [1]])
    assert local.mixture_component([[0.5]], mixture).tolist() == [1]
    assert local.nearest_component([[0.5]], [[1]], mixture).tolist() == [1]


def test_a_nan_spoils_only_its_own_row():
    x, _ = blobs(50, 3, 2)
    model, mixture = local.pca_model(x, 2), local.gaussian_mixture(x, 2)
    x[7, 1] = np.nan
    for scores in (local.mahalanobis_distance(x, model), local.mixture_log_prob(x, mixture)):
        assert np.flatnonzero(np.isnan(scores)).tolist() == [7]
    assert np.flatnonzero(local.mixture_component(x, mixture) == -1).tolist() == [7]


def test_a_mixture_of_nothing_chooses_nothing():
    mixture = local.gaussian_mixture(np.empty((0, 2)), 3)
    assert local.mixture_component([[1, 2]], mixture).tolist() == [-1]
    assert local.mixture_log_prob([[1, 2]], mixture).tolist() == [-np.inf]
    assert local.mixture_responsibilities([[1, 2]], mixture).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("offset", [0, 10, 1e12])
def test_many_rows_keep_their_digits_at_any_offset(offset, standardize):
    x = falling(4000, 100) + offset
    model = local.pca_model(x, 5, standardize=standardize)
    expected = (x - model.mean) / model.scale @ model.components
    assert_allclose(local.apply_pca(x, model), expected, rtol=0, atol=1e-11)
