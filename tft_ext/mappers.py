"""Mappers: one output row for each input row, on stock TensorFlow ops.

A model may be an analyzer's result or a NumPy one, so these also work outside a
`preprocessing_fn`. Outputs are float32, or int64 for indices.

- `x` takes every form that the analyzers do. Features are matched by name. Leading and ragged
  dimensions are kept.
- `key` goes with a per-key result. A key that was never seen gets the model of all rows.
- A NaN spoils only its own row, whose index is then -1. A model fitted with `nan_policy="mean"`
  fills it in instead.
"""

from typing import Any

import tensorflow as tf

from tft_ext._graph import inputs
from tft_ext._graph.scoring import score
from tft_ext.core import checks


def apply_pca(x: Any, model: Any, *, whiten: bool = False, key: Any = None) -> tf.Tensor:
    """The (batch, k) scores. `whiten` scales each to variance 1, or to 0 if it has none."""
    return score("apply_pca", model, x, key, whiten=whiten)


def invert_pca(scores: Any, model: Any, *, whiten: bool = False, key: Any = None) -> tf.Tensor:
    """The (batch, d) rows that scores stand for. `whiten` must be as in `apply_pca`."""
    return score("invert_pca", model, scores, key, whiten=whiten)


def compute_and_apply_pca(
    x: Any, output_dim: int | None, *, whiten: bool = False, key: Any = None, **options: Any
) -> tf.Tensor:
    """Fits `analyzers.pca_model` with `options`, for each key if given, and returns the scores."""
    from tft_ext import analyzers  # The other mappers need neither TFT nor Beam.

    if key is None:
        model: Any = analyzers.pca_model(x, output_dim, **options)
    else:
        model = analyzers.pca_model_per_key(x, key, output_dim, **options)
    return apply_pca(x, model, whiten=whiten, key=key)


def reconstruction_error(
    x: Any, model: Any, *, per_feature: bool = False, key: Any = None
) -> tf.Tensor:
    """The (batch,) squared distance to the axes, in standardized units if the model is.

    With `per_feature`, its (batch, d) terms, in the order of the model's columns.
    """
    return score("reconstruction_error", model, x, key, per_feature=per_feature)


def mahalanobis_distance(x: Any, model: Any, *, key: Any = None) -> tf.Tensor:
    """The (batch,) distance from the mean, not squared, with `noise_variance` off the axes.

    A direction in which the fitted rows did not vary adds nothing.
    """
    return score("mahalanobis_distance", model, x, key)


def mixture_log_prob(x: Any, mixture: Any, *, key: Any = None) -> tf.Tensor:
    """The (batch,) log density; -inf if no component is active."""
    return score("mixture_log_prob", mixture, x, key)


def mixture_responsibilities(x: Any, mixture: Any, *, key: Any = None) -> tf.Tensor:
    """The (batch, K) probability that each component made the row."""
    return score("mixture_responsibilities", mixture, x, key)


def mixture_component(x: Any, mixture: Any, *, key: Any = None) -> tf.Tensor:
    """The (batch,) most probable component; -1 if none is active."""
    return score("mixture_component", mixture, x, key)


def nearest_component(means: Any, covariances: Any, mixture: Any, *, key: Any = None) -> tf.Tensor:
    """The (batch,) component to which a Gaussian has the least KL divergence."""
    return score("nearest_component", mixture, means, key, covariances)


def sparse_rows(ids: Any, values: Any, width: int) -> tf.SparseTensor:
    """(batch, width) sparse rows from ids and their values: `sparse_rows(*tft.tfidf(t, n), n)`.

    Args:
      ids: (batch, None) sparse or ragged column numbers. Negative ones, which TFT gives to words
        outside a vocabulary, are left out. The values of a repeated id add up.
      values: laid out as `ids` is. None means ones, which gives counts.
      width: the number of columns.
    """
    with checks.errors_of("sparse_rows"), tf.name_scope("sparse_rows"):
        return inputs.sparse_rows(ids, values, width)
