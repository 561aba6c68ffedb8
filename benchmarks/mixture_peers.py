"""The other reducers, each as a function of no arguments so that its set-up is not timed."""

import logging

import numpy as np
from pypmc.density.mixture import create_gaussian_mixture, recover_gaussian_mixture
from pypmc.mix_adapt.hierarchical import Hierarchical
from stonesoup.mixturereducer.gaussianmixture import GaussianMixtureReducer
from stonesoup.types.state import WeightedGaussianState

logging.getLogger("pypmc").setLevel(logging.ERROR)


def random_guess(inputs, k, rng):
    """k of the inputs."""
    rows = rng.choice(len(inputs.means), k, replace=False)
    return inputs.means[rows], inputs.covariances[rows]


def pypmc(inputs, guess, **options):
    """One run from the guess. It returns the means, covariances and weights, and the steps."""
    mixture = create_gaussian_mixture(inputs.means, inputs.covariances, inputs.weights)
    reducer = Hierarchical(mixture, create_gaussian_mixture(*guess))

    def run():
        steps = reducer.run(**options)
        return *recover_gaussian_mixture(reducer.g), steps

    return run


def stone_soup(inputs, k):
    """One run with the default thresholds. It returns the means and covariances."""
    weights = inputs.weights / inputs.weights.sum()
    states = [
        WeightedGaussianState(mean, covariance, weight=weight)
        for mean, covariance, weight in zip(inputs.means, inputs.covariances, weights, strict=True)
    ]

    def run():
        kept = GaussianMixtureReducer(max_number_components=k).reduce(states)
        return np.array([s.mean[:, 0] for s in kept]), np.array([s.covar for s in kept])

    return run
