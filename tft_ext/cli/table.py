"""All input files as one table: its columns, and which of them hold numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tft_ext.cli import cells
from tft_ext.cli.errors import InputError, listed, quoted
from tft_ext.cli.formats.base import Chunk, File
from tft_ext.cli.layout import Feature, Names

_SAMPLED_FILES = 8


class Table:
    """What the starts of the files tell about their columns. Used on the driver only."""

    def __init__(self, files: Sequence[File]):
        self.files = files
        self._types: dict[str, set[pa.DataType]] = {name: set() for name in files[0].types}
        self._numeric: set[str] = set()
        names = Names(self._types)
        for file in files:
            own = {names.find(name) or name: kind for name, kind in file.types.items()}
            if file.fixed_columns and own.keys() != self._types.keys():
                raise self._difference(file, own)
            for name, kind in own.items():
                self._types.setdefault(name, set()).add(kind)
                if cells.holds_numbers(kind):
                    self._numeric.add(name)
        self.names = list(self._types)
        self._names = Names(self.names)
        self._sampled: dict[str, list[pa.Array]] = {name: [] for name in self.names}
        self._text: dict[str, list[pa.Array]] = {name: [] for name in self.names}
        self.samples: list[tuple[File, Chunk]] = []
        self._take_samples()

    def _difference(self, file: File, own: Mapping[str, Any]) -> InputError:
        lacks = [name for name in self._types if name not in own]
        adds = [name for name in own if name not in self._types]
        found = [f"{verb} {listed(n)}" for verb, n in [("lacks", lacks), ("adds", adds)] if n]
        return file.error(
            f"its columns differ from those of {self.files[0].label}: it {' and '.join(found)}."
        )

    def _take_samples(self) -> None:
        step = -(-len(self.files) // _SAMPLED_FILES)
        # Files from all over the list first; the others only while all so far had no rows.
        for rank, index in enumerate(sorted(range(len(self.files)), key=lambda i: i % step)):
            if self.samples and rank >= _SAMPLED_FILES:
                break
            if (chunk := self.files[index].sample()) is None:
                continue
            self.samples.append((self.files[index], chunk))
            for name, column in chunk.columns.items():
                if (known := self._names.find(name)) is not None:
                    self._sampled[known].append(column)
                    if self.files[index].all_text:
                        self._text[known].append(column[:1000])
        if not self.samples:
            others = ", nor do the other files" if len(self.files) > 1 else ""
            raise self.files[0].error(f"the file has no rows of data{others}.")

    def find(self, name: str) -> str | None:
        return self._names.find(name.strip())

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is None:
            raise self.files[0].error(
                f"there is no column {quoted(name)} ({purpose}); it has {listed(self.names)}."
            )
        return found

    def classify(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those of the columns that hold numbers, and the text columns with no value so far.

        Text counts as numbers if half of its cells do, so that an odd cell is an error later and
        does not lose the column.
        """
        numeric, blank = [], []
        unnamed = set().union(*(file.unnamed for file in self.files))
        for name in names:
            if name in unnamed:
                continue
            if name in self._numeric:
                numeric.append(name)
            elif self._text[name]:
                marks = cells.numerals(pa.concat_arrays(self._text[name]))
                if marks.null_count == len(marks):
                    blank.append(name)
                elif marks.true_count >= marks.false_count:
                    numeric.append(name)
        return numeric, blank

    def feature(self, name: str) -> Feature:
        counts = np.concatenate([[0], *(cells.flatten(c)[1] for c in self._sampled[name])])
        if not counts.any():
            raise self.files[0].error("the first rows hold no values; --exclude it.", None, name)
        width = int(np.bincount(counts[counts > 0]).argmax())
        return Feature(name, width, self.float_type(name))

    def float_type(self, name: str) -> str:
        kinds = {cells.item_type(kind) for kind in self._types[name]}
        return "float32" if kinds <= {pa.float16(), pa.float32(), pa.null()} else "float64"

    def schema_without(self, features: Iterable[Feature]) -> pa.Schema:
        """The other columns, each with a type that holds it from any of the files."""
        used = {feature.name for feature in features}
        names = [name for name in self.names if name not in used]
        return pa.schema([(name, _common_type(self._types[name])) for name in names])


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema([("", kind)]) for kind in sorted(kinds, key=str)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
