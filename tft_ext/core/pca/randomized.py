"""PCA in memory of d times a small multiple of k, by a few passes over the rows.

Subspace iteration with a Nystrom finish (Halko, Martinsson and Tropp, 2011). Every pass is an
aggregator whose result is the next pass, or the model:

1. `RandomizedPCA` measures the columns' means and variances.
2. `Sketch` multiplies the covariance by a basis, again and again until little is gained.
3. `Projection` takes the true covariance, in float64, within the best few directions.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from tft_ext.core.aggregator import Aggregator, Tally
from tft_ext.core.batch import Batch
from tft_ext.core.pca import eigen
from tft_ext.core.pca.columns import Columns
from tft_ext.core.pca.model import PCAOptions, RowStatistic, refuse_overflow
from tft_ext.core.pca.projector import Projector, Standardizer
from tft_ext.core.results import PCAModel

MAX_SKETCHES = 7
# With the first and the last; a pipeline's graph must have a stage for each.
MAX_PASSES = MAX_SKETCHES + 2
# The float64 accumulator of this many values takes 1.6 GB.
MAX_SKETCH_VALUES = 200_000_000
# Stop when further passes would raise the variances by less than this share, on average.
_TOLERANCE = 0.006


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomizedPCA(PCAOptions[Columns]):
    """The first pass. With no rows its result is the model at once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_dim is None or self.by_fraction:
            raise ValueError('solver="randomized" needs output_dim to be a count of axes.')

    def summary_key(self) -> tuple[Any, ...]:
        return ("columns",)

    def block_size(self, width: int) -> int:
        return 1 << 22

    def start(self, width: int) -> Columns:
        if width * self._sketch_width(width) > MAX_SKETCH_VALUES:
            raise ValueError(
                f"a sketch for {self.output_dim} axes of {width:,} columns has more than "
                f"{MAX_SKETCH_VALUES:,} values; ask for fewer axes, or hash into fewer columns."
            )
        return Columns.empty(width)

    def absorb(self, summary: Columns, block: Batch) -> Columns:
        return summary.joined(Columns.of_block(block))

    def combine(self, summary: Columns, other: Columns) -> Columns:
        return summary.joined(other)

    def pack(self, summary: Columns) -> list[np.ndarray]:
        return [summary.pack()]

    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> Columns:
        return Columns.unpack(width, *arrays)

    def solve(self, summary: Columns, tally: Tally) -> Sketch | Projection | PCAModel:
        mean, width = summary.center.mean, len(summary.squares)
        variance = refuse_overflow(summary.squares / (tally.total_weight or 1))
        if tally.count:
            self.refuse_empty_columns(summary.center.weight)
        origin = mean if self.center else np.zeros(width)
        rows = Standardizer(
            mean, variance, origin, self.scale_of(mean, variance), self.nan_policy == "mean"
        )
        spread = np.sqrt(rows.mean_squares())
        if not spread.any():
            nothing = eigen.of_rows(np.empty((0, width)), self.num_axes(width))
            return self.model(nothing, mean, variance, tally)
        plan, size = Plan(self, rows, tally), self._sketch_width(width)
        if size == width:
            return Projection.of(plan, np.eye(width))
        # Leaning on the columns that vary most is worth about half a pass.
        start = np.random.default_rng(self.seed).standard_normal((width, size), np.float32)
        start *= (spread / spread.max()).astype(np.float32)[:, None]
        return Sketch.of(plan, eigen.orthonormal(start))

    def fit(self, batch: Batch) -> PCAModel:
        step = super().fit(batch)
        while isinstance(step, Aggregator):
            step = step.fit(batch)
        return step

    def _sketch_width(self, width: int) -> int:
        return min(width, max(2 * self.num_axes(width) + 16, 64))


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the first pass learned."""

    options: RandomizedPCA
    rows: Standardizer
    tally: Tally


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaterPass(RowStatistic[Any]):
    """Sums one matrix over the blocks. Merging needs neither the plan nor the basis."""

    plan: Any = None
    basis: Any = None

    single: ClassVar[bool] = False

    @classmethod
    def of(cls, plan: Plan, basis: np.ndarray, **more: Any) -> Any:
        return cls(
            nan_policy=plan.options.nan_policy, plan=plan, basis=np.ascontiguousarray(basis), **more
        )

    def summary_key(self) -> tuple[Any, ...]:
        return ("sketch",)

    def block_size(self, width: int) -> int:
        return 1 << 22

    def start(self, width: int) -> Any:
        return 0.0

    def product(self, block: Batch) -> np.ndarray:
        raise NotImplementedError

    def absorb(self, summary: Any, block: Batch) -> Any:
        return self.combine(summary, self.product(block))

    def combine(self, summary: Any, other: Any) -> Any:
        if not np.ndim(summary):
            return other.copy()
        if not summary.flags.writeable:
            return summary + other
        summary += other
        return summary

    def pack(self, summary: Any) -> list[np.ndarray]:
        return [summary]

    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> Any:
        (matrix,) = arrays
        return matrix

    def solve(self, summary: Any, tally: Tally) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _projector(self) -> Projector:
        return Projector(self.plan.rows, self.basis, self.single)

    def _shares(self, block: Batch) -> Any:
        """Each row's share of the total weight, as a column."""
        weights = 1.0 if block.weights is None else block.weights[:, None]
        return weights / self.plan.tally.total_weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sketch(LaterPass):
    """Multiplies the covariance by `basis`, in units of the largest column's variance."""

    number: int = 1
    # From the pass before: the k estimated variances, and their mean relative rise.
    variances: Any = 0.0
    gain: float = 1.0

    single: ClassVar[bool] = True

    def product(self, block: Batch) -> np.ndarray:
        scores, back = self._projector.scores(block.x)
        scores *= self._shares(block)
        return back(scores)

    def solve(self, summary: Any, tally: Tally) -> Sketch | Projection:
        k = self.plan.options.num_axes(len(summary))
        product = np.empty(summary.shape, np.float32)
        np.multiply(summary, self.plan.rows.gain[:, None], out=product, casting="same_kind")
        ritz, turn = linalg.eigh(blas.sgemm(1.0, self.basis.T, product.T, trans_b=True))
        # Nystrom: the covariance is about F F', for F = product @ (basis' product) ** -0.5.
        whiten = turn / np.sqrt(np.maximum(ritz, 1e-6 * ritz[-1]))
        parts = np.array_split(product, len(product) // 4096 + 1)
        gram = sum(blas.ssyrk(1.0, blas.sgemm(1.0, whiten.T, p.T), lower=True) for p in parts)
        values, mix = linalg.eigh(gram)
        variances = np.maximum(values[-k:], 1e-6 * values[-1])  # Below that is float32's rounding.
        gain = float(np.mean(1 - self.variances / variances))
        # The gains fall about geometrically, so those to come add up to gain**2 / fall.
        converged = gain < _TOLERANCE / 4 or gain**2 < _TOLERANCE * (self.gain - gain)
        if converged or self.number == MAX_SKETCHES:
            best = blas.sgemm(1.0, (whiten @ mix[:, ::-1][:, : k + 8]).T, product.T).T
            return Projection.of(self.plan, eigen.orthonormal(best.astype(np.float64)))
        # Iterating on covariance - shift, which the leading variances still dominate, widens
        # their lead over the rest (Feng and others, 2024).
        product -= np.float32(max(ritz[0], 0) / 2) * self.basis
        basis = eigen.orthonormal(product)
        return Sketch.of(self.plan, basis, number=self.number + 1, variances=variances, gain=gain)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Projection(LaterPass):
    """The covariance of the scores on `basis`, whose eigenvalues are true variances."""

    def product(self, block: Batch) -> np.ndarray:
        scores = self._projector.scores(block.x)[0] * np.sqrt(self._shares(block))
        return blas.dsyrk(1.0, scores.T, lower=True)

    def solve(self, summary: Any, tally: Tally) -> PCAModel:
        options, rows = self.plan.options, self.plan.rows
        width = len(self.basis)
        k = options.num_axes(width)
        values, turn, _, resolution = eigen.of_matrix(summary * rows.unit**2, k)
        rest = max(rows.mean_squares().sum() - values.sum(), 0.0) if k < width else 0.0
        spectrum = eigen.Spectrum(values, self.basis @ turn, rest, resolution)
        return options.model(spectrum, rows.mean, rows.variance, self.plan.tally)
