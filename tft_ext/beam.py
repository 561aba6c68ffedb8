"""Plain Beam transforms, with no TensorFlow. They run the same aggregators as the analyzers.

An element may be one row, an (n, d) NumPy or SciPy sparse batch, a `(rows, weights)` tuple, an
Arrow record batch or DataFrame, or one row as a dict or `beam.Row`. The output has one NumPy result
for each window that has elements. `.per_key()` takes `(key, element)` and gives `(key, result)`.

Keywords that every transform takes:

- `columns`: the features to use, of elements that have named ones. By default all but `weights`.
- `weights`: the name of the feature that holds the weights.
- `fanout`: merge in this many parts first, for jobs with many hundreds of bundles.

The counters `rows` and `omitted_rows` are in the namespace `tft_ext`.
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import apache_beam as beam
import numpy as np

from tft_ext._beam import combine, elements, gather
from tft_ext.core import checks
from tft_ext.core.results import Mixture, PCAModel
from tft_ext.core.statistics import aggregator_for

_SelfT = TypeVar("_SelfT", bound="_Statistic")
_KEY = beam.typehints.TypeVariable("Key")


class _Statistic(beam.PTransform):
    def __init__(
        self, function: str, result_type: type, read: Any, fanout: int | None, **options: Any
    ) -> None:
        super().__init__()
        with checks.errors_of(type(self).__name__):
            if fanout is not None:
                checks.integer("fanout", fanout)
            aggregator = aggregator_for(function, **options)
        self._job = combine.Job(aggregator, read, type(self).__name__, fanout=fanout)
        self._result_type, self._options = result_type, options
        self.with_output_types(result_type)

    def per_key(self: _SelfT) -> _SelfT:
        """The same transform from `(key, element)` to `(key, result)`."""
        keyed = copy.copy(self)
        keyed._job = dataclasses.replace(self._job, keyed=True)
        keyed.label = f"{self.label}PerKey"
        pair: Any = beam.typehints.KV
        return keyed.with_input_types(pair[_KEY, Any]).with_output_types(
            pair[_KEY, self._result_type]
        )

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        batches = pcoll | "Gather" >> beam.ParDo(gather.Gather(self._job.read, self._job.keyed))
        results = combine.fit(batches, self._job.on(pcoll))
        return results if self._job.keyed else results | beam.Values()

    def display_data(self) -> dict[str, Any]:
        shown = {**self._options, **vars(self._job.read), "fanout": self._job.fanout}
        return {
            name: value if isinstance(value, str | int | float) else _brief(value)
            for name, value in shown.items()
            if value is not None
        }


class ComputeCovariance(_Statistic):
    """The (d, d) biased covariance. `options` are those of `local.covariance`."""

    def __init__(
        self,
        *,
        columns: Sequence[str] | None = None,
        weights: str | None = None,
        fanout: int | None = None,
        **options: Any,
    ) -> None:
        read = _row_reader(columns, weights, options)
        super().__init__("covariance", np.ndarray, read, fanout, **options)


class ComputePCA(_Statistic):
    """A `PCAModel`. `output_dim` and `options` are those of `local.pca_model`."""

    def __init__(
        self,
        output_dim: int | float | None = None,
        *,
        columns: Sequence[str] | None = None,
        weights: str | None = None,
        fanout: int | None = None,
        **options: Any,
    ) -> None:
        read = _row_reader(columns, weights, options)
        super().__init__("pca_model", PCAModel, read, fanout, output_dim=output_dim, **options)


class FitGaussianMixture(_Statistic):
    """A `Mixture` fitted to rows. `options` are those of `local.gaussian_mixture`."""

    def __init__(
        self,
        num_components: int,
        *,
        columns: Sequence[str] | None = None,
        weights: str | None = None,
        fanout: int | None = None,
        **options: Any,
    ) -> None:
        read = _row_reader(columns, weights, options)
        options["num_components"] = num_components
        super().__init__("gaussian_mixture", Mixture, read, fanout, **options)


class ReduceMixture(_Statistic):
    """A `Mixture` of fewer components. `options` are those of `local.reduce_mixture`.

    An element is `(means, covariances)` or `(means, covariances, weights)`, for one component or a
    batch. Or it has the features that `mean`, `covariance` (d or d x d values) and `weights` name;
    by default "mean", "covariance" and, if it is there, "weight".
    """

    def __init__(
        self,
        num_components: int,
        *,
        mean: str = "mean",
        covariance: str = "covariance",
        weights: str | None = None,
        fanout: int | None = None,
        **options: Any,
    ) -> None:
        read = elements.ComponentReader(mean, covariance, _feature_name(weights))
        options["num_components"] = num_components
        super().__init__("reduce_mixture", Mixture, read, fanout, **options)


def _row_reader(columns: Any, weights: Any, options: dict[str, Any]) -> elements.RowReader:
    if columns is not None:
        columns = (columns,) if isinstance(columns, str) else tuple(columns)
        if not columns:
            raise ValueError("columns is empty; leave it out to use every feature.")
    return elements.RowReader(columns, _feature_name(weights), options.pop("pool", False))


def _feature_name(weights: Any) -> str | None:
    if weights is not None and not isinstance(weights, str):
        raise ValueError("weights must be a feature's name; or put the weights in the elements.")
    return weights


def _brief(value: Any) -> str:
    names = isinstance(value, tuple) and all(isinstance(name, str) for name in value)
    return ", ".join(value) if names else type(value).__name__
