"""What each subcommand computes: one analyzer, and the mappers that score a row with its result."""

import dataclasses
import itertools
from typing import Any

from tft_ext.cli.layout import Feature

_ANALYZERS = {"pca": "pca_model", "mixture": "gaussian_mixture", "reduce": "reduce_mixture"}


@dataclasses.dataclass(frozen=True)
class Task:
    """A fit, apart from its files. `summary.json` keeps it for `apply`.

    Attributes:
      command: "pca", "mixture" or "reduce".
      features: the columns that it reads; for "reduce", the mean and the covariance.
      key: the column whose values each get a model, or None.
      options: the analyzer's keywords.
    """

    command: str
    features: tuple[Feature, ...]
    key: str | None
    components: int
    whiten: bool
    options: dict[str, Any]

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def column_names(self) -> list[str]:
        """A name for each dimension of the model."""
        features = self.features[:1] if self.command == "reduce" else self.features
        return [
            feature.name if feature.width == 1 else f"{feature.name}[{i}]"
            for feature in features
            for i in range(feature.width)
        ]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one row of each feature."""
        if self.command != "reduce":
            return {f.name: () if f.width == 1 else (f.width,) for f in self.features}
        mean, covariance = self.features
        rank = 1 if covariance.width == mean.width else 2
        return {mean.name: (mean.width,), covariance.name: (mean.width,) * rank}

    def array_arguments(self, x: Any) -> tuple[Any, ...]:
        """The data as `tft_ext.local` takes it, from an array of the features side by side."""
        if self.command != "reduce":
            return (x,)
        edges = itertools.pairwise([0, self.features[0].width, self.width])
        return tuple(
            x[:, start:stop].astype(feature.dtype).reshape(-1, *self.shapes[feature.name])
            for feature, (start, stop) in zip(self.features, edges, strict=True)
        )

    def fit(self, analyzers: Any, data: tuple[Any, ...], weights: Any, key: Any) -> Any:
        name = _ANALYZERS[self.command]
        if key is not None:
            name, data = f"{name}_per_key", (*data, key)
        analyzer = getattr(analyzers, name)
        return analyzer(*data, self.components, weights=weights, name=self.command, **self.options)

    def score(self, mappers: Any, data: tuple[Any, ...], model: Any, key: Any) -> dict[str, Any]:
        """The output features, by `tft_ext.mappers` in a graph or by `tft_ext.local` on arrays."""
        if self.command == "pca":
            return {
                "pc": mappers.apply_pca(*data, model, whiten=self.whiten, key=key),
                "reconstruction_error": mappers.reconstruction_error(*data, model, key=key),
                "mahalanobis_distance": mappers.mahalanobis_distance(*data, model, key=key),
            }
        if self.command == "mixture":
            return {
                "component": mappers.mixture_component(*data, model, key=key),
                "log_prob": mappers.mixture_log_prob(*data, model, key=key),
                "responsibility": mappers.mixture_responsibilities(*data, model, key=key),
            }
        return {"component": mappers.nearest_component(*data, model, key=key)}
