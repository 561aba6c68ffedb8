"""Cheap Euclidean geometry, which proposes groups for the real objective to judge."""

import numpy as np

from tft_ext.core.mixture.components import Components, entries, total


def local_variances(parts: Components) -> np.ndarray:
    """Each column's variance, as it would be without outliers and the gaps between clusters.

    The median step between distinct values, times their number, is about 3.3 deviations of one
    Gaussian and ignores how far apart several lie. A constant column gets 1.
    """
    some = parts[:: len(parts) // 4096 + 1]
    steps = np.sort(np.diff(np.sort(some.means, 0), axis=0, prepend=np.inf).clip(min=0), 0)
    counts = (steps > 0).sum(0)
    medians = steps[len(steps) - 1 - counts // 2, np.arange(parts.width)]
    local = (medians * counts / 3.3) ** 2 + typical(some.variances, some.weights)
    overall = total(parts, True).spreads[0]
    local = np.where(local > 1e-290, np.minimum(local, overall), overall)
    return np.where(local > 1e-290, local, 1.0)


def typical(variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted geometric mean of each column's positive values, or 0 if it has none."""
    positive = variances > 0
    shares = weights / weights.sum()
    mass = shares @ positive
    logs = shares @ np.log(np.where(positive, variances, 1.0))
    return np.exp(logs / np.maximum(mass, 1e-300)) * (mass > 0)


def shapes(parts: Components, variances: np.ndarray) -> np.ndarray:
    """Coordinates for the covariances, in which a squared distance is near twice their KL.

    Differences far below `variances`, the scale of a group, do not count.
    """
    width, size = parts.width, parts.spreads.shape[1]
    if not size:
        return parts.spreads
    padded = parts.variances / variances + 0.25
    coordinates = np.log(padded) * 0.5**0.5
    if size == width or width > 32:
        return coordinates
    inverse = (padded * variances) ** -0.5
    rows, columns = (index[width:] for index in entries(width))
    correlations = parts.spreads[:, width:] * inverse.take(rows, 1) * inverse.take(columns, 1)
    return np.hstack([coordinates, correlations])


def embed(parts: Components, variances: np.ndarray) -> np.ndarray:
    """A point for each component, with the means in units of a group's `variances`."""
    centre = np.sort(parts.means[:: len(parts) // 64 + 1], 0)
    scaled = (parts.means - centre[len(centre) // 2]) / np.sqrt(variances)
    return np.hstack([scaled, shapes(parts, variances)])


def draw(rng: np.random.Generator, masses: np.ndarray, count: int) -> np.ndarray:
    """Sorted indices, each about `count` times its share of the masses."""
    edges = masses.cumsum()
    return edges[:-1].searchsorted((np.arange(count) + rng.random(count)) * (edges[-1] / count))


def subsample(
    parts: Components, size: int, rng: np.random.Generator
) -> tuple[Components, np.ndarray]:
    """At most `size` components, weighted to stand for all, and their indices.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which can be repeated on unions.
    """
    if len(parts) <= size:
        return parts, np.arange(len(parts))
    if not size:
        return parts[np.arange(0)], np.arange(0)
    priorities = parts.weights / (1 - rng.random(len(parts)))
    threshold = np.partition(priorities, -size - 1)[-size - 1]
    (rows,) = (priorities > threshold).nonzero()
    return parts[rows].reweighted(np.maximum(parts.weights[rows], threshold)), rows


def seed_groups(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Shares (at most count, n) of 0 or 1, around k-means++ seeds (Arthur and Vassilvitskii)."""
    columns = points.T.copy()
    labels = np.zeros(len(points), np.intp)
    nearest, masses = np.full(len(points), np.inf), weights
    for label, chance in enumerate(rng.random(count)):
        edges = masses.cumsum()
        if not edges[-1] > 0:
            break
        gaps = columns - columns[:, edges[:-1].searchsorted(chance * edges[-1]), None]
        squared = np.einsum("ij,ij->j", gaps, gaps)
        # The margin settles ties on a grid the same way in any units.
        labels[squared < nearest * (1 - 1e-6)] = label
        masses = weights * np.minimum(nearest, squared, out=nearest)
    return labels == np.arange(labels.max() + 1)[:, None]


def halves(
    points: np.ndarray, masses: np.ndarray, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """Cuts each group through its mean. Returns which side (groups, n) each point is on.

    The cut's normal is random, turned toward the group's longest axis by power steps. With
    no steps, the cut takes off an edge instead.
    """
    masses = masses / masses.sum(1, keepdims=True)
    centres = masses @ points
    heights = rng.standard_normal((len(masses), points.shape[1])) @ points.T
    for step in range(steps + 1):
        heights -= np.einsum("ij,ij->i", masses, heights)[:, None]
        if step < steps:
            pulls = masses * heights
            axes = pulls @ points - pulls.sum(1, keepdims=True) * centres
            heights = axes / (np.abs(axes).max(1, keepdims=True) + 1e-300) @ points.T
    if not steps:
        heights -= np.where(masses > 1e-9, heights, 0).max(1, keepdims=True) * 0.7
    return heights > 1e-6
