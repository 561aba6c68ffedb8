"""The jobs that each runner gets: python jobs.py JOB INPUT OUTPUT [BEAM_FLAG ...]

A script, so that Beam sends its functions by value to workers that cannot import the tests.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from pyarrow import compute, parquet

import tft_ext
import tft_ext.beam

WIDTH, NUM_AXES, NUM_CLUSTERS = 32, 3, 5


class Read(beam.DoFn):
    """Reads Parquet files. Given a `marker`, one worker makes it and dies in its third file."""

    def __init__(self, marker=None):
        self._marker = marker

    def start_bundle(self):
        self._num_files = 0

    def process(self, path):
        self._num_files += 1
        for batch in parquet.ParquetFile(path).iter_batches(1000):
            yield batch
            if self._marker and self._num_files == 3:
                with contextlib.suppress(FileExistsError):
                    self._marker.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)


def transforms(files, output):
    batches = files | beam.ParDo(Read())
    statistics = {
        "covariance": tft_ext.beam.ComputeCovariance(columns=["x"]),
        "pca": tft_ext.beam.ComputePCA(NUM_AXES, columns=["x"], fanout=3),
        "randomized": tft_ext.beam.ComputePCA(NUM_AXES, columns=["x"], solver="randomized"),
        "mixture": tft_ext.beam.FitGaussianMixture(NUM_CLUSTERS, columns=["mean"], fanout=3),
        "reduced": tft_ext.beam.ReduceMixture(NUM_CLUSTERS),
    }
    for name, statistic in statistics.items():
        result = batches | name >> statistic
        _ = result | f"save {name}" >> beam.Map(tft_ext.save, str(output / name))
    _ = (
        batches
        | beam.FlatMap(_split_by_key)
        | tft_ext.beam.ComputePCA(NUM_AXES, columns=["x"]).per_key()
        | beam.MapTuple(lambda key, model: tft_ext.save(model, output / f"key-{key}"))
    )


def _split_by_key(batch):
    for key in batch["key"].unique():
        yield key.as_py(), batch.filter(compute.equal(batch["key"], key))


def analyzers(files, output, marker=None):
    import tensorflow as tf
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam
    from tfx_bsl.public import tfxio

    from tft_ext import analyzers, mappers

    def preprocessing_fn(inputs):
        x, means = inputs["x"], inputs["mean"]
        analyzers.covariance(x, tf.float64, "covariance")
        analyzers.pca_model(x, NUM_AXES, solver="randomized", name="randomized")
        analyzers.pca_model_per_key(x, inputs["key"], NUM_AXES, name="per_key")
        analyzers.gaussian_mixture(means, NUM_CLUSTERS, name="mixture")
        analyzers.reduce_mixture(means, inputs["covariance"], NUM_CLUSTERS, name="reduced")
        pca = analyzers.pca_model(x, NUM_AXES, name="pca")
        return {"id": inputs["id"], "scores": mappers.apply_pca(x, pca)}

    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "key": tf.io.FixedLenFeature([], tf.string),
        "x": tf.io.FixedLenFeature([WIDTH], tf.float32),
        "mean": tf.io.FixedLenFeature([3], tf.float32),
        "covariance": tf.io.FixedLenFeature([3], tf.float32),
    }
    source = tfxio.TFExampleBeamRecord(
        "parquet", [], tft.DatasetMetadata.from_feature_spec(spec).schema
    )
    batches = files | beam.ParDo(Read(marker)) | beam.Map(_as_lists, source.ArrowSchema())
    with tft_beam.Context(str(output / "tmp")):
        (rows, _), transform_fn = (batches, source.TensorAdapterConfig()) | (
            tft_beam.AnalyzeAndTransformDataset(preprocessing_fn)
        )
    _ = transform_fn | tft_beam.WriteTransformFn(str(output))
    lines = rows | beam.Map(lambda row: " ".join(map(str, [row["id"], *row["scores"]])))
    _ = lines | beam.io.WriteToText(str(output / "scores"))


def analyzers_with_a_crash(files, output):
    analyzers(files, output, output / "killed")


def _as_lists(batch, schema):
    """TFT wants a list in every cell."""
    columns = [batch[name] for name in schema.names]
    offsets = range(len(batch) + 1)
    lists = [c if c.type.num_fields else pa.LargeListArray.from_arrays(offsets, c) for c in columns]
    return pa.record_batch(lists, schema.names).cast(schema)


def main(job, source, output, *flags):
    with beam.Pipeline(argv=list(flags)) as pipeline:
        files = pipeline | beam.Create(sorted(map(str, Path(source).iterdir())))
        globals()[job](files, Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
