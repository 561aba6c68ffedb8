"""What a summary holds past its capacity: cells, and for a fit to rows a sample of the rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tft_ext.core.mixture.components import Components, join, pool, total
from tft_ext.core.mixture.gaussians import factorize, variances_of
from tft_ext.core.mixture.seeding import subsample


@dataclasses.dataclass(frozen=True, slots=True)
class Cells:
    """Never written to.

    Attributes:
      parts: the exact moments of disjoint sets of inputs.
      sample: a few of the inputs, weighted to stand for all of them.
      homes: the cell that each of those is in.
    """

    parts: Components
    sample: Components
    homes: np.ndarray

    def pooled(self, labels: np.ndarray, diagonal: bool) -> Cells:
        """Joins the cells that have equal labels."""
        index = (np.bincount(labels) > 0).cumsum() - 1
        return Cells(pool(self.parts, labels, diagonal), self.sample, index[labels[self.homes]])

    def sampled(self, size: int, rng: np.random.Generator) -> Cells:
        """With a sample of at most `size`."""
        sample, rows = subsample(self.sample, size, rng)
        return Cells(self.parts, sample, self.homes[rows])

    def calibrated(self, strata: np.ndarray, diagonal: bool) -> Components:
        """The sample, moved so that in each stratum of cells it has exactly their moments.

        Rows show where within a cell components overlap, and cells take most of the sampling
        error away. A stratum that the sample barely reaches is given as its cells.
        """
        parts, width = [], self.parts.width
        sampled = strata[self.homes]
        for stratum in np.unique(strata):
            cells, rows = (
                self.parts[strata == stratum],
                self.sample[(sampled == stratum).nonzero()[0]],
            )
            enough = len(rows) > (20 if diagonal else 20 + 4 * width)
            parts.append((enough and _matched(rows, total(cells, diagonal), diagonal)) or cells)
        return join(parts)


def join_cells(runs: Sequence[Cells]) -> Cells:
    starts = np.cumsum([0] + [len(run.parts) for run in runs[:-1]])
    homes = np.concatenate([run.homes + start for run, start in zip(runs, starts, strict=True)])
    return Cells(join([run.parts for run in runs]), join([run.sample for run in runs]), homes)


def _matched(rows: Components, target: Components, diagonal: bool) -> Components | None:
    """The rows with the target's moments, or None if they are too unlike it to stand for it."""
    both = join([total(rows, diagonal), target])
    _, (own, wanted), (precision, _), _, nullity = factorize(both.means, both.covariances, 1.0, 0.0)
    deviations = np.sqrt(variances_of(own[None])[0])
    offsets = rows.means - both.means[0]
    if own.ndim == 1:
        ratios = wanted * precision
        offsets *= np.sqrt(ratios)
    else:
        # Where the rows are white, the symmetric root of the target is the least stretch.
        root = np.linalg.cholesky(own / np.outer(deviations, deviations))
        whiten = np.linalg.inv(root) / deviations
        ratios, axes = np.linalg.eigh(whiten @ wanted @ whiten.T)
        stretch = (axes * np.sqrt(np.abs(ratios))) @ axes.T
        offsets = offsets @ (whiten.T @ stretch @ root.T * deviations)
    if nullity[0] != nullity[1] or not (ratios.min() > 0.25 and ratios.max() < 4):
        return None
    weights = rows.weights * (target.weights / both.weights[0])
    return Components(weights, offsets + target.means, rows.spreads)
