"""Expectation-maximization over rows or cells. The rows of a cell share their responsibilities.

That maximizes a lower bound on the rows' likelihood (Verbeek, Nunnink and Vlassis, "Accelerated
EM-based clustering of large data sets", 2006), which is exact for cells of one row.
"""

import math

import numpy as np

from tft_ext.core.mixture.components import Components
from tft_ext.core.mixture.floors import Floors
from tft_ext.core.mixture.gaussians import Gaussians, log_determinants
from tft_ext.core.mixture.regroup import Outcome
from tft_ext.core.mixture.table import Tables, add_groups

# Smaller responsibilities become 0: subnormal numbers would slow every product down.
_LEAST_LOG_SHARE = -50.0
_MOMENTUM = 0.8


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
    """Runs until a step gains less than `gain` nats a row. Slots keep their numbers.

    Where components overlap, EM creeps along a line, so steps carry momentum until one overshoots.
    """
    weights, slots = start.weights, start.gaussians
    pinned, previous = np.zeros(len(weights), bool), -np.inf
    last, leapt = None, False
    for step in range(steps + 1):
        (active,) = weights.nonzero()
        score, pooled = _expect(tables, weights[active], slots.take(active), step < steps)
        if leapt and score < previous:
            groups, last = last, None
        else:
            converged, previous = abs(score - previous) < gain, score
            if converged or pooled is None:
                break
            groups, active = pooled[0], active[pooled[1]]
        assert groups is not None
        leap = _leap(last, groups) if last and step < steps - 2 else None
        last, leapt, groups = groups, leap is not None, leap or groups
        refitted, pinned[active] = floors.gaussians(groups, pinned[active])
        weights = np.bincount(active, groups.weights, len(weights))
        slots = slots.updated(active, refitted)
    return Outcome(weights, slots, start.steps + step, converged, score)


def _expect(
    tables: Tables, weights: np.ndarray, targets: Gaussians, pooling: bool
) -> tuple[float, tuple[Components, np.ndarray] | None]:
    """The mean log density, and the groups that the responsibilities make."""
    score, pooled = -tables.parts.width * math.log(2 * math.pi) / 2, None
    for table in tables:
        shares, costs = responsibilities(table.costs(targets), weights)
        score -= float(table.parts.weights @ costs)
        if pooling:
            pooled = add_groups(pooled, table.pool(shares))
    return score, pooled


def _leap(last: Components, groups: Components) -> Components | None:
    """Carries on from `last` past `groups`, for the groups that hardly changed their volume."""
    if len(last) != len(groups):
        return None
    spreads = groups.spreads + _MOMENTUM * (groups.spreads - last.spreads)
    variances = spreads[:, : groups.width]
    np.maximum(variances, groups.variances / 4, out=variances)
    leapt = Components(groups.weights, groups.means, spreads)
    before, after = (log_determinants(g.covariances, 1.0, 0.0) for g in (groups, leapt))
    momentum = _MOMENTUM * (np.abs(after - before) < 0.5)
    weights = groups.weights * np.clip(groups.weights / last.weights, 0.5, 2) ** momentum
    means = groups.means + momentum[:, None] * (groups.means - last.means)
    spreads = np.where(momentum[:, None], spreads, groups.spreads)
    return Components(weights / weights.sum(), means, spreads)
