"""Known answers, and the iteration from a guess."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.mixture_data import cloud, distance
from tests.mixture.tools import as_batch, naive_reduction, sharded
from tft_ext import Mixture, local
from tft_ext.core.batch import Batch
from tft_ext.core.mixture.reduce import ReduceMixture


@pytest.fixture(params=["in memory", "one row a shard, backwards, and empty shards"])
def reduce(request):
    def run(weights, means, covariances, k, **options):
        weights, means, covariances = (np.array(a, float) for a in (weights, means, covariances))
        if request.param == "in memory":
            return local.reduce_mixture(means, covariances, k, weights=weights, **options)
        batch = Batch(means, weights, covariances)[::-1]
        return sharded(ReduceMixture(num_components=k, **options), batch, len(batch) + 2)

    return run


def test_the_spread_of_the_means_counts(reduce):
    mixture = reduce([0.25, 0.5, 0.25], [[0, 0], [2, 4], [4, 8]], [np.eye(2)] * 3, 1)
    assert_allclose(mixture.means, [[2, 4]])
    assert_allclose(mixture.covariances, [[[3, 4], [4, 9]]])
    assert_array_equal(mixture.covariances, mixture.covariances.swapaxes(1, 2))


def test_point_masses_are_legal(reduce):
    mixture = reduce([1, 1], [[0, 0], [2, 2]], np.zeros((2, 2, 2)), 1)
    assert_allclose(mixture.means, [[1, 1]])
    assert_allclose(mixture.covariances, np.ones((1, 2, 2)), atol=1e-6)
    assert np.isfinite(local.mixture_log_prob([[0, 0], [5, -5]], mixture)).all()
    assert 0 <= mixture.distance < np.inf


def test_zero_weights_leave_finite_padding(reduce):
    mixture = reduce([0, 0, 1], [[0], [0.1], [10]], np.ones((3, 1)), 2)
    assert (mixture.num_active, mixture.count, mixture.weights.tolist()) == (1, 1, [1, 0])
    assert (mixture.means[0, 0], mixture.covariances[0, 0, 0]) == (10, 1)
    assert np.isfinite(mixture.means).all()
    assert (mixture.covariances > 0).all()


def test_components_come_by_falling_weight(reduce):
    mixture = reduce([0.3, 0.35, 0.35], [[0], [9], [11]], np.ones((3, 1)), 2)
    assert_allclose(mixture.weights, [0.7, 0.3])
    assert_allclose(mixture.means.ravel(), [10, 0], atol=1e-12)
    assert_allclose(mixture.covariances.ravel(), [2, 1])


@pytest.mark.parametrize("k", [3, 5, 12])
def test_duplicates_come_back_once(reduce, k):
    weights, means, covariances, _ = cloud(3, 2, 3, 4, np.random.default_rng(0))
    mixture = reduce(*(np.repeat(a, 4, 0) for a in (weights, means, covariances)), k).active()
    order = np.argsort(-weights)
    assert_allclose(mixture.means, means[order])
    assert_allclose(mixture.covariances, covariances[order])
    assert mixture.distance == pytest.approx(0, abs=1e-12)


def test_a_dead_guess_keeps_its_slot(reduce):
    guess = [[1e10, 1e10], [0, 0]], [np.eye(2)] * 2
    mixture = reduce([1, 1], [[5, 0.1], [5, -0.1]], np.ones((2, 2)), 2, initial_guess=guess)
    assert (mixture.num_active, mixture.weights.tolist()) == (1, [0, 1])
    assert_allclose(mixture.means, [[1e10, 1e10], [5, 0]], atol=1e-12)


def test_an_intensity_is_normalized(reduce):
    mixture = reduce([0.9, 0.9, 0.2], [[0], [1], [9]], np.ones((3, 1)), 2)
    assert_allclose(mixture.weights, [0.9, 0.1])
    assert (mixture.total_weight, mixture.count) == (pytest.approx(2), 3)


def test_a_negative_weight_is_refused(reduce):
    with pytest.raises(ValueError, match="weights must not be negative"):
        reduce([1, -1], [[0], [1]], np.ones((2, 1)), 1)


@pytest.mark.parametrize("slots", [[-1, 1], [1, -1]])
def test_the_lowest_index_wins_a_tie(reduce, slots):
    guess = np.array(slots)[:, None] * 0.7, np.ones((2, 1))
    mixture = reduce(
        [1, 2, 2], [[0], [0.3], [-0.9]], np.ones((3, 1)), 2, initial_guess=guess, max_steps=1
    )
    assert_allclose(mixture.weights, [0.6, 0.4])


@pytest.mark.parametrize(("kill", "expected"), [(True, [1, 0]), (False, [0.5, 0.5])])
def test_an_unused_slot_can_win_inputs_only_without_kill(reduce, kill, expected):
    guess = Mixture.from_parameters([1, 0], [[0], [10]], [[1], [1]])
    mixture = reduce([1, 1], [[0], [10]], np.ones((2, 1)), 2, initial_guess=guess, kill=kill)
    assert_allclose(mixture.weights, expected)


def test_the_result_of_no_input_is_no_guess(reduce):
    empty = local.reduce_mixture(np.empty((0, 1)), np.empty((0, 1)), 2)
    assert empty.num_active == 0
    assert_allclose(
        reduce([1, 3], [[0], [9]], np.ones((2, 1)), 2, initial_guess=empty).weights, [0.75, 0.25]
    )


@pytest.mark.parametrize("options", [{}, {"kill": False}, {"max_steps": 2}, {"eps": 0.05}])
@pytest.mark.parametrize("width", [1, 3, 9])
def test_a_guess_runs_exactly_the_iteration(reduce, width, options):
    inputs = cloud(80, width, 4, 3, np.random.default_rng(width), 0.7)
    guess = inputs.means[:6] + np.c_[[0, 0, 0, 0, 2, 50]], inputs.covariances[:6]
    *expected, steps = naive_reduction(*inputs[:3], guess, **options)
    mixture = reduce(*inputs[:3], 6, initial_guess=guess, **options)
    for actual, wanted in zip(
        (mixture.weights, mixture.means, mixture.covariances), expected, strict=True
    ):
        assert_allclose(actual, wanted, atol=1e-10)
    assert mixture.steps == steps
    assert mixture.converged == ("max_steps" not in options)
    used = mixture.active()
    assert mixture.distance == pytest.approx(distance(inputs, used.means, used.covariances))


def test_groups_far_apart_lose_no_label_and_no_digit(reduce):
    weights, means, covariances, _ = cloud(80, 2, 2, 3, np.random.default_rng(2), 0.7)
    means += np.resize([1e8, -1e8], (80, 1))
    guess = means[:4], covariances[:4]
    expected = naive_reduction(weights, means, covariances, guess)
    mixture = reduce(weights, means, covariances, 4, initial_guess=guess)
    assert_allclose(mixture.weights, expected[0], atol=1e-12)
    assert_allclose(mixture.covariances, expected[2], atol=1e-9)


def test_in_memory_the_iteration_is_exact_at_any_size():
    inputs = cloud(100, 6, 4, 3, np.random.default_rng(3), 0.7)
    guess = inputs.means[:5], inputs.covariances[:5]
    many = inputs.take(np.arange(100).repeat(1500))
    mixture = ReduceMixture(num_components=5, initial_guess=guess).fit(as_batch(many))
    assert_allclose(mixture.covariances, naive_reduction(*inputs[:3], guess)[2], atol=1e-9)


def test_2000_inputs_of_32_columns_are_kept_as_they_are():
    inputs = cloud(2000, 32, 2, 3, np.random.default_rng(4), 1.0)
    aggregator = ReduceMixture(
        num_components=2, initial_guess=(inputs.means[:2], inputs.covariances[:2])
    )
    expected = aggregator.fit(as_batch(inputs)).covariances
    assert_allclose(sharded(aggregator, as_batch(inputs)).covariances, expected, atol=1e-10)


def test_max_distance_with_a_guess_joins_a_split_target_and_keeps_numbers(reduce):
    means, variances = [[50], [0], [0.2], [-30]], np.ones((4, 1))
    mixture = reduce(
        [2, 1, 3, 4], means, variances, 4, initial_guess=(means, variances), max_distance=0.1
    )
    assert_allclose(mixture.weights, [0.2, 0, 0.4, 0.4])
    assert_allclose(mixture.active().means.ravel(), [50, 0.15, -30])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_components": 0}, "num_components must be an integer"),
        ({"num_components": 1025}, "the limit is 1024"),
        ({"eps": -1}, "eps must be"),
        ({"kill": "yes"}, "kill must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"max_distance": np.nan}, "max_distance must be"),
        ({"seed": -1}, "seed must be"),
        ({"initial_guess": np.zeros((2, 1))}, "must be a Mixture or a pair"),
        ({"initial_guess": ([[0]], [[1]])}, "has 1 components, but num_components is 2"),
        ({"initial_guess": (np.zeros((2, 3)), np.ones((2, 3)))}, "has 3 columns"),
        ({"initial_guess": ([[0], [1]], [[1], [-1]])}, "initial_guess: .* negative"),
        ({"initial_guess": ([[0], [np.inf]], [[1], [1]])}, "initial_guess: means must be finite"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        local.reduce_mixture([[0.0]], [[1.0]], **({"num_components": 2} | options))
