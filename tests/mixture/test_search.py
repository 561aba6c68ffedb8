"""Reductions with no guess, and what the summary loses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.mixture_data import Cloud, cloud, distance, true_clusters
from tests import support
from tests.mixture.tools import CROUSE, as_batch, enumerated_optima, moments, sharded, summarized
from tft_ext import analyzers, local, mappers
from tft_ext.core.mixture import exhaustive
from tft_ext.core.mixture.reduce import ReduceMixture


def reduce(inputs, k, **options):
    weights, means, covariances = inputs[:3]
    return local.reduce_mixture(means, covariances, k, weights=weights, **options)


def ratio_to_true_clusters(inputs, mixture):
    guess, used = true_clusters(inputs), mixture.active()
    reference = reduce(inputs, len(guess[0]), initial_guess=guess).distance
    return distance(inputs, used.means, used.covariances) / reference


def test_the_crouse_mixture_is_reduced_optimally_for_every_k():
    optima = enumerated_optima(*CROUSE)
    assert (round(optima[5], 6), round(optima[6], 6)) == (0.146706, 0.042995)
    assert_allclose([reduce(CROUSE, k).distance for k in optima], list(optima.values()), atol=1e-12)


def test_small_inputs_are_reduced_optimally():
    rng = np.random.default_rng(0)
    for _ in range(100):
        size = rng.integers(4, 8)
        inputs, k = cloud(size, rng.integers(1, 4), 3, 2, rng, 0.5), int(rng.integers(2, size))
        assert reduce(inputs, k).distance == pytest.approx(enumerated_optima(*inputs[:3])[k])


def test_inputs_just_too_many_to_enumerate_still_reach_their_optima(monkeypatch):
    rng = np.random.default_rng(1)
    cases = [(cloud(13, 1 + i % 3, 3, 2, rng, 0.5), 2 + i % 5) for i in range(100)]
    found = np.array([reduce(*case).distance for case in cases])
    monkeypatch.setattr(exhaustive, "MAX_ATOMS", 13)
    optima = np.array([reduce(*case).distance for case in cases])
    assert (found > optima + 1e-9).sum() <= 1


@pytest.mark.parametrize(("size", "width", "k"), [(60, 2, 4), (300, 4, 12), (1500, 8, 6)])
def test_the_search_is_no_worse_than_ten_random_guesses(size, width, k):
    rng = np.random.default_rng(size)
    inputs = cloud(size, width, k, 3, rng, 0.5)
    guesses = [inputs.take(rng.choice(size, k, replace=False))[1:3] for _ in range(10)]
    best = min(reduce(inputs, k, initial_guess=guess).distance for guess in guesses)
    assert reduce(inputs, k).distance <= best + 1e-12


def test_inputs_that_differ_only_in_covariance_are_told_apart():
    rng = np.random.default_rng(2)
    labels = rng.integers(4, size=30_000)
    shapes = np.array([np.eye(2), 9 * np.eye(2), [[2, 1.9], [1.9, 2]], [[2, -1.9], [-1.9, 2]]])
    covariances = shapes[labels] * rng.lognormal(0, 0.1, (30_000, 1, 1))
    inputs = Cloud(np.ones(30_000), np.zeros((30_000, 2)), covariances, labels)
    mixture = sharded(ReduceMixture(num_components=4), as_batch(inputs))
    assert ratio_to_true_clusters(inputs, mixture) < 1.005


@pytest.mark.parametrize("k", [2, 5, 8])
def test_max_distance_gives_the_fewest_components_that_reach_it(k):
    reached = reduce(CROUSE, k).distance
    assert reduce(CROUSE, 10, max_distance=reached * 1.001).num_active == k
    assert reduce(CROUSE, 10, max_distance=reached * 0.999).num_active == k + 1
    assert reduce(CROUSE, k, max_distance=reached / 2).num_active == k


@pytest.mark.parametrize("size", [300, 30_000])
def test_max_distance_finds_the_number_of_targets(size):
    inputs = cloud(size, 4, 5, 30, np.random.default_rng(3), 2.0)
    limit = 1.05 * reduce(inputs, 5).distance
    one_pass = sharded(ReduceMixture(num_components=12, max_distance=limit), as_batch(inputs))
    for mixture in (reduce(inputs, 12, max_distance=limit), one_pass):
        assert (mixture.num_active, len(mixture.weights)) == (5, 12)
        assert mixture.distance <= limit


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(
    ("width", "k", "gap", "bound"), [(2, 30, 12, 1.005), (8, 10, 12, 1.005), (6, 12, 3, 1.03)]
)
def test_the_summary_loses_almost_nothing(width, k, gap, bound, order):
    inputs = cloud(50_000, width, k, gap, np.random.default_rng(width), 0.1)
    inputs = inputs.take(np.argsort(inputs.labels)) if order == "sorted" else inputs
    mixture = sharded(ReduceMixture(num_components=k), as_batch(inputs), 3)
    assert ratio_to_true_clusters(inputs, mixture) < bound
    actual = distance(inputs, mixture.means, mixture.covariances)
    assert actual - 1e-9 <= mixture.distance < 1.04 * actual
    totals = moments(mixture.weights, mixture.means, mixture.covariances)
    for kept, whole in zip(totals, moments(*inputs[:3]), strict=True):
        assert_allclose(kept, whole, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("away", [100, 1e9])
@pytest.mark.parametrize("rows", [slice(10), slice(-10, None), slice(0, None, 5000)])
def test_a_tiny_far_cluster_survives_wherever_it_comes(rows, away):
    inputs = cloud(50_000, 3, 6, 8, np.random.default_rng(5))
    inputs.means[rows] = away + np.random.default_rng(6).normal(size=(10, 3))
    inputs.labels[rows] = 6
    mixture = sharded(ReduceMixture(num_components=7), as_batch(inputs))
    assert mixture.weights[-1] == pytest.approx(inputs.weights[rows].sum() / inputs.weights.sum())
    assert ratio_to_true_clusters(inputs, mixture) < 1.005


def test_one_heavy_shard_among_a_hundred_light_ones():
    inputs = cloud(60_000, 3, 8, 10, np.random.default_rng(7))
    inputs = inputs.take(np.argsort(inputs.labels))
    inputs.weights[30_000:30_600] *= 300
    mixture = sharded(ReduceMixture(num_components=8), as_batch(inputs), 100)
    assert ratio_to_true_clusters(inputs, mixture) < 1.005


def test_ten_times_the_inputs_make_an_accumulator_no_larger():
    aggregator = ReduceMixture(num_components=5)
    batch = as_batch(cloud(100_000, 2, 5, 4, np.random.default_rng(8)))
    small, large = (aggregator.encode(summarized(aggregator, b)) for b in (batch[:10_000], batch))
    assert len(large) == len(small) < 60_000


def test_200_components():
    inputs = cloud(30_000, 3, 200, 12, np.random.default_rng(9))
    mixture = sharded(ReduceMixture(num_components=200), as_batch(inputs))
    assert ratio_to_true_clusters(inputs, mixture) < 1.005


def test_the_analyzer_on_two_workers_is_exact_when_small_and_close_when_large(tmp_path):
    inputs = cloud(100_000, 3, 8, 10, np.random.default_rng(10))
    inputs = inputs.take(np.argsort(inputs.labels))
    few = inputs.weights * (np.arange(100_000) % 50 == 0)
    guess = inputs.means[::20_000], inputs.covariances[::20_000]

    def preprocessing_fn(x):
        pair = x["means"], x["covariances"]
        analyzers.reduce_mixture(*pair, 5, weights=x["few"], initial_guess=guess, name="few")
        mixture = analyzers.reduce_mixture(*pair, 8, weights=x["weights"], name="all")
        return {"group": mappers.nearest_component(*pair, mixture)}

    columns = inputs._asdict() | {"few": few}
    transform = support.analyze(preprocessing_fn, columns, tmp_path, workers=2, batch_size=5000)
    assert ratio_to_true_clusters(inputs, transform.load("all")) < 1.005
    expected = reduce(inputs._replace(weights=few), 5, initial_guess=guess)
    assert_allclose(transform.load("few").covariances, expected.covariances, atol=1e-9)
