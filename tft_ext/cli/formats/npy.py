"""NumPy's .npy: one column `x` with a vector for each row, or a structured array's fields."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from tft_ext.cli import paths
from tft_ext.cli.formats.base import CHUNK_BYTES, PART_BYTES, Chunk, File, lists_of, numbered


class NpyFile(File):
    kind = ".npy"

    def _inspect(self) -> list[tuple[str, pa.DataType]]:
        with paths.open_bytes(self.path) as file:
            first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            self._shape, self._by_column, self._dtype = read_header(file)
            self._offset = file.tell()
        if self._dtype.hasobject:
            raise self.error("holds pickled Python objects; save an array of numbers.")
        if len(self._shape) not in ((1,) if self._dtype.names else (1, 2)) or 0 in self._shape[1:]:
            raise self.error(f"has shape {self._shape}; save it as (rows, columns).")
        self._width = math.prod(self._shape[1:])
        self._row_bytes = self._width * self._dtype.itemsize
        whole = (self.size - self._offset) // self._row_bytes
        if whole < self._shape[0]:
            raise self.error(f"the file is truncated; it should have {self._shape[0]:,} rows.")
        empty = _to_batch(np.empty((0, *self._shape[1:]), self._dtype))
        return [(field.name, field.type) for field in empty.schema]

    def parts(self) -> list[range]:
        return _split(range(self._shape[0]), PART_BYTES // self._row_bytes)

    def _read(self, part: range, names: Sequence[str]) -> Iterator[Chunk]:
        with paths.open_bytes(self.path) as file:
            for rows in _split(part, CHUNK_BYTES // self._row_bytes):
                if self._by_column:
                    starts = np.arange(self._width) * self._shape[0] + rows.start
                    values = np.stack([self._items(file, at, len(rows)) for at in starts], 1)
                else:
                    values = self._items(file, rows.start * self._width, len(rows) * self._width)
                batch = _to_batch(values.reshape(len(rows), *self._shape[1:]))
                yield numbered(rows.start, batch, (rows.stop - part.start) / len(part))

    def _items(self, file: Any, start: Any, count: int) -> np.ndarray:
        file.seek(self._offset + int(start) * self._dtype.itemsize)
        return np.frombuffer(file.read(count * self._dtype.itemsize), self._dtype, count)


def _split(rows: range, size: int) -> list[range]:
    size = max(1, size)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _to_batch(values: np.ndarray) -> pa.RecordBatch:
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    fields = {name: values[name] for name in values.dtype.names or ()} or {"x": values}
    return pa.record_batch(
        {name: pa.array(v) if v.ndim == 1 else lists_of(v) for name, v in fields.items()}
    )
