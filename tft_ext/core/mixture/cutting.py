"""Cuts a block of rows or components into cells that a mixture will not need to divide.

Plain k-means cells straddle clusters once d passes about 6. So a router, a mixture with spare
components, is fitted to a sample first. Each of its groups is then cut finer, in a metric that is
its own and that stretches the borders with other groups.
"""

import numpy as np

from tft_ext.core.mixture import seeding
from tft_ext.core.mixture.components import Components, normalized
from tft_ext.core.mixture.em import responsibilities
from tft_ext.core.mixture.gaussians import Gaussians, factorize, variances_of
from tft_ext.core.mixture.table import Table, Tables

# Wider than this, a sample cannot pay for full covariances.
MAX_FULL_WIDTH = 64
_ROUTER_STEPS = 15
_BORDER_STRETCH = 1.5


def cut(
    block: Components, size: int, num_groups: int, diagonal: bool, rng: np.random.Generator
) -> np.ndarray:
    """Labels of about `size` cells, for a mixture of `num_groups` components."""
    if len(block) <= size:
        return np.arange(len(block))
    flat = diagonal or block.width > MAX_FULL_WIDTH
    weights, router = _fit_router(block, min(2 * num_groups + 2, size // 4), flat, rng)
    homes, misfits, borders = _route(block, weights, router, flat)

    # What the sample missed, a small far cluster for one, gets cells of its own.
    limit = block.width + 8 * np.sqrt(2 * block.width) + 12
    strays = misfits > max(limit, np.quantile(misfits[:: len(block) // 1000 + 1], 0.75))
    homes[strays] = len(weights)
    order = np.argsort(homes, kind="stable")
    *groups, far = np.split(order, np.bincount(homes, minlength=len(weights) + 1).cumsum()[:-1])
    budgets = np.sqrt(np.bincount(homes, block.weights, len(weights) + 1)[:-1])
    budgets = np.ceil(size * budgets / budgets.sum()).astype(int)

    labels = np.empty(len(block), np.intp)
    for j, rows in enumerate(groups):
        if len(rows):
            members = block[rows]
            points = _coordinates(members, router.take(slice(j, j + 1)), borders.take(rows, 0))
            labels[rows] = budgets[:j].sum() + _voronoi(points, members.weights, budgets[j], rng)
    if len(far) and size >= 64:
        labels[far] = cut(block[far], size // 4, num_groups // 2 + 1, diagonal, rng)
    elif len(far):
        points = seeding.embed(block[far], seeding.local_variances(block[far]))
        labels[far] = seeding.seed_groups(points, block.weights[far], size, rng).argmax(0)
    labels[far] += budgets.sum()
    return labels


def _fit_router(
    block: Components, count: int, diagonal: bool, rng: np.random.Generator
) -> tuple[np.ndarray, Gaussians]:
    wanted = count * (100 + (0 if diagonal else 8 * block.width))
    wanted = min(max(wanted, 2000), 20 * count + 12_000)
    # Half by weight and half by number, so that light clusters are seen too.
    chances = block.weights / block.weights.sum() + 1 / len(block)
    drawn, rows = seeding.subsample(block.reweighted(chances), wanted, rng)
    sample = normalized(drawn.reweighted(drawn.weights * block.weights[rows] / chances[rows]))
    table, scale = Table(sample, diagonal), seeding.local_variances(sample)

    points = seeding.embed(sample, scale)
    shares = seeding.seed_groups(points, sample.weights, count, rng)
    previous = np.inf
    for step in range(_ROUTER_STEPS):
        groups, used = table.pool(shares)
        sizes = shares.sum(1)[used, None]
        within = seeding.typical(groups.variances, groups.weights) + 1e-6 * scale
        spreads = groups.spreads.copy()
        spreads[:, : block.width] += within / (sizes + 1)
        covariances = Components(groups.weights, groups.means, spreads).covariances
        if step < 3:  # Steps of k-means: a Gaussian that starts too wide would swallow the others.
            covariances = np.broadcast_to(within, groups.means.shape)
        router = factorize(groups.means, covariances, scale, 0.0)
        costs = table.costs(router) * _sharpness(block)
        shares, losses = responsibilities(costs, groups.weights)
        loss = sample.weights @ losses
        if step > 3 and previous - loss < 3e-3:
            break
        previous = loss
    return groups.weights, router


def _sharpness(block: Components) -> float:
    """A component goes whole to one group, so its borders are sharper than a row's."""
    return 3.0 if block.spreads.size else 1.0


def _route(
    block: Components, weights: np.ndarray, router: Gaussians, diagonal: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, its squared distance there, and the roots (n, K) of its shares."""
    homes, misfits = np.empty(len(block), np.uint16), np.empty(len(block))
    borders = np.empty((len(block), len(weights)), np.float32)
    sharpness, at = _sharpness(block), 0
    biases = np.log(weights) / sharpness
    for table in Tables(block, diagonal, len(weights)):
        costs = table.costs(router)
        costs -= biases[:, None]
        least = costs.min(0)
        costs -= least
        rows = slice(at, at := at + len(least))
        roots = borders[rows]
        roots[:] = np.minimum(costs, 40 / sharpness, out=costs).T
        homes[rows] = best = roots.argmin(1)
        misfits[rows] = 2 * (least + biases[best]) - router.log_dets[best]
        roots *= -sharpness / 2
        np.exp(roots, out=roots)
    return homes, misfits, borders


def _coordinates(members: Components, home: Gaussians, borders: np.ndarray) -> np.ndarray:
    offsets, variances = members.means - home.means, variances_of(home.covariances)[0]
    if home.precisions.ndim == 2:
        whitened = offsets / np.sqrt(variances)
    else:
        whitened = offsets @ np.linalg.inv(np.linalg.cholesky(home.covariances[0])).T
    stretch = _BORDER_STRETCH * np.sqrt(members.width)
    borders = borders[:, borders[:: len(borders) // 256 + 1].max(0) > 0.05] * np.float32(stretch)
    parts = [whitened, seeding.shapes(members, variances), borders]
    return np.concatenate(parts, 1, dtype=np.float32)


def _voronoi(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Labels for at most `count` cells, after two steps of k-means on a sample."""
    if len(points) <= count:
        return np.arange(len(points))
    some = points[seeding.draw(rng, weights, min(len(points), 12 * count))]
    reach = np.square(some - some.mean(0)).sum(1)
    centres = some[np.unique(seeding.draw(rng, reach + 1e-30, count))]
    for _ in range(2):
        shares = _closest(some, centres) == np.arange(len(centres))[:, None]
        shares = shares[shares.any(1)].astype(np.float32)
        centres = shares @ some / shares.sum(1, keepdims=True)
    return np.concatenate(
        [_closest(points[at : at + 2048], centres) for at in range(0, len(points), 2048)]
    )


def _closest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    scores = points @ centres.T
    scores -= np.square(centres).sum(1) / 2
    return scores.argmax(1)
