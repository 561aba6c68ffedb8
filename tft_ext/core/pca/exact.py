"""The one-pass aggregators: the biased covariance, and its decomposition at merge time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from tft_ext.core.aggregator import Tally
from tft_ext.core.batch import Batch, concatenate
from tft_ext.core.pca import eigen
from tft_ext.core.pca.centering import Center
from tft_ext.core.pca.gaps import Pairs
from tft_ext.core.pca.model import PCAOptions, RowStatistic, refuse_overflow
from tft_ext.core.pca.moments import Moments
from tft_ext.core.results import PCAModel

# The widest accumulators that fit Beam's 2 GB: one triangle, or five where gaps are filled.
MAX_WIDTH = 20_000
MAX_WIDTH_WITH_GAPS = 9_000


@dataclasses.dataclass(slots=True)
class Sums:
    """Blocks with nothing missing go to `complete`, so they pay nothing for `gapped`."""

    complete: Moments
    gapped: Pairs | None = None

    def add_pairs(self, pairs: Pairs) -> None:
        self.gapped = pairs if self.gapped is None else self.gapped.joined(pairs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SecondMoments(RowStatistic[Sums]):
    # The means for columns that are missing throughout. A key takes those of all rows.
    default_means: np.ndarray | None = None

    def wanted_axes(self, width: int) -> int | None:
        """What float32 products must get right (see `single`), or None to use none."""
        raise NotImplementedError

    def summary_key(self) -> tuple[Any, ...]:
        return ("moments",)

    def block_size(self, width: int) -> int:
        return max(1 << 18, 512 * width)

    def run_size(self, width: int) -> int:
        # Thousands of rows, or adding d x d totals would cost as much as the products.
        return max(1 << 21, 8000 * width, min(16_000 * width, 1 << 24))

    def start(self, width: int) -> Sums:
        limit = MAX_WIDTH_WITH_GAPS if self.nan_policy == "mean" else MAX_WIDTH
        if width > limit:
            raise ValueError(
                f"x has {width:,} columns, but a d x d matrix is kept for at most {limit:,}; "
                'use pca_model with solver="randomized".'
            )
        self.wanted_axes(width)
        return Sums(Moments(width))

    def absorb(self, summary: Sums, block: Batch) -> Sums:
        return self.absorb_run(summary, [block])

    def absorb_run(self, summary: Sums, run: Sequence[Batch]) -> Sums:
        if sparse.issparse(run[0].x):
            return self._absorb_sparse(summary, concatenate(run))
        axes = self.wanted_axes(run[0].width)
        if any(self._has_gaps(block.x) for block in run):
            summary.add_pairs(Pairs.of_block(concatenate(run), axes))
        else:
            summary.complete.add_dense(run, axes)
        return summary

    def absorb_if_sound(self, summary: Sums, run: Sequence[Batch]) -> bool:
        plain = run[0].weights is None and not sparse.issparse(run[0].x)
        return plain and summary.complete.add_products(run, self.wanted_axes(run[0].width))

    def _absorb_sparse(self, summary: Sums, block: Batch) -> Sums:
        # BLAS beats a sparse product from a few percent of the entries on.
        if block.size < 0.04 * len(block) * block.width and not self._has_gaps(block.x.data):
            summary.complete.add_sparse(block)
            return summary
        step = self.run_size(block.width) // block.width
        for start in range(0, len(block), step):
            part = block[start : start + step]
            self.absorb(summary, Batch(part.x.toarray(), part.weights))
        return summary

    def _has_gaps(self, values: np.ndarray) -> bool:
        return self.nan_policy == "mean" and bool(np.isnan(values.min(initial=0)))

    def combine(self, summary: Sums, other: Sums) -> Sums:
        summary.complete.merge(other.complete)
        if other.gapped is not None:
            summary.add_pairs(other.gapped)
        return summary

    def pack(self, summary: Sums) -> list[np.ndarray]:
        return summary.complete.pack() + (summary.gapped.pack() if summary.gapped else [])

    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> Sums:
        gapped = Pairs.unpack(width, arrays[2:]) if len(arrays) > 2 else None
        return Sums(Moments.unpack(width, arrays[:2]), gapped)

    def moments(self, summary: Sums) -> tuple[np.ndarray, Moments]:
        """The mean and the moments of all rows, with their gaps filled."""
        complete, pairs = summary.complete, summary.gapped
        if pairs is None:
            return complete.center.mean if complete.center else np.zeros(complete.width), complete
        if complete.center is not None:
            pairs = pairs.joined(Pairs.of_complete(complete, complete.center))
        return self._means(pairs.center), Moments(complete.width, matrix=pairs.zz)

    def _means(self, center: Center) -> np.ndarray:
        if self.default_means is not None:
            return np.where(center.weight > 0, center.mean, self.default_means)
        self.refuse_empty_columns(center.weight)
        return center.mean


@dataclasses.dataclass(frozen=True, kw_only=True)
class Covariance(_SecondMoments):
    """The (d, d) biased covariance. `single` allows the rounding of a float32 result."""

    single: bool = False

    def wanted_axes(self, width: int) -> int | None:
        return 0 if self.single else None

    def summary_key(self) -> tuple[Any, ...]:
        return (*super().summary_key(), "single" if self.single else "double")

    def solve(self, summary: Sums, tally: Tally) -> np.ndarray:
        if not tally.count:
            return np.zeros((summary.complete.width,) * 2)
        covariance = eigen.symmetric(self.moments(summary)[1].scatter())
        covariance /= tally.total_weight
        refuse_overflow(covariance.diagonal())
        return covariance


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExactPCA(_SecondMoments, PCAOptions[Sums]):
    """Principal axes from the whole covariance."""

    def wanted_axes(self, width: int) -> int | None:
        k = self.num_axes(width)
        # No block can know the final scales or the final count of axes.
        return None if self.standardize or self.by_fraction else k

    def summary_key(self) -> tuple[Any, ...]:
        if self.standardize or self.by_fraction:
            return (*super().summary_key(), "double")
        return (*super().summary_key(), "axes", self.output_dim and int(self.output_dim))

    def for_one_key(self, overall: PCAModel) -> ExactPCA:
        return dataclasses.replace(self, default_means=overall.fill_values)

    def solve(self, summary: Sums, tally: Tally) -> PCAModel:
        return self.model(*self._decompose(summary, tally), tally)

    def solve_all(self, summaries: Sequence[Sums], tallies: Sequence[Tally]) -> PCAModel:
        spectra, means, variances = zip(*map(self._decompose, summaries, tallies), strict=True)
        parts: Any = map(np.array, zip(*spectra, strict=True))
        counts: Any = (np.array([getattr(t, name) for t in tallies]) for name in Tally.__slots__)
        return self.model(
            eigen.Spectrum(*parts), np.array(means), np.array(variances), Tally(*counts)
        )

    def _decompose(
        self, summary: Sums, tally: Tally
    ) -> tuple[eigen.Spectrum, np.ndarray, np.ndarray]:
        """The spectrum, and the columns' means and variances."""
        mean, moments = self.moments(summary)
        k, weight = self.num_axes(moments.width), tally.total_weight or 1.0
        if moments.matrix is None:
            rows = moments.factor() / np.sqrt(weight)
            variance = refuse_overflow(np.einsum("ij,ij->j", rows, rows))
            rows = rows if self.center else np.vstack([rows, mean])
            spectrum = eigen.of_rows(rows / self.scale_of(mean, variance), k)
        else:
            matrix = moments.scatter() / weight
            variance = refuse_overflow(np.maximum(matrix.diagonal(), 0))
            if not self.center:
                matrix = blas.dsyr(1.0, mean, a=matrix, lower=True, overwrite_a=True)
            if self.standardize:
                scale = self.scale_of(mean, variance)
                matrix /= scale
                matrix /= scale[:, None]
            spectrum = eigen.of_matrix(matrix, k)
        return spectrum, mean, variance
