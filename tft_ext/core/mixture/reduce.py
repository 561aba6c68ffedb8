"""Reduces many weighted Gaussians to K."""

import dataclasses
from typing import Any

import numpy as np

from tft_ext.core import checks
from tft_ext.core.aggregator import Tally
from tft_ext.core.batch import Batch
from tft_ext.core.mixture.components import (
    Components,
    as_spreads,
    distinct,
    normalized,
    pool_pairs,
    total,
)
from tft_ext.core.mixture.distance import Distance
from tft_ext.core.mixture.gaussians import Gaussians, column_floor, log_determinants
from tft_ext.core.mixture.regroup import Inputs, Outcome, iterate
from tft_ext.core.mixture.search import candidate_pairs
from tft_ext.core.mixture.summary import MixtureAggregator, Summary, as_components
from tft_ext.core.mixture.table import Tables
from tft_ext.core.results import Mixture


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReduceMixture(MixtureAggregator):
    """Minimizes the weighted mean KL divergence of the inputs to their nearest component."""

    eps: float = 1e-4
    kill: bool = True
    max_steps: int = 50
    max_distance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.non_negative("eps", self.eps)
        checks.one_of("kill", self.kill, (True, False))
        checks.integer("max_steps", self.max_steps)
        if self.max_distance is not None:
            checks.non_negative("max_distance", self.max_distance)

    def summary_key(self) -> tuple[Any, ...]:
        return "components", int(self.num_components), int(self.seed)

    def solve_parts(self, parts: Components, summary: Summary, tally: Tally) -> Mixture:
        return self.result(self._solve_summary(parts, summary, tally), tally, "distance")

    def fit(self, batch: Batch) -> Mixture:
        """Iterates on the inputs themselves, however many there are."""
        batch, tally = self.screened(batch)
        summary = self.start(batch.width)
        if not tally.count:
            return self.solve(summary, tally)
        parts, log_dets = as_components(batch)
        start = self.guessed()
        if start is None:
            if len(parts) <= 4 * self.capacity(parts.width):
                return self.solve_parts(parts, summary, tally)
            summary = self.summarize(parts, log_dets)
            outcome = self._solve_summary(self.contents(summary), summary, tally)
            start = outcome.weights, outcome.gaussians
        inputs = self._inputs(parts, log_dets, tally)
        return self.result(self._trim(inputs, self._iterate(inputs, *start)), tally, "distance")

    def _inputs(self, parts: Components, log_dets: np.ndarray | None, tally: Tally) -> Inputs:
        parts = normalized(parts)
        floor = column_floor(total(parts, True).spreads[0])
        if log_dets is None:
            log_dets = log_determinants(parts.covariances, floor, tally.epsilon)
        elif not parts.variances.all():
            log_dets = log_dets + (parts.variances == 0) @ np.log(floor)
        return Inputs(Tables(parts, False, self.num_components), log_dets, floor, tally.epsilon)

    def _solve_summary(self, parts: Components, summary: Summary, tally: Tally) -> Outcome:
        inputs = self._inputs(distinct(parts), None, tally)
        if summary.cells:
            original = summary.log_dets @ np.append(1, np.log(inputs.floor)) / tally.total_weight
            loss = (inputs.tables.parts.weights @ inputs.log_dets - original) / 2
            inputs = inputs._replace(loss=max(float(loss), 0.0))
        if start := self.guessed():
            return self._trim(inputs, self._iterate(inputs, *start))
        objective = Distance(inputs, large=tally.count > self.capacity(parts.width))
        high = min(self.num_components, len(inputs.log_dets))
        best, low = self._search(inputs, objective, high), 1
        while self._is_close(best) and low < high:
            middle = (low + high) // 2
            outcome = self._search(inputs, objective, middle)
            if self._is_close(outcome):
                best, high = outcome, middle
            else:
                low = middle + 1
        return best

    def _search(self, inputs: Inputs, objective: Distance, count: int) -> Outcome:
        parts = inputs.tables.parts
        if count == len(parts):
            return Outcome(parts.weights, inputs.gaussians(parts), 0, True, inputs.loss)
        fit = objective.minimize(count, np.random.default_rng(self.seed))
        return self._iterate(inputs, fit.groups.weights, fit.gaussians)

    def _iterate(self, inputs: Inputs, weights: np.ndarray, start: Gaussians) -> Outcome:
        alive = np.flatnonzero(weights) if self.kill else np.arange(len(weights))
        return iterate(inputs, start, alive, self.eps, self.kill, self.max_steps)

    def _is_close(self, outcome: Outcome) -> bool:
        return self.max_distance is not None and outcome.score <= self.max_distance + 1e-9

    def _trim(self, inputs: Inputs, outcome: Outcome) -> Outcome:
        """Merges pairs while `max_distance` allows. The heavier of a pair keeps its number."""
        while self._is_close(outcome) and len(active := np.flatnonzero(outcome.weights)) > 1:
            active = active[np.argsort(-outcome.weights[active], kind="stable")]
            gaussians = outcome.gaussians.take(active)
            spreads = as_spreads(gaussians.covariances)
            groups = Components(outcome.weights[active], gaussians.means, spreads)
            first, second = candidate_pairs(groups, gaussians)
            pairs = pool_pairs(groups[first], groups[second])
            own = groups.weights * gaussians.log_dets
            at = np.argmin(
                pairs.weights * inputs.gaussians(pairs).log_dets - own[first] - own[second],
                keepdims=True,
            )
            merged = inputs.gaussians(pairs[at])
            start = outcome.gaussians.updated(active[first[at]], merged)
            alive = np.sort(np.delete(active, second[at]))
            fewer = iterate(inputs, start, alive, self.eps, True, self.max_steps)
            if not self._is_close(fewer):
                break
            outcome = fewer
        return outcome
