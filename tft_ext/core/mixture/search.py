"""The search that needs no guess, for any objective: grow too many groups, then merge.

A round splits some groups, lets all of them settle, merges the cheapest pairs until K are left
(Runnalls, "Kullback-Leibler approach to Gaussian mixture reduction", 2007) and settles again.
That moves components from where they are spare to where they are needed.
"""

import abc
from typing import NamedTuple

import numpy as np

from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.components import Components, pool_pairs
from tft_ext.core.mixture.gaussians import Gaussians, variances_of
from tft_ext.core.mixture.table import Table

_PARTNERS = 4


class Fit(NamedTuple):
    """Groups of a table's components. `shares` is (groups, n), and `loss` is in nats."""

    loss: float
    shares: np.ndarray
    groups: Components
    gaussians: Gaussians


class Objective(abc.ABC):
    """What the search minimizes, over a table whose weights sum to 1."""

    table: Table
    brief: int  # The steps after which fresh groups show what they are worth.

    @abc.abstractmethod
    def settle(self, shares: np.ndarray, steps: int, rival: float = np.inf) -> Fit:
        """Descends from `shares`. May give up once it is unlikely to get below `rival`."""

    @abc.abstractmethod
    def log_dets(self, groups: Components) -> np.ndarray:
        """The log-determinants of the Gaussians that would stand for these groups."""

    def merge_costs(
        self, groups: Components, shares: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """How much the loss rises if groups `first[i]` and `second[i]` become one."""
        merged = pool_pairs(groups[first], groups[second])
        alone = groups.weights * self.log_dets(groups)
        return (merged.weights * self.log_dets(merged) - alone[first] - alone[second]) / 2


class Effort(NamedTuple):
    """Fresh starts, the most rounds, and how many in a row may fail to win `gain` nats.

    A round that ends at another optimum about as good counts as only `rugged` of a failure.
    """

    starts: int
    rounds: int
    patience: int
    gain: float = 1e-3
    rugged: float = 1.0


def search(objective: Objective, count: int, effort: Effort, rng: np.random.Generator) -> Fit:
    """The best fit found with at most `count` groups."""
    parts = objective.table.parts
    if count == 1:
        return objective.settle(np.ones((1, len(parts))), 1)
    points = seeding.embed(parts, seeding.local_variances(parts))
    best = None
    for _ in range(effort.starts):
        shares = seeding.seed_groups(points, parts.weights, 2 * count + 2, rng)
        fit = _shrink(objective, shares, count, best.loss if best else np.inf)
        best = fit if best is None or fit.loss < best.loss - 1e-6 else best
        points = _points(parts, best)
    assert best is not None
    return refine(objective, best, count, effort, rng)


def refine(
    objective: Objective, best: Fit, count: int, effort: Effort, rng: np.random.Generator
) -> Fit:
    """Runs rounds from a fit, and returns the best."""
    parts = objective.table.parts
    points = _points(parts, best)
    failures = 0.0
    for turn in range(effort.rounds):
        size = len(best.groups)
        chosen = rng.permutation(size)[: max(count - size, -(-size // (1, 2, 4)[turn % 3]))]
        sides = seeding.halves(points, best.shares[chosen] * parts.weights, 3 - turn % 4, rng)
        shares = np.concatenate([best.shares, best.shares[chosen] * sides])
        shares[chosen] *= ~sides
        fit = _shrink(objective, shares, count, best.loss)
        gain = best.loss - fit.loss
        # A different optimum nearby hints at a better one; the same one again does not.
        rugged = 1e-6 < abs(gain) < 5e-3
        failures = 0 if gain > effort.gain else failures + (effort.rugged if rugged else 1)
        if fit.loss < best.loss - 1e-6:
            best, points = fit, _points(parts, fit)
        if failures >= effort.patience:
            break
    return best


def merge_down(objective: Objective, fit: Fit, count: int) -> np.ndarray:
    """The shares after merging the cheapest pairs of groups until `count` are left."""
    groups, shares = fit.groups, fit.shares.copy()
    pairs = np.column_stack(candidate_pairs(groups, fit.gaussians))
    while (excess := len(groups) - count) > 0:
        if not len(pairs):
            pairs = np.column_stack(np.triu_indices(len(groups), 1))
        costs = objective.merge_costs(groups, shares, *pairs.T)
        # Cheap pairs that share no group go at once. A merge changes its neighbours' costs.
        busy: set[int] = set()
        chosen = []
        for pair in pairs[np.argsort(costs.round(9), kind="stable")[:excess]].tolist():
            if busy.isdisjoint(pair):
                busy.update(pair)
                chosen.append(pair)
        kept, gone = np.array(chosen).T
        merged = pool_pairs(groups[kept], groups[gone])
        groups = groups[np.arange(len(groups))]
        groups.weights[kept], groups.means[kept] = merged.weights, merged.means
        groups.spreads[kept] = merged.spreads
        shares[kept] += shares[gone]
        left = np.ones(len(groups), bool)
        left[gone] = False
        index = left.cumsum() - 1
        index[gone] = index[kept]
        groups, shares = groups[left], shares[left]
        pairs = np.column_stack(_unique_pairs(index[pairs[:, 0]], index[pairs[:, 1]], len(groups)))
    return shares


def candidate_pairs(groups: Components, gaussians: Gaussians) -> tuple[np.ndarray, ...]:
    """Pairs each group with the few that describe it best."""
    count = len(groups)
    costs = Table(groups, gaussians.covariances.ndim == 2).costs(gaussians)
    nearest = np.argsort(costs, 0)[: _PARTNERS + 1]
    return _unique_pairs(nearest, np.arange(count), count)


def _unique_pairs(first: np.ndarray, second: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    linked = np.zeros((count, count), bool)
    linked[np.minimum(first, second), np.maximum(first, second)] = True
    linked.flat[:: count + 1] = False
    return linked.nonzero()


def _shrink(objective: Objective, shares: np.ndarray, count: int, rival: float) -> Fit:
    shares = merge_down(objective, objective.settle(shares, objective.brief), count)
    return objective.settle(shares, 60, rival)


def _points(parts: Components, fit: Fit) -> np.ndarray:
    within = seeding.typical(variances_of(fit.gaussians.covariances), fit.groups.weights)
    return seeding.embed(parts, within)
