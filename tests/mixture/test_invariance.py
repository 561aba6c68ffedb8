"""What must not change a mixture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.mixture_data import cloud
from tests.mixture.tools import sharded
from tft_ext import local
from tft_ext.core.batch import Batch
from tft_ext.core.mixture.fit import GaussianMixture
from tft_ext.core.mixture.reduce import ReduceMixture

pytestmark = pytest.mark.parametrize("kind", ["reduce", "point masses", "full", "diag", "tied"])


def case(kind, size, seed, gap=4):
    rng = np.random.default_rng(seed)
    weights, means, covariances, _ = cloud(size, 3, 4, gap, rng, 0.5)
    if kind in ("reduce", "point masses"):
        batch = Batch(means, weights, covariances * (kind == "reduce"))
        return ReduceMixture(num_components=4), batch
    return GaussianMixture(num_components=4, covariance_type=kind), Batch(means, weights)


def assignments(aggregator, batch):
    mixture = sharded(aggregator, batch)
    if batch.covariances is None:
        return local.mixture_component(batch.x, mixture)
    return local.nearest_component(batch.x, batch.covariances, mixture)


@pytest.mark.parametrize("size", [9, 40, 700, 12_000])
@pytest.mark.parametrize("seed", range(2))
def test_units_and_offsets_change_no_assignment(kind, size, seed):
    # An offset rounds the data. Past the capacity that changes cells, and so borders that overlap.
    aggregator, batch = case(kind, size, seed, 4 if size <= 2000 else 14)
    units = np.array([1e-7, 1e6, 3.7])
    covariances = None if batch.covariances is None else batch.covariances * np.outer(units, units)
    expected = assignments(aggregator, batch)
    scaled = Batch(batch.x * units, batch.weights * 1e-30, covariances)
    assert_array_equal(assignments(aggregator, scaled), expected)
    moved = Batch(batch.x + 1e9, batch.weights, batch.covariances)
    assert_array_equal(assignments(aggregator, moved), expected)


@pytest.mark.parametrize("size", [9, 600])
def test_a_weight_of_two_is_a_repeated_row_in_any_order(kind, size):
    aggregator, batch = case(kind, size, 2)
    rng = np.random.default_rng(3)
    copies = rng.integers(1, 3, size)
    batch.weights = None
    repeated = sharded(aggregator, batch[rng.permutation(np.arange(size).repeat(copies))], 5)
    weighted = aggregator.fit(Batch(batch.x, copies.astype(float), batch.covariances))
    for name in ("weights", "means", "covariances", "distance", "log_likelihood"):
        assert_allclose(getattr(repeated, name), getattr(weighted, name), atol=1e-9)


@pytest.mark.parametrize("size", [3, 600, 12_000])
def test_a_fit_repeats_and_neither_changes_nor_shares_its_input(kind, size):
    aggregator, batch = case(kind, size, 4)
    arrays = [a for a in (batch.x, batch.weights, batch.covariances) if a is not None]
    for array in arrays:
        array.flags.writeable = False
    first, second = aggregator.fit(batch), aggregator.fit(batch)
    for name in ("weights", "means", "covariances"):
        assert_array_equal(getattr(first, name), getattr(second, name))
        assert not any(np.shares_memory(getattr(first, name), array) for array in arrays)


@pytest.mark.parametrize("size", [50, 12_000])
@pytest.mark.parametrize(("unit", "weight"), [(1e135, 1e135), (1e-135, 1e-290)])
def test_extreme_magnitudes_only_scale_the_result(kind, size, unit, weight):
    aggregator, batch = case(kind, size, 5)
    covariances = None if batch.covariances is None else batch.covariances * unit**2
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        extreme = sharded(aggregator, Batch(batch.x * unit, batch.weights * weight, covariances))
    assert_allclose(extreme.means / unit, sharded(aggregator, batch).means, atol=1e-6)
