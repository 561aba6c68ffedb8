"""Regroup and refit (Goldberger and Roweis, "Hierarchical Clustering of a Mixture Model", 2004)."""

from typing import NamedTuple

import numpy as np

from tft_ext.core.mixture.components import Components, join, pool_pairs
from tft_ext.core.mixture.gaussians import Gaussians, factorize, log_determinants
from tft_ext.core.mixture.search import Fit, Objective
from tft_ext.core.mixture.table import Table, Tables, add_groups

# Costs this close are equal but for rounding.
_TIE = 1e-9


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
    """Shares (K, n) of 1 for the least cost, the first of equals, and that cost."""
    least = costs.min(0)
    shares = costs <= least + _TIE
    if np.count_nonzero(shares) > len(least):
        shares = shares.argmax(0) == np.arange(len(costs))[:, None]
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


class Distance(Objective):
    """The distance after a refit, which is sum(weight * log det) / 2 and a constant."""

    brief = 3

    def __init__(self, table: Table, inputs: Inputs) -> None:
        self.table, self._inputs = table, inputs

    def log_dets(self, groups: Components) -> np.ndarray:
        return log_determinants(groups.covariances, self._inputs.floor, self._inputs.epsilon)

    def refit(self, shares: np.ndarray) -> Fit:
        groups, used = self.table.pool(shares)
        gaussians = self._inputs.gaussians(groups)
        shares = shares if len(used) == len(shares) else shares[used]
        return Fit(float(groups.weights @ gaussians.log_dets) / 2, shares, groups, gaussians)

    def settle(self, shares: np.ndarray, steps: int, rival: float = np.inf) -> Fit:
        fit = self.refit(shares)
        for _ in range(steps - 1):
            costs = self.table.costs(fit.gaussians)
            shares = nearest(costs)[0]
            if np.array_equal(shares, fit.shares):
                break
            last, fit = fit, self.refit(shares)
            gain = last.loss - fit.loss
            if gain < 2e-5 or fit.loss - 8 * gain > rival:
                break
        return fit

    def polish(self, fit: Fit, rounds: int) -> Fit:
        """Moves single components (Hartigan's method).

        A regroup misses such moves, since a component has drawn its own group toward itself.
        """
        parts = self.table.parts
        for _ in range(rounds if len(fit.groups) > 1 else 0):
            costs = self.table.costs(fit.gaussians)
            homes, everyone = fit.shares.argmax(0), np.arange(len(parts))
            own = costs[homes, everyone]
            costs[homes, everyone] = np.inf
            others = costs.argmin(0)
            room = fit.groups.weights
            # The pull on both groups grows with the component's share of them.
            margins = (costs[others, everyone] - own) / (
                parts.weights / room[homes] + parts.weights / room[others]
            )
            margins[parts.weights > room[homes] * (1 - 1e-6)] = np.inf
            movers = np.argsort(margins)[: min(64, np.count_nonzero(margins < np.inf))]
            moving, homes, others = parts[movers], homes[movers], others[movers]
            ends = np.concatenate([homes, others])
            changed = pool_pairs(
                fit.groups[ends], join([moving.reweighted(-moving.weights), moving])
            )
            rises = changed.weights * self.log_dets(changed) - (room * fit.gaussians.log_dets)[ends]
            rises = rises.reshape(2, -1).sum(0)
            shares, busy = fit.shares.copy(), set()
            for i in np.argsort(rises)[: np.count_nonzero(rises < -_TIE)].tolist():
                if homes[i] not in busy and others[i] not in busy:
                    busy.update((homes[i], others[i]))
                    shares[homes[i], movers[i]], shares[others[i], movers[i]] = False, True
            if not busy or (moved := self.settle(shares, 4)).loss > fit.loss - _TIE:
                break
            fit = moved
        return fit
