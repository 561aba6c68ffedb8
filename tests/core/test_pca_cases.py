"""Small inputs with known answers, whole and at one row a shard."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.oracles import falling
from tft_ext import local
from tft_ext.core import inputs
from tft_ext.core.statistics import aggregator_for

HALF = np.sqrt(0.5)


@pytest.fixture(params=["whole", "one row a shard"])
def fit(request):
    def sharded(function, x, weights=None, **options):
        aggregator, batch = aggregator_for(function, **options), inputs.rows(x).batch(weights)
        total = aggregator.add(aggregator.empty(), batch[:0])
        for row in reversed(range(len(batch))):
            for part in (batch[row : row + 1], batch[:0]):
                shard = aggregator.encode(aggregator.add(aggregator.empty(), part))
                total = aggregator.merge(total, aggregator.decode(shard))
        return aggregator.finish(total)

    if request.param == "whole":
        return lambda function, x, **options: getattr(local, function)(x, **options)
    return sharded


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def test_perfectly_correlated_columns(fit):
    model = fit("pca_model", [[1, 1], [-1, -1]])
    close(model.components.T, [[HALF, HALF], [-HALF, HALF]])
    close(model.explained_variance, [2, 0])


def test_standardizing_changes_which_axis_leads(fit):
    x = [[a, a, b] for a in (-1, 1) for b in (-2, 2)]
    close(fit("pca_model", x).components[:, 0], [0, 0, 1])
    standardized = fit("pca_model", x, output_dim=2, standardize=True)
    close(standardized.components.T, [[HALF, HALF, 0], [0, 0, 1]])
    close(standardized.scale, [1, 1, 2])


def test_axes_along_the_columns(fit):
    model = fit("pca_model", [[0, 0, 1], [4, 0, 1], [2, -1, 1], [2, 1, 1]], output_dim=2)
    close(model.components, np.eye(3, 2))
    close(model.explained_variance, [2, 0.5])
    close(model.explained_variance_ratio, [0.8, 0.2])
    close(model.noise_variance, 0)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_no_rows_give_identity_axes(fit, solver):
    model = fit("pca_model", np.empty((0, 3)), output_dim=2, solver=solver)
    assert_array_equal(model.components, np.eye(3, 2))
    assert model.count == 0
    assert_array_equal(local.apply_pca([[1, 2, 3]], model, whiten=True), [[0, 0]])
    assert_array_equal(fit("covariance", np.empty((0, 3))), np.zeros((3, 3)))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32([[30000, 30002], [30002, 30000]]), [[1, -1], [-1, 1]]),
        ([[1e9], [1e9 + 1], [1e9 + 2]], [[2 / 3]]),
        (np.int64([[1700000000000], [1700000000002]]), [[1]]),
        ([[2e15, 0], [1e15, 0], [-2e15, 0], [-1e15, 0]], [[2.5e30, 0], [0, 0]]),
        (np.uint8([[0], [254]]), [[127**2]]),
        ([[True], [False]], [[0.25]]),
    ],
)
def test_offsets_and_types_do_not_change_the_covariance(fit, x, expected):
    close(fit("covariance", x), expected)


def test_timestamps_get_exact_scores(fit):
    x = np.int64([[1700000000000], [1700000000002]])
    close(local.apply_pca(x, fit("pca_model", x)), [[-1], [1]])


def test_counts_beyond_32_bits():
    aggregator, total = aggregator_for("pca_model"), None
    for value in (0.0, 2.0):
        batch = inputs.rows([[value]]).batch([4e9])
        shard = aggregator.flush(aggregator.add(aggregator.empty(), batch))
        shard.tally = dataclasses.replace(shard.tally, count=4_000_000_000)
        shard = aggregator.decode(aggregator.encode(shard))
        total = shard if total is None else aggregator.merge(total, shard)
    model = aggregator.finish(total)
    assert (model.count, model.mean[0], model.explained_variance[0]) == (8e9, 1, pytest.approx(1))


def test_weights(fit):
    model = fit("pca_model", [[0], [4]], weights=[3, 1])
    close([model.mean[0], model.explained_variance[0], model.total_weight], [1, 3, 4])


@pytest.mark.parametrize("padding", [0, np.nan, np.inf, 1e300])
def test_a_row_of_weight_zero_may_hold_anything(fit, padding):
    x, weights = [[1, 2], [padding, padding], [3, 6]], [1, 0, 1]
    close(fit("covariance", x, weights=weights), [[1, 2], [2, 4]])
    model = fit("pca_model", x, weights=weights)
    assert (model.mean.tolist(), model.count, model.num_omitted) == ([2, 4], 2, 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_is_named_or_omitted(fit, bad, dtype):
    x = np.array([[1, 2], [bad, 5], [3, 6]], dtype)
    with pytest.raises(ValueError, match=r'column 0 .*nan_policy="omit"'):
        fit("covariance", x)
    close(fit("covariance", x, nan_policy="omit"), [[1, 2], [2, 4]])
    model = fit("pca_model", x, nan_policy="omit")
    assert (model.count, model.num_omitted) == (2, 1)


@pytest.mark.parametrize("constant", [7, 0.1, 1e9 + 0.3])
def test_a_constant_column_is_not_divided_by(fit, constant):
    model = fit("pca_model", [[1, constant], [3, constant]] * 3, standardize=True)
    close(model.explained_variance, [1, 0])
    close(model.scale, [1, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whitening_gives_zero_beyond_the_rank(fit, dtype):
    model = fit("pca_model", np.array([[1, 3], [2, 6], [3, 9]], dtype), output_dim=2)
    scores = local.apply_pca([[1, 3], [2, 6], [3, 9], [5, -7]], model, whiten=True)
    assert_allclose(scores[:3, 0], [-1.224745, 0, 1.224745], atol=1e-6)
    assert_array_equal(scores[:, 1], 0)


def test_whitening_ignores_the_rounding_of_float32_input():
    a = np.random.default_rng(0).standard_normal(1000)
    x = np.float32(np.c_[a, 3 * a] + 1e4)
    assert_array_equal(local.apply_pca(x, local.pca_model(x), whiten=True)[:, 1], 0)


def test_scores_are_centred_and_invert(fit):
    x = [[10, 0], [12, 0], [14, 0]]
    model = fit("pca_model", x, output_dim=1)
    close(local.apply_pca(x, model), [[-2], [0], [2]])
    close(local.invert_pca([[2]], model), [[14, 0]])


def test_the_largest_entry_is_positive(fit):
    axis = fit("pca_model", [[1, -2], [-1, 2]], output_dim=1).components[:, 0]
    assert_allclose(axis, [-0.447214, 0.894427], atol=1e-6)


@pytest.mark.parametrize(("fraction", "k"), [(0.5, 1), (0.8, 1), (0.81, 2), (0.999, 2)])
def test_a_fraction_keeps_the_fewest_axes_that_reach_it(fraction, k):
    model = local.pca_model([[0, 0, 1], [4, 0, 1], [2, -1, 1], [2, 1, 1]], fraction)
    close(model.components, np.eye(3, k))
    close(model.noise_variance, 0.25 if k == 1 else 0)


def test_uncentred_axes_equal_a_truncated_svd():
    from sklearn.decomposition import TruncatedSVD

    x = falling(300, 60, 2) + 0.1
    expected = TruncatedSVD(4, algorithm="arpack").fit(x)
    for solver, rows in [("exact", x), ("randomized", x)]:
        model = local.pca_model(rows, 4, center=False, solver=solver)
        signs = np.sign(np.sum(model.components * expected.components_.T, axis=0))
        assert_allclose(local.apply_pca(x, model) * signs, expected.transform(x), atol=1e-4)
        assert_allclose(model.explained_variance, expected.singular_values_**2 / 300, rtol=1e-6)


@pytest.mark.parametrize("whiten", [False, True])
def test_alignment_keeps_scores_comparable_and_variances_true(whiten):
    old, new, probe = (falling(n, 48, 0.5, seed) for seed, n in enumerate([400_000] * 2 + [200]))
    models = [local.pca_model(old, 12)]
    for x in (new, old[::-1]):  # A chain: the third aligns to the second's rotated axes.
        models.append(local.pca_model(x, 12, align_to=models[-1]))
    first, *others = (local.apply_pca(probe, model, whiten=whiten) for model in models)
    for scores in others:
        cosines = (first * scores).sum(1) / np.sqrt((first**2).sum(1) * (scores**2).sum(1))
        assert cosines.mean() > 0.999
    plain, aligned = local.pca_model(new, 12), models[1]
    close(aligned.components, plain.components)
    close(aligned.explained_variance, plain.explained_variance)
    assert abs(aligned.rotation - np.eye(12)).max() > 0.01
    close(
        *(
            local.invert_pca(local.apply_pca(probe, m, whiten=whiten), m, whiten=whiten)
            for m in (aligned, plain)
        )
    )
