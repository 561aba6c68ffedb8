"""The covariances of a fit to rows: their type, and the floors that stop a collapse."""

import numpy as np

from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.components import Components, total
from tft_ext.core.mixture.gaussians import FLOOR, Gaussians, factorize, variances_of

# A component that has shrunk onto repeated values is held at this share of a column's variance.
_COLLAPSED = 1e-4


def closest_values(values: np.ndarray) -> np.ndarray:
    """(2, d) each column's two closest distinct values, or its only value twice."""
    ordered = np.sort(np.concatenate([values, values[:1]]), 0)
    steps = np.diff(ordered, axis=0)
    at = np.where(steps > 0, steps, np.inf).argmin(0)
    return np.take_along_axis(ordered, np.stack([at, at + 1]), 0)


def repeating_columns(rows: Components, rng: np.random.Generator) -> np.ndarray:
    """(d,) whether one value holds more than about 0.5% of a column's weight."""
    count = min(len(rows), 4096)
    ordered, run = (
        np.sort(rows.means[seeding.draw(rng, rows.weights, count)], 0),
        max(8, count // 200),
    )
    return (ordered[run:] == ordered[:-run]).any(0)


class Floors:
    """Turns groups into Gaussians.

    A column whose values lie `steps` apart or more is known only to a variance of step^2 / 12, so
    no Gaussian is narrower. One that becomes singular all the same is pinned to a wider floor.
    A cell may hide a repeated value among its neighbours, so `repeating` columns always get that.
    Neither floor exceeds the covariance of all the data, so one component is fitted exactly.
    """

    def __init__(
        self,
        parts: Components,
        steps: np.ndarray,
        repeating: np.ndarray,
        covariance_type: str,
        epsilon: float,
    ) -> None:
        self._type, self._epsilon = covariance_type, epsilon
        self._scale = seeding.local_variances(parts)
        whole = total(parts, covariance_type in ("diag", "spherical"))
        self._whole = self._factorize(whole.means, self._shaped(whole))
        grid = steps**2 / 12
        high = np.maximum(grid, _COLLAPSED * self._scale)
        floors = np.stack([np.where(repeating, high, grid), high])
        if self._whole.covariances.ndim == 3:
            floors = floors[:, :, None] * np.eye(parts.width)
        elif covariance_type == "spherical":
            floors = np.broadcast_to(floors.mean(1, keepdims=True), floors.shape)
        self._floors = floors - _shortfall(self._whole.covariances, floors)

    def gaussians(self, groups: Components, pinned: np.ndarray) -> tuple[Gaussians, np.ndarray]:
        """The Gaussians, and which are pinned from now on."""
        result = self._factorize(groups.means, self._shaped(groups))
        pinned = pinned | (result.nullity > self._whole.nullity)
        floors = self._floors[pinned.astype(np.intp)]
        # tr(inv(S) F) <= 1 proves that S is at least F.
        narrow = (result.precisions * floors).reshape(len(floors), -1).sum(1) > 1
        if narrow.any():
            covariances = result.covariances.copy()
            covariances[narrow] += _shortfall(covariances[narrow], floors[narrow])
            result = self._factorize(groups.means, covariances)
        return result, pinned

    def _shaped(self, groups: Components) -> np.ndarray:
        covariances = groups.covariances
        if self._type == "tied":
            covariances = np.tensordot(groups.weights / groups.weights.sum(), covariances, 1)
            return np.broadcast_to(covariances, (len(groups), *covariances.shape))
        if self._type == "spherical":
            return np.broadcast_to(covariances.mean(1, keepdims=True), covariances.shape)
        return covariances

    def _factorize(self, means: np.ndarray, covariances: np.ndarray) -> Gaussians:
        scale = self._scale.min() if self._type == "spherical" else self._scale
        wide = variances_of(covariances) > 1e-14 * scale
        if not wide.all():
            mask = wide if covariances.ndim == 2 else wide[:, :, None] & wide[:, None, :]
            covariances = covariances * mask
        return factorize(means, covariances, FLOOR * scale, self._epsilon)


def _shortfall(covariances: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """What positive definite covariances lack to reach their floors in every direction."""
    if floors.ndim == 2:
        return np.maximum(floors - covariances, 0)
    # Whitened by their sum, both are diagonal in one basis: the floor is v, the covariance 1 - v.
    sums = covariances + floors
    deviations = np.sqrt(variances_of(sums))[:, :, None]
    units = deviations * deviations.swapaxes(1, 2)
    roots = np.linalg.cholesky(sums / units)
    inverses = np.linalg.inv(roots)
    values, vectors = np.linalg.eigh(inverses @ (floors / units) @ inverses.swapaxes(1, 2))
    lacks = roots @ vectors * np.sqrt(np.maximum(2 * values - 1, 0))[:, None]
    lacks = lacks @ lacks.swapaxes(1, 2)
    return (lacks + lacks.swapaxes(1, 2)) / 2 * units
