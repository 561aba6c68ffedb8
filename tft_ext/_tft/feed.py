"""The dense tensors that an analyzer hands to its workers, and the batch that they make there."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tft_ext._graph.inputs import Rows
from tft_ext.core import inputs
from tft_ext.core.batch import Batch


@dataclasses.dataclass(frozen=True)
class Reader:
    """Makes a batch of the arrays that stand in the order of `roles`."""

    roles: tuple[str, ...]
    width: int

    def __call__(self, arrays: Sequence[np.ndarray]) -> Batch:
        part = dict(zip(self.roles, arrays, strict=True))
        x = part["x"]
        if "indices" in part:
            x = sparse.coo_array((x, tuple(part["indices"].T)), (part["shape"][0], self.width))
        rows = (
            inputs.components(x, part["covariances"]) if "covariances" in part else inputs.rows(x)
        )
        return rows.batch(part.get("weights"), part.get("key"))


def tensors_of(rows: Rows, weights: Any, key: Any) -> dict[str, tf.Tensor]:
    """The analyzer's inputs by role. TFT takes no sparse tensor, only its parts."""
    x = rows.values
    parts = {"x": x, "covariances": rows.covariances}
    if isinstance(x, tf.SparseTensor):
        parts = {"x": x.values, "indices": x.indices, "shape": x.dense_shape}
    parts["weights"] = None if weights is None else rows.weights(weights)
    parts["key"] = None if key is None else rows.keys(key)
    # TFT finds them by name in later traces, so each gets a name of its own.
    return {role: tf.identity(part, role) for role, part in parts.items() if part is not None}


def no_rows(rows: Rows) -> Batch:
    """An empty batch of the same form, which tells an aggregator the width."""
    x = np.empty((0, rows.width), rows.float_type)
    return Batch(sparse.csr_array(x) if isinstance(rows.values, tf.SparseTensor) else x)
