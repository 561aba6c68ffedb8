"""What the scoring formulas multiply by, derived once from a NumPy result.

Vectors are (1, d), so that the formulas broadcast over rows. For a per-key result, every factor
has a leading axis of keys, with the fallback last.
"""

from typing import Any

import numpy as np

from tft_ext.core.results import Mixture, PCAModel, PerKey

Factors = dict[str, np.ndarray]

# Stays float64 in any graph: it is subtracted after a product, so it must cancel exactly.
ALWAYS_DOUBLE = "sparse_bias"
AMPLIFICATION = "amplification"


def of(result: Any, dtype: type[np.floating]) -> Factors:
    """The float64 factors of a model or per-key result, for arithmetic in `dtype`."""
    if dtype not in result._factors:
        model = result.stacked() if isinstance(result, PerKey) else result
        derive = _of_pca if isinstance(model, PCAModel) else _of_mixture
        result._factors[dtype] = derive(model, dtype)
    return result._factors[dtype]


def projection_name(model: PCAModel) -> str:
    """The factor that centred rows are multiplied by."""
    return "projection" if model.standardized else "components"


def _of_pca(model: PCAModel, dtype: type[np.floating]) -> Factors:
    mean, scale = model.mean[..., None, :], model.scale[..., None, :]
    high = _rounded(mean, dtype)
    projection = _rounded(model.components / model.scale[..., None], dtype)
    rest = np.asarray(model.noise_variance)[..., None]
    variances = np.concatenate([model.explained_variance, rest], axis=-1)[..., None, :]
    resolved = variances > np.maximum(model._rounding_variance[..., None, :], np.finfo(dtype).tiny)
    spread = np.sqrt(variances)
    whitening = resolved / np.where(resolved, spread, 1)
    return {
        "high": high,
        "low": mean - high,
        "fill": model.fill_values[..., None, :] - high,
        "scale": scale,
        "components": model.components,
        **({"projection": projection} if model.standardized else {}),
        "bias": np.einsum("...id,...dk->...ik", high - mean, projection),
        ALWAYS_DOUBLE: np.einsum("...id,...dk->...ik", -mean, projection),
        "spread": spread[..., :-1],
        "whitening": whitening[..., :-1],
        "rest_whitening": whitening[..., -1:],
        "rotation": model.rotation,
    }


def _of_mixture(mixture: Mixture, dtype: type[np.floating]) -> Factors:
    width = mixture.means.shape[-1]
    active = mixture.weights > 0
    # An unused slot may lie anywhere; from 0 it cannot overflow.
    means = np.where(active[..., None], mixture.means, 0)[..., None, :]
    high = _rounded(means, dtype)
    variances = np.diagonal(mixture.covariances, axis1=-2, axis2=-1)
    if mixture.is_diagonal:
        whitener = variances[..., None, :] ** -0.5
        log_det = np.log(variances).sum(axis=-1)
        bias, diagonal = (high - means) * whitener, whitener[..., 0, :] ** 2
        precisions = {}
    else:
        # On the correlation scale, so that the inverse does not depend on the columns' units.
        spread = np.sqrt(variances)[..., None]
        lower = np.linalg.cholesky(mixture.covariances / spread / np.swapaxes(spread, -1, -2))
        whitener = np.swapaxes(np.linalg.inv(lower), -1, -2) / spread
        log_det = np.log(variances * np.diagonal(lower, axis1=-2, axis2=-1) ** 2).sum(axis=-1)
        bias, diagonal = (high - means) @ whitener, np.square(whitener).sum(axis=-1)
        full = whitener @ np.swapaxes(whitener, -1, -2)
        precisions = {"precisions": full.reshape(*full.shape[:-2], width * width)}
    log_norm = np.where(active, -0.5 * (log_det + width * np.log(2 * np.pi)), -np.inf)
    return {
        "high": high,
        "whitener": whitener,
        "bias": bias,
        "log_norm": log_norm[..., None],
        "log_weighted_norm": (log_norm + np.log(np.where(active, mixture.weights, 1)))[..., None],
        "precision_diagonals": diagonal,
        **precisions,
        **({} if mixture.is_stack else _about_one_center(mixture, whitener, dtype)),
    }


def _about_one_center(mixture: Mixture, whitener: np.ndarray, dtype: type[np.floating]) -> Factors:
    """One matrix for all components, and by how much it amplifies rounding.

    It multiplies [z, 1], or [z * z, z, 1] for diagonal covariances, where z = x - center.
    """
    active = mixture.weights[:, None] > 0
    center = _rounded(mixture.weights[None] @ mixture.means, dtype)
    apart = np.where(active, mixture.means - center, 0)
    reach = active * (apart**2 + np.diagonal(mixture.covariances, axis1=1, axis2=2))
    if mixture.is_diagonal:
        precision = active * whitener[:, 0] ** 2
        constant = np.sum(precision * apart**2, axis=1, keepdims=True)
        flat = np.hstack([precision, -2 * precision * apart, constant])
        amplification = np.sum(reach * precision, axis=1).max() / np.sqrt(mixture.width)
    else:
        blocks = np.concatenate([whitener, -apart[:, None] @ whitener], axis=1) * active[:, None]
        flat = np.swapaxes(blocks, 1, 2).reshape(-1, mixture.width + 1)
        amplification = np.sqrt((reach[:, None] @ whitener**2).max())
    if not 1e-30 < np.abs(flat[:, :-1]).max() < 1e30:  # Out of float32's range.
        amplification = max(amplification, 1e3)
    return {"center": center, "flat": flat, AMPLIFICATION: np.asarray(amplification)}


def flat_type(amplification: float, dtype: type[np.floating]) -> type[np.floating] | None:
    """The type, from `dtype` up, in which one product for all components is right, if any."""
    if dtype is np.float32 and amplification <= 200:
        return np.float32
    return np.float64 if amplification <= 1e6 else None


def _rounded(array: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    return array.astype(dtype, copy=False).astype(np.float64, copy=False)
