"""The two Beam stages of an analyzer: one for each span, which TFT can cache, and one for all."""

import dataclasses
import logging
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from tensorflow_transform import beam as tft_beam
from tensorflow_transform import experimental

from tft_ext import storage
from tft_ext._beam import combine
from tft_ext._graph import keys as keys_lib
from tft_ext._tft.binding import Layout
from tft_ext.core.batch import Batch

# Off one machine, thousands of bundles would otherwise all be merged by one worker.
_CLUSTER_FANOUT = 16


class BytesCoder(experimental.PTransformAnalyzerCacheCoder):
    """Accumulators travel encoded, so a cache entry is the element itself."""

    def encode_cache(self, cache: bytes) -> bytes:
        return cache

    def decode_cache(self, encoded_cache: bytes) -> bytes:
        return encoded_cache


class Summarize(beam.PTransform):
    """Batches to one encoded accumulator, or to none if there are no batches."""

    def __init__(self, job: combine.Job, cache_key: str) -> None:
        super().__init__()
        self._job, self._cache_key = job, cache_key

    def __repr__(self) -> str:
        return self._cache_key  # TFT hashes this.

    __str__ = __repr__

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return combine.summarize(batches, _for_runner(self._job, batches)) | beam.Values()


class Finish(tft_beam.experimental.PTransformAnalyzer):
    """Every span's accumulator to the outputs. A job of several passes takes the batches."""

    def __init__(self, job: combine.Job, no_rows: Batch, layout: Layout, outputs: list[str]):
        super().__init__()
        self._job, self._no_rows, self._layout, self._outputs = job, no_rows, layout, outputs

    def expand(self, parts: beam.PCollection) -> Any:
        if self._job.takes_passes:
            parts = combine.fit(parts, _for_runner(self._job, parts)) | beam.Values()
        # As a side input, so that there is an output also when there are no parts.
        arguments = self._job, self._no_rows, self._layout, self._outputs, self.base_temp_dir
        finish = beam.FlatMap(_outputs, beam.pvalue.AsIter(parts), *arguments)
        once = parts.pipeline | beam.Impulse()
        tagged = once | "Outputs" >> finish.with_outputs(*self._outputs)
        return tuple(tagged[output] for output in self._outputs)


def _for_runner(job: combine.Job, pcoll: beam.PCollection) -> combine.Job:
    local = type(pcoll.pipeline.runner).__name__.endswith(("FnApiRunner", "DirectRunner"))
    return job if local else dataclasses.replace(job, fanout=_CLUSTER_FANOUT)


def _outputs(
    _: bytes,
    parts: Iterable[Any],
    job: combine.Job,
    no_rows: Batch,
    layout: Layout,
    outputs: list[str],
    temp_dir: str,
) -> Iterator[Any]:
    result = next(iter(parts), None) if job.takes_passes else None
    if result is None:
        accumulator = job.aggregator.add(job.merged(parts), no_rows)
        result = job.finish(accumulator)
        if not accumulator.tally.count:
            logging.warning(
                "%s had no rows, so its result is a placeholder.", job.name or job.function
            )
        del accumulator
    with job.errors():
        yield beam.TaggedOutput("matrix", layout.flatten(result))
    if "keys" in outputs:
        yield beam.TaggedOutput("keys", keys_lib.constant(result.keys))
    if "asset" in outputs:
        path = os.path.join(temp_dir, uuid.uuid4().hex, storage.asset_name(str(job.name)))
        storage.save(result, path)
        yield beam.TaggedOutput("asset", path)
