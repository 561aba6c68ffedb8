"""CSV and TSV. DuckDB finds the delimiter and Arrow splits the rows; every cell stays text."""

import codecs
import contextlib
import csv
import functools
import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tft_ext.cli import cells
from tft_ext.cli.formats.base import CHUNK_BYTES, Chunk, File, tidy

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 100
_COMMA_ADVICE = "unquoted decimal commas or a wrong --delimiter do that"


class TextFile(File):
    kind = "CSV"
    all_text = True

    def _inspect(self) -> list[tuple[str, pa.DataType]]:
        head, _ = self._head()
        try:
            text = codecs.decode(head, "utf-8-sig")
        except UnicodeDecodeError as error:
            row = head.count(b"\n", 0, error.start) + 1
            raise self.error("the text is not UTF-8; save the file as UTF-8.", row) from None
        if not text.strip():
            raise self.error("the file is empty.")
        self._delimiter = self.options.delimiter or _sniff_delimiter(text)
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._delimiter)
        rows: dict[int, list[str]] = {}
        for row_cells in reader:
            if any(map(str.strip, row_cells)):
                rows[reader.line_num] = [tidy(cell) for cell in row_cells]
            if len(rows) >= _HEAD_ROWS + (self.options.header_row or 0):
                break
        if not rows:
            raise self.error("the file is empty.")
        self.header_row = self.options.header_row
        if self.header_row is None:
            self.header_row = self._find_header(rows)
        elif self.header_row and self.header_row not in rows:
            raise self.error("is empty, so it cannot be the --header-row.", self.header_row)
        header = rows.get(self.header_row) or [""] * len(next(iter(rows.values())))
        self._width = len(header)
        # Spreadsheets pad rows with separators.
        used = _used_width([row for number, row in rows.items() if number >= self.header_row])
        self._names = [name or f"column{i}" for i, name in enumerate(header[:used], 1)]
        if self.header_row:
            self.unnamed = set(self._names) - set(header)
        return [(name, pa.string()) for name in self._names]

    def _head(self) -> tuple[bytes, bool]:
        """The file's first whole lines, and whether they are all of it."""
        with self._stream() as (content, _):
            head = content.read(_HEAD_BYTES)
            if len(head) < _HEAD_BYTES:
                return head, True
            if head.count(b"\n") < 10:
                head += content.read(CHUNK_BYTES)
        if (end := max(head.rfind(b"\n"), head.rfind(b"\r"))) < 0:
            raise self.error(f"is longer than {CHUNK_BYTES >> 20} MB; use Parquet or .npy.", 1)
        return head[: end + 1], False

    def _find_header(self, rows: dict[int, list[str]]) -> int:
        """The first row that is as wide as the table and names most of its columns.

        The sniffer's own answer would take a padded title for the header, and would skip all the
        rows above one that has a cell too many.
        """
        ((width, _),) = Counter(map(len, reversed(rows.values()))).most_common(1)
        full = {number: row for number, row in rows.items() if len(row) == width}
        used = _used_width(list(full.values()))
        # pandas and R leave the first name empty.
        named = [n for n, row in full.items() if 2 * (1 + sum(map(bool, row[1:]))) > used]
        header, *later = named or full
        if later and later[0] > header + 1 and all(map(cells.is_word, full[later[0]][:used])):
            header = later[0]  # The first was a title with a delimiter in it, set off by a gap.
        below = [row for number, row in full.items() if number > header] or [full[header]]
        over_numbers = [
            name
            for name, column in zip(full[header], zip(*below[:5], strict=True), strict=True)
            if any(map(cells.is_numeral, column))
        ]
        if not over_numbers or any(map(cells.is_word, over_numbers)):
            return header
        above = [row for number, row in rows.items() if number < header]
        if above and len(above[-1]) != width:
            raise self._wrong_width(header, width, len(above[-1]))
        raise self.error(
            "holds numbers where column names should be; pass --header-row 0 if the file has no "
            f"header, or --header-row {header} if these are the names.",
            header,
        )

    def _wrong_width(self, row: int, found: int, expected: int) -> Exception:
        cause = _COMMA_ADVICE if found > expected else "the row may be truncated"
        return self.error(f"the header has {expected} cells, but this row {found}; {cause}.", row)

    def sample(self) -> Chunk | None:
        head, whole = self._head()
        chunks = self._parse(pa.BufferReader(head), lambda: 0.0, len(head) + 1, strict=whole)
        with self._explained():
            return next(self._with_end_checked(chunks) if whole else chunks, None)

    def _read(self, part: None, names: Sequence[str]) -> Iterator[Chunk]:
        # Arrow reads 32 blocks ahead, so they are as small as the rows' width allows.
        block = int(np.clip(self._width << 13, _HEAD_BYTES, CHUNK_BYTES))
        with self._stream() as (content, stored):
            chunks = self._parse(content, lambda: stored.tell() / self.size, block, strict=True)
            yield from self._with_end_checked(chunks)

    def _parse(
        self, content: Any, done: Callable[[], float], block: int, strict: bool
    ) -> Iterator[Chunk]:
        skipped: list[int] = []
        faults: list[Exception] = []

        def odd_row(row: arrow_csv.InvalidRow) -> str:
            if strict and row.text.replace(self._delimiter, "").replace('"', "").strip():
                faults.append(self._wrong_width(row.number, row.actual_columns, self._width))
                return "error"
            skipped.append(row.number)
            return "skip"

        labels = [str(i) for i in range(self._width)]
        following = (self.header_row or 0) + 1
        try:
            for batch in arrow_csv.open_csv(
                content,
                arrow_csv.ReadOptions(
                    use_threads=False,  # Or the handler is not told the row's number.
                    block_size=block,
                    skip_rows=self.header_row,
                    column_names=labels,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # They count in the rows' numbers.
                    invalid_row_handler=odd_row,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
            ):
                rows = np.arange(following, following + len(batch) + len(skipped))
                rows = rows[~np.isin(rows, skipped)][: len(batch)] if skipped else rows
                if len(batch):
                    following = rows[-1] + 1
                    skipped[:] = [number for number in skipped if number >= following]
                    chunk = self._without_padding(batch, rows, done())
                    yield from [chunk] if len(chunk.rows) else []
        except pa.ArrowInvalid as error:
            if faults:
                raise faults[0] from None
            if "straddl" in str(error):
                raise self.error(f"a quote after row {following - 1} is never closed.") from None
            if not re.search("Empty CSV file|Could not skip initial", str(error)):
                raise

    def _without_padding(self, batch: pa.RecordBatch, rows: np.ndarray, done: float) -> Chunk:
        columns = batch.columns
        for extra in columns[len(self._names) :]:
            if (filled := np.flatnonzero(~_blank(extra))).size:
                raise self._wrong_width(rows[filled[0]], self._width, len(self._names))
        empty = np.ones(len(batch), bool)
        for column in columns:
            empty &= _blank(column)
            if not empty.any():
                break
        else:
            columns, rows = batch.filter(~empty).columns, rows[~empty]
        return Chunk(dict(zip(self._names, columns, strict=False)), rows, done)

    def _with_end_checked(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        if (chunk := next(chunks, None)) is None:
            return
        for following in chunks:
            yield chunk
            chunk = following
        first, last = chunk.columns[self._names[0]], chunk.columns[self._names[-1]]
        # Arrow ends an open quote at the end of the file, with all later rows inside it.
        if last[-1].as_py().endswith("\n"):
            raise self.error("a quote is never closed.", chunk.rows[-1], self._names[-1])
        totals = pc.match_substring_regex(first, r"(?i)^\s*((grand )?totals?|sum):?\s*$")
        if totals[-1].as_py() and totals.true_count == 1:
            raise self.error("is a row of totals, not of data; delete it.", chunk.rows[-1])
        yield chunk


def _blank(column: pa.Array) -> np.ndarray:
    blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
    return blank.to_numpy(zero_copy_only=False)


def _used_width(rows: list[list[str]]) -> int:
    return max(max(i for i, cell in enumerate(row, 1) if cell) for row in rows)


@functools.cache
def _duckdb() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _sniff_delimiter(text: str) -> str:
    lines = [line for line in re.split(r"[\r\n]+", text[: _HEAD_BYTES // 4]) if line.strip()]
    lines = lines[:_HEAD_ROWS]
    counts = {mark: sum(mark in line for line in lines) for mark in ",;\t|"}
    rivals = [mark for mark, count in counts.items() if 2 * count > max(counts.values())]
    if len(rivals) < 2:
        return rivals[0] if rivals else ","
    import duckdb

    query = "SELECT Delimiter, HasHeader AND len(Columns) > 1 FROM sniff_csv(?, ignore_errors = ?)"
    with tempfile.TemporaryDirectory() as folder, _duckdb().cursor() as cursor:
        path = os.path.join(folder, "head.csv")
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines if any(mark in line for mark in rivals))
        # The lenient way sees past a faulty row, and the strict way past a title.
        for lenient in (True, False):
            with contextlib.suppress(duckdb.Error):
                delimiter, is_table = cursor.execute(query, [path, lenient]).fetchone()
                if is_table and delimiter in rivals:
                    return delimiter
    return rivals[-1]  # Commas have the most other uses.
