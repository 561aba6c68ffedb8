import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.mixture_data import cloud
from tests.mixture.tools import kl, moments
from tft_ext import Mixture, local

EYE = np.eye(2)


def test_kl_has_its_known_values():
    assert local.kl_divergence([1, 3], EYE, [0, 0], EYE) == pytest.approx(5, abs=1e-14)
    tilted = local.kl_divergence([1, 3], EYE, [0, 0], [[1, 0.2], [0.2, 1]])
    assert tilted == pytest.approx(4.604589002739872, abs=1e-14)


def test_kl_broadcasts_and_takes_diagonal_covariances():
    _, means, covariances, _ = cloud(4, 3, 2, 3, np.random.default_rng(0))
    variances = covariances.diagonal(0, 1, 2)
    table = local.kl_divergence(means[:, None], covariances[:, None], means, variances)
    expected = [
        [kl(means[i], covariances[i], means[j], np.diag(variances[j])) for j in range(4)]
        for i in range(4)
    ]
    assert_allclose(table, expected, atol=1e-12)


def test_kl_of_point_masses_is_finite_and_free_of_units():
    zeros = np.zeros((2, 2))
    assert local.kl_divergence([1, 2], zeros, [1, 2], zeros) == pytest.approx(0, abs=1e-12)
    units = np.array([1e-7, 1e6])
    plain = local.kl_divergence([1, 2], zeros, [0, 0], EYE)
    assert 0 < plain < np.inf
    assert local.kl_divergence([1, 2] * units, zeros, [0, 0], units**2) == pytest.approx(plain)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0], EYE, [0, 0, 0], np.eye(3)), "mean1 has 2 columns, but mean2 has 3"),
        (([0, 0], np.eye(3), [0, 0], EYE), "covariance1 must have shape"),
        (([0, np.nan], EYE, [0, 0], EYE), "mean1 must be finite"),
        (([0, 1e200], EYE, [0, 0], EYE), "would overflow"),
        (([0, 0], EYE, [0, 0], [[1, 2], [2, 1]]), "covariance2 .* negative eigenvalue"),
        ((np.zeros((3, 2)), np.ones((3, 2)), np.zeros((4, 2)), np.ones((4, 2))), "not broadcast"),
    ],
)
def test_kl_names_a_bad_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        local.kl_divergence(*arguments)


@pytest.mark.parametrize("units", [[1.0, 1.0], [1e-7, 1e6]])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.5], [0.4, 1]], "symmetric"),
        ([[1, 1.001], [1.001, 1]], "negative eigenvalue"),
        ([[1, 0], [0, -1e-3]], "negative variance"),
        ([[0, 1e-3], [1e-3, 1]], "negative eigenvalue"),
    ],
)
def test_what_is_no_covariance_is_refused_in_any_units(matrix, message, units):
    covariances = np.array([EYE, matrix]) * np.outer(units, units)
    with pytest.raises(ValueError, match=message):
        local.reduce_mixture(np.zeros((2, 2)), covariances, 1)


def test_a_fault_is_repaired_only_within_the_rounding_of_its_type():
    axis = np.random.default_rng(1).normal(size=4).astype(np.float32)
    covariance = np.outer(axis, axis)
    correlation = covariance / np.outer(*[np.sqrt(covariance.diagonal(), dtype=float)] * 2)
    assert -1e-6 < np.linalg.eigvalsh(correlation)[0] < -1e-8
    mixture = local.reduce_mixture(np.zeros((1, 4), np.float32), covariance[None], 1)
    assert_allclose(mixture.covariances[0], covariance, rtol=1e-5)
    assert np.linalg.eigvalsh(mixture.covariances[0].astype(np.float32).astype(float))[0] > 0
    with pytest.raises(ValueError, match="negative eigenvalue"):
        local.reduce_mixture(np.zeros((1, 4)), covariance[None].astype(float), 1)


def test_an_ill_conditioned_covariance_is_not_floored():
    covariance = np.array([[1, 1 - 1e-8], [1 - 1e-8, 1]])
    assert_array_equal(local.reduce_mixture([[0, 0]], [covariance], 1).covariances[0], covariance)


def test_draws_have_the_mixtures_moments_and_avoid_unused_slots():
    weights, means = np.array([0.7, 0, 0.3]), np.array([[0.0, 0], [1e6, 1e6], [5, -5]])
    covariances = np.array([[[2, 1.2], [1.2, 1]], EYE, [[1, -0.5], [-0.5, 3]]])
    mixture = Mixture.from_parameters(weights, means, covariances)
    draws = local.sample(mixture, 200_000, 3)
    mean, covariance = moments(weights, means, covariances)
    assert_allclose(draws.mean(0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), covariance, atol=0.06)
    assert_allclose(draws[:2000].mean(0), mean, atol=0.25)
    assert_array_equal(local.sample(mixture, 9, 3), local.sample(mixture, 9, 3))
    assert not np.array_equal(local.sample(mixture, 9, 3), local.sample(mixture, 9, 4))
    assert local.sample(mixture, 0).shape == (0, 2)


def test_an_empty_mixture_cannot_be_sampled():
    with pytest.raises(ValueError, match="no active component"):
        local.sample(local.gaussian_mixture(np.empty((0, 2)), 2), 5)
