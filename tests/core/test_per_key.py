import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine

from tests.oracles import assert_same, blobs, falling
from tft_ext import local
from tft_ext.core.batch import Batch
from tft_ext.core.per_key import ForEachKey
from tft_ext.core.statistics import aggregator_for

KEYS = {
    "text": np.array(["b", "", "é"]),
    "bytes": np.array([b"b", b"a\0", b"\xff"], object),
    "integers": np.array([2**62 + 1, -5, 2**62]),
}


@pytest.mark.parametrize("kind", KEYS)
def test_each_key_gets_the_model_of_its_rows(kind):
    x, _ = blobs(240, 3, 2)
    key, weights = KEYS[kind][np.arange(240) // 80], np.random.default_rng(0).random(240)
    variances = np.random.default_rng(1).random(x.shape)
    for function, data in [
        ("pca_model", [x]),
        ("gaussian_mixture", [x]),
        ("reduce_mixture", [x, variances]),
    ]:
        result = getattr(local, function + "_per_key")(*data, key, 2, weights=weights)
        assert len(result.keys) == 3
        for number, one in enumerate(KEYS[kind]):
            own = slice(80 * number, 80 * number + 80)
            alone = getattr(local, function)(*(part[own] for part in data), 2, weights=weights[own])
            assert_same(result[one], alone, 1e-6)
        assert_same(result.fallback, getattr(local, function)(*data, 2, weights=weights), 1e-6)


def test_mahalanobis_distances_by_class_on_a_real_table():
    x, y = load_wine(return_X_y=True)
    distances = local.mahalanobis_distance(x, local.pca_model_per_key(x, y), key=y)
    for label in range(3):
        z = x[y == label] - x[y == label].mean(axis=0)
        expected = np.sqrt(np.sum(z * np.linalg.solve(z.T @ z / len(z), z.T).T, axis=1))
        assert_allclose(distances[y == label], expected, rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_unseen_key_gets_the_model_of_all_rows(form):
    x = falling(30, 4)
    result = local.pca_model_per_key(form(x), ["a", "c"] * 15, 2)
    scores = local.apply_pca(form(x[:4]), result, key=["", "b", "z", "c"], whiten=True)
    assert_allclose(scores[:3], local.apply_pca(x[:3], local.pca_model(x, 2), whiten=True))
    assert_allclose(scores[3:], local.apply_pca(x[3:4], local.pca_model(x[1::2], 2), whiten=True))


def test_a_key_with_one_row_gives_finite_values():
    x, key = falling(20, 3), [0] + [1] * 19
    model = local.pca_model_per_key(x, key, 2, standardize=True)
    mixture = local.gaussian_mixture_per_key(x, key, 3)
    assert np.isfinite(local.mahalanobis_distance(x, model, key=[0] * 20)).all()
    assert np.isfinite(local.mixture_log_prob(x, mixture, key=[0] * 20)).all()


def test_keys_count_their_own_rows_and_padding_makes_no_key():
    x = [[1.0], [np.nan], [3], [np.nan], [9]]
    key, weights = list("aaabc"), [1, 1, 1, 1, 0]
    result = local.pca_model_per_key(x, key, weights=weights, nan_policy="omit")
    assert result.keys.tolist() == ["a"]
    assert (result["a"].count, result["a"].num_omitted, result.num_omitted) == (2, 1, 2)


def test_a_column_that_one_key_never_has_takes_the_overall_mean():
    x = [[0, np.nan], [2, np.nan], [1, 4], [5, 8]]
    assert_array_equal(
        local.pca_model_per_key(x, list("aabb"), nan_policy="mean")["a"].mean, [1, 6]
    )


def test_each_key_aligns_to_its_own_earlier_model():
    x, key = falling(600, 5), np.arange(600) % 2
    earlier = local.pca_model_per_key(x[::-1] * [1, -1, 1, 1, 1], key, 2)
    result = local.pca_model_per_key(x, key, 2, align_to=earlier)
    for one in (0, 1):
        assert_same(result[one], local.pca_model(x[one::2], 2, align_to=earlier[one]))


def test_no_rows_give_no_keys():
    result = local.pca_model_per_key(np.empty((0, 2)), np.array([], object), 1)
    assert_array_equal(local.apply_pca([[3, 4]], result, key=["a"]), [[3]])


def test_too_many_keys_are_refused_as_they_come():
    aggregator = ForEachKey(inner=aggregator_for("pca_model"), max_keys=5)
    with pytest.raises(ValueError, match="more than 5 keys"):
        aggregator.flush(
            aggregator.add(aggregator.empty(), Batch(falling(6, 2), keys=np.arange(6)))
        )
