"""Analyzers: statistics of the whole dataset, for use inside a `preprocessing_fn`.

These arguments mean the same everywhere:

- `x`: (batch, d) numbers. Or a mapping of features, each (batch,), (batch, width), or the sparse
  or ragged tensor of an optional feature, where absent means missing. For covariance and PCA, also
  a (batch, d) `tf.SparseTensor` of known width, where absent means 0.
- `weights`: (batch,), not negative. A row of weight 0 is ignored, whatever it holds.
- `pool`: `x` is (batch, tokens, d), dense or ragged, and each token counts as a row. `weights` and
  `key` may then be given for each row or for each token.
- `nan_policy`: for NaN or inf, "raise" fails the job and "omit" leaves the row out. Covariance and
  PCA also take "mean", which replaces each NaN by its column's mean.
- `dtype`: of the result's floats. None means float32 for float32 input, and float64 otherwise.
- `name`: keeps the whole result in the transform's folder, for `tft_ext.load(folder, name)`.

A bad argument raises `ValueError` while tracing; bad data, when the job meets it.
"""

from typing import Any

import tensorflow as tf

from tft_ext._graph import inputs
from tft_ext._tft.analyzer import analyze
from tft_ext.core.results import Mixture, PCAModel, PerKey


def covariance(
    x: Any,
    dtype: tf.DType | None,
    name: str | None = None,
    *,
    weights: Any = None,
    nan_policy: str = "raise",
    pool: bool = False,
) -> tf.Tensor:
    """The (d, d) biased covariance of the rows. A drop-in replacement for `tft.covariance`."""
    options = {"weights": weights, "nan_policy": nan_policy, "dtype": dtype, "name": name}
    return analyze("covariance", lambda: inputs.rows(x, pool), **options)


def pca(
    x: Any,
    output_dim: int | None,
    dtype: tf.DType | None,
    name: str | None = None,
    *,
    weights: Any = None,
    nan_policy: str = "raise",
    pool: bool = False,
) -> tf.Tensor:
    """The (d, k) principal axes, by falling variance. A drop-in replacement for `tft.pca`.

    `output_dim` is k; None means d. `pca_model` also gives the mean and the variances.
    """
    options = {"weights": weights, "nan_policy": nan_policy, "dtype": dtype, "name": name}
    return analyze("pca", lambda: inputs.rows(x, pool), output_dim=output_dim, **options)


def pca_model(
    x: Any,
    output_dim: int | None = None,
    *,
    weights: Any = None,
    standardize: bool = False,
    center: bool = True,
    solver: str = "exact",
    align_to: PCAModel | None = None,
    seed: int = 0,
    nan_policy: str = "raise",
    pool: bool = False,
    dtype: tf.DType | None = None,
    name: str | None = None,
) -> PCAModel:
    """Principal axes with their mean and variances, for `mappers.apply_pca` and its kin.

    Args:
      output_dim: k, the number of axes. None means d.
      standardize: divide each column by its standard deviation first.
      center: if False, the axes of the second moment about 0, as a truncated SVD gives.
      solver: "exact" takes one cacheable pass and d x d memory. "randomized" takes several
        passes and about 2 x d x k, for very wide input.
      align_to: an earlier NumPy model. The result's `rotation` turns the scores to match its.
      seed: for the randomized solver's start.
    """
    return analyze(
        "pca_model",
        lambda: inputs.rows(x, pool),
        output_dim=output_dim,
        weights=weights,
        standardize=standardize,
        center=center,
        solver=solver,
        align_to=align_to,
        seed=seed,
        nan_policy=nan_policy,
        dtype=dtype,
        name=name,
    )


def reduce_mixture(
    means: Any,
    covariances: Any,
    num_components: int,
    *,
    weights: Any = None,
    initial_guess: Any = None,
    eps: float = 1e-4,
    kill: bool = True,
    max_steps: int = 50,
    max_distance: float | None = None,
    seed: int = 0,
    nan_policy: str = "raise",
    dtype: tf.DType | None = None,
    name: str | None = None,
) -> Mixture:
    """The K Gaussians that are closest to all the input's (Goldberger and Roweis, 2004).

    Args:
      means: (batch, d), or (batch, m, d) for a whole mixture in each row.
      covariances: one (d, d) matrix, or one (d,) diagonal, for each mean. May be singular.
      num_components: K.
      weights: one for each mean, or for each row; of any sum.
      initial_guess: a NumPy `Mixture` or `(means, covariances)` to iterate from, keeping its
        order. Without one, the result of a search is ordered by falling weight.
      eps: stop when the distance falls by less than this share.
      kill: whether a component whose group runs empty is out for good.
      max_steps: the most steps of regrouping and refitting.
      max_distance: use the fewest components that come within this distance, K at most.
      seed: for the search.
    """
    return analyze(
        "reduce_mixture",
        lambda: inputs.components(means, covariances),
        num_components=num_components,
        weights=weights,
        initial_guess=initial_guess,
        eps=eps,
        kill=kill,
        max_steps=max_steps,
        max_distance=max_distance,
        seed=seed,
        nan_policy=nan_policy,
        dtype=dtype,
        name=name,
    )


def gaussian_mixture(
    x: Any,
    num_components: int,
    *,
    weights: Any = None,
    covariance_type: str = "full",
    initial_guess: Any = None,
    seed: int = 0,
    nan_policy: str = "raise",
    pool: bool = False,
    dtype: tf.DType | None = None,
    name: str | None = None,
) -> Mixture:
    """A Gaussian mixture fitted to the rows, in one cacheable pass.

    Args:
      num_components: K.
      covariance_type: "full", "diag", "tied" (one for all components) or "spherical".
      initial_guess: a NumPy `Mixture` to start from, which keeps its component numbers.
      seed: for the search.
    """
    return analyze(
        "gaussian_mixture",
        lambda: inputs.rows(x, pool),
        num_components=num_components,
        weights=weights,
        covariance_type=covariance_type,
        initial_guess=initial_guess,
        seed=seed,
        nan_policy=nan_policy,
        dtype=dtype,
        name=name,
    )


def pca_model_per_key(
    x: Any, key: Any, output_dim: int | None = None, *, pool: bool = False, **options: Any
) -> PerKey[PCAModel]:
    """`pca_model`, with its options and the exact solver, for each key.

    Args:
      key: (batch,) strings or integers.
      options: `align_to` may be an earlier per-key result.
    """
    options.update(key=key, output_dim=output_dim)
    return analyze("pca_model_per_key", lambda: inputs.rows(x, pool), **options)


def reduce_mixture_per_key(
    means: Any, covariances: Any, key: Any, num_components: int, **options: Any
) -> PerKey[Mixture]:
    """`reduce_mixture`, with its options, for each key. `initial_guess` may be per key too."""
    options.update(key=key, num_components=num_components)
    return analyze(
        "reduce_mixture_per_key", lambda: inputs.components(means, covariances), **options
    )


def gaussian_mixture_per_key(
    x: Any, key: Any, num_components: int, *, pool: bool = False, **options: Any
) -> PerKey[Mixture]:
    """`gaussian_mixture`, with its options, for each key. `initial_guess` may be per key too."""
    options.update(key=key, num_components=num_components)
    return analyze("gaussian_mixture_per_key", lambda: inputs.rows(x, pool), **options)
