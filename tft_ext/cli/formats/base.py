"""What the command needs from a file of any format."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import gzip
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from apache_beam.io.filesystem import BeamIOError

from tft_ext.cli import paths
from tft_ext.cli.errors import InputError, quoted

CHUNK_BYTES = 8 << 20
PART_BYTES = 256 << 20


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What the user said about the files. None leaves it to the file."""

    format: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    decimal: str = "point"


@dataclasses.dataclass
class Chunk:
    """Some rows of a file.

    Attributes:
      columns: Arrow arrays by name.
      rows: the number by which the user finds each row in the file, counting from 1.
      done: the share of its part that has been read, with this chunk.
    """

    columns: dict[str, pa.Array]
    rows: np.ndarray
    done: float


class File(abc.ABC):
    """One input file. The driver inspects its start; workers get a pickle and read its parts."""

    kind: ClassVar[str]
    all_text: ClassVar[bool] = False  # Whether only the cells tell which columns are numbers.
    fixed_columns: ClassVar[bool] = True  # Whether every row has every column.
    types: dict[str, pa.DataType]

    def __init__(self, path: str, size: int, options: ReadOptions):
        self.path, self.size, self.options = path, size, options
        self.label = paths.shown(path)
        self.gzipped = path.lower().endswith(".gz")
        self.unnamed: set[str] = set()  # Row labels that pandas or R added, for instance.
        if not size and self.fixed_columns:
            raise self.error("the file is empty.")
        with self._explained():
            fields = self._inspect()
        self.types = {tidy(name): kind for name, kind in fields}
        if len(self.types) < len(fields):
            ((name, _),) = Counter(tidy(name) for name, _ in fields).most_common(1)
            raise self.error(f"two columns are named {quoted(name)}; rename one.")

    @abc.abstractmethod
    def _inspect(self) -> list[tuple[str, pa.DataType]]:
        """Reads the columns' names and types."""

    @abc.abstractmethod
    def _read(self, part: Any, names: Sequence[str]) -> Iterator[Chunk]:
        """Streams at least the named columns of a part."""

    def parts(self) -> Sequence[Any]:
        """Pieces that workers can read independently."""
        return [None]

    def read(self, part: Any, names: Sequence[str]) -> Iterator[Chunk]:
        with self._explained():
            yield from (chunk for chunk in self._read(part, names) if len(chunk.rows))

    def sample(self) -> Chunk | None:
        """The first rows, if there are any."""
        chunks = (chunk for part in self.parts() for chunk in self.read(part, list(self.types)))
        return next(chunks, None)

    def error(self, cause: str, row: int | None = None, column: str | None = None) -> InputError:
        place = self.label if row is None else f"{self.label}, row {row}"
        place += "" if column is None else f", column {quoted(column)}"
        return InputError(f"{place}: {cause}")

    @contextlib.contextmanager
    def _stream(self) -> Iterator[tuple[Any, Any]]:
        """The file's content, and the stored file, whose position tells the progress."""
        with paths.open_bytes(self.path) as stored:
            yield gzip.GzipFile(fileobj=stored) if self.gzipped else stored, stored

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (pa.ArrowException, BeamIOError, OSError, EOFError, ValueError, zlib.error) as error:
            cause = str(error).partition("\n")[0][:200].rstrip(".")
            raise self.error(f"cannot be read as {self.kind}: {cause}.") from None


def tidy(name: str) -> str:
    """A column's name without what its reader cannot see."""
    return unicodedata.normalize("NFC", name).strip()


def numbered(first: int, batch: pa.RecordBatch, done: float) -> Chunk:
    """A chunk of consecutive rows, of which `first` came before."""
    columns = dict(zip(map(tidy, batch.schema.names), batch.columns, strict=True))
    return Chunk(columns, np.arange(first + 1, first + 1 + batch.num_rows), done)


def lists_of(values: np.ndarray) -> pa.Array:
    """A list for each row of an array, without a copy."""
    offsets = np.arange(len(values) + 1) * (values.size // max(len(values), 1))
    return pa.LargeListArray.from_arrays(offsets, values.reshape(-1))
