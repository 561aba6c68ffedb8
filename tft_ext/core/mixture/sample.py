"""Random draws from a mixture."""

import numpy as np

from tft_ext.core import checks
from tft_ext.core.results import Mixture


def sample(mixture: Mixture, n: int, seed: int) -> np.ndarray:
    """Returns (n, d) independent draws, in random order."""
    if not isinstance(mixture, Mixture) or np.ndim(mixture.weights) != 1:
        found = "a stack" if isinstance(mixture, Mixture) else f"a {type(mixture).__name__}"
        raise ValueError(f"mixture must be one NumPy Mixture, but is {found}.")
    checks.integer("n", n, 0)
    checks.integer("seed", seed, 0)
    weights = np.asarray(mixture.weights, np.float64)
    if not weights.any():
        raise ValueError("the mixture has no active component to draw from.")
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(weights), n, p=weights / weights.sum())
    draws = rng.standard_normal((n, mixture.means.shape[1]))
    for slot in np.flatnonzero(weights):
        rows = np.flatnonzero(labels == slot)
        root = np.linalg.cholesky(np.asarray(mixture.covariances[slot], np.float64))
        draws[rows] = draws[rows] @ root.T + mixture.means[slot]
    return draws
