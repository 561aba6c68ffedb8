"""Runs a preprocessing_fn on local Beam, from and to NumPy columns."""

import dataclasses
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.saved import saved_transform_io_v2
from tfx_bsl.tfxio import tensor_adapter

import tft_ext


def pipeline(workers=1):
    """Only with two workers are two accumulators that hold rows ever merged."""
    flags = [f"--direct_num_workers={workers}", "--direct_running_mode=multi_threading"]
    return beam.Pipeline("FnApiRunner", PipelineOptions(flags if workers > 1 else []))


def _is_optional(column):
    return isinstance(column, list)


def _arrow(column):
    if _is_optional(column):
        array = pa.array(column)
        narrow = pa.types.is_floating(array.type.value_type)  # As in a tf.Example.
        return array.cast(pa.list_(pa.float32())) if narrow else array
    column = np.asarray(column)
    size = int(np.prod(column.shape[1:]))
    values = column.ravel()
    if column.dtype.kind in "OSU":
        values = pa.array(values.tolist(), pa.large_binary())
    return pa.LargeListArray.from_arrays(np.arange(len(column) + 1) * size, values)


def dataset(columns, batch_size=1000):
    """Arrow batches and their TFT metadata.

    An array is a dense feature. A list of lists is a variable-length one, which is sparse.
    """
    table = pa.RecordBatch.from_pydict({name: _arrow(c) for name, c in columns.items()})
    representations = {name: schema_pb2.TensorRepresentation() for name in columns}
    for name, representation in representations.items():
        if _is_optional(columns[name]):
            representation.varlen_sparse_tensor.column_name = name
        else:
            representation.dense_tensor.column_name = name
            for size in np.shape(columns[name])[1:]:
                representation.dense_tensor.shape.dim.add(size=size)
    # Taken, not sliced: a pickled slice would carry the whole table.
    batches = [
        table.take(np.arange(start, min(start + batch_size, len(table))))
        for start in range(0, len(table), batch_size)
    ]
    return batches, tensor_adapter.TensorAdapterConfig(table.schema, representations)


@dataclasses.dataclass
class Transform:
    """A transform's folder, and the Beam counters of the job that wrote it."""

    folder: str
    counters: dict

    def load(self, name=None):
        return tft_ext.load(self.folder, name)

    def __call__(self, columns):
        """The outputs of the SavedModel for these columns."""
        batches, config = dataset(columns, 10**9)
        tensors = tensor_adapter.TensorAdapter(config).ToBatchTensors(batches[0], True)
        # Not TransformFeaturesLayer, which casts float64 inputs to float32.
        loader = saved_transform_io_v2.SavedModelLoader(f"{self.folder}/transform_fn")
        outputs = loader.apply_transform_model(tensors)
        return {k: v.numpy() if isinstance(v, tf.Tensor) else v for k, v in outputs.items()}


def counters(result):
    found = result.metrics().query(beam.metrics.MetricsFilter().with_namespace("tft_ext"))
    totals = {}
    for counter in found["counters"]:
        name = counter.key.metric.name
        totals[name] = totals.get(name, 0) + counter.committed
    return totals


def analyze(preprocessing_fn, columns, folder, *, workers=1, batch_size=1000, **context):
    """Runs AnalyzeDataset over the columns and writes the transform to `folder`."""
    batches, config = dataset(columns, batch_size)
    with tempfile.TemporaryDirectory() as temp_dir, tft_beam.Context(temp_dir, **context):
        p = pipeline(workers)
        data = p | beam.Create(batches).with_output_types(pa.RecordBatch)
        transform_fn = (data, config) | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = transform_fn | tft_beam.WriteTransformFn(str(folder))
        result = p.run()
        result.wait_until_finish()
    return Transform(str(folder), counters(result))
