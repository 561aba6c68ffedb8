"""TFRecord files of tf.Example. Every column is a list, and a feature may be absent."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from apache_beam.io.tfrecordio import _TFRecordUtil

from tft_ext.cli.formats.base import CHUNK_BYTES, Chunk, File, numbered


class TFRecordFile(File):
    kind = "TFRecord"
    fixed_columns = False

    def _inspect(self) -> list[tuple[str, pa.DataType]]:
        first = self.sample()
        return [(name, array.type) for name, array in first.columns.items()] if first else []

    def sample(self) -> Chunk | None:
        with self._explained():
            return next(self._decoded(CHUNK_BYTES // 8), None)

    def _read(self, part: None, names: Sequence[str]) -> Iterator[Chunk]:
        return self._decoded(CHUNK_BYTES)

    def _decoded(self, size: int) -> Iterator[Chunk]:
        from tfx_bsl.coders import example_coder

        decoder = example_coder.ExamplesToRecordBatchDecoder()
        for first, records, done in self._records(size):
            try:
                batch = decoder.DecodeBatch(records)
            except RuntimeError as error:
                raise self.error(
                    f"rows {first + 1} to {first + len(records)} are not all tf.Example records "
                    f"with one type for each feature ({str(error).strip()[:200]})."
                ) from None
            yield numbered(first, batch, done)

    def _records(self, size: int) -> Iterator[tuple[int, list[bytes], float]]:
        with self._stream() as (content, stored):
            first, held = 0, 0
            records: list[bytes] = []
            while True:
                try:
                    record = _TFRecordUtil.read_record(content)
                except (ValueError, EOFError):
                    row = first + len(records) + 1
                    raise self.error("the record is truncated or corrupt.", row) from None
                if record is not None:
                    records.append(record)
                    held += len(record) + 16
                if records and (record is None or held >= size):
                    yield first, records, stored.tell() / self.size
                    first, held, records = first + len(records), 0, []
                if record is None:
                    return
