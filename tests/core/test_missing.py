"""nan_policy="mean" against filling first and fitting afterwards."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.oracles import assert_matches_svd, falling
from tft_ext import local
from tft_ext.core.batch import Batch
from tft_ext.core.statistics import aggregator_for


def with_gaps(x, share=0.05):
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.nan, x).astype(x.dtype)


def filled(x, weights=None):
    x = np.ma.masked_invalid(x.astype(np.float64))
    return np.where(x.mask, np.ma.average(x, axis=0, weights=weights), x.data)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_equals_filling_first(dtype, weighted, standardize):
    x = with_gaps((30 * falling(6000, 40) + 1e5).astype(dtype))
    weights = np.random.default_rng(2).random(len(x)) if weighted else None
    model = local.pca_model(x, 5, weights=weights, standardize=standardize, nan_policy="mean")
    assert_matches_svd(model, filled(x, weights), weights, standardize)
    assert (model.count, model.num_omitted) == (len(x), 0)
    assert_allclose(
        local.apply_pca(x, model), local.apply_pca(filled(x, weights), model), atol=1e-4
    )


def test_shards_with_other_means_and_whole_columns_missing():
    parts = [falling(3000, 40, seed=seed) + 100 * seed for seed in range(4)]
    parts[0][:, 3] = parts[2][:, :20] = np.nan
    parts[3] = with_gaps(parts[3], 0.5)
    x, aggregator = np.float32(parts), aggregator_for("pca_model", output_dim=4, nan_policy="mean")
    total = aggregator.empty()
    for part in x:
        shard = aggregator.encode(aggregator.add(aggregator.empty(), Batch(part)))
        total = aggregator.merge(total, aggregator.decode(shard))
    assert_matches_svd(aggregator.finish(total), filled(x.reshape(-1, 40)))


def test_complete_data_keeps_the_small_accumulator():
    batch, sizes = Batch(falling(200, 30)), []
    for policy in ("omit", "mean"):
        aggregator = aggregator_for("covariance", nan_policy=policy)
        sizes.append(len(aggregator.encode(aggregator.add(aggregator.empty(), batch))))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_solver_and_form_fills_alike(solver, form):
    x = with_gaps(falling(400, 50, 3) + 5)
    for center in (True, False):
        model = local.pca_model(form(x), 3, solver=solver, center=center, nan_policy="mean")
        expected = local.apply_pca(filled(x), local.pca_model(filled(x), 3, center=center))
        assert_allclose(local.apply_pca(form(x), model), expected, atol=2e-3)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_a_column_that_is_always_missing_is_named(solver):
    x = {"age": [1.0, 2, 3], "income": [np.nan] * 3}
    with pytest.raises(ValueError, match="column 'income' is missing in every row"):
        local.pca_model(x, 1, solver=solver, nan_policy="mean")


def test_infinity_is_not_a_missing_value():
    with pytest.raises(ValueError, match="column 1 of x holds inf"):
        local.covariance([[np.nan, 1], [2, np.inf]], nan_policy="mean")
