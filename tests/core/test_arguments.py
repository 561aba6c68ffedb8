"""Every public function names itself and the cause."""

import numpy as np
import pytest
from scipy import sparse

import tft_ext
from tests.oracles import falling
from tft_ext import Mixture, local

X = falling(20, 8)
V = np.ones_like(X)
MODEL, MIXTURE = local.pca_model(X, 2), Mixture.from_parameters([1], X[:1], V[:1])
PER_KEY = local.pca_model_per_key(X, np.arange(20) % 2, 2)

CASES = [
    ("pca_model", (X, 12), {}, "output_dim is 12, but x has 8 columns; pass at most 8"),
    *[
        ("pca_model", (X, k), {}, "output_dim must be an integer")
        for k in (0, -1, 1.5, "2", True, np.nan)
    ],
    ("pca_model", (X[0],), {}, "rank 1"),
    ("pca_model", (X[None],), {}, "rank 3.*pool=True"),
    ("pca_model", (X,), {"pool": True}, r"pool=True needs \(batch, tokens, d\)"),
    ("pca_model", (X[:, :0],), {}, "no columns"),
    ("pca_model", ({},), {}, "no features"),
    ("pca_model", (None,), {}, "rank 0"),
    ("pca_model", ([[1, 2], [3]],), {}, "rectangular"),
    ("pca_model", ([["a"]],), {}, "real numbers, but holds text"),
    ("pca_model", (X * 1j,), {}, "real numbers"),
    ("pca_model", (X * 1e200,), {}, "overflow"),
    ("pca_model", (X * 1e130,), {"weights": V[:, 0] * 1e100}, "overflow"),
    ("pca_model", (X * 1e130, 2), {"weights": V[:, 0] * 1e100, "solver": "randomized"}, "overflow"),
    ("pca_model", (np.ma.masked_greater(X, 0),), {}, "missing value"),
    ("pca_model", (X,), {"solver": "arpack"}, "solver must be 'exact' or 'randomized'"),
    ("pca_model", (X, 0.9), {"solver": "randomized"}, "needs output_dim to be a count"),
    ("pca_model", (X,), {"standardize": "no"}, "standardize must be False or True"),
    ("pca_model", (X,), {"seed": -1}, "seed"),
    ("pca_model", (X, 3), {"align_to": MODEL}, "align_to has 2 axes of 8 columns"),
    ("pca_model", (X, 2), {"align_to": MIXTURE}, "align_to must be a NumPy PCAModel"),
    ("covariance", (X,), {"nan_policy": "skip"}, "nan_policy must be"),
    ("covariance", (X,), {"weights": -V[:, 0]}, "weights must not be negative"),
    ("covariance", (X,), {"weights": V[:, 0] * np.nan}, "weights holds NaN"),
    ("covariance", (X,), {"weights": V[:, 0] * np.inf}, "weights holds inf"),
    ("covariance", (X,), {"weights": [1, 2]}, r"weights has shape \(2,\), but must be \(20,\)"),
    ("covariance", (X,), {"weights": 2}, r"weights has shape \(\)"),
    ("gaussian_mixture", (X, 0), {}, "num_components"),
    ("gaussian_mixture", (X, 2), {"nan_policy": "mean"}, "nan_policy must be 'raise' or 'omit'"),
    ("gaussian_mixture", (sparse.csr_array(X), 2), {}, "sparse"),
    ("reduce_mixture", (X, V[:, :3], 2), {}, r"covariances has shape \(20, 3\)"),
    ("reduce_mixture", (X[0], V[0], 2), {}, "means has rank 1"),
    ("reduce_mixture", (X, V * np.nan, 2), {}, "covariances holds NaN"),
    ("pca_model_per_key", (X, X[:, 0]), {}, "strings or integers, but holds float64"),
    ("pca_model_per_key", (X, [1, "a"] * 10), {}, "only strings or only integers"),
    ("pca_model_per_key", (X, ["a", None] * 10), {}, "only strings or only integers"),
    ("pca_model_per_key", (X, [1, 2]), {}, "key has shape"),
    ("pca_model_per_key", (X, None), {}, "key is None"),
    ("pca_model_per_key", (X, [1] * 20, 0.5), {}, "must be a count"),
    ("apply_pca", (X[:, :3], MODEL), {}, "rows have 3 columns, but the model has 8"),
    ("apply_pca", (X[0], MODEL), {}, r"must be \(batch, \.\.\., d\)"),
    ("apply_pca", (X, MIXTURE), {}, "must be a PCAModel, but is Mixture"),
    ("apply_pca", (X, MODEL), {"key": [0] * 20}, "not per key"),
    ("apply_pca", (X, PER_KEY), {}, "key must be given"),
    ("apply_pca", (X, PER_KEY.models), {}, "stack"),
    ("apply_pca", (X, PER_KEY), {"key": ["0"] * 20}, "the model's keys are integers"),
    ("apply_pca", ({"a": X}, MODEL), {}, "no names to match"),
    ("invert_pca", (X, MODEL), {}, "scores has 8 columns, but the model has 2 axes"),
    ("mixture_log_prob", (X, MODEL), {}, "must be a Mixture"),
    ("nearest_component", (X, V[:3], MIXTURE), {}, "covariances has shape"),
    ("kl_divergence", (X[0], np.eye(8), X[0, :2], np.eye(2)), {}, ""),
    ("sample", (MODEL, 3), {}, "Mixture"),
]


@pytest.mark.parametrize(("function", "args", "options", "message"), CASES)
def test_the_error_names_the_function_and_the_cause(function, args, options, message):
    with pytest.raises(ValueError, match=f"^{function}: .*{message}"):
        getattr(local, function)(*args, **options)


def test_an_unknown_option_names_the_function():
    with pytest.raises(TypeError, match=r"pca_model_per_key\(\) .* 'whiten'"):
        local.pca_model_per_key(X, [1] * 20, whiten=True)


def test_only_results_are_saved(tmp_path):
    with pytest.raises(ValueError, match=r"^save: the result must be"):
        tft_ext.save({"mean": 1}, tmp_path / "x")


@pytest.mark.parametrize("rows", [[0], [4321], slice(None)], ids=["first", "late", "all"])
@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (np.nan, np.float32, "NaN"),
        (np.nan, np.float64, "NaN"),
        (-np.inf, np.float32, "-inf"),
        (np.inf, np.float64, "inf"),
        (2e140, np.float64, "2e.140, so large"),
        (-1e200, np.float64, "-1e.200, so large"),
    ],
)
def test_a_bad_value_is_named_also_among_many_rows(value, dtype, cause, rows):
    x = falling(5000, 40).astype(dtype)
    x[rows, 7] = value
    with pytest.raises(ValueError, match=f"pca_model: column 7 of x holds {cause}"):
        local.pca_model(x, 2)
