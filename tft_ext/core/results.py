"""What the statistics return: the same classes for NumPy arrays and for tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tft_ext.core import keys as keys_lib

Array = Any  # A NumPy array or number, or a tensor inside a preprocessing_fn.
ModelT = TypeVar("ModelT", bound="Model")


def _setting(default: Any) -> Any:
    """A field that is plain Python, known before any data is read, and the same for all keys."""
    return dataclasses.field(default=default, metadata={"setting": True})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """The fields that every fitted model has.

    Attributes:
      count: the number of rows (or components) of positive weight that were used.
      total_weight: the sum of their weights.
      num_omitted: the number that `nan_policy="omit"` left out.
      feature_names: a name for each column if the input was a mapping of features, else None.
    """

    count: Array
    total_weight: Array
    num_omitted: Array
    feature_names: tuple[str, ...] | None = _setting(None)
    # What the mappers need, by float type. Given by an analyzer, or derived on first use.
    _factors: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def arrays(self) -> dict[str, Array]:
        """The fields that come from the data."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.init and not f.metadata}

    def settings(self) -> dict[str, Any]:
        """The fields that come from the options."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.metadata}

    def map_arrays(self: ModelT, function: Callable[[Array], Array]) -> ModelT:
        """A copy with `function` applied to each field that comes from the data."""
        return dataclasses.replace(self, **{k: function(v) for k, v in self.arrays().items()})

    def __getitem__(self: ModelT, index: Any) -> ModelT:
        """One model of the stack in `PerKey.models`."""
        if not getattr(self.count, "shape", ()):
            raise TypeError(f"this is one {type(self).__name__}, not a stack of them.")
        return self.map_arrays(lambda array: array[index])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PCAModel(Model):
    """Principal axes of d columns.

    Attributes:
      mean: (d,) what is subtracted from a row. Zeros with `center=False`.
      scale: (d,) what a row is then divided by. Ones unless standardized.
      components: (d, k) orthonormal axes, by falling variance.
      explained_variance: (k,) the biased variance along each axis. With `center=False`, the
        mean square.
      explained_variance_ratio: (k,) each one's share of the total.
      noise_variance: the mean variance of the d - k directions that were left out.
      rotation: (k, k) applied to the scores last. The identity unless `aligned`.
      fill_values: (d,) the columns' means, which replace NaN if `nan_policy` is "mean".
      nan_policy: the policy that the model was fitted with.
      aligned: whether it was fitted with `align_to`.
    """

    mean: Array
    scale: Array
    components: Array
    explained_variance: Array
    explained_variance_ratio: Array
    noise_variance: Array
    rotation: Array
    fill_values: Array
    # (k + 1,) the variance that rounding alone could give each axis, then the rest.
    _rounding_variance: Array = dataclasses.field(repr=False)
    nan_policy: str = _setting("raise")
    aligned: bool = _setting(False)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Mixture(Model):
    """K Gaussians in d dimensions. An unused slot has weight 0 and finite values.

    Attributes:
      weights: (K,) summing to 1.
      means: (K, d).
      covariances: (K, d, d), symmetric and positive definite, whatever `covariance_type` is.
      num_active: the number of components of positive weight.
      steps: the iterations that were run.
      converged: whether they stopped by the tolerance and not by the limit.
      distance: the weighted mean KL divergence of a reduction's inputs to their nearest
        component; an upper bound once the inputs outgrow the summary. NaN for a fit to rows.
      log_likelihood: the weighted mean log density of a row. NaN for a reduction.
      covariance_type: "full", "diag", "tied" or "spherical".
    """

    weights: Array
    means: Array
    covariances: Array
    num_active: Array
    steps: Array
    converged: Array
    distance: Array
    log_likelihood: Array
    covariance_type: str = _setting("full")

    def active(self) -> Mixture:
        """A NumPy result without its unused slots. Component numbers may change."""
        if not isinstance(self.weights, np.ndarray) or self.weights.ndim != 1:
            raise ValueError("active() needs one NumPy mixture; tensors and stacks keep shapes.")
        used = self.weights > 0
        kept = {name: getattr(self, name)[used] for name in ("weights", "means", "covariances")}
        return dataclasses.replace(self, **kept)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PerKey(Generic[ModelT]):
    """A model for each key. On a NumPy result, `result[key]` is the one that mappers would use.

    Attributes:
      keys: (n,) sorted strings or int64.
      models: one model whose every array has a leading axis of n, in the order of `keys`.
        `models[i]` is the model of `keys[i]`.
      fallback: the model of all rows together, for keys that were never seen.
    """

    keys: Array
    models: ModelT
    fallback: ModelT
    _factors: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def count(self) -> Array:
        return self.fallback.count

    @property
    def total_weight(self) -> Array:
        return self.fallback.total_weight

    @property
    def num_omitted(self) -> Array:
        return self.fallback.num_omitted

    def __getitem__(self, key: str | bytes | int) -> ModelT:
        (index,) = keys_lib.positions(self.keys, keys_lib.as_keys([key]))
        return self.models[index] if index < len(self.keys) else self.fallback

    __iter__ = None  # Or Python would call __getitem__ with 0, 1, ... and get fallbacks for ever.


def stack(models: Sequence[ModelT]) -> ModelT:
    """Joins one or more NumPy models of one shape along a new leading axis."""
    names = models[0].arrays()
    return dataclasses.replace(
        models[0], **{name: np.array([getattr(m, name) for m in models]) for name in names}
    )
