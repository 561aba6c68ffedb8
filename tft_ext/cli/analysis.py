"""The TFT half of the job: fits the model and writes a standard transform_fn.

The transform's inputs are the user's columns by name, as float32: TFT's schemas have no float64,
and its Keras layer casts to float32. The analyzer reads inputs of its own, in full precision,
which serving needs no more than it needs a label.
"""

import functools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

from tft_ext import analyzers, mappers
from tft_ext.cli import paths
from tft_ext.cli.formats.base import lists_of
from tft_ext.cli.layout import Layout
from tft_ext.cli.parts import Part
from tft_ext.cli.task import Task

_X, _WEIGHTS, _KEY = "tft_ext_fit_x", "tft_ext_fit_weights", "tft_ext_fit_key"
# Each named input adds milliseconds of tracing. Past this many, the transform takes one matrix.
_MAX_NAMED, _MATRIX = 1000, "features"


def fit(parts: beam.PCollection, task: Task, layout: Layout, folder: str) -> beam.PCollection:
    """Writes the transform into `folder`. The result's one element says that it is there."""
    batches = parts | "Read" >> beam.FlatMap(_batches, layout)
    # The deep copy reads the files again for each phase, where a runner would keep all the rows.
    with tft_beam.Context(paths.join(folder, "tmp"), use_deep_copy_optimization=True):
        transform_fn = (batches, _inputs(task, layout)) | tft_beam.AnalyzeDataset(
            functools.partial(_preprocessing_fn, task)
        )
    return transform_fn | tft_beam.WriteTransformFn(folder)


def _batches(part: Part, layout: Layout) -> Iterator[pa.RecordBatch]:
    for rows in part.read(layout, "Fitting", carry=False):
        columns = {_X: lists_of(rows.x)}
        if rows.weights is not None:
            columns[_WEIGHTS] = lists_of(rows.weights)
        if rows.keys is not None:
            columns[_KEY] = pa.LargeListArray.from_arrays(np.arange(len(rows.x) + 1), rows.keys)
        yield pa.record_batch(columns)


def _inputs(task: Task, layout: Layout) -> tfxio.TensorAdapterConfig:
    single = all(feature.dtype == "float32" for feature in task.features)
    fed = {_X: (pa.float32(), tf.float32) if single else (pa.float64(), tf.float64)}
    shapes = task.shapes if len(task.features) <= _MAX_NAMED else {_MATRIX: (task.width,)}
    specs = {name: tf.TensorSpec([None, *shape]) for name, shape in shapes.items()}
    if layout.weights is not None:
        fed[_WEIGHTS] = pa.float64(), tf.float64
    if task.key is not None:
        fed[_KEY] = pa.large_binary(), tf.string
        specs[task.key] = tf.TensorSpec([None], tf.string)
    representations = {}
    for name, (_, dtype) in fed.items():
        shape = [task.width] if name == _X else []
        specs[name] = tf.TensorSpec([None, *shape], dtype)
        representations[name] = schema_pb2.TensorRepresentation(
            dense_tensor={"column_name": name, "shape": {"dim": [{"size": n} for n in shape]}}
        )
    schema = pa.schema([(name, pa.large_list(kind)) for name, (kind, _) in fed.items()])
    return tfxio.TensorAdapterConfig(schema, representations, specs)


def _preprocessing_fn(task: Task, inputs: dict[str, Any]) -> dict[str, Any]:
    exact, served = _arguments(task, inputs)
    model = task.fit(analyzers, exact, inputs.get(_WEIGHTS), inputs.get(_KEY))
    return task.score(mappers, served, model, None if task.key is None else inputs[task.key])


def _arguments(task: Task, inputs: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The data as the analyzer takes it, and as the mappers do."""
    if len(task.features) > _MAX_NAMED:
        return (inputs[_X],), (inputs[_MATRIX],)
    pieces = tf.split(inputs[_X], [feature.width for feature in task.features], axis=1)
    exact = dict(zip(task.shapes, pieces, strict=True))
    served = {name: inputs[name] for name in exact}
    if task.command != "reduce":
        return (exact,), (served,)
    # A covariance's own type tells how much of a fault in it is rounding.
    shaped = (
        tf.cast(tf.reshape(exact[f.name], [-1, *task.shapes[f.name]]), f.dtype)
        for f in task.features
    )
    return tuple(shaped), tuple(served.values())
