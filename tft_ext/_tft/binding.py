"""Carries a result from Beam into the graph as one float64 matrix, with a row for each model."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tft_ext._graph import factors as graph_factors
from tft_ext._graph import keys as keys_lib
from tft_ext.core import factors
from tft_ext.core.results import Model, PerKey

_FACTOR = "factor/"


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each array lies in a row, and the types that it gets in the graph.

    Attributes:
      shapes: of one model's fields and factors, in order.
      dtype: of the public fields.
      float_type: of the factors, which is that of the analyzer's input.
      kind: the model's class, or None if the result is one matrix.
      settings: the model's fields that are not arrays.
    """

    shapes: dict[str, tuple[int, ...]]
    dtype: Any
    float_type: type[np.floating]
    kind: type[Model] | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_model(cls, example: Any, dtype: Any, float_type: type[np.floating]) -> Layout:
        shapes = {name: array.shape[1:] for name, array in _arrays(example, float_type).items()}
        model = example.fallback if isinstance(example, PerKey) else example
        return cls(shapes, dtype, float_type, type(model), model.settings())

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def flatten(self, result: Any) -> np.ndarray:
        if self.kind is None:
            (name,) = self.shapes
            arrays = {name: getattr(result, name, result)[None]}
        else:
            arrays = _arrays(result, self.float_type)
        for name, array in arrays.items():
            dtype = self._type_of(name)
            if np.dtype(dtype).kind == "f" and not name.startswith(("_", _FACTOR)):
                largest = max(np.nanmax(array, initial=0), -np.nanmin(array, initial=0))
                if largest > float(np.finfo(dtype).max):
                    raise ValueError(
                        f"{name} reaches {largest:g}, which {np.dtype(dtype)} cannot hold; pass "
                        "dtype=tf.float64."
                    )
        parts = [arrays[name].reshape(len(arrays[name]), -1) for name in self.shapes]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def bind(self, matrix: tf.Tensor, keys: tf.Tensor | None) -> Any:
        """The result as tensors."""
        if self.kind is None:
            return self._getter(matrix, -1)(*self.shapes)
        model = self._model(self._getter(matrix, -1))
        if keys is None:
            return model
        result = PerKey(
            keys=keys, models=self._model(self._getter(matrix, slice(-1))), fallback=model
        )

        def key_index() -> Any:
            with tf.init_scope() if _is_known(keys) else tf.name_scope("keys"):
                return keys_lib.index_of(keys)

        self._attach(result, self._getter(matrix, slice(None)), key_index)
        return result

    def _model(self, get: Callable[[str], tf.Tensor]) -> Any:
        fields = {name: get(name) for name in self.shapes if not name.startswith(_FACTOR)}
        model = (self.kind or Model)(**fields, **self.settings)
        self._attach(model, get)
        return model

    def _attach(self, result: Any, get: Callable[[str], tf.Tensor], key_index: Any = None) -> None:
        name, amplification = _FACTOR + factors.AMPLIFICATION, math.inf
        if name in self.shapes and _is_known(value := get(name)):
            amplification = float(value.numpy())
        table = graph_factors.GraphFactors(
            self.float_type, lambda name: get(_FACTOR + name), key_index, amplification
        )
        graph_factors.attach(result, table)

    def _getter(self, matrix: tf.Tensor, rows: int | slice) -> Callable[[str], tf.Tensor]:
        """A function from a name to its tensor, for one row or a stack of them."""
        sizes = list(map(math.prod, self.shapes.values()))
        leading = () if isinstance(rows, int) else (-1,)
        if not _is_known(matrix):
            parts = dict(zip(self.shapes, tf.split(matrix[rows], sizes, -1), strict=True))

            def symbolic(name: str) -> tf.Tensor:
                part, shape = parts[self._stored(name)], self.shapes[self._stored(name)]
                part = part if len(shape) == 1 else tf.reshape(part, leading + shape, "result")
                return tf.cast(part, self._type_of(name), "result")

            return symbolic

        # Cut in NumPy, so that the SavedModel holds only what it uses, and never slices or casts.
        cut = np.split(np.asarray(memoryview(matrix))[rows], np.cumsum(sizes)[:-1], -1)
        arrays = dict(zip(self.shapes, cut, strict=True))

        @functools.cache
        def constant(name: str) -> tf.Tensor:
            array, shape = arrays[self._stored(name)], self.shapes[self._stored(name)]
            array = array.reshape(array.shape[:-1] + shape)
            with tf.init_scope():
                return tf.constant(array.astype(self._type_of(name)))

        return constant

    def _stored(self, name: str) -> str:
        return name if name in self.shapes else name.removeprefix(_FACTOR)

    def _type_of(self, name: str) -> Any:
        if name.startswith(_FACTOR):
            return graph_factors.type_of(name.removeprefix(_FACTOR), self.float_type)
        return Model.TYPES.get(name, self.dtype)


def _is_known(tensor: tf.Tensor) -> bool:
    """In the traces after an analyzer has run, TFT hands over its outputs as eager tensors."""
    return not tf.is_symbolic_tensor(tensor)


def _arrays(result: Any, float_type: type[np.floating]) -> dict[str, np.ndarray]:
    """Every field and factor, with a leading axis of models."""
    keyed = isinstance(result, PerKey)
    arrays = (result.stacked() if keyed else result).arrays()
    for name, value in factors.of(result, float_type).items():
        if name not in ("components", "rotation"):  # These two are the fields as they are.
            arrays[_FACTOR + name] = value
    return arrays if keyed else {name: np.asarray(value)[None] for name, value in arrays.items()}
