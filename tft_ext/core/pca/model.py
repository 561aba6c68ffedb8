"""What both PCA solvers share: the options, and the step from a spectrum to a model."""

import dataclasses
import numbers
from typing import Any, ClassVar

import numpy as np

from tft_ext.core import checks
from tft_ext.core.aggregator import Aggregator, SummaryT, Tally
from tft_ext.core.batch import column_name
from tft_ext.core.pca.eigen import Spectrum
from tft_ext.core.results import PCAModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowStatistic(Aggregator[SummaryT, Any]):
    """An aggregator of second moments, which can fill gaps and take sparse rows."""

    nan_policies: ClassVar[tuple[str, ...]] = ("raise", "omit", "mean")
    takes_sparse: ClassVar[bool] = True

    def refuse_empty_columns(self, weights: np.ndarray) -> None:
        if not weights.all():
            raise ValueError(
                f"{column_name(int(weights.argmin()), self.feature_names)} is missing in every "
                "row, so it has no mean to fill in; leave that column out."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PCAOptions(RowStatistic[SummaryT]):
    """The options of `pca_model`. `output_dim` may be a count, a fraction, or None for all."""

    output_dim: int | float | None = None
    standardize: bool = False
    center: bool = True
    align_to: PCAModel | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_dim is not None and not self.by_fraction:
            checks.integer("output_dim", self.output_dim)
        checks.one_of("standardize", self.standardize, (False, True))
        checks.one_of("center", self.center, (False, True))
        checks.integer("seed", self.seed, 0)
        if self.align_to is not None:
            axes = getattr(self.align_to, "components", None)
            if not isinstance(axes, np.ndarray) or axes.ndim != 2:
                raise ValueError("align_to must be a NumPy PCAModel, such as tft_ext.load returns.")
            if self.by_fraction:
                raise ValueError("align_to needs output_dim to be a count, not a fraction.")

    @property
    def by_fraction(self) -> bool:
        return isinstance(self.output_dim, numbers.Real) and 0 < float(self.output_dim) < 1

    def num_axes(self, width: int) -> int:
        """How many axes to solve for."""
        k = width if self.output_dim is None or self.by_fraction else int(self.output_dim)
        if k > width:
            raise ValueError(f"output_dim is {k}, but x has {width} columns; pass at most {width}.")
        if self.align_to is not None and self.align_to.components.shape != (width, k):
            columns, axes = self.align_to.components.shape
            raise ValueError(
                f"align_to has {axes} axes of {columns} columns, but this model has {k} of {width}."
            )
        return k

    def scale_of(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What each column is divided by. Not a constant one, whose spread is 0 or rounding."""
        if not self.standardize:
            return np.ones(mean.shape)
        spread = np.sqrt(variance)
        return np.where(spread > 2.0**-52 * np.abs(mean), spread, 1.0)

    def model(
        self, spectrum: Spectrum, mean: np.ndarray, variance: np.ndarray, tally: Tally
    ) -> PCAModel:
        """Builds the model from the spectrum and the columns' means and variances.

        With a leading axis on every array and number, it builds a stack of models.
        """
        values, axes, rest, resolution = spectrum
        total = (values.sum(axis=-1) + rest)[..., None]
        if self.by_fraction:
            k = int(np.sum(np.cumsum(values) < total * self.output_dim * (1 - 1e-12))) + 1
            values, axes, rest = values[:k], axes[:, :k], values[k:].sum()
        axes = _with_fixed_signs(axes)
        left_out = max(axes.shape[-2] - axes.shape[-1], 1)
        scale = self.scale_of(mean, variance)
        # Each stored value is off by up to its last digit, unless its column never varies.
        squares = (variance + mean * mean) * (variance > 0) / (scale * scale)
        along = np.einsum("...ij,...ij,...i->...j", axes, axes, squares)
        outside = np.maximum(1 - np.einsum("...ij,...ij->...i", axes, axes), 0) * squares
        rounding = np.concatenate([along, outside.sum(axis=-1, keepdims=True) / left_out], -1)
        return PCAModel(
            mean=mean if self.center else np.zeros(mean.shape),
            scale=scale,
            components=axes,
            explained_variance=values,
            explained_variance_ratio=values / np.where(total > 0, total, 1),
            noise_variance=rest / left_out,
            rotation=self._rotation(axes),
            fill_values=mean,
            _rounding_variance=(rounding.T * np.square(tally.epsilon) + resolution).T,
            nan_policy=self.nan_policy,
            standardized=bool(self.standardize),
            aligned=self.align_to is not None,
            feature_names=self.feature_names,
            **tally.fields(),
        )

    def _rotation(self, axes: np.ndarray) -> np.ndarray:
        """The orthogonal R that brings `axes @ R` closest to the earlier model's rotated axes."""
        if self.align_to is None:
            return np.tile(np.eye(axes.shape[-1]), (*axes.shape[:-2], 1, 1))
        target = self.align_to.components @ self.align_to.rotation
        left, _, right = np.linalg.svd(np.swapaxes(axes, -1, -2) @ target)  # Procrustes.
        return left @ right


def refuse_overflow(variances: np.ndarray) -> np.ndarray:
    if not variances.sum() < np.inf:
        raise ValueError("the weighted squares of x overflow; rescale x or the weights.")
    return variances


def _with_fixed_signs(axes: np.ndarray) -> np.ndarray:
    """Makes each axis's largest entry positive; of entries that tie to rounding, the last."""
    size = np.abs(axes)
    last = (size >= size.max(axis=-2, keepdims=True) * (1 - 1e-6))[..., ::-1, :].argmax(axis=-2)
    signs = np.sign(np.take_along_axis(axes, -1 - last[..., None, :], axis=-2))
    return np.multiply(axes, signs, order="C") + 0.0  # The sum turns -0.0 into 0.0.
