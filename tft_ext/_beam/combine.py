"""Adds on each worker, merges across workers, and finishes once for each key and window.

Only bytes cross an edge of the pipeline. Beam pickles other objects just to estimate their size,
which for a wide matrix costs more than computing it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from tft_ext._beam import scratch
from tft_ext.core import checks
from tft_ext.core.aggregator import Accumulator, Aggregator
from tft_ext.core.batch import Batch
from tft_ext.core.pca.randomized import MAX_PASSES, LaterPass, RandomizedPCA

# A worker that holds several keys or windows sends them on after this many values.
MAX_HELD_VALUES = 1 << 26
# Encoded accumulators are merged once this many bytes of them wait.
_MAX_WAITING_BYTES = 1 << 26


@dataclasses.dataclass(frozen=True)
class Job:
    """An aggregator, how to read an element for it, and what errors call it."""

    aggregator: Aggregator[Any, Any]
    read: Callable[[Any], Batch]
    function: str
    name: str | None = None
    keyed: bool = False
    fanout: int | None = None
    scratch_folder: str | None = None

    @property
    def takes_passes(self) -> bool:
        return isinstance(self.aggregator, RandomizedPCA)

    def errors(self) -> Any:
        return checks.errors_of(self.function, self.name)

    def on(self, pcoll: beam.PCollection) -> "Job":
        """This job with what it needs to run on that input."""
        return dataclasses.replace(self, scratch_folder=scratch.folder_for(pcoll))

    def encoded(self, accumulator: Accumulator[Any]) -> Any:
        with self.errors():
            data = self.aggregator.encode(accumulator)
        return scratch.put(data, len(data), self.scratch_folder)

    def merged(self, encoded: Iterable[Any]) -> Accumulator[Any]:
        """Merges a stream of accumulators into the first."""
        with self.errors():
            accumulators = map(self.aggregator.decode, map(scratch.get, encoded))
            total = next(accumulators, self.aggregator.empty())
            for accumulator in accumulators:
                total = self.aggregator.merge(total, accumulator)
            return total

    def finish(self, accumulator: Accumulator[Any]) -> Any:
        with self.errors():
            result = self.aggregator.finish(accumulator)
        if not isinstance(self.aggregator, LaterPass):
            beam.metrics.Metrics.counter("tft_ext", "rows").inc(accumulator.tally.count)
            omitted = accumulator.tally.num_omitted
            beam.metrics.Metrics.counter("tft_ext", "omitted_rows").inc(omitted)
        return result


def summarize(elements: beam.PCollection, job: Job, steps: Any = None) -> beam.PCollection:
    """(key, encoded accumulator), one for each key and window that has elements.

    Without `job.keyed` the key is None. `steps` is a side input with each key's own aggregator.
    """
    return merge(elements | "Add" >> beam.ParDo(_Add(job), steps=steps), job)


def merge(encoded: beam.PCollection, job: Job) -> beam.PCollection:
    """One (key, encoded accumulator) for each key and window, from any number."""
    combine = beam.CombinePerKey(_Merge(job))
    return encoded | "Merge" >> (combine.with_hot_key_fanout(job.fanout) if job.fanout else combine)


def fit(elements: beam.PCollection, job: Job) -> beam.PCollection:
    """(key, result), one for each key and window that has elements."""
    if not job.takes_passes:
        return summarize(elements, job) | "Finish" >> beam.Map(_finish, job)
    batches = elements | "Read" >> beam.Map(_read_once, job)
    job = dataclasses.replace(job, read=scratch.get, keyed=True)
    later = dataclasses.replace(job, aggregator=LaterPass(nan_policy=job.aggregator.nan_policy))
    # Each pass gives the next, or the model. Once there is a model, later passes do nothing.
    outputs = [batches | "Pass1" >> _pass(job, None)]
    for number in range(2, MAX_PASSES + 1):
        steps = beam.pvalue.AsDict(outputs[-1].steps)
        outputs.append(batches | f"Pass{number}" >> _pass(later, steps))
    models = [output.models for output in outputs] | "Models" >> beam.Flatten()
    return models | "Fetch" >> beam.MapTuple(lambda key, model: (key, scratch.get(model)))


@beam.ptransform_fn
def _pass(batches: beam.PCollection, job: Job, steps: Any) -> Any:
    advance = beam.Map(_advance, job, steps).with_outputs("steps", "models")
    return summarize(batches, job, steps) | "Finish" >> advance


def _read_once(element: Any, job: Job) -> tuple[Any, Any]:
    key, value = element if job.keyed else (None, element)
    with job.errors():
        batch = job.read(value)
    return key, scratch.put(batch, 4 * batch.size, job.scratch_folder)


def _finish(item: tuple[Any, bytes], job: Job) -> tuple[Any, Any]:
    return item[0], job.finish(job.merged([item[1]]))


def _advance(item: tuple[Any, bytes], job: Job, steps: Mapping[Any, Any] | None) -> Any:
    if steps is not None:
        job = dataclasses.replace(job, aggregator=scratch.get(steps[item[0]]))
    key, result = _finish(item, job)
    tag, size = (
        ("steps", result.basis) if isinstance(result, LaterPass) else ("models", result.components)
    )
    return beam.TaggedOutput(tag, (key, scratch.put(result, size.nbytes, job.scratch_folder)))


class _Add(beam.DoFn):
    """A DoFn and not a CombineFn, which with a side input would shuffle every row."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._open: dict[Any, tuple[Aggregator[Any, Any], Accumulator[Any]]] = {}
        self._held = 0

    def process(
        self, element: Any, window: Any = beam.DoFn.WindowParam, steps: Any = None
    ) -> Iterable[Any]:
        key, value = element if self._job.keyed else (None, element)
        held = self._open.get((key, window))
        if held is None:
            aggregator = self._job.aggregator if steps is None else scratch.get(steps.get(key))
            if aggregator is None:
                return ()
            held = self._open[key, window] = aggregator, aggregator.empty()
        with self._job.errors():
            batch = self._job.read(value)
            held[0].add(held[1], batch)
        self._held += batch.size + 128  # For the Python objects around a small batch.
        return self._send() if self._held > MAX_HELD_VALUES and len(self._open) > 1 else ()

    def finish_bundle(self) -> Iterator[Any]:
        return self._send()

    def _send(self) -> Iterator[Any]:
        self._held = 0
        while self._open:
            (key, window), (aggregator, accumulator) = self._open.popitem()
            with self._job.errors():
                aggregator.flush(accumulator)
            encoded = self._job.encoded(accumulator)
            del accumulator
            yield WindowedValue((key, encoded), window.max_timestamp(), (window,))


class _Merge(beam.CombineFn):
    """Beam's accumulator is a list of encoded ones, so that a lone one is never decoded."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, waiting: list[Any], encoded: Any) -> list[Any]:
        waiting.append(encoded)
        size = sum(len(data) for data in waiting[1:] if isinstance(data, bytes))
        return self.compact(waiting) if len(waiting) > 256 or size > _MAX_WAITING_BYTES else waiting

    def merge_accumulators(self, lists: Iterable[list[Any]]) -> list[Any]:
        stream = itertools.chain.from_iterable(lists)
        head = list(itertools.islice(stream, 2))
        if len(head) < 2:
            return head
        return [self._job.encoded(self._job.merged(itertools.chain(head, stream)))]

    def compact(self, waiting: list[Any]) -> list[Any]:
        return self.merge_accumulators([waiting])

    def extract_output(self, waiting: list[Any]) -> bytes:
        (encoded,) = self.compact(waiting)
        return scratch.get(encoded)
