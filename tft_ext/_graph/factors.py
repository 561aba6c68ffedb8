"""A result's factors as tensors, whether it came from an analyzer or from NumPy."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tft_ext._graph import keys as keys_lib
from tft_ext.core import factors


@dataclasses.dataclass(frozen=True)
class GraphFactors:
    """Makes each factor only when a formula asks for it, so that the graph holds no others.

    Attributes:
      float_type: the type that the factors were derived for.
      get: a factor by name, in that type.
      key_index: for a per-key result, a function that gives what `keys.positions` searches.
      amplification: a mixture's, if it is known in this trace; otherwise infinite.
    """

    float_type: type[np.floating]
    get: Callable[[str], tf.Tensor]
    key_index: Any
    amplification: float


def type_of(name: str, float_type: type[np.floating]) -> type[np.floating]:
    return np.float64 if name in (factors.ALWAYS_DOUBLE, factors.AMPLIFICATION) else float_type


def attach(result: Any, graph_factors: GraphFactors) -> None:
    result._factors[GraphFactors] = graph_factors


def of(result: Any, float_type: type[np.floating]) -> GraphFactors:
    """An analyzer's own factors, or a NumPy result's as constants of that type."""
    if tf.is_tensor(result.count):
        if GraphFactors not in result._factors:
            raise ValueError("the model must be as its analyzer returned it, or in NumPy.")
        return result._factors[GraphFactors]
    table = factors.of(result, float_type)

    def key_index() -> Any:
        with tf.init_scope():  # Sorted once, and not for every batch.
            keys = keys_lib.constant(result.keys)
            return keys_lib.index_of(tf.constant(keys, tf.string if keys.dtype == object else None))

    def get(name: str) -> tf.Tensor:
        return tf.constant(table[name].astype(type_of(name, float_type), copy=False))

    return GraphFactors(float_type, get, key_index, float(table.get(factors.AMPLIFICATION, np.inf)))
