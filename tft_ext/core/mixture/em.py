"""Expectation-maximization over rows or cells. The rows of a cell share their responsibilities.

That maximizes a lower bound on the rows' likelihood (Verbeek, Nunnink and Vlassis, "Accelerated
EM-based clustering of large data sets", 2006), which is exact for cells of one row.
"""

import math

import numpy as np

from tft_ext.core.mixture.components import Components
from tft_ext.core.mixture.floors import Floors
from tft_ext.core.mixture.regroup import Outcome
from tft_ext.core.mixture.search import Fit, Objective
from tft_ext.core.mixture.table import Table, Tables, add_groups

# Smaller responsibilities become 0: subnormal numbers would slow every product down.
_LEAST_LOG_SHARE = -50.0


def responsibilities(costs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites costs (K, n) with shares. Also returns the mixture's cost for each column."""
    logits = np.subtract(np.log(weights)[:, None], costs, out=costs)
    top = logits.max(0)
    logits -= top
    counted = logits > _LEAST_LOG_SHARE
    shares = np.exp(np.maximum(logits, _LEAST_LOG_SHARE, out=logits), out=logits)
    shares *= counted
    sums = shares.sum(0)
    shares *= 1 / sums
    return shares, -top - np.log(sums)


def maximize(tables: Tables, floors: Floors, start: Outcome, gain: float, steps: int) -> Outcome:
    """Runs until a step gains less than `gain` nats a row. Slots keep their numbers."""
    weights, slots = start.weights, start.gaussians
    pinned, previous = np.zeros(len(weights), bool), -np.inf
    for step in range(steps + 1):
        (active,) = weights.nonzero()
        targets, pooled = slots.take(active), None
        score = -tables.parts.width * math.log(2 * math.pi) / 2
        for table in tables:
            shares, costs = responsibilities(table.costs(targets), weights[active])
            score -= float(table.parts.weights @ costs)
            if step < steps:
                pooled = add_groups(pooled, table.pool(shares))
        converged = abs(score - previous) < gain
        if converged or pooled is None:
            break
        groups, active = pooled[0], active[pooled[1]]
        refitted, pinned[active] = floors.gaussians(groups, pinned[active])
        slots = slots.updated(active, refitted)
        weights, previous = np.bincount(active, groups.weights, len(weights)), score
    return Outcome(weights, slots, start.steps + step, converged, score)


class Likelihood(Objective):
    """The loss expected on new rows: the loss on these, plus what fitting them flatters."""

    brief = 6

    def __init__(self, table: Table, floors: Floors, num_rows: int, own_shapes: bool) -> None:
        self.table, self._floors, self._num_rows = table, floors, num_rows
        self._own_shapes = own_shapes

    def log_dets(self, groups: Components) -> np.ndarray:
        return self._floors.gaussians(groups, np.zeros(len(groups), bool))[0].log_dets

    def settle(self, shares: np.ndarray, steps: int, rival: float = np.inf) -> Fit:
        pinned, previous = np.zeros(len(shares), bool), np.inf
        for _ in range(steps):
            groups, used = self.table.pool(shares)
            gaussians, pinned = self._floors.gaussians(groups, pinned[used])
            shares, costs = responsibilities(self.table.costs(gaussians), groups.weights)
            loss = float(self.table.parts.weights @ costs)
            gain, previous = abs(previous - loss), loss
            if gain < 1e-4 or loss - 15 * gain > rival:
                break
        groups, used = self.table.pool(shares)
        loss += float(self._optimism(groups.weights).sum())
        return Fit(loss, shares[used], groups, gaussians.take(used))

    def merge_costs(
        self, groups: Components, shares: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        weights = groups.weights
        if self._own_shapes:
            costs = super().merge_costs(groups, shares, first, second)
        else:
            shared = self._floors.gaussians(groups, np.zeros(len(groups), bool))[0].precisions[0]
            gaps = groups.means[first] - groups.means[second]
            squared = ((gaps @ shared if shared.ndim == 2 else gaps * shared) * gaps).sum(1)
            costs = np.log1p(squared / (1 / weights[first] + 1 / weights[second])) / 2
        # Two Gaussians pay for saying which one a row is from, less the doubt that remains.
        row_weights = self.table.parts.weights.astype(np.float32)
        single = shares.astype(np.float32)
        alone = _x_log_x(single) @ row_weights - _x_log_x(weights) + self._optimism(weights)
        both = weights[first] + weights[second]
        joint = _x_log_x(single[first] + single[second]) @ row_weights - _x_log_x(both)
        return costs + joint + self._optimism(both) - alone[first] - alone[second]

    def _optimism(self, weights: np.ndarray) -> np.ndarray:
        """A Gaussian fitted to n rows scores p n / (n - d - 2) better on them than on new ones."""
        width = self.table.parts.width
        if not self._own_shapes:
            return np.full(len(weights), width / self._num_rows)
        size, needed = (
            (2 * width, 3) if self.table.diagonal else (width * (width + 3) / 2, width + 2)
        )
        rows = np.maximum(weights * self._num_rows, needed + 0.5)
        return size * rows / (rows - needed) / self._num_rows


def _x_log_x(values: np.ndarray) -> np.ndarray:
    return values * np.log(values + 1e-30)
