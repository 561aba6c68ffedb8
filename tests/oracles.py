"""Naive references that share no code with the package, and ways to compare with them."""

import numpy as np

from tft_ext import PerKey


def svd_pca(x, weights=None, standardize=False):
    """The mean, all variances and all axes, by a float64 SVD of the centred rows."""
    x = np.asarray(x, np.float64)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, np.float64)
    z = x - x[0]
    offset = np.average(z, axis=0, weights=weights)
    z = (z - offset) * np.sqrt(weights / weights.sum())[:, None]
    if standardize:
        z /= np.linalg.norm(z, axis=0)
    _, singular, axes = np.linalg.svd(z, full_matrices=False)
    return x[0] + offset, np.pad(singular**2, (0, x.shape[1] - len(singular))), axes.T


def degrees(a, b):
    """The angle between matching columns, whatever their signs."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    apart = np.minimum(np.linalg.norm(a - b, axis=0), np.linalg.norm(a + b, axis=0))
    return np.degrees(2 * np.arcsin(apart / 2))


def assert_matches_svd(model, x, weights=None, standardize=False, rtol=1e-4):
    """Variances above 1e-10 of the largest to `rtol`, and separated axes to 0.05 degrees."""
    mean, variances, axes = svd_pca(x, weights, standardize)
    width, k = model.components.shape
    seen = variances[:k] > 1e-10 * variances[0]
    np.testing.assert_allclose(model.explained_variance[seen], variances[:k][seen], rtol=rtol)
    if k < width and variances[k:].mean() > 1e-10 * variances[0]:
        np.testing.assert_allclose(model.noise_variance, variances[k:].mean(), rtol=rtol)
    gaps = -np.diff(np.concatenate([[np.inf], variances, [0]]))
    separated = np.flatnonzero(seen & (np.minimum(gaps[:-1], gaps[1:]) > 0.02 * variances)[:k])
    assert degrees(model.components[:, separated], axes[:, separated]).max(initial=0) < 0.05
    np.testing.assert_allclose(model.components.T @ model.components, np.eye(k), atol=1e-9)
    assert (
        np.abs(model.mean - mean) <= 1e-5 * np.std(x, axis=0, dtype=float) + 1e-15 * abs(mean)
    ).all()


def assert_same(actual, expected, tolerance=1e-9):
    """Two results of any kind agree in every field."""
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    elif isinstance(expected, PerKey):
        assert actual.keys.tolist() == expected.keys.tolist()
        assert_same(actual.models, expected.models, tolerance)
        assert_same(actual.fallback, expected.fallback, tolerance)
    else:
        assert actual.settings() == expected.settings()
        for name, value in expected.arrays().items():
            np.testing.assert_allclose(
                getattr(actual, name), value, rtol=tolerance, atol=tolerance, err_msg=name
            )


def falling(n, d, power=1.0, seed=0):
    """Float64 rows with variances i ** -power along random axes."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(np.random.default_rng(d).standard_normal((d, d)))[0]
    return (random.standard_normal((n, d)) * np.arange(1, d + 1) ** (-power / 2)) @ axes


def blobs(n, d, k, seed=0):
    """Rows from k well-separated, tilted Gaussians, and the Gaussian of each."""
    random = np.random.default_rng(seed)
    labels = np.arange(n) % k
    tilt = np.eye(d) + 0.3 * random.standard_normal((k, d, d))
    noise = np.einsum("ni,nij->nj", random.standard_normal((n, d)), tilt[labels])
    return noise + 20 * random.standard_normal((k, d))[labels], labels
