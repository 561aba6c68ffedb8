"""Whole TFT and Beam runs over Arrow batches that are already in memory, on one worker."""

import functools
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from benchmarks import harness
from tests import support

# beam.Create would compress the batches, so workers, which are this process, find them here.
_HELD = {}


class Dataset:
    """Columns as `tests.support.dataset` takes them, cut into batches and repeated."""

    def __init__(self, columns, batch_size=1000, repeat=1):
        batches, self.config = support.dataset(columns, batch_size)
        self.batches = batches * repeat

    def read(self, pipeline, label="Read"):
        return source(pipeline, self.batches, label)


def source(pipeline, elements, label="Read"):
    _HELD[label] = elements
    hint = pa.RecordBatch if isinstance(elements[0], pa.RecordBatch) else beam.typehints.Any
    read = beam.FlatMap(_held, label).with_output_types(hint)
    return pipeline | f"Start{label}" >> beam.Impulse() | label >> read


def _held(_, label):
    return _HELD[label]


def analyze(dataset, statistic):
    """One AnalyzeDataset run. `statistic(inputs)` returns a tensor, or a list of them, to keep."""
    with tempfile.TemporaryDirectory() as temp, tft_beam.Context(temp), support.pipeline() as p:
        _ = (dataset.read(p), dataset.config) | tft_beam.AnalyzeDataset(keeping(statistic))


def race(dataset, *statistics, rounds=3):
    """Median seconds of a whole run for each statistic, after TensorFlow has warmed up."""
    _warm_up()
    return harness.race(
        *(functools.partial(analyze, dataset, s) for s in statistics), rounds=rounds
    )


@functools.cache
def _warm_up():
    analyze(Dataset({"x": np.ones((2, 2), np.float32)}), floor)


def keeping(statistic):
    """A preprocessing_fn whose one output depends on the statistic, and on the batch."""

    def preprocessing_fn(inputs):
        kept = [tf.reduce_sum(tf.cast(t, tf.float32)) for t in tf.nest.flatten(statistic(inputs))]
        return {"y": tf.fill(tf.shape(inputs[min(inputs)])[:1], tf.add_n(kept))}

    return preprocessing_fn


def floor(inputs):
    """The least that any analyzer of the feature "x" can cost."""
    return tft.max(inputs["x"][:, 0])
