"""What the statistics return: the same classes for NumPy arrays and for tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tft_ext.core import checks, features
from tft_ext.core import keys as keys_lib
from tft_ext.core.mixture.gaussians import checked_parameters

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

    # Each array's axes: d for the columns, k for axes or components, and K for k + 1.
    AXES: ClassVar[dict[str, str]] = {}
    # The fields that are not floats.
    TYPES: ClassVar[dict[str, type]] = {
        **dict.fromkeys(("count", "num_omitted", "num_active", "steps"), np.int64),
        "converged": np.bool_,
    }

    @property
    def width(self) -> int:
        """d, the number of columns."""
        name = next(iter(self.AXES))
        return getattr(self, name).shape[-1]

    @property
    def is_stack(self) -> bool:
        """Whether this is the `models` of a per-key result."""
        return len(getattr(self.count, "shape", ())) > 0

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

    def in_order(self: ModelT, names: tuple[str, ...] | None) -> ModelT:
        """A NumPy model with its columns in the order of `names`, if it has names too."""
        if names is None or self.feature_names in (None, names):
            return self
        order = features.column_order(self.feature_names or (), names)
        moved = self.arrays()
        for name, axes in self.AXES.items():
            for axis in (at - len(axes) for at, letter in enumerate(axes) if letter == "d"):
                moved[name] = np.take(moved[name], order, axis)
        return dataclasses.replace(self, feature_names=names, **moved)

    def __getitem__(self: ModelT, index: Any) -> ModelT:
        """One model of the stack in `PerKey.models`."""
        if not self.is_stack:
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
      standardized: whether it was fitted with `standardize`.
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
    standardized: bool = _setting(False)
    aligned: bool = _setting(False)

    AXES: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("mean", "scale", "fill_values"), "d"),
        **dict.fromkeys(("explained_variance", "explained_variance_ratio"), "k"),
        "components": "dk",
        "rotation": "kk",
        "_rounding_variance": "K",
    }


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

    AXES: ClassVar[dict[str, str]] = {"means": "kd", "weights": "k", "covariances": "kdd"}

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any) -> Mixture:
        """A mixture from elsewhere, to score with or to start from.

        Args:
          weights: (K,) of any positive sum.
          means: (K, d).
          covariances: (K, d, d), or (K, d) for diagonal ones. Singular ones are floored.
        """
        with checks.errors_of("Mixture.from_parameters"):
            weights, means, covariances = checked_parameters(weights, means, covariances)
        total, active = float(weights.sum()), int(np.count_nonzero(weights))
        return cls(
            weights=weights / (total or 1),
            means=means,
            covariances=covariances,
            num_active=active,
            steps=0,
            converged=True,
            distance=np.nan,
            log_likelihood=np.nan,
            count=active,
            total_weight=total,
            num_omitted=0,
        )

    @property
    def is_diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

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

    def in_order(self, names: tuple[str, ...] | None) -> PerKey[ModelT]:
        """As `Model.in_order`."""
        models, fallback = self.models.in_order(names), self.fallback.in_order(names)
        return PerKey(keys=self.keys, models=models, fallback=fallback)

    def stacked(self) -> ModelT:
        """The NumPy `models`, with the fallback as the last."""
        last = self.fallback.arrays()
        joined: Any = {k: np.concatenate([v, [last[k]]]) for k, v in self.models.arrays().items()}
        return dataclasses.replace(self.models, **joined)

    def __getitem__(self, key: str | bytes | int) -> ModelT:
        (index,) = keys_lib.positions(self.keys, keys_lib.as_keys([key]))
        return self.models[index] if index < len(self.keys) else self.fallback

    __iter__ = None  # Or Python would call __getitem__ with 0, 1, ... and get fallbacks for ever.


def stack(models: Sequence[ModelT]) -> ModelT:
    """Joins one or more NumPy models of one shape along a new leading axis."""
    joined: Any = {
        name: np.array([getattr(m, name) for m in models]) for name in models[0].arrays()
    }
    return dataclasses.replace(models[0], **joined)
