"""Each mapper's formula, once, over the few operations that NumPy and TensorFlow share.

A formula gets rows x of shape (..., n, d) and factors (see `factors`) with the same leading axes:
none for one model, and one for each row (with n = 1) for a per-key result.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from tft_ext.core import checks
from tft_ext.core.factors import projection_name
from tft_ext.core.results import Array, Mixture, PCAModel, PerKey


class Ops(Protocol):
    """Arithmetic operators, indexing by `...` and None, and these."""

    def matmul(self, a: Array, b: Array, transpose_b: bool = False) -> Array: ...
    def squared_norm(self, a: Array) -> Array: ...
    def sum(self, a: Array, axis: int) -> Array: ...
    def max(self, a: Array, axis: int) -> Array: ...
    def argmax(self, a: Array, axis: int) -> Array: ...
    def maximum(self, a: Array, least: float) -> Array: ...
    def where(self, condition: Array, a: Array, b: Array) -> Array: ...
    def transpose(self, a: Array) -> Array: ...
    def reshape(self, a: Array, shape: tuple[Any, ...]) -> Array: ...
    def length(self, a: Array) -> Any: ...
    def cast(self, a: Array, dtype: Any) -> Array: ...
    def with_ones(self, parts: list[Array]) -> Array: ...

    square: Callable[[Array], Array]  # May overwrite its argument.
    exp: Callable[[Array], Array]
    log: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    isnan: Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The formulas, for one model's settings and factors and one library's operations."""

    ops: Ops
    model: Any
    factor: Callable[[str], Array]
    flat_type: Any = None  # See `factors.flat_type`.

    def apply_pca(self, x: Array, whiten: bool) -> Array:
        return self.finish_scores(self._scores(self._shifted(x)), whiten)

    def finish_scores(self, scores: Array, whiten: bool) -> Array:
        """The steps of `apply_pca` that follow the projection, which sparse rows share."""
        if whiten:
            scores = scores * self.factor("whitening")
        return self.ops.matmul(scores, self.factor("rotation")) if self.model.aligned else scores

    def invert_pca(self, scores: Array, whiten: bool) -> Array:
        if self.model.aligned:
            scores = self.ops.matmul(scores, self.factor("rotation"), transpose_b=True)
        if whiten:
            scores = scores * self.factor("spread")
        centered = self.ops.matmul(scores, self.factor("components"), transpose_b=True)
        return centered * self.factor("scale") + self.factor("low") + self.factor("high")

    def reconstruction_error(self, x: Array, per_feature: bool) -> Array:
        residual = self._split(x)[1]
        return residual * residual if per_feature else self.ops.squared_norm(residual)

    def mahalanobis_distance(self, x: Array) -> Array:
        scores, residual = self._split(x)
        inside = self.ops.squared_norm(scores * self.factor("whitening"))
        outside = self.ops.squared_norm(residual * self.factor("rest_whitening"))
        return self.ops.sqrt(inside + outside)

    def mixture_log_prob(self, x: Array) -> Array:
        top, shares = self._shares(x)
        return self.ops.log(self.ops.sum(shares, -2)) + top

    def mixture_responsibilities(self, x: Array) -> Array:
        shares = self._shares(x)[1]
        # The sum is at least 1, unless no component is active.
        total = self.ops.maximum(self.ops.sum(shares, -2), 1.0)
        return self.ops.transpose(shares / total[..., None, :])

    def mixture_component(self, x: Array) -> Array:
        return self._best(self._joint(x))

    def nearest_component(self, means: Array, covariances: Array) -> Array:
        """`covariances` is (..., n, d * d), or (..., n, d) for diagonal ones."""
        width = means.shape[-1]
        name = "precisions"
        if covariances.shape[-1] == width:
            name = "precision_diagonals"
        elif self.model.is_diagonal:
            name, covariances = "precision_diagonals", covariances[..., :: width + 1]
        trace = self.ops.matmul(self.factor(name), covariances, transpose_b=True)
        # -KL, but for the terms that are the same for every component.
        squares = self.ops.cast(self._squared_distances(means), trace.dtype)
        return self._best(self.factor("log_norm") - 0.5 * (squares + trace))

    def _shifted(self, x: Array) -> Array:
        # The mean goes first, or the product would cancel. Its low digits follow in a bias.
        shifted = x - self.factor("high")
        if self.model.nan_policy == "mean":
            return self.ops.where(self.ops.isnan(x), self.factor("fill"), shifted)
        return shifted

    def _scores(self, shifted: Array) -> Array:
        return self.ops.matmul(shifted, self.factor(projection_name(self.model))) + self.factor(
            "bias"
        )

    def _split(self, x: Array) -> tuple[Array, Array]:
        """The scores, and what they leave unexplained, in standardized units."""
        shifted = self._shifted(x)
        scores = self._scores(shifted)
        explained = self.ops.matmul(scores, self.factor("components"), transpose_b=True)
        centered = shifted - self.factor("low")
        return scores, (
            centered / self.factor("scale") if self.model.standardized else centered
        ) - explained

    def _squared_distances(self, x: Array) -> Array:
        """(..., K, n)."""
        ops, diagonal = self.ops, self.model.is_diagonal
        if self.flat_type is None:
            shifted, whitener = x[..., None, :, :] - self.factor("high"), self.factor("whitener")
            white = shifted * whitener if diagonal else ops.matmul(shifted, whitener)
            return ops.squared_norm(white + self.factor("bias"))
        # Several times faster, but it cancels if the components lie far apart.
        z, flat = (
            ops.cast(a, self.flat_type) for a in (x - self.factor("center"), self.factor("flat"))
        )
        terms = ops.with_ones([z * z, z] if diagonal else [z])
        product = ops.matmul(flat, terms, transpose_b=True)
        if not diagonal:
            shape = (self.model.weights.shape[0], self.model.width, ops.length(x))
            product = ops.sum(ops.reshape(ops.square(product), shape), 1)
        return product

    def _joint(self, x: Array) -> Array:
        squares = self._squared_distances(x)
        return self.ops.cast(self.factor("log_weighted_norm"), squares.dtype) - 0.5 * squares

    def _shares(self, x: Array) -> tuple[Array, Array]:
        joint = self._joint(x)
        top = self.ops.maximum(self.ops.max(joint, -2), -3e38)
        return top, self.ops.exp(joint - top[..., None, :])

    def _best(self, scores: Array) -> Array:
        """The first of the highest scores; -1 for a NaN row, or if no component is active."""
        usable = self.ops.max(scores, -2) > -float("inf")
        return self.ops.where(usable, self.ops.argmax(scores, -2), -1)


def single_model(function: str, result: Any, has_key: bool, flags: dict[str, Any]) -> Any:
    """Checks a mapper's arguments. Returns the model or its fallback, for settings and shapes."""
    for name, flag in flags.items():
        checks.one_of(name, flag, (False, True))
    kind = Mixture if function.startswith(("mixture", "nearest")) else PCAModel
    model = result.fallback if isinstance(result, PerKey) else result
    if not isinstance(model, kind):
        raise ValueError(f"the model must be a {kind.__name__}, but is {type(model).__name__}.")
    if model.is_stack:
        raise ValueError("the model is a stack; pass the whole per-key result, or one model of it.")
    if has_key and model is result:
        raise ValueError("key is given, but the model is not per key.")
    if not has_key and model is not result:
        raise ValueError("the model is per key, so key must be given.")
    return model


def check_width(function: str, model: Any, width: int) -> None:
    if function == "invert_pca":
        if width != model.components.shape[1]:
            raise ValueError(
                f"scores has {width} columns, but the model has {model.components.shape[1]} axes."
            )
    elif width != model.width:
        raise ValueError(f"rows have {width} columns, but the model has {model.width}.")


def values_per_row(model: Any, keyed: bool) -> int:
    """About how many values a formula holds for each row, to size runs of rows by."""
    if isinstance(model, PCAModel):
        return model.width * (model.components.shape[1] if keyed else 1)
    full = keyed and not model.is_diagonal
    return model.weights.shape[0] * model.width * (model.width if full else 1)
