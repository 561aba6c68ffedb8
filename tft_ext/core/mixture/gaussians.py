"""Stacks of Gaussians: checking, flooring and factorizing their covariances.

A stack of covariances is (n, d, d), or (n, d) if they are diagonal. Each is judged on its own
correlation scale, so that neither units nor the distance to other components matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tft_ext.core import checks
from tft_ext.core.batch import MAX_MAGNITUDE

# The share of a column's variance that a direction with none is given. It survives float32.
FLOOR = 1e-6


class Gaussians(NamedTuple):
    """Positive definite Gaussians. `nullity` counts the directions that were floored in each."""

    means: np.ndarray
    covariances: np.ndarray
    precisions: np.ndarray
    log_dets: np.ndarray
    nullity: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Gaussians":
        return Gaussians(*(part[index] for part in self))

    def updated(self, index: np.ndarray, new: "Gaussians") -> "Gaussians":
        """A copy with `new` at the sorted `index`."""
        if len(index) == len(self.means):
            return new
        copy = Gaussians(*(part.copy() for part in self))
        for part, values in zip(copy, new, strict=True):
            part[index] = values
        return copy


def variances_of(covariances: np.ndarray) -> np.ndarray:
    return covariances if covariances.ndim == 2 else covariances.diagonal(0, 1, 2)


def as_matrices(covariances: np.ndarray) -> np.ndarray:
    if covariances.ndim == 3:
        return covariances
    return covariances[:, :, None] * np.eye(covariances.shape[1])


def column_floor(variances: np.ndarray) -> np.ndarray:
    """What replaces a variance of 0, given each column's variance over all the data."""
    return FLOOR * np.where(variances > 1e-290, variances, 1.0)


def factorize(
    means: np.ndarray, covariances: np.ndarray, floor: np.ndarray | float, epsilon: float
) -> Gaussians:
    """Floors the covariances that are singular at rounding `epsilon`, and inverts all."""
    covariances, flat = _filled(covariances, floor)
    nullity = flat.sum(1)
    if covariances.ndim == 2:
        return Gaussians(means, covariances, 1 / covariances, np.log(covariances).sum(1), nullity)
    log_dets, doubtful = _cholesky_log_dets(covariances, epsilon)
    units = _units(covariances)
    if len(doubtful):
        values, vectors = np.linalg.eigh(covariances[doubtful] / units[doubtful])
        lifted = _lifted(values, epsilon)
        lift = (vectors * (lifted - values)[:, None]) @ vectors.swapaxes(1, 2)
        covariances = covariances.copy()
        log_dets[doubtful] = np.log(lifted * variances_of(covariances)[doubtful]).sum(1)
        covariances[doubtful] += (lift + lift.swapaxes(1, 2)) / 2 * units[doubtful]
        nullity[doubtful] += (lifted > values).sum(1)
    precisions = np.linalg.inv(covariances / units) / units
    return Gaussians(means, covariances, precisions, log_dets, nullity)


def log_determinants(
    covariances: np.ndarray, floor: np.ndarray | float, epsilon: float, refuse_as: str = ""
) -> np.ndarray:
    """Those that `factorize` finds. With `refuse_as`, an indefinite matrix is an error."""
    covariances, _ = _filled(covariances, floor)
    if covariances.ndim == 2:
        return np.log(covariances).sum(1)
    log_dets, doubtful = _cholesky_log_dets(covariances, epsilon)
    if len(doubtful):
        matrices = covariances[doubtful]
        values = np.linalg.eigvalsh(matrices / _units(matrices))
        if refuse_as and not values.min() >= -_tolerance(values.shape[1], epsilon):
            raise ValueError(
                f"{refuse_as} must be positive semidefinite, but one has a negative eigenvalue "
                f"({values.min():.3g} on the correlation scale)."
            )
        log_dets[doubtful] = np.log(_lifted(values, epsilon) * variances_of(matrices)).sum(1)
    return log_dets


def checked_covariances(name: str, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refuses what is no covariance, beyond the rounding of its float type.

    Returns:
      The covariances as symmetric float64, which may be the argument itself, and their floored
      log-determinants, in which a variance of 0 counts as 1.
    """
    epsilon = float(np.finfo(covariances.dtype).eps)
    result = covariances.astype(np.float64, copy=False)
    variances = variances_of(result)
    least = variances.min(initial=1.0)
    if least < 0:
        raise ValueError(
            f"{name} must be positive semidefinite, but one has a negative variance "
            f"({least:.3g}), and so a negative eigenvalue."
        )
    if result.ndim == 3:
        if not np.array_equal(covariances, covariances.swapaxes(1, 2)):
            mirrored = result.swapaxes(1, 2)
            gaps = np.abs(result - mirrored)
            beyond = gaps > _tolerance(result.shape[1], epsilon) * _units(result)
            if beyond.any():
                _, i, j = at = tuple(np.argwhere(beyond)[0])
                raise ValueError(
                    f"{name} must be symmetric, but one is asymmetric: it has {result[at]:.9g} "
                    f"at [{i}, {j}] and {mirrored[at]:.9g} at [{j}, {i}]."
                )
            result = (result + mirrored) / 2
        if least == 0 and result[variances == 0].any():
            raise ValueError(
                f"{name} must be positive semidefinite, but one has a negative eigenvalue: "
                "a column of variance 0 has a covariance with another."
            )
    return result, log_determinants(result, 1.0, epsilon, refuse_as=name)


def checked_parameters(
    weights: Any, means: Any, covariances: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Float64 copies of a mixture's parameters, with full, positive definite covariances.

    `weights=None` means equal weights. They are not normalized.
    """
    means, covariances = _finite("means", means), _finite("covariances", covariances, 2)
    if means.ndim != 2 or not means.size:
        raise ValueError(f"means must have shape (components, columns), but has {means.shape}.")
    count, width = means.shape
    weights = np.ones(count) if weights is None else _finite("weights", weights)
    if weights.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), but has {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(f"weights must not be negative, but one is {weights.min():g}.")
    if covariances.shape not in ((count, width), (count, width, width)):
        raise ValueError(
            f"covariances must have shape {(count, width, width)}, or {(count, width)} if "
            f"diagonal, but has {covariances.shape}."
        )
    epsilon = float(np.finfo(covariances.dtype).eps)
    weights, means = weights.astype(np.float64), means.astype(np.float64)
    covariances, _ = checked_covariances("covariances", covariances)
    shares = weights / (weights.sum() or 1.0)
    offsets = means - means[shares.argmax()]
    spread = shares @ (variances_of(covariances) + (offsets - shares @ offsets) ** 2)
    floored = factorize(means, covariances, column_floor(spread), epsilon).covariances
    return weights, means, np.array(as_matrices(floored))


def kl_divergence(mean1: Any, covariance1: Any, mean2: Any, covariance2: Any) -> np.ndarray:
    """KL(1 || 2) in nats, for means (..., d) and covariances (..., d, d) that broadcast.

    A covariance with no more axes than its mean is diagonal. Singular ones are floored.
    """
    mean1, covariance1, epsilon1 = _checked_gaussian("1", mean1, covariance1)
    mean2, covariance2, epsilon2 = _checked_gaussian("2", mean2, covariance2)
    width = mean1.shape[-1]
    if mean2.shape[-1] != width:
        raise ValueError(f"mean1 has {width} columns, but mean2 has {mean2.shape[-1]}.")
    shapes = [mean1.shape[:-1], covariance1.shape[:-2], mean2.shape[:-1], covariance2.shape[:-2]]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the arguments' leading axes, {shapes}, do not broadcast.") from None
    offset = mean1 - mean2
    variances1, variances2 = covariance1.diagonal(0, -2, -1), covariance2.diagonal(0, -2, -1)
    floor = np.array(1.0)
    if not (variances1.all() and variances2.all()):
        floor = column_floor((variances1 + variances2) / 2 + offset**2 / 4)

    def factors(covariance: np.ndarray, epsilon: float) -> list[np.ndarray]:
        leading = np.broadcast_shapes(covariance.shape[:-2], floor.shape[:-1])
        stack = np.broadcast_to(covariance, (*leading, width, width)).reshape(-1, width, width)
        floors = np.broadcast_to(floor, (*leading, width)).reshape(-1, width)
        parts = factorize(offset, stack, floors, epsilon)[1:4]
        return [part.reshape(leading + part.shape[1:]) for part in parts]

    covariance1, _, log_det1 = factors(covariance1, epsilon1)
    _, precision2, log_det2 = factors(covariance2, epsilon2)
    trace = np.einsum("...ij,...ij->...", precision2, covariance1)
    squared = np.einsum("...i,...ij,...j->...", offset, precision2, offset)
    return np.maximum((log_det2 - log_det1 + trace + squared - width) / 2, 0.0)


def _checked_gaussian(
    suffix: str, mean: Any, covariance: Any
) -> tuple[np.ndarray, np.ndarray, float]:
    name = f"covariance{suffix}"
    mean = np.atleast_1d(_finite(f"mean{suffix}", mean))
    covariance = np.atleast_1d(_finite(name, covariance, 2))
    width = mean.shape[-1]
    own = (width,) if covariance.ndim <= mean.ndim else (width, width)
    if not width or covariance.shape[-len(own) :] != own:
        raise ValueError(
            f"mean{suffix} has shape {mean.shape}, so {name} must have shape "
            f"{(*mean.shape, width)}, or {mean.shape} if diagonal, but has {covariance.shape}."
        )
    stack, _ = checked_covariances(name, covariance.reshape(-1, *own))
    matrices = as_matrices(stack).reshape(*covariance.shape[: -len(own)], width, width)
    return mean.astype(np.float64), matrices, float(np.finfo(covariance.dtype).eps)


def _finite(name: str, value: Any, power: int = 1) -> np.ndarray:
    array = checks.numbers_of(name, value)
    largest = float(np.abs(array).max(initial=0.0))
    if not math.isfinite(largest):
        raise ValueError(f"{name} must be finite, but holds NaN or inf.")
    if largest > MAX_MAGNITUDE**power:
        raise ValueError(f"{name} holds {largest:g}, so large that sums of squares would overflow.")
    return array


def _filled(covariances: np.ndarray, floor: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Puts the floor in place of variances too small to invert, and says where."""
    flat = variances_of(covariances) < 1e-297
    if flat.any():
        fill = flat * floor
        covariances = covariances + (fill if covariances.ndim == 2 else as_matrices(fill))
    return covariances, flat


def _units(matrices: np.ndarray) -> np.ndarray:
    """What divides covariances into correlations."""
    deviations = np.sqrt(variances_of(matrices))
    return deviations[:, :, None] * deviations[:, None, :]


def _cholesky_log_dets(matrices: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Log-determinants, and the indices of those that only eigenvalues can settle."""
    try:
        pivots = np.square(variances_of(np.linalg.cholesky(matrices)))
    except np.linalg.LinAlgError:
        return np.empty(len(matrices)), np.arange(len(matrices))
    # A pivot overestimates the least eigenvalue, hence the wide margin.
    small = pivots < 1e3 * _singular_below(pivots.shape[1], epsilon) * variances_of(matrices)
    doubtful = np.flatnonzero(small.any(1)) if small.any() else np.empty(0, np.intp)
    return np.log(pivots) @ np.ones(pivots.shape[1]), doubtful


def _lifted(values: np.ndarray, epsilon: float) -> np.ndarray:
    limit = _singular_below(values.shape[1], epsilon)
    return np.where(values < limit, max(FLOOR, 2 * limit), values)


def _singular_below(width: int, epsilon: float) -> float:
    """The eigenvalue that rounding alone gives a singular correlation matrix."""
    return max(1e-10, 2 * epsilon * math.sqrt(width))


def _tolerance(width: int, epsilon: float) -> float:
    """The largest fault of a correlation matrix that is put down to rounding."""
    return max(1e-9, 8 * epsilon * width)
