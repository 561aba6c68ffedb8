"""The two Beam stages of an analyzer: one for each span, which TFT can cache, and one for all."""

import dataclasses
import logging
import os
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from tensorflow_transform import beam as tft_beam
from tensorflow_transform import experimental

from tft_ext import storage
from tft_ext._beam import combine, scratch
from tft_ext._graph import keys as keys_lib
from tft_ext._tft.binding import Layout
from tft_ext.core.batch import Batch

# Off one machine, thousands of bundles would otherwise all be merged by one worker.
_CLUSTER_FANOUT = 16


class BytesCoder(experimental.PTransformAnalyzerCacheCoder):
    """Accumulators travel encoded, under the key None, so a cache entry is an element's value."""

    def encode_cache(self, cache: tuple[None, bytes]) -> bytes:
        return cache[1]

    def decode_cache(self, encoded_cache: bytes) -> tuple[None, bytes]:
        return None, encoded_cache


class Summarize(beam.PTransform):
    """Batches to one encoded accumulator, or to none if there are no batches."""

    def __init__(self, job: combine.Job, cache_key: str) -> None:
        super().__init__()
        self._job, self._cache_key = job, cache_key

    def __repr__(self) -> str:
        return self._cache_key  # TFT hashes this.

    __str__ = __repr__

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return combine.summarize(batches, _for_runner(self._job, batches))


@dataclasses.dataclass(frozen=True)
class Output:
    """How a job's result becomes the analyzer's outputs: "matrix", and maybe "keys" and "asset"."""

    job: combine.Job
    no_rows: Batch
    layout: Layout
    names: tuple[str, ...]

    def of_encoded(self, item: tuple[None, bytes] | None, temp_dir: str) -> Any:
        accumulator = self.job.merged([item[1]] if item else [])
        result = self.job.finish(self.job.aggregator.add(accumulator, self.no_rows))
        if not accumulator.tally.count:
            name = self.job.name or self.job.function
            logging.warning("%s had no rows, so its result is a placeholder.", name)
        del accumulator
        return self.of_result(result, temp_dir)

    def of_result(self, result: Any, temp_dir: str) -> Any:
        with self.job.errors():
            values: list[Any] = [self.layout.flatten(result)]
        if "keys" in self.names:
            values.append(keys_lib.constant(result.keys))
        if "asset" in self.names:
            # A folder for each attempt, as a runner may retry or duplicate the work.
            file_name = storage.asset_name(str(self.job.name))
            values.append(os.path.join(temp_dir, uuid.uuid4().hex, file_name))
            storage.save(result, values[-1])
        return scratch.put(values, values[0].nbytes, self.job.scratch_folder)

    def tagged(self, _: bytes, found: list[Any], temp_dir: str) -> Iterator[Any]:
        (values,) = found or [self.of_encoded(None, temp_dir)]
        return map(beam.TaggedOutput, self.names, scratch.get(values))


class Finish(tft_beam.experimental.PTransformAnalyzer):
    """Every span's accumulator to the outputs. A job of several passes takes the batches."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def expand(self, parts: beam.PCollection) -> Any:
        job, temp_dir = _for_runner(self._output.job, parts), self.base_temp_dir
        output = dataclasses.replace(self._output, job=job)
        if job.takes_passes:
            found = combine.fit(parts, job) | beam.Values() | beam.Map(output.of_result, temp_dir)
        else:
            # TFT flattens the spans if it has a cache. If not, one accumulator need not move again.
            if parts.producer and isinstance(parts.producer.transform, beam.Flatten):
                parts = combine.merge(parts, job)
            found = parts | beam.Map(output.of_encoded, temp_dir)
        # As a side input, so that there are outputs also when nothing was found.
        tag = beam.FlatMap(output.tagged, beam.pvalue.AsList(found), temp_dir)
        tagged = parts.pipeline | beam.Impulse() | "Outputs" >> tag.with_outputs(*output.names)
        return tuple(tagged[name] for name in output.names)


def _for_runner(job: combine.Job, pcoll: beam.PCollection) -> combine.Job:
    fanout = None if scratch.is_local(pcoll.pipeline) else _CLUSTER_FANOUT
    return dataclasses.replace(job.on(pcoll), fanout=fanout)
