"""From the options of a public function to its aggregator, for every interface."""

import dataclasses
from typing import Any

from tft_ext.core import checks
from tft_ext.core.aggregator import Aggregator
from tft_ext.core.mixture.fit import GaussianMixture
from tft_ext.core.mixture.reduce import ReduceMixture
from tft_ext.core.pca.exact import Covariance, ExactPCA
from tft_ext.core.pca.randomized import RandomizedPCA
from tft_ext.core.per_key import ForEachKey
from tft_ext.core.results import PerKey

_AGGREGATORS: dict[str, type[Aggregator[Any, Any]]] = {
    "covariance": Covariance,
    "pca": ExactPCA,
    "pca_model": ExactPCA,
    "reduce_mixture": ReduceMixture,
    "gaussian_mixture": GaussianMixture,
}


def aggregator_for(function: str, **options: Any) -> Aggregator[Any, Any]:
    """The aggregator behind the public function of that name, which may end in `_per_key`."""
    base = function.removesuffix("_per_key")
    kind = _AGGREGATORS[base]
    if base == "pca_model":
        solver = options.pop("solver", "exact")
        checks.one_of("solver", solver, ("exact", "randomized") if base == function else ("exact",))
        kind = ExactPCA if solver == "exact" else RandomizedPCA
    unknown = options.keys() - {field.name for field in dataclasses.fields(kind)}
    if unknown:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    if base == function:
        return kind(**options)
    keyed = {name: value for name, value in options.items() if isinstance(value, PerKey)}
    inner = kind(**options | {name: result.fallback for name, result in keyed.items()})
    if getattr(inner, "by_fraction", False):
        raise ValueError("output_dim must be a count, since all keys' models have one shape.")
    return ForEachKey(inner=inner, keyed_options=keyed)
