"""Places an aggregator in TFT's graph of analyzers.

It uses TFT's nodes directly. The public `ptransform_analyzer` is a thin layer over them, but with a
cache it allows one output, and a result needs up to three: its numbers, its keys and its asset.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_transform import analyzer_nodes, nodes

from tft_ext._beam.combine import Job
from tft_ext._graph.inputs import Rows
from tft_ext._tft import digest, feed, stages
from tft_ext._tft.binding import Layout
from tft_ext.core import checks
from tft_ext.core.per_key import ForEachKey
from tft_ext.core.statistics import aggregator_for

# Results are constants in one protobuf, which ends at 2 GiB, and cross Beam in float64.
MAX_RESULT_BYTES = 2_000_000_000

_NAMES, _SIZES = "tft_ext_names", "tft_ext_result_bytes"


@tf.autograph.experimental.do_not_convert
def analyze(
    function: str,
    read: Callable[[], Rows],
    *,
    weights: Any = None,
    key: Any = None,
    dtype: Any = None,
    name: str | None = None,
    **options: Any,
) -> Any:
    """The result, as tensors, of the public function of that name on the rows that `read` gives."""
    with checks.errors_of(function, name):
        if tf.executing_eagerly():
            raise ValueError("an analyzer runs inside a preprocessing_fn; here, use tft_ext.local.")
        _claim(name)
        with tf.name_scope(
            re.sub(r"[^A-Za-z0-9_]", "_", f"{function}_{name}" if name else function)
        ):
            rows = read()
            # Results bind by name. If another trace orders the features otherwise, TFT refuses it.
            order = hashlib.sha256(repr(rows.names).encode()).hexdigest()[:8]
            with tf.name_scope(f"columns_{order}"):
                return _analyze(
                    function, rows, weights, key, _float_type(dtype, rows), name, options
                )


def _analyze(
    function: str, rows: Rows, weights: Any, key: Any, dtype: Any, name: str | None, options: Any
) -> Any:
    if function == "covariance":
        options["single"] = dtype != np.float64
    if options.get("output_dim") is not None:
        checks.integer("output_dim", options["output_dim"])
    aggregator = aggregator_for(function, **options).with_names(rows.names)
    if isinstance(aggregator, ForEachKey) and key is None:
        raise ValueError("key is None.")
    no_rows = feed.no_rows(rows)
    nothing = aggregator.add(aggregator.empty(), no_rows)
    width, k = rows.width, options.get("output_dim") or rows.width
    if function in ("covariance", "pca"):
        layout = Layout(
            {"covariance" if function == "covariance" else "components": (width, k)},
            dtype,
            rows.float_type,
        )
    else:
        _check_room(8 * _least_values(width, k, options))  # Before an example that large is made.
        layout = Layout.of_model(aggregator.finish(nothing), dtype, rows.float_type)
    room = _check_room(8 * layout.size)
    if isinstance(aggregator, ForEachKey):
        most = min(aggregator.max_keys, room // (8 * layout.size) - 1)
        aggregator = dataclasses.replace(aggregator, max_keys=most)

    tensors = feed.tensors_of(rows, weights, key)
    job = Job(aggregator, feed.Reader(tuple(tensors), width), function, name)
    infos = {"matrix": (tf.float64, [1 if key is None else None, layout.size], None)}
    if key is not None:
        infos["keys"] = (tensors["key"].dtype, [None], None)
    if name is not None:
        infos["asset"] = (tf.string, [], analyzer_nodes.TemporaryAssetInfo(b"", "text"))
    finish = stages.Finish(stages.Output(job, no_rows, layout, tuple(infos)))
    outputs = _apply(job, tensors, finish, infos)
    models = outputs["matrix"].shape[0] or 1
    _check_room(8 * layout.size * models)
    tf.compat.v1.add_to_collection(_SIZES, 8 * layout.size * models)
    return layout.bind(outputs["matrix"], outputs.get("keys"))


def _apply(
    job: Job, tensors: dict[str, tf.Tensor], finish: stages.Finish, infos: dict[str, Any]
) -> dict[str, tf.Tensor]:
    node = analyzer_nodes.get_input_tensors_value_nodes(list(tensors.values()))
    if not job.takes_passes:
        cache_key = repr((job.aggregator.cache_key(), job.read, digest.of(list(tensors.values()))))
        with tf.name_scope("summarize"):
            node = nodes.apply_operation(
                analyzer_nodes.PTransform,
                node,
                ptransform=stages.Summarize(job, cache_key),
                output_tensor_info_list=[analyzer_nodes.TensorInfo(tf.string, [], None)],
                is_partitionable=True,
                cache_coder=stages.BytesCoder(),
            )
    futures = nodes.apply_multi_output_operation(
        analyzer_nodes.PTransform,
        node,
        ptransform=finish,
        output_tensor_info_list=[analyzer_nodes.TensorInfo(*info) for info in infos.values()],
        is_partitionable=False,
    )
    return dict(zip(infos, map(analyzer_nodes.wrap_as_tensor, futures), strict=True))


def _claim(name: str | None) -> None:
    if name is None:
        return
    if not isinstance(name, str) or not 0 < len(name.encode()) <= 80:
        raise ValueError("name must be a string of 1 to 80 bytes.")
    if name in tf.compat.v1.get_collection(_NAMES):
        raise ValueError("another analyzer has this name; tft_ext.load needs each to be unique.")
    tf.compat.v1.add_to_collection(_NAMES, name)


def _float_type(dtype: Any, rows: Rows) -> Any:
    if dtype is None:
        return rows.float_type
    try:
        if tf.as_dtype(dtype).is_floating:
            return tf.as_dtype(dtype).as_numpy_dtype
    except TypeError:
        pass
    raise ValueError(f"dtype must be a float type, such as tf.float32, but is {dtype!r}.")


def _least_values(width: int, k: int, options: dict[str, Any]) -> int:
    """The size of a model's largest fields and factors."""
    if "num_components" in options:
        return options["num_components"] * width * width
    return width * k + k * k


def _check_room(size: int) -> int:
    """Returns the bytes that earlier analyzers left, if `size` more fit."""
    room = MAX_RESULT_BYTES - sum(tf.compat.v1.get_collection(_SIZES))
    if size > room:
        raise ValueError(
            f"the result takes at least {size / 1e9:.2f} GB, but the SavedModel has room for "
            f"{room / 1e9:.2f} GB; ask for fewer axes or components, or use tft_ext.beam."
        )
    return room
