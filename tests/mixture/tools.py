"""Naive references for mixtures, and a way to run an aggregator in shards."""

import numpy as np
from scipy import special, stats

from tft_ext.core.batch import Batch

# Crouse, Willett, Pattipati and Svensson, "A look at Gaussian mixture reduction algorithms", 2011.
CROUSE = (
    np.array([0.03, 0.18, 0.12, 0.19, 0.02, 0.16, 0.06, 0.10, 0.08, 0.06]),
    np.array([1.45, 2.20, 0.67, 0.48, 1.49, 0.91, 1.01, 1.42, 2.77, 0.89])[:, None],
    np.array([487, 305, 1171, 174, 295, 102, 323, 380, 115, 679])[:, None, None] / 1e4,
)


def as_batch(inputs):
    return Batch(inputs.means, inputs.weights, inputs.covariances)


def summarized(aggregator, batch, shards=2):
    """The merged accumulator of runs of rows, each of which went through bytes."""
    merged = aggregator.empty()
    for rows in np.array_split(np.arange(len(batch)), shards):
        shard = aggregator.add(aggregator.empty(), batch[rows])
        merged = aggregator.merge(merged, aggregator.decode(aggregator.encode(shard)))
    return merged


def sharded(aggregator, batch, shards=2):
    return aggregator.finish(summarized(aggregator, batch, shards))


def kl(mean1, covariance1, mean2, covariance2):
    gap = mean1 - mean2
    ratio = np.linalg.solve(covariance2, covariance1)
    squared = gap @ np.linalg.solve(covariance2, gap)
    return (np.trace(ratio) - np.linalg.slogdet(ratio)[1] + squared - len(gap)) / 2


def moments(weights, means, covariances):
    mean = np.average(means, 0, weights)
    gaps = means - mean
    return mean, np.average(covariances + gaps[:, :, None] * gaps[:, None, :], 0, weights)


def naive_reduction(weights, means, covariances, guess, eps=1e-4, kill=True, max_steps=50):
    """Regroup and refit, a pair at a time. Returns the weights, means, covariances and steps."""
    slots, previous = list(zip(*guess, strict=True)), np.inf
    alive, steps = list(range(len(slots))), 0
    while steps < max_steps:
        steps += 1
        inputs = zip(means, covariances, strict=True)
        table = np.array([[kl(*one, *slots[j]) for j in alive] for one in inputs])
        labels, distance = np.array(alive)[table.argmin(1)], np.average(table.min(1), 0, weights)
        for j in set(labels):
            slots[j] = moments(weights[labels == j], means[labels == j], covariances[labels == j])
        alive = sorted(set(labels)) if kill else alive
        if previous - distance < eps * previous:
            break
        previous = distance
    shares = np.bincount(labels, weights, len(slots)) / weights.sum()
    return shares, *map(np.array, zip(*slots, strict=True)), steps


def enumerated_optima(weights, means, covariances):
    """The least distance for each number of groups, by trying every partition."""
    size, cost = len(weights), {}
    for mask in range(1, 2**size):
        rows = [i for i in range(size) if mask >> i & 1]
        group = moments(weights[rows], means[rows], covariances[rows])
        cost[mask] = sum(weights[i] * kl(means[i], covariances[i], *group) for i in rows)
    best = dict.fromkeys(range(1, size + 1), np.inf)

    def place(i, groups):
        if i == size:
            best[len(groups)] = min(best[len(groups)], sum(map(cost.get, groups)) / weights.sum())
            return
        for j in range(len(groups)):
            place(i + 1, [*groups[:j], groups[j] | 1 << i, *groups[j + 1 :]])
        place(i + 1, [*groups, 1 << i])

    place(0, [])
    return best


def log_likelihood(mixture, x, weights=None):
    used = mixture.active()
    logs = [
        np.log(weight) + stats.multivariate_normal(mean, covariance).logpdf(x)
        for weight, mean, covariance in zip(used.weights, used.means, used.covariances, strict=True)
    ]
    return np.average(special.logsumexp(logs, 0), weights=weights)
