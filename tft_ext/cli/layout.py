"""The role of each column, and a file's rows as the numbers that a model reads."""

import bisect
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tft_ext import local
from tft_ext.cli import cells
from tft_ext.cli.formats.base import Chunk, File


@dataclasses.dataclass(frozen=True)
class Feature:
    """A column of numbers: one for each row, or a list of `width`."""

    name: str
    width: int
    dtype: str


class Names:
    """Looks a column's name up as it is written or, failing that, in another letter case."""

    def __init__(self, names: Iterable[str]):
        self._exact = set(names)
        folded = Counter(name.casefold() for name in self._exact)
        self._folded = {n.casefold(): n for n in self._exact if folded[n.casefold()] == 1}

    def find(self, name: str) -> str | None:
        return name if name in self._exact else self._folded.get(name.casefold())


@dataclasses.dataclass(frozen=True)
class Rows:
    """A chunk, as the model and the output need it.

    Attributes:
      x: (rows, total width) the features side by side.
      weights: (rows,) or None.
      keys: each row's key as bytes, or None.
      carried: the columns that go to the output as they are.
      done: the share of the part that has been read.
    """

    x: np.ndarray
    weights: np.ndarray | None
    keys: pa.Array | None
    carried: list[pa.Array]
    done: float


@dataclasses.dataclass(frozen=True)
class Layout:
    """The role of each column. Workers read with it.

    Attributes:
      blank: text columns that are carried because their first rows are empty. A number there,
        however late, stops the job.
      nan_advice: how a message about a missing value goes on, after naming --nan-policy omit.
      gaussians: whether the features are a mean and a covariance.
    """

    features: tuple[Feature, ...]
    weights: str | None
    key: str | None
    carried: pa.Schema
    blank: tuple[str, ...]
    nan_policy: str
    nan_advice: str
    gaussians: bool

    @property
    def numbers(self) -> tuple[Feature, ...]:
        weights = () if self.weights is None else (Feature(self.weights, 1, "float64"),)
        return self.features + weights

    def read(self, file: File, part: Any, carry: bool) -> Iterator[Rows]:
        """Streams a part of a file, and stops at the first cell that the job cannot use."""
        wanted = [feature.name for feature in self.numbers] + list(self.blank)
        wanted += ([] if self.key is None else [self.key]) + (self.carried.names if carry else [])
        stored = Names(file.types)
        names = [name for name in map(stored.find, dict.fromkeys(wanted)) if name is not None]
        for chunk in file.read(part, names):
            yield self.convert(file, chunk, carry)

    def convert(self, file: File, chunk: Chunk, carry: bool) -> Rows:
        known = Names([feature.name for feature in self.features] + self.carried.names)
        columns = {known.find(name) or name: array for name, array in chunk.columns.items()}
        for name in () if file.fixed_columns else columns:
            if known.find(name) is None:
                row = chunk.rows[pc.index(columns[name].is_valid(), True).as_py()]
                raise file.error("the first records of the files lack this feature.", row, name)
        absent = pa.nulls(len(chunk.rows))
        inputs: dict[str, np.ndarray] = {}
        keys, carried = None, []
        try:
            for feature in self.numbers:
                name = feature.name
                column = columns.get(name, absent)
                inputs[name] = cells.to_numbers(
                    column, feature.width, feature.dtype, file.options.decimal
                )
            for feature in self.numbers:
                name = feature.name
                self._check(name, inputs)
            if self.gaussians:
                name = self.features[1].name
                self._check_covariances(inputs)
            for name in self.blank if file.all_text else ():
                if (at := pc.index(cells.numerals(columns[name]), True).as_py()) >= 0:
                    cause = "holds a number, but its first rows are empty; name it in --columns"
                    raise cells.BadCell(at, f"{cause} to use it, or in --exclude.")
            if self.key is not None:
                name = self.key
                keys = cells.to_keys(columns.get(name, absent))
            for field in self.carried if carry else ():
                name = field.name
                carried.append(_cast(columns.get(name, absent), field.type))
        except cells.BadCell as bad:
            index, cause = bad.args
            raise file.error(cause, chunk.rows[index], name) from None
        x = [inputs[feature.name] for feature in self.features]
        weights = None if self.weights is None else inputs[self.weights][:, 0]
        return Rows(x[0] if len(x) == 1 else _side_by_side(x), weights, keys, carried, chunk.done)

    def _check(self, name: str, inputs: Mapping[str, np.ndarray]) -> None:
        """Refuses what the analyzer would, here, where the file and the row are known."""
        values = inputs[name]
        if name == self.weights and (values < 0).any():
            at = (values < 0).argmax()
            raise cells.BadCell(at, f"the weight {values[at, 0]:g} is negative.")
        if self.nan_policy == "omit" or np.isfinite(values).all():
            return
        fillable = self.nan_policy == "mean" and name != self.weights
        bad = np.isinf(values) if fillable else ~np.isfinite(values)
        if self.weights is not None:
            bad &= inputs[self.weights] != 0
        if bad.any():
            row, entry = divmod(int(bad.argmax()), values.shape[1])
            what = "the value" if values.shape[1] == 1 else f"entry {entry}"
            missing = np.isnan(values[row, entry])
            advice = "fix it, or pass --nan-policy omit to leave such rows out"
            advice += self.nan_advice if missing and name != self.weights else ""
            raise cells.BadCell(row, f"{what} is {'missing' if missing else 'infinite'}; {advice}.")

    def _check_covariances(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Asks the library whether they are valid, and if not, bisects to the first that fails."""
        means, covariances = (inputs[feature.name] for feature in self.features)
        used = np.isfinite(covariances).all(1)
        if self.weights is not None:
            used &= inputs[self.weights][:, 0] != 0
        d = means.shape[1]
        shape = (d,) if covariances.shape[1] == d else (d, d)

        def fault(rows: np.ndarray) -> str | None:
            try:
                given = covariances[rows].reshape(-1, *shape)
                local.kl_divergence(np.zeros((len(rows), d)), given, np.zeros(d), np.eye(d))
            except ValueError as error:
                return str(error).partition("covariance1 ")[2]
            return None

        rows = np.flatnonzero(used)
        if shape == (d,):  # Only a sign can be wrong, and the library would build n matrices.
            rows = rows[(covariances[rows] < 0).any(1)][:1]
        if len(rows) and fault(rows) is not None:
            at = bisect.bisect(range(len(rows)), False, key=lambda i: bool(fault(rows[: i + 1])))
            raise cells.BadCell(rows[at], f"covariances {fault(rows[at : at + 1])}")


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    # One transposition is several times faster than writing narrow columns into wide rows.
    return np.ascontiguousarray(np.concatenate([column.T for column in columns]).T)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowException:
        raise cells.BadCell(0, f"holds {column.type}, which does not fit other files.") from None
