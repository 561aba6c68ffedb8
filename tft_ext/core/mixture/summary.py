"""The bounded summary that both mixture aggregators keep, and the options that they share."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tft_ext.core import checks
from tft_ext.core.aggregator import Aggregator, Tally
from tft_ext.core.batch import Batch, screen
from tft_ext.core.mixture import cutting, thinning
from tft_ext.core.mixture.cells import Cells, join_cells
from tft_ext.core.mixture.components import Components, as_spreads, join, spread_size
from tft_ext.core.mixture.floors import closest_values, repeating_columns
from tft_ext.core.mixture.gaussians import (
    Gaussians,
    as_matrices,
    checked_covariances,
    factorize,
)
from tft_ext.core.mixture.guess import Guess, checked_guess
from tft_ext.core.mixture.regroup import Outcome
from tft_ext.core.results import Mixture

MAX_COMPONENTS = 1024
# Limits on K d^2. The summary bounds the first, and the result's own size the second.
MAX_FULL_SIZE = 1 << 22
MAX_DIAGONAL_SIZE = 1 << 25


@dataclasses.dataclass(slots=True)
class Summary:
    """The inputs themselves up to a capacity, and past it cells with the same total moments.

    Attributes:
      inputs: runs of inputs that have not been pooled.
      cells: runs of pooled inputs.
      count: how many inputs there were.
      log_dets: (1 + d,) the weighted sum of the inputs' log-determinants, then for each column
        the weight of those that still lack its floor, which only all the data can tell.
      closest: (2, d), or (0, d) before any pooling: the closest values seen in each column.
      repeating: (d,) whether one value was common in a column of any block that was pooled.
    """

    inputs: list[Components]
    cells: list[Cells]
    count: int
    log_dets: np.ndarray
    closest: np.ndarray
    repeating: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixtureAggregator(Aggregator[Summary, Mixture]):
    """Keeps the summary. A subclass solves it."""

    num_components: int
    initial_guess: Any = dataclasses.field(default=None, compare=False)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("num_components", self.num_components)
        checks.integer("seed", self.seed, 0)
        if self.num_components > MAX_COMPONENTS:
            raise ValueError(
                f"num_components is {self.num_components}, but the limit is {MAX_COMPONENTS}."
            )
        _ = self.guess

    @functools.cached_property
    def guess(self) -> Guess | None:
        """A checked copy of `initial_guess`."""
        if self.initial_guess is None:
            return None
        return checked_guess(self.initial_guess, self.num_components)

    @property
    def diagonal(self) -> bool:
        """Whether covariances between columns are left out."""
        return False

    @abc.abstractmethod
    def solve_parts(self, parts: Components, summary: Summary, tally: Tally) -> Mixture:
        """The result for the contents of a summary that holds at least one input."""

    def capacity(self, width: int) -> int:
        """How many inputs the summary holds as they are."""
        return max(50 * self.num_components, 2000 if width <= 32 else 500)

    def num_cells(self, width: int) -> int:
        """How many cells it holds past that."""
        return max(50 * self.num_components, 1000 if width <= 32 else 500)

    def sample_size(self, width: int) -> int:
        """How many inputs it keeps beside the cells."""
        return 0

    def block_size(self, width: int) -> int:
        return 1 << 21

    def start(self, width: int) -> Summary:
        limit = MAX_DIAGONAL_SIZE if self.diagonal else MAX_FULL_SIZE
        if self.num_components * width**2 > limit:
            raise ValueError(
                f"{self.num_components} components of {width} columns are too large: "
                f"num_components * columns^2 may be at most {limit:,}. Use fewer components, "
                "or fewer columns, such as PCA scores."
            )
        if self.guess and self.guess.means.shape[1] != width:
            raise ValueError(
                f"initial_guess has {self.guess.means.shape[1]} columns, but the data has {width}."
            )
        return Summary([], [], 0, np.zeros(1 + width), np.empty((0, width)), np.zeros(width, bool))

    def absorb(self, summary: Summary, block: Batch) -> Summary:
        return self.absorb_parts(summary, *as_components(block))

    def absorb_parts(self, summary: Summary, parts: Components, log_dets: np.ndarray) -> Summary:
        """Adds what `as_components` returned."""
        summary.inputs.append(parts)
        summary.count += len(parts)
        if parts.spreads.size:
            summary.log_dets[0] += parts.weights @ log_dets
            summary.log_dets[1:] += parts.weights @ (parts.variances == 0)
        return self._bounded(summary, 4)

    def combine(self, summary: Summary, other: Summary) -> Summary:
        summary.inputs += other.inputs
        summary.cells += other.cells
        summary.count += other.count
        summary.log_dets += other.log_dets
        summary.repeating |= other.repeating
        if other.cells:
            summary.closest = closest_values(np.concatenate([summary.closest, other.closest]))
        return self._bounded(summary, 4)

    def solve(self, summary: Summary, tally: Tally) -> Mixture:
        if tally.count:
            return self.solve_parts(self.contents(summary), summary, tally)
        width = summary.closest.shape[1]
        guess = self.guess
        means = guess.means if guess else np.zeros((self.num_components, width))
        covariances = guess.covariances if guess else as_matrices(np.ones_like(means))
        return self._mixture(np.zeros(len(means)), means.copy(), covariances.copy(), tally)

    def pack(self, summary: Summary) -> list[np.ndarray]:
        parts = self.contents(summary)
        count = np.array([float(summary.count)])
        arrays = [parts.weights, parts.means, parts.spreads, count, summary.log_dets]
        for cells in summary.cells:
            arrays += [summary.closest, summary.repeating.astype(np.float64)]
            arrays += [cells.sample.weights, cells.sample.means, cells.homes.astype(np.float64)]
        return arrays

    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> Summary:
        summary = self.start(width)
        weights, means, spreads, (count,), log_dets, *more = arrays
        size, drawn = len(weights), len(arrays[-1])
        shapes = [(size,), (size, width), spreads.shape, (1,), (1 + width,)]
        if count > self.capacity(width):
            shapes += [(2, width), (width,), (drawn,), (drawn, width), (drawn,)]
        if not (
            [array.shape for array in arrays] == shapes
            and 0 < size <= min(count, self.capacity(width))
            and spreads.shape in [(size, m) for m in (0, width, spread_size(width, self.diagonal))]
        ):
            raise ValueError("the summary has the wrong shapes")
        if not (weights.min() > 0 and all(np.isfinite(array).all() for array in arrays)):
            raise ValueError("the summary holds impossible values")
        summary.count, summary.log_dets = int(count), log_dets.copy()
        if not more:
            summary.inputs.append(Components(weights, means, spreads))
            return summary
        summary.closest, repeating, row_weights, rows, homes = more
        summary.repeating = repeating > 0
        if not ((homes >= 0) & (homes < size) & (row_weights > 0)).all():
            raise ValueError("the summary's sample does not fit its cells")
        sample = Components(row_weights, rows, np.empty((drawn, 0)))
        summary.cells.append(Cells(Components(weights, means, spreads), sample, homes.astype(int)))
        return summary

    def contents(self, summary: Summary) -> Components:
        """The inputs if they are within the capacity, or else the one run of cells."""
        self._bounded(summary, 0)
        return summary.cells[0].parts if summary.cells else join(summary.inputs)

    def screened(self, batch: Batch) -> tuple[Batch, Tally]:
        """The rows of an in-memory input that count."""
        self.add(self.empty(), batch[:0])
        batch, omitted = screen(batch, self.nan_policy, self.feature_names)
        epsilon = float(np.finfo(batch.x.dtype).eps)
        return batch, Tally(len(batch), batch.total_weight, omitted, epsilon)

    def summarize(self, parts: Components, log_dets: np.ndarray) -> Summary:
        """The summary of what is in memory."""
        summary = self.start(parts.width)
        blocks = -(-len(parts) * (parts.width + parts.spreads.shape[1]) // (1 << 23))
        length = -(-len(parts) // blocks)
        for at in range(0, len(parts), length):
            self.absorb_parts(summary, parts[at : at + length], log_dets[at : at + length])
        return summary

    def guessed(self) -> tuple[np.ndarray, Gaussians] | None:
        """The guess's weights and Gaussians. A guess with no active component is no guess."""
        guess = self.guess
        if guess is None or not guess.weights.any():
            return None
        covariances = guess.covariances
        if self.diagonal or guess.means.shape[1] == 1:
            covariances = covariances.diagonal(0, 1, 2)
        return guess.weights / guess.weights.sum(), factorize(guess.means, covariances, 1.0, 0.0)

    def result(self, outcome: Outcome, tally: Tally, score: str) -> Mixture:
        """Fills K slots, by falling weight unless a guess numbered them."""
        weights, (means, covariances, *_) = outcome.weights, outcome.gaussians
        weights = weights / weights.sum()
        if self.guess is None or not self.guess.weights.any():
            order = np.argsort(-weights.round(12), kind="stable")[: np.count_nonzero(weights)]
            unused = self.num_components - len(order)
            weights = np.concatenate([weights[order], np.zeros(unused)])
            order = np.concatenate([order, order[:1].repeat(unused)])
            means, covariances = means[order], covariances[order]
        facts = {"steps": outcome.steps, "converged": outcome.converged, score: outcome.score}
        return self._mixture(weights, means, as_matrices(covariances), tally, **facts)

    def _mixture(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        tally: Tally,
        **facts: Any,
    ) -> Mixture:
        defaults = {"steps": 0, "converged": True, "distance": np.nan, "log_likelihood": np.nan}
        return Mixture(
            weights=weights,
            means=means,
            covariances=covariances,
            num_active=int(np.count_nonzero(weights)),
            covariance_type=getattr(self, "covariance_type", "full"),
            feature_names=self.feature_names,
            **(defaults | facts),
            **tally.fields(),
        )

    def _bounded(self, summary: Summary, slack: int) -> Summary:
        """Pools what exceeds the capacity, once that is more than `slack` times over."""
        width = summary.closest.shape[1]
        if summary.count <= self.capacity(width):
            return summary
        size, rng = self.num_cells(width), np.random.default_rng([self.seed, summary.count])
        if sum(map(len, summary.inputs)) > slack * self.capacity(width):
            block, summary.inputs = join(summary.inputs), []
            some = block.means[:: len(block) // 4096 + 1]
            summary.closest = closest_values(np.concatenate([summary.closest, some]))
            summary.repeating |= repeating_columns(block, rng)
            wanted = size * 3 // 4 if summary.cells else size * 9 // 8
            labels = cutting.cut(block, wanted, self.num_components, self.diagonal, rng)
            singles = Cells(block, block, np.arange(len(block)))
            sampled = singles.sampled(self.sample_size(width), rng)
            summary.cells.append(sampled.pooled(labels, self.diagonal))
        if not slack or sum(len(run.parts) for run in summary.cells) > 2 * size:
            cells = join_cells(summary.cells).sampled(self.sample_size(width), rng)
            row_weight = cells.parts.weights.sum() / summary.count
            summary.cells = [thinning.thin(cells, size, row_weight, self.diagonal)]
        return summary


def as_components(batch: Batch) -> tuple[Components, np.ndarray]:
    """Checked copies, and their log-determinants, in which a variance of 0 counts as 1."""
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights.astype(np.float64)
    means = batch.x.astype(np.float64, order="C")
    log_dets = np.zeros(len(batch))
    if batch.covariances is None:
        return Components(weights, means, np.empty((len(batch), 0))), log_dets
    spreads = np.empty((len(batch), spread_size(batch.width, batch.covariances.ndim == 2)))
    length = (1 << 16) // batch.covariances[0].size + 1  # Runs that stay in the cache.
    for at in range(0, len(batch), length):
        rows = slice(at, at + length)
        checked, log_dets[rows] = checked_covariances("covariances", batch.covariances[rows])
        spreads[rows] = as_spreads(checked)
    return Components(weights, means, spreads), log_dets
