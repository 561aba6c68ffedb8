"""Adds on each worker, merges across workers, and finishes once for each key and window.

Only bytes cross an edge of the pipeline. Beam pickles other objects just to estimate their size,
which for a wide matrix costs more than computing it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from tft_ext.core import checks
from tft_ext.core.aggregator import Accumulator, Aggregator
from tft_ext.core.batch import Batch
from tft_ext.core.pca import randomized

# A worker that holds several keys or windows sends them on after this many values.
MAX_HELD_VALUES = 1 << 26
# Accumulators wait as bytes, so a lone one is never decoded; this many bytes at most.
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

    @property
    def takes_passes(self) -> bool:
        return isinstance(self.aggregator, randomized.RandomizedPCA)

    def errors(self) -> Any:
        return checks.errors_of(self.function, self.name)

    def merged(self, encoded: Iterable[bytes]) -> Accumulator[Any]:
        """Merges a stream of accumulators into the first."""
        with self.errors():
            accumulators = map(self.aggregator.decode, encoded)
            total = next(accumulators, self.aggregator.empty())
            for accumulator in accumulators:
                total = self.aggregator.merge(total, accumulator)
            return total

    def finish(self, accumulator: Accumulator[Any]) -> Any:
        with self.errors():
            result = self.aggregator.finish(accumulator)
        if not isinstance(self.aggregator, randomized.LaterPass):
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
    results = summarize(elements, job) | "Finish" >> beam.Map(_finish, job)
    if not job.takes_passes:
        return results
    # Each pass gives the next, or the model. Once there is a model, later passes do nothing.
    later = dataclasses.replace(
        job, aggregator=randomized.LaterPass(nan_policy=job.aggregator.nan_policy)
    )
    models = []
    for number in range(2, randomized.MAX_PASSES + 1):
        done, steps = results | f"Done{number}" >> beam.Partition(cast(Any, _is_step), 2)
        models.append(done)
        results = elements | f"Pass{number}" >> _pass(later, beam.pvalue.AsDict(steps))
    return [*models, results] | "Models" >> beam.Flatten()


@beam.ptransform_fn
def _pass(elements: beam.PCollection, job: Job, steps: Any) -> beam.PCollection:
    return summarize(elements, job, steps) | "Finish" >> beam.Map(_finish, job, steps)


def _is_step(item: tuple[Any, Any], _: int) -> int:
    return int(isinstance(item[1], Aggregator))


def _finish(
    item: tuple[Any, bytes], job: Job, steps: Mapping[Any, Any] | None = None
) -> tuple[Any, Any]:
    key, encoded = item
    if steps is not None:
        job = dataclasses.replace(job, aggregator=steps[key])
    return key, job.finish(job.merged([encoded]))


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
        if getattr(value, "num_rows", None) == 0:  # The width of its lists may be unknown.
            return ()
        held = self._open.get((key, window))
        if held is None:
            aggregator = self._job.aggregator if steps is None else steps.get(key)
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
                encoded = aggregator.encode(accumulator)
            del accumulator
            yield WindowedValue((key, encoded), window.max_timestamp(), (window,))


class _Merge(beam.CombineFn):
    """Beam's accumulator is a list of encoded ones, of which only the first may be changed."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def create_accumulator(self) -> list[bytes]:
        return []

    def add_input(self, waiting: list[bytes], encoded: bytes) -> list[bytes]:
        waiting.append(encoded)
        full = len(waiting) > 256 or sum(map(len, waiting[1:])) > _MAX_WAITING_BYTES
        return self.compact(waiting) if full else waiting

    def merge_accumulators(self, lists: Iterable[list[bytes]]) -> list[bytes]:
        stream = itertools.chain.from_iterable(lists)
        head = list(itertools.islice(stream, 2))
        if len(head) < 2:
            return head
        total = self._job.merged(itertools.chain(head, stream))
        with self._job.errors():
            return [self._job.aggregator.encode(total)]

    def compact(self, waiting: list[bytes]) -> list[bytes]:
        return self.merge_accumulators([waiting])

    def extract_output(self, waiting: list[bytes]) -> bytes:
        (encoded,) = self.compact(waiting)
        return encoded
