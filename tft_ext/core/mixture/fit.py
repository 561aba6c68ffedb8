"""Fits a Gaussian mixture to rows, in one pass."""

import dataclasses
from typing import Any

import numpy as np

from tft_ext.core import checks
from tft_ext.core.aggregator import Tally
from tft_ext.core.batch import Batch
from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.components import Components, distinct, normalized, spread_size
from tft_ext.core.mixture.em import maximize, responsibilities
from tft_ext.core.mixture.floors import Floors, closest_values
from tft_ext.core.mixture.gaussians import Gaussians
from tft_ext.core.mixture.likelihood import Likelihood
from tft_ext.core.mixture.regroup import Outcome
from tft_ext.core.mixture.search import Effort, search
from tft_ext.core.mixture.summary import MixtureAggregator, Summary, as_components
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

    def sample_size(self, width: int) -> int:
        """A fit of p parameters to n rows loses about p / 2n nats a row."""
        size = min(max(64 * self._num_parameters(width), 4096), 1 << 17, (1 << 21) // width)
        return size if size >= 8 * self._num_parameters(width) else 0

    def _num_parameters(self, width: int) -> int:
        return self.num_components * (1 + width + spread_size(width, self.diagonal))

    def solve_parts(self, parts: Components, summary: Summary, tally: Tally) -> Mixture:
        return self.result(self._solve_summary(parts, summary, tally)[0], tally, "log_likelihood")

    def fit(self, batch: Batch) -> Mixture:
        """Finishes with steps on the rows themselves, and scores them exactly."""
        batch, tally = self.screened(batch)
        if not tally.count:
            return self.solve(self.start(batch.width), tally)
        rows, log_dets = as_components(batch)
        summary = self.summarize(rows, log_dets)
        outcome, floors = self._solve_summary(self.contents(summary), summary, tally)
        if summary.cells:
            tables = Tables(normalized(rows), self.diagonal, self.num_components)
            # A sample that needed no second step shows that the cells were as good as the rows.
            steps = int(outcome.steps > 1) if len(summary.cells[0].sample) else 10
            exact = maximize(tables, floors, outcome, 1e-3, steps)
            outcome = exact._replace(converged=outcome.converged)
        return self.result(outcome, tally, "log_likelihood")

    def _solve_summary(
        self, parts: Components, summary: Summary, tally: Tally
    ) -> tuple[Outcome, Floors]:
        parts = normalized(distinct(parts))
        low, high = summary.closest if summary.cells else closest_values(parts.means)
        floors = Floors(parts, high - low, summary.repeating, self.covariance_type, tally.epsilon)
        rng, guess = np.random.default_rng(self.seed), self.guessed()
        weights, gaussians = guess or self._search(parts, floors, summary, rng)
        gain = 1e-3 / len(parts)
        if summary.cells:
            (cells,), active = summary.cells, weights > 0
            costs = Table(cells.parts, self.diagonal).costs(gaussians.take(active))
            strata = responsibilities(costs, weights[active])[0].argmax(0)
            parts, gain = normalized(cells.calibrated(strata, self.diagonal)), 1e-4
            if guess is None and len(cells.sample):
                some = normalized(seeding.subsample(parts, 50_000, rng)[0])
                objective = self._objective(some, floors, len(some))
                if untangled := objective.untangle(weights, gaussians, rng):
                    weights, gaussians = untangled.groups.weights, untangled.gaussians
        tables = Tables(parts, self.diagonal, self.num_components)
        start = Outcome(weights, gaussians, 0, False, np.nan)
        return maximize(tables, floors, start, gain, 200), floors

    def _search(
        self, parts: Components, floors: Floors, summary: Summary, rng: np.random.Generator
    ) -> tuple[np.ndarray, Gaussians]:
        count = min(self.num_components, len(parts))
        # With a handful of rows for each component, optima differ by less than chance.
        effort = Effort(1, min(len(parts) // (16 * count), 16), 4)
        if summary.cells:
            effort = Effort(2, 16, 4)
        objective = self._objective(parts, floors, summary.count if summary.cells else len(parts))
        fit = search(objective, count, effort, rng)
        return fit.groups.weights, fit.gaussians

    def _objective(self, parts: Components, floors: Floors, num_rows: int) -> Likelihood:
        own_shapes = self.covariance_type != "tied"
        return Likelihood(Table(parts, self.diagonal), floors, num_rows, own_shapes)
