"""What a user may pass as `initial_guess`."""

from typing import Any, NamedTuple

import numpy as np

from tft_ext.core.mixture.gaussians import checked_parameters
from tft_ext.core.results import Mixture


class Guess(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def checked_guess(guess: Any, num_components: int) -> Guess:
    """Float64 copies, with full and positive definite covariances."""
    if isinstance(guess, Mixture):
        parameters = guess.weights, guess.means, guess.covariances
    elif isinstance(guess, tuple | list) and len(guess) == 2:
        parameters = None, guess[0], guess[1]
    else:
        raise ValueError(
            "initial_guess must be a Mixture or a pair (means, covariances), "
            f"but is a {type(guess).__name__}."
        )
    try:
        checked = Guess(*checked_parameters(*parameters))
    except ValueError as error:
        raise ValueError(f"initial_guess: {error}") from None
    if len(checked.weights) != num_components:
        raise ValueError(
            f"initial_guess has {len(checked.weights)} components, "
            f"but num_components is {num_components}."
        )
    return checked
