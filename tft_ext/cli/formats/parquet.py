"""Parquet, split by row groups."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import parquet

from tft_ext.cli import paths
from tft_ext.cli.formats.base import CHUNK_BYTES, PART_BYTES, Chunk, File, numbered, tidy


class ParquetFile(File):
    kind = "Parquet"

    def _inspect(self) -> list[tuple[str, pa.DataType]]:
        with paths.open_bytes(self.path) as stored:
            file = parquet.ParquetFile(stored)
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        self._counts = [group.num_rows for group in groups]
        # Values, not bytes, tell a row's size in memory: a column of repeats is tiny on disk.
        largest = max(groups, key=lambda group: group.num_rows, default=None)
        self._row_bytes = 8
        if largest is not None and largest.num_rows:
            values = sum(largest.column(i).num_values for i in range(largest.num_columns))
            self._row_bytes = max(8, max(4 * values, largest.total_byte_size) // largest.num_rows)
        self._stored_names = {tidy(name): name for name in file.schema_arrow.names}
        self.unnamed = {name for name in self._stored_names if name.startswith("__index_level_")}
        return [(field.name, field.type) for field in file.schema_arrow]

    def parts(self) -> list[range]:
        parts, start, rows = [], 0, 0
        for stop, count in enumerate(self._counts, 1):
            rows += count
            if rows * self._row_bytes >= PART_BYTES or (rows and stop == len(self._counts)):
                parts.append(range(start, stop))
                start, rows = stop, 0
        return parts

    def _read(self, part: range, names: Sequence[str]) -> Iterator[Chunk]:
        first, total = sum(self._counts[: part.start]), sum(self._counts[part.start : part.stop])
        size = max(1, CHUNK_BYTES // self._row_bytes)
        stored_names = [self._stored_names[name] for name in names]
        done = 0
        with paths.open_bytes(self.path) as stored:
            # Without a buffer, or with pre_buffer, Arrow holds whole row groups in memory.
            file = parquet.ParquetFile(stored, buffer_size=1 << 16, pre_buffer=False)
            for batch in file.iter_batches(size, list(part), stored_names, use_threads=False):
                yield numbered(first + done, batch, (done + batch.num_rows) / total)
                done += batch.num_rows
