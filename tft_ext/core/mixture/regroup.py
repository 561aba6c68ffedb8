"""Regroup and refit (Goldberger and Roweis, "Hierarchical Clustering of a Mixture Model", 2004)."""

from typing import NamedTuple

import numpy as np

from tft_ext.core.mixture.components import Components
from tft_ext.core.mixture.gaussians import Gaussians, factorize
from tft_ext.core.mixture.table import Tables, add_groups

# Costs this close are equal but for rounding.
TIE = 1e-9


class Outcome(NamedTuple):
    """K slots after an iteration. `score` is the distance, or the log-likelihood."""

    weights: np.ndarray
    gaussians: Gaussians
    steps: int
    converged: bool
    score: float


class Inputs(NamedTuple):
    """What is to be reduced.

    Attributes:
      tables: the components, with weights that sum to 1.
      log_dets: their floored log-determinants.
      floor: what replaces a variance of 0 in each column.
      epsilon: the relative rounding of the data.
      loss: the distance of the original components to these, if these are a summary.
    """

    tables: Tables
    log_dets: np.ndarray
    floor: np.ndarray
    epsilon: float
    loss: float = 0.0

    def gaussians(self, groups: Components) -> Gaussians:
        return factorize(groups.means, groups.covariances, self.floor, self.epsilon)

    def regroup(self, targets: Gaussians) -> tuple[float, Components, np.ndarray]:
        """The distance to `targets`, the groups that are not empty, and their indices."""
        distance, pooled, at = self.loss, None, 0
        for table in self.tables:
            shares, least = nearest(table.costs(targets))
            entropies = (self.log_dets[at : at + len(least)] + table.parts.width) / 2
            # A floor can take a singular input's divergence below 0.
            distance += float(table.parts.weights @ np.maximum(least - entropies, 0))
            pooled, at = add_groups(pooled, table.pool(shares)), at + len(least)
        assert pooled is not None
        return distance, *pooled


def nearest(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares (..., K, n) of 1 for the least cost, the first of equals, and that cost."""
    least = costs.min(-2)
    shares = costs <= least[..., None, :] + TIE
    if np.count_nonzero(shares) > least.size:
        shares = shares.argmax(-2)[..., None, :] == np.arange(costs.shape[-2])[:, None]
    return shares, least


def iterate(
    inputs: Inputs, start: Gaussians, alive: np.ndarray, eps: float, kill: bool, max_steps: int
) -> Outcome:
    """The iteration itself, from the slots of `start` whose indices are in `alive`."""
    slots, previous, before, steps, converged = start, np.inf, None, 0, False
    while steps < max_steps and not converged:
        steps += 1
        distance, groups, used = inputs.regroup(slots.take(alive))
        active = alive[used]
        slots = slots.updated(active, inputs.gaussians(groups))
        weights = np.bincount(active, groups.weights, len(slots.means))
        converged = steps > 1 and previous - distance < eps * previous
        if before is not None and _same(groups, before):
            # One more step would repeat this one, and so stop.
            return Outcome(weights, slots, min(steps + (not converged), max_steps), True, distance)
        alive, previous, before = active if kill else alive, distance, groups
    return Outcome(weights, slots, steps, converged, inputs.regroup(slots.take(active))[0])


def _same(groups: Components, other: Components) -> bool:
    return np.array_equal(groups.weights, other.weights) and (
        np.array_equal(groups.means, other.means) and np.array_equal(groups.spreads, other.spreads)
    )
