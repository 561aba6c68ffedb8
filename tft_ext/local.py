"""Fit and score arrays in memory, with the names and keywords of the analyzers and mappers.

Results are float64 NumPy. Wherever rows `x` are taken, they may be an (n, d) array, a dict of
arrays or a DataFrame, and a SciPy sparse matrix except when fitting a mixture. Ragged tokens are a
list of (tokens, d) arrays. `tft_ext.analyzers` and `tft_ext.mappers` describe the options.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tft_ext.core import checks, inputs, scoring_numpy
from tft_ext.core.batch import Batch
from tft_ext.core.mixture import gaussians
from tft_ext.core.mixture import sample as sampling
from tft_ext.core.results import Mixture, PCAModel, PerKey
from tft_ext.core.statistics import aggregator_for


def covariance(
    x: Any, *, weights: Any = None, nan_policy: str = "raise", pool: bool = False
) -> np.ndarray:
    """The (d, d) biased covariance of the rows."""
    return _fit("covariance", lambda: inputs.rows(x, pool).batch(weights), nan_policy=nan_policy)


def pca(
    x: Any,
    output_dim: int | float | None = None,
    *,
    weights: Any = None,
    nan_policy: str = "raise",
    pool: bool = False,
) -> np.ndarray:
    """The (d, k) principal axes alone."""
    options = {"output_dim": output_dim, "nan_policy": nan_policy}
    return _fit("pca", lambda: inputs.rows(x, pool).batch(weights), **options).components


def pca_model(
    x: Any,
    output_dim: int | float | None = None,
    *,
    weights: Any = None,
    standardize: bool = False,
    center: bool = True,
    solver: str = "exact",
    align_to: PCAModel | None = None,
    seed: int = 0,
    nan_policy: str = "raise",
    pool: bool = False,
) -> PCAModel:
    """Principal axes with their mean and variances.

    Here `output_dim` may also be a fraction between 0 and 1: the fewest axes that explain that
    share of the variance.
    """
    return _fit(
        "pca_model",
        lambda: inputs.rows(x, pool).batch(weights),
        output_dim=output_dim,
        standardize=standardize,
        center=center,
        solver=solver,
        align_to=align_to,
        seed=seed,
        nan_policy=nan_policy,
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
) -> Mixture:
    """The `num_components` Gaussians that are closest to many."""
    return _fit(
        "reduce_mixture",
        lambda: inputs.components(means, covariances).batch(weights),
        num_components=num_components,
        initial_guess=initial_guess,
        eps=eps,
        kill=kill,
        max_steps=max_steps,
        max_distance=max_distance,
        seed=seed,
        nan_policy=nan_policy,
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
) -> Mixture:
    """A Gaussian mixture fitted to the rows."""
    return _fit(
        "gaussian_mixture",
        lambda: inputs.rows(x, pool).batch(weights),
        num_components=num_components,
        covariance_type=covariance_type,
        initial_guess=initial_guess,
        seed=seed,
        nan_policy=nan_policy,
    )


def pca_model_per_key(
    x: Any,
    key: Any,
    output_dim: int | None = None,
    *,
    weights: Any = None,
    pool: bool = False,
    **options: Any,
) -> PerKey[PCAModel]:
    """`pca_model`, with its options, for each string or integer key."""
    options["output_dim"] = output_dim
    return _fit("pca_model_per_key", lambda: inputs.rows(x, pool).batch(weights, key), **options)


def reduce_mixture_per_key(
    means: Any,
    covariances: Any,
    key: Any,
    num_components: int,
    *,
    weights: Any = None,
    **options: Any,
) -> PerKey[Mixture]:
    """`reduce_mixture`, with its options, for each string or integer key."""
    return _fit(
        "reduce_mixture_per_key",
        lambda: inputs.components(means, covariances).batch(weights, key),
        num_components=num_components,
        **options,
    )


def gaussian_mixture_per_key(
    x: Any,
    key: Any,
    num_components: int,
    *,
    weights: Any = None,
    pool: bool = False,
    **options: Any,
) -> PerKey[Mixture]:
    """`gaussian_mixture`, with its options, for each string or integer key."""
    return _fit(
        "gaussian_mixture_per_key",
        lambda: inputs.rows(x, pool).batch(weights, key),
        num_components=num_components,
        **options,
    )


def apply_pca(x: Any, model: Any, *, whiten: bool = False, key: Any = None) -> np.ndarray:
    """The (n, k) scores of the rows."""
    return scoring_numpy.score("apply_pca", model, x, key, whiten=whiten)


def invert_pca(scores: Any, model: Any, *, whiten: bool = False, key: Any = None) -> np.ndarray:
    """The (n, d) rows that scores stand for."""
    return scoring_numpy.score("invert_pca", model, scores, key, whiten=whiten)


def reconstruction_error(
    x: Any, model: Any, *, per_feature: bool = False, key: Any = None
) -> np.ndarray:
    """The (n,) squared distances to the model's axes, or their (n, d) terms."""
    return scoring_numpy.score("reconstruction_error", model, x, key, per_feature=per_feature)


def mahalanobis_distance(x: Any, model: Any, *, key: Any = None) -> np.ndarray:
    """The (n,) distances from the mean, in standard deviations."""
    return scoring_numpy.score("mahalanobis_distance", model, x, key)


def mixture_log_prob(x: Any, mixture: Any, *, key: Any = None) -> np.ndarray:
    """The (n,) log densities."""
    return scoring_numpy.score("mixture_log_prob", mixture, x, key)


def mixture_responsibilities(x: Any, mixture: Any, *, key: Any = None) -> np.ndarray:
    """The (n, K) probabilities that each component made each row."""
    return scoring_numpy.score("mixture_responsibilities", mixture, x, key)


def mixture_component(x: Any, mixture: Any, *, key: Any = None) -> np.ndarray:
    """The (n,) most probable components."""
    return scoring_numpy.score("mixture_component", mixture, x, key)


def nearest_component(means: Any, covariances: Any, mixture: Any, *, key: Any = None) -> np.ndarray:
    """The (n,) components to which Gaussians have the least KL divergence."""
    return scoring_numpy.score("nearest_component", mixture, means, key, covariances)


def kl_divergence(mean1: Any, covariance1: Any, mean2: Any, covariance2: Any) -> Any:
    """KL(first || second) of two Gaussians, in nats. Leading axes broadcast."""
    with checks.errors_of("kl_divergence"):
        return gaussians.kl_divergence(mean1, covariance1, mean2, covariance2)


def sample(mixture: Mixture, n: int, seed: int = 0) -> np.ndarray:
    """(n, d) random rows from a mixture."""
    with checks.errors_of("sample"):
        return sampling.sample(mixture, n, seed)


def _fit(function: str, read: Callable[[], Batch], **options: Any) -> Any:
    with checks.errors_of(function):
        aggregator = aggregator_for(function, **options)
        batch = read()
        return (aggregator.with_names(batch.names) if batch.names else aggregator).fit(batch)
