"""The second half of the job: scores the rows into Parquet, and samples them for the report.

It reads the files again, since a runner would keep every row between the halves. It scores with
`tft_ext.local`, in float64, so `apply` needs no TensorFlow.
"""

import contextlib
import dataclasses
import io
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import threadpoolctl
from apache_beam.io.filesystems import FileSystems
from pyarrow import parquet

import tft_ext
from tft_ext import local
from tft_ext.cli import output, paths
from tft_ext.cli.errors import InputError
from tft_ext.cli.formats.base import lists_of
from tft_ext.cli.layout import Layout, Rows
from tft_ext.cli.parts import Part
from tft_ext.cli.task import Task

_SAMPLE = "sample.npz"
_SAMPLE_ROWS = 1500
_SAMPLE_VALUES = 2_000_000
_ROW_GROUP_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True)
class Sample:
    """The rows that drew the lowest lots, out of `total`: a uniform sample, in any merge order."""

    total: int
    lots: np.ndarray
    x: np.ndarray
    weights: np.ndarray
    keys: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(
            self.total, self.lots[rows], self.x[rows], self.weights[rows], self.keys[rows]
        )

    def trimmed(self) -> "Sample":
        size = int(np.clip(_SAMPLE_VALUES // self.x.shape[1], 20, _SAMPLE_ROWS))
        return self[np.argpartition(self.lots, size)[:size]] if len(self.lots) > size else self


def score(parts: beam.PCollection, fitted: Any, task: Task, layout: Layout, folder: str) -> None:
    """Scores with the model in `folder`, once the PCollection `fitted` (if any) has an element."""
    wait = () if fitted is None else (beam.pvalue.AsSingleton(fitted),)
    _ = (
        parts
        | "Score" >> beam.ParDo(_Score(task, layout, folder), *wait)
        | "Sample" >> beam.CombineGlobally(_merge)
        | "WriteSample" >> beam.Map(_write_sample, folder)
    )


def read_sample(folder: str) -> Sample:
    with paths.open_bytes(paths.join(folder, _SAMPLE)) as file, np.load(file) as arrays:
        return Sample(**{**arrays, "total": int(arrays["total"])})


def _write_sample(sample: Sample, folder: str) -> None:
    keys = np.array([key.decode(errors="surrogateescape") for key in sample.keys], str)
    buffer = io.BytesIO()
    np.savez(buffer, **{**vars(sample), "keys": keys})
    paths.write(paths.join(folder, _SAMPLE), buffer.getvalue())


def _merge(samples: Iterable[Any]) -> Any:
    """One sample of them all. None stands for no rows."""
    given = [sample for sample in samples if sample is not None]
    if not given:
        return None
    fields = zip(*((s.lots, s.x, s.weights, s.keys) for s in given), strict=True)
    return Sample(sum(s.total for s in given), *map(np.concatenate, fields)).trimmed()


class _Score(beam.DoFn):
    """Writes one Parquet file for each part, so the output keeps the input's order."""

    def __init__(self, task: Task, layout: Layout, folder: str):
        self._task, self._layout, self._folder = task, layout, folder
        self._model: Any = None

    def process(self, part: Part, *_: Any) -> Iterator[Sample]:
        if self._model is None:
            self._model = tft_ext.load(self._folder)
        if not self._model.count:
            raise InputError(
                f"{part.file.label}: no row can be used; each has a missing value or weight 0."
            )
        # A runner may try a part twice, also at the same time.
        attempt = paths.join(self._folder, "tmp", f"{uuid.uuid4().hex}.parquet")
        random = np.random.default_rng(part.number)
        sample = None
        # Scoring is many small products, for which BLAS's threads only wait on each other.
        one_thread = threadpoolctl.threadpool_limits(1, "blas")
        with one_thread, contextlib.closing(_Writer(attempt)) as writer:
            for rows in part.read(self._layout, "Scoring", carry=True):
                n = len(rows.x)
                keys = None if rows.keys is None else _as_objects(rows.keys)
                writer.add(self._scored(rows, keys))
                drawn = Sample(
                    n,
                    random.random(n),
                    rows.x,
                    np.ones(n) if rows.weights is None else rows.weights,
                    np.full(n, b"", object) if keys is None else keys,
                )
                sample = _merge([sample, drawn.trimmed()])
        if sample is not None:
            paths.make_folder(paths.join(self._folder, output.ROWS))
            name = paths.join(self._folder, output.ROWS, f"part-{part.number:05d}.parquet")
            FileSystems.rename([attempt], [name])
            yield sample

    def _scored(self, rows: Rows, keys: np.ndarray | None) -> pa.RecordBatch:
        task = self._task
        # Rows that the fit left out, by --nan-policy omit or a weight of 0, may hold anything.
        finite = np.isfinite(rows.x)
        if task.options["nan_policy"] == "mean":
            finite |= np.isnan(rows.x)
        usable = finite.all(1)
        x, places = rows.x, None
        if not usable.all():
            x, keys = x[usable], None if keys is None else keys[usable]
            places = pa.array(usable.cumsum() - 1, mask=~usable)
        scores = task.score(local, task.array_arguments(x), self._model, keys)
        single = all(feature.dtype == "float32" for feature in task.features)
        vectors = any(feature.width > 1 for feature in task.features)
        columns = {}
        for name, values in scores.items():
            values = values.astype(np.float32) if single and values.dtype.kind == "f" else values
            if values.ndim == 1:
                columns[name] = pa.array(values)
            elif vectors:
                columns[name] = lists_of(values)
            else:
                first = 1 if name == "pc" else 0  # Mixture components are numbered from 0.
                columns |= {f"{name}{i}": pa.array(v) for i, v in enumerate(values.T, first)}
        arrays = [array if places is None else array.take(places) for array in columns.values()]
        carried = self._layout.carried.names
        taken = {name.casefold() for name in carried}
        return pa.record_batch(rows.carried + arrays, carried + [_free(n, taken) for n in columns])


class _Writer:
    """A Parquet file with large row groups, which is created only if it gets rows."""

    def __init__(self, path: str):
        self._path = path
        self._held: list[pa.RecordBatch] = []
        self._size = 0
        self._open = contextlib.ExitStack()
        self._writer: Any = None

    def add(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._size += batch.get_total_buffer_size()
        if self._size >= _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._held)
        self._held, self._size = [], 0
        if self._writer is None:
            file = self._open.enter_context(paths.create(self._path))
            # Scores never repeat, and looking for repeats is half the cost of writing them.
            repeating = [
                field.name for field in table.schema if not pa.types.is_floating(field.type)
            ]
            writer = parquet.ParquetWriter(file, table.schema, use_dictionary=repeating)
            self._writer = self._open.enter_context(writer)
        self._writer.write_table(table)

    def close(self) -> None:
        with self._open:
            if self._held:
                self._flush()


def _as_objects(keys: pa.Array) -> np.ndarray:
    """One Python object for each distinct key, not for each row."""
    encoded = keys.dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def _free(name: str, taken: set[str]) -> str:
    return _free(name + "_", taken) if name in taken else name
