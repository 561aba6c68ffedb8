"""The search for a reduction that has no guess."""

import itertools

import numpy as np

from tft_ext.core.mixture import exhaustive
from tft_ext.core.mixture.components import Components, entries, join, pool_pairs
from tft_ext.core.mixture.gaussians import log_determinants
from tft_ext.core.mixture.regroup import TIE, Inputs, nearest
from tft_ext.core.mixture.search import Effort, Fit, Objective, merge_down, refine, search
from tft_ext.core.mixture.table import Table

# A group with less than this share of the weight is light.
_LIGHT = 0.005


class Distance(Objective):
    """The distance after a refit, which is sum(weight * log det) / 2 and a constant."""

    brief = 3

    def __init__(self, inputs: Inputs, large: bool) -> None:
        """`large` says that the inputs stand for many more, which buys a longer search."""
        self.table, self._inputs, self._large = Table(inputs.tables.parts, False), inputs, large

    def minimize(self, count: int, rng: np.random.Generator) -> Fit:
        """The best `count` groups that were found."""
        parts = self.table.parts
        if count == 1:
            return self.refit(np.ones((1, len(parts))))
        most = exhaustive.max_atoms(parts.width)
        if len(parts) <= most:
            return self._enumerate(count, most)
        effort = Effort(1, 8 + len(parts) // 150, 4, 3e-4, 0.3)
        if self._large or (len(parts) > 200 and parts.width > 8):
            effort = Effort(3, 40, 12, 1e-4)
        fit = self.polish(search(self, count, effort, rng), 20)
        if count < most and len(parts) <= 2 * most:
            fit = min(fit, self._enumerate(count, most), key=_rank)
        # Random guesses find optima that rounds miss, but only for few groups in few dimensions.
        guarded = self._large and fit.groups.weights.min() < _LIGHT
        if count <= 10 and parts.width <= 8 and not guarded:
            raced = self.race(count, 64 if count <= 5 else 32, rng)
            if raced.loss < fit.loss - 1e-9:
                fit = self.polish(refine(self, raced, count, effort, rng), 20)
        return fit

    def _enumerate(self, count: int, most: int) -> Fit:
        """The best partition, after the cheapest merges if there are over `most` components."""
        atoms = np.eye(len(self.table.parts), dtype=bool)
        if len(atoms) <= most:
            return self.refit(exhaustive.best_partition(self, atoms, count))
        atoms = merge_down(self, self.refit(atoms), most)
        return self.polish(self.refit(exhaustive.best_partition(self, atoms, count)), 20)

    def merge_costs(
        self, groups: Components, shares: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        costs = super().merge_costs(groups, shares, first, second)
        if self._large:
            # The distance grows only as the log of a covariance. For a gain of a few parts in a
            # thousand it would let a light, far cluster stretch a component a hundredfold.
            light, heavy = np.sort([groups.weights[first], groups.weights[second]], 0)
            costs[(light < np.minimum(_LIGHT, heavy / 5)) & (costs > heavy)] *= 10
        return costs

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

    def race(self, count: int, starts: int, rng: np.random.Generator) -> Fit:
        """Iterates from many random guesses in one stack, dropping twins and the worse half."""
        parts = self.table.parts
        guesses = np.argpartition(rng.random((starts, len(parts))), count)[:, :count]
        costs = self.table.costs(self._inputs.gaussians(parts[np.sort(guesses).ravel()]))
        for step in itertools.count(1):
            shares = nearest(costs.reshape(starts, count, -1))[0]
            groups, used = self.table.pool(shares.reshape(starts * count, -1))
            gaussians = self._inputs.gaussians(groups)
            costs = self.table.costs(gaussians)
            if len(used) < starts * count:
                costs, alive = np.full((starts * count, len(parts)), np.inf), costs
                costs[used] = alive
            if step >= 4 and step % 2 == 0:
                losses = np.bincount(used // count, groups.weights * gaussians.log_dets)
                order = np.unique(losses.round(9), return_index=True)[1][: starts // 2]
                if len(order) <= (4 if len(parts) <= 64 else 2):
                    break
                costs, starts = costs.reshape(starts, count, -1)[order], len(order)
        return min((self.polish(self.settle(shares[i], 60), 10) for i in order), key=_rank)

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
            # Taking a member out leaves rounding where the variance is really 0.
            wide = changed.variances > 1e-9 * fit.groups.variances[ends]
            rows, columns = entries(parts.width)
            changed.spreads[~(wide[:, rows] & wide[:, columns])] = 0
            rises = changed.weights * self.log_dets(changed) - (room * fit.gaussians.log_dets)[ends]
            rises = rises.reshape(2, -1).sum(0)
            shares = fit.shares.copy()
            busy: set[int] = set()
            for i in np.argsort(rises)[: np.count_nonzero(rises < -TIE)].tolist():
                if homes[i] not in busy and others[i] not in busy:
                    busy.update((homes[i], others[i]))
                    shares[homes[i], movers[i]], shares[others[i], movers[i]] = False, True
            if not busy or (moved := self.settle(shares, 4)).loss > fit.loss - TIE:
                break
            fit = moved
        return fit


def _rank(fit: Fit) -> float:
    """The loss without its rounding, which would choose differently in other units."""
    return round(fit.loss, 9)
