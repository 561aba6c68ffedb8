"""Mappings of features and tokens, in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.oracles import assert_same, falling
from tft_ext import local

X = np.round(falling(60, 4) * 100)
FEATURES = {"width": X[:, 0].astype(int), "colour": X[:, 1:3], "age": np.float32(X[:, 3:])}
NAMES = ("width", "colour[0]", "colour[1]", "age")


def test_a_mapping_equals_its_matrix_and_keeps_the_names():
    model = local.pca_model(FEATURES, 2)
    assert model.feature_names == NAMES
    assert_allclose(model.components, local.pca_model(X, 2).components)
    assert local.gaussian_mixture(FEATURES, 2).feature_names == NAMES


def test_mappers_match_by_name_in_any_order():
    model, backwards = local.pca_model(FEATURES, 2), dict(reversed(FEATURES.items()))
    assert_allclose(local.apply_pca(backwards, model), local.apply_pca(X, model))


def test_a_data_frame_with_nullable_and_vector_columns():
    frame = pd.DataFrame({"n": pd.array([1, None, 3], "Int64"), "v": [[0, 1], [2, 5], [4, 3]]})
    model = local.pca_model(frame, nan_policy="mean")
    assert (model.feature_names, model.mean.tolist()) == (("n", "v[0]", "v[1]"), [2, 2, 3])


def test_earlier_models_are_matched_by_name():
    backwards = dict(reversed(FEATURES.items()))
    earlier = local.pca_model(FEATURES, 2)
    model = local.pca_model(backwards, 2, align_to=earlier)
    assert_allclose(local.apply_pca(FEATURES, model), local.apply_pca(FEATURES, earlier), atol=1e-9)
    mixture = local.gaussian_mixture(FEATURES, 2)
    warm = [local.gaussian_mixture(x, 2, initial_guess=mixture) for x in (backwards, FEATURES)]
    assert_allclose(*(local.mixture_responsibilities(FEATURES, m) for m in warm), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": None}, "lacks the model's feature 'age'"),
        ({"size": X[:, 0]}, "has the extra feature 'size'"),
        ({"colour": X[:, :3]}, "another width than the model for feature 'colour'"),
        ({"age": ["young"] * 60}, "feature 'age' must hold real numbers, but holds text"),
        ({"age": X[:5, 0]}, "feature 'age' has 5 rows"),
        ({"age": np.zeros((60, 2, 2))}, r"feature 'age' has shape \(60, 2, 2\)"),
    ],
)
def test_a_wrong_feature_is_named(change, message):
    x = {name: value for name, value in (FEATURES | change).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        local.apply_pca(x, local.pca_model(FEATURES, 2))


def test_bad_data_is_reported_by_name():
    with pytest.raises(ValueError, match=r"column 'colour\[1\]' of x holds NaN"):
        local.covariance(FEATURES | {"colour": X[:, 1:3] * [1, np.nan]})


def test_padded_and_ragged_tokens_equal_the_flat_rows():
    lengths = np.array([5, 0, 12, 1, 7])
    mask = np.arange(12) < lengths[:, None]
    padded = np.where(mask[..., None], X.reshape(5, 12, 4), np.nan)
    ragged, per_row = [row[:n] for row, n in zip(padded, lengths, strict=True)], np.arange(1, 6)
    expected = local.pca_model(padded[mask], 2, weights=np.repeat(per_row, lengths))
    for x, weights in [
        (padded, mask * per_row[:, None]),
        (ragged, per_row),
        (ragged, [np.full(n, w) for n, w in zip(lengths, per_row, strict=True)]),
    ]:
        assert_same(local.pca_model(x, 2, weights=weights, pool=True), expected)
    flat = local.apply_pca(padded[mask], expected)
    assert_allclose(local.apply_pca(padded, expected)[mask], flat)
    scores = local.apply_pca(ragged, expected)
    assert list(map(len, scores)) == lengths.tolist()
    assert_allclose(np.concatenate(scores), flat)


def test_a_rows_weight_and_key_go_to_each_of_its_tokens():
    key, weights = list("ababa"), np.arange(1, 6)
    pooled = local.pca_model_per_key(X.reshape(5, 12, 4), key, 2, weights=weights, pool=True)
    assert_same(
        pooled, local.pca_model_per_key(X, np.repeat(key, 12), 2, weights=weights.repeat(12))
    )
