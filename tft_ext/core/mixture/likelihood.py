"""The objective by which a fit to rows is searched for."""

import numpy as np

from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.components import Components, normalized
from tft_ext.core.mixture.em import responsibilities
from tft_ext.core.mixture.floors import Floors
from tft_ext.core.mixture.gaussians import Gaussians, variances_of
from tft_ext.core.mixture.search import Fit, Objective, candidate_pairs, merge_down
from tft_ext.core.mixture.table import Table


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
            if gain < max(1e-4, 0.1 / self._num_rows) or loss - 15 * gain > rival:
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

    def untangle(
        self, weights: np.ndarray, start: Gaussians, rng: np.random.Generator
    ) -> Fit | None:
        """Splits components that cover two overlapping clusters, and merges spare ones.

        Cells can hide such a pair, so this runs on rows. None if components hardly overlap.
        """
        shares = responsibilities(self.table.costs(start), weights)[0]
        if not self._own_shapes or self.table.parts.weights @ shares.max(0) > 0.98:
            return None
        fit = self.settle(shares, 3)
        for _ in range(3):
            pairs = candidate_pairs(fit.groups, fit.gaussians)
            prices = np.sort(self.merge_costs(fit.groups, fit.shares, *pairs))
            gains, twos = zip(
                *(self._split(fit, j, rng) for j in range(len(fit.groups))), strict=True
            )
            order = np.argsort(gains)[::-1][: len(prices)]
            # Both figures are bounds that lean against the move, hence the half.
            chosen = order[np.array(gains)[order] > np.maximum(prices[: len(order)] / 2, 2e-3)]
            if not len(chosen):
                break
            runs = [np.delete(fit.shares, chosen, 0)]
            for j in chosen:
                costs = self.table.costs(twos[j].gaussians)
                runs.append(responsibilities(costs, twos[j].groups.weights)[0] * fit.shares[j])
            shares = merge_down(self, self.settle(np.concatenate(runs), 4), len(weights))
            last, fit = fit, self.settle(shares, 3)
            if fit.loss > last.loss - 1e-2:
                return fit if fit.loss < last.loss else last
        return fit

    def _split(self, fit: Fit, j: int, rng: np.random.Generator) -> tuple[float, Fit]:
        """What two Gaussians in place of number j gain on its own rows, and those two."""
        parts = self.table.parts
        (members,) = (fit.shares[j] > rng.random(len(parts))).nonzero()
        if len(members) < 20 + 8 * parts.width:
            return -np.inf, fit
        rows = normalized(parts[members[:: len(members) // 4000 + 1]])
        own = Likelihood(Table(rows, self.table.diagonal), self._floors, len(rows), True)
        points = seeding.embed(rows, variances_of(fit.gaussians.covariances)[j])
        side = seeding.halves(points, rows.weights[None], 4, rng)
        one = own.settle(np.ones_like(side), 1)
        two = own.settle(np.concatenate([side, ~side]), 30, one.loss)
        return (one.loss - two.loss) * fit.groups.weights[j], two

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
