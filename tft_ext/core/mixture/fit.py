"""Fits a Gaussian mixture to rows, in one pass."""

import dataclasses
from typing import Any

import numpy as np

from tft_ext.core import checks
from tft_ext.core.aggregator import Tally
from tft_ext.core.batch import Batch
from tft_ext.core.mixture.components import Components, distinct
from tft_ext.core.mixture.em import Likelihood, maximize
from tft_ext.core.mixture.floors import Floors, closest_values
from tft_ext.core.mixture.regroup import Outcome
from tft_ext.core.mixture.search import Effort, search
from tft_ext.core.mixture.summary import MixtureAggregator, Summary, as_components, normalized
from tft_ext.core.mixture.table import Table, Tables
from tft_ext.core.results import Mixture


@dataclasses.dataclass(frozen=True, kw_only=True)
class GaussianMixture(MixtureAggregator):
    """Maximizes the weighted mean log density of the rows."""

    covariance_type: str = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        types = ("full", "diag", "tied", "spherical")
        checks.one_of("covariance_type", self.covariance_type, types)

    @property
    def diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    def summary_key(self) -> tuple[Any, ...]:
        return "rows", int(self.num_components), int(self.seed), self.diagonal

    def solve_parts(self, parts: Components, summary: Summary, tally: Tally) -> Mixture:
        return self.result(self._solve_summary(parts, summary, tally)[0], tally, "log_likelihood")

    def fit(self, batch: Batch) -> Mixture:
        """Finishes with a step on the rows themselves, and scores them exactly."""
        batch, tally = self.screened(batch)
        if not tally.count:
            return self.solve(self.start(batch.width), tally)
        rows, log_dets = as_components(batch)
        summary = self.summarize(rows, log_dets)
        outcome, floors = self._solve_summary(self.contents(summary), summary, tally)
        if summary.cells:
            tables = Tables(normalized(rows), self.diagonal, self.num_components)
            exact = maximize(tables, floors, outcome, 1e-3, 1)
            outcome = exact._replace(converged=outcome.converged)
        return self.result(outcome, tally, "log_likelihood")

    def _solve_summary(
        self, parts: Components, summary: Summary, tally: Tally
    ) -> tuple[Outcome, Floors]:
        parts = normalized(distinct(parts))
        low, high = summary.closest if summary.cells else closest_values(parts.means)
        floors = Floors(parts, high - low, self.covariance_type, tally.epsilon)
        start = self.guessed()
        if start is None:
            num_rows = tally.count if summary.cells else len(parts)
            own_shapes = self.covariance_type != "tied"
            objective = Likelihood(Table(parts, self.diagonal), floors, num_rows, own_shapes)
            effort = Effort(2, 12, 3) if summary.cells else Effort(1, 4, 2)
            count = min(self.num_components, len(parts))
            fit = search(objective, count, effort, np.random.default_rng(self.seed))
            start = fit.groups.weights, fit.gaussians
        tables = Tables(parts, self.diagonal, self.num_components)
        gain = 1e-5 if summary.cells else 1e-6
        return maximize(tables, floors, Outcome(*start, 0, False, np.nan), gain, 300), floors
