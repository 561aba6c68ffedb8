"""Makes room in a summary, by pooling the cells that are cheapest to lose."""

from collections.abc import Iterator

import numpy as np

from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.cells import Cells
from tft_ext.core.mixture.components import Components
from tft_ext.core.mixture.cutting import MAX_FULL_WIDTH
from tft_ext.core.mixture.gaussians import factorize
from tft_ext.core.mixture.table import Table

_NEIGHBOURHOOD = 3000


def thin(cells: Cells, size: int, row_weight: float, diagonal: bool) -> Cells:
    """Pools down to `size` cells. `row_weight` is the mean weight of an original row.

    A cell joins the heavier one that describes it best. The price is their KL divergence times
    w1 w2 / (w1 + w2): Runnalls' cost for near cells, but it keeps growing as a square for far
    ones, so a light, far cluster is never the cheapest to lose.
    """
    while (count := len(cells.parts)) > size:
        parts = cells.parts
        smooth, scale = _smoothed(parts, row_weight, diagonal or parts.width > MAX_FULL_WIDTH)
        hosts, prices = np.empty(count, np.intp), np.empty(count)
        order = np.argsort(-parts.weights, kind="stable")
        for near in _neighbourhoods(parts.means / np.sqrt(scale), order):
            best, prices[near] = _cheapest_hosts(smooth[near], scale)
            hosts[near] = near[best]
        staying = np.argsort(prices)[min(count - size, count // 3) :]
        hosts[staying] = staying
        while not np.array_equal(further := hosts[hosts], hosts):
            hosts = further
        cells = cells.pooled(hosts, diagonal)
    return cells


def _smoothed(
    cells: Components, row_weight: float, diagonal: bool
) -> tuple[Components, np.ndarray]:
    """Widens each cell by what its few rows leave in doubt. Also gives a cell's usual variance."""
    width, local = cells.width, seeding.local_variances(cells)
    scale = seeding.typical(cells.variances, cells.weights)
    scale = np.where(scale > 0, scale + 1e-6 * local, 1e-2 * local)
    spreads = (cells.variances if diagonal or not cells.spreads.size else cells.spreads).copy()
    doubt = np.clip(row_weight / cells.weights, 1e-3, 1)[:, None]
    spreads[:, :width] += doubt * (scale + cells.variances * (0 if diagonal else width / 4))
    return Components(cells.weights / cells.weights.sum(), cells.means, spreads), scale


def _neighbourhoods(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halves `rows` along their longest column until comparing all pairs is cheap. Keeps order."""
    if len(rows) <= _NEIGHBOURHOOD:
        yield rows
        return
    low, high = np.quantile(points[rows], [0.2, 0.8], axis=0)
    for half in np.array_split(np.argsort(points[rows, (high - low).argmax()]), 2):
        yield from _neighbourhoods(points, rows[np.sort(half)])


def _cheapest_hosts(cells: Components, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For cells by falling weight, each one's best host among those before it, and the price."""
    gaussians = factorize(cells.means, cells.covariances, scale, 0.0)
    entropies = (gaussians.log_dets + cells.width) / 2
    inverses = 1 / np.maximum(cells.weights, 1e-300)
    hosts, prices = np.empty(len(cells), np.intp), np.empty(len(cells))
    for start in range(0, len(cells), 256):
        guests = np.arange(start, min(start + 256, len(cells)))
        table = Table(cells[guests], gaussians.covariances.ndim == 2)
        costs = table.costs(gaussians.take(slice(guests[-1] + 1)))
        costs -= entropies[guests]
        costs /= inverses[: len(costs), None] + inverses[guests]
        costs[start:][np.tri(len(guests), dtype=bool)] = np.inf
        hosts[guests], prices[guests] = costs.argmin(0), costs.min(0)
    return hosts, prices
