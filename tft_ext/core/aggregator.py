"""The one idea: a statistic is a frozen configuration with empty, add, merge and finish."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from scipy import sparse

from tft_ext.core import checks, codec
from tft_ext.core.batch import Batch, concatenate, regroup, screen
from tft_ext.core.results import Model, stack

SummaryT = TypeVar("SummaryT")
ResultT = TypeVar("ResultT")

# Raise the version whenever any summary's arrays change their meaning. It is in every cache key.
FORMAT = codec.Format(b"ACCU", 1, "accumulator")

# Beam sends an element as one protobuf field, which ends at 2 GiB.
MAX_ENCODED_BYTES = 2_000_000_000

# Bounds the Python objects that batches of one narrow row would pile up.
_MAX_PENDING_BATCHES = 16_384


@dataclasses.dataclass(slots=True)
class Tally:
    """What was seen, whatever the statistic.

    `epsilon` is the relative rounding of the coarsest float type among the batches.
    """

    count: int = 0
    total_weight: float = 0.0
    num_omitted: int = 0
    epsilon: float = 0.0

    def add(self, other: Tally) -> None:
        self.count += other.count
        self.total_weight += other.total_weight
        self.num_omitted += other.num_omitted
        self.epsilon = max(self.epsilon, other.epsilon)

    def fields(self) -> dict[str, Any]:
        """The keywords that every result takes."""
        return {
            "count": self.count,
            "total_weight": self.total_weight,
            "num_omitted": self.num_omitted,
        }


@dataclasses.dataclass(slots=True)
class Accumulator(Generic[SummaryT]):
    """A summary, and the batches that wait to fill a block. Width 0 means no batch came yet."""

    width: int = 0
    summary: Any = None
    tally: Tally = dataclasses.field(default_factory=Tally)
    pending: list[Batch] = dataclasses.field(default_factory=list)
    pending_size: int = 0
    names: tuple[str, ...] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Aggregator(abc.ABC, Generic[SummaryT, ResultT]):
    """Buffers, screens, counts and serializes; a subclass supplies only the mathematics.

    `add` and `merge` may change and return their first argument, never their second, and keep no
    writable reference into it. `finish` and `encode` leave the accumulator's meaning unchanged.
    Subclasses check their options in `__post_init__`, and their fit to the width in `start`.
    """

    nan_policy: str = "raise"
    feature_names: tuple[str, ...] | None = None

    nan_policies: ClassVar[tuple[str, ...]] = ("raise", "omit")
    takes_sparse: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checks.one_of("nan_policy", self.nan_policy, self.nan_policies)

    # What a statistic defines.

    @abc.abstractmethod
    def summary_key(self) -> tuple[Any, ...]:
        """A name for the kind of summary, and every option that shapes it, as plain values."""

    @abc.abstractmethod
    def start(self, width: int) -> SummaryT:
        """The summary of no rows, made cheaply. Refuses a width that the options do not fit."""

    @abc.abstractmethod
    def absorb(self, summary: SummaryT, block: Batch) -> SummaryT:
        """Adds one or more screened rows."""

    @abc.abstractmethod
    def combine(self, summary: SummaryT, other: SummaryT) -> SummaryT:
        """Adds another summary, which holds at least one row."""

    @abc.abstractmethod
    def solve(self, summary: SummaryT, tally: Tally) -> ResultT:
        """The result. Its shapes depend only on the options and the width, also with no rows."""

    @abc.abstractmethod
    def pack(self, summary: SummaryT) -> list[np.ndarray]:
        """The summary as float64 arrays."""

    @abc.abstractmethod
    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> SummaryT:
        """Undoes `pack`. The arrays are read-only; wrong shapes raise ValueError."""

    def block_size(self, width: int) -> int:
        """How many stored values make a block worth a call to `absorb`."""
        return 1 << 19

    def run_size(self, width: int) -> int:
        """How many stored values make a run of blocks worth a call to `absorb_run`."""
        return self.block_size(width)

    def absorb_run(self, summary: SummaryT, run: Sequence[Batch]) -> SummaryT:
        """For a statistic that gains from seeing several blocks at once, without joining them."""
        for block in run:
            summary = self.absorb(summary, block)
        return summary

    def absorb_if_sound(self, summary: SummaryT, run: Sequence[Batch]) -> bool:
        """Adds unscreened rows in place, if its own sums prove that they would pass screening."""
        return False

    def solve_all(self, summaries: Sequence[SummaryT], tallies: Sequence[Tally]) -> ResultT:
        """The stack of the models of one or more summaries."""
        models: Any = list(map(self.solve, summaries, tallies))
        return stack(models)

    def for_one_key(self, overall: ResultT) -> Aggregator[SummaryT, ResultT]:
        """The aggregator that finishes one key's rows, given the result of all rows."""
        return self

    # What every interface calls.

    def with_names(self, names: tuple[str, ...] | None) -> Aggregator[SummaryT, ResultT]:
        """A copy for columns of these names, with any earlier model put in their order."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        earlier: Any = {k: v.in_order(names) for k, v in options.items() if isinstance(v, Model)}
        return dataclasses.replace(self, feature_names=names, **earlier)

    def empty(self) -> Accumulator[SummaryT]:
        return Accumulator()

    def add(self, into: Accumulator[SummaryT], batch: Batch) -> Accumulator[SummaryT]:
        """Adds a batch. A batch of no rows sets the width."""
        self._set_columns(into, batch.width, batch.names)
        if sparse.issparse(batch.x) and not self.takes_sparse:
            raise ValueError("x is sparse, but a mixture needs dense rows; use its PCA scores.")
        if into.pending and not batch.stacks_with(into.pending[0]):
            self.flush(into)
        if len(batch):
            into.pending.append(batch)
            into.pending_size += batch.size
        full = into.pending_size >= self.run_size(into.width)
        return self.flush(into) if full or len(into.pending) >= _MAX_PENDING_BATCHES else into

    def flush(self, into: Accumulator[SummaryT]) -> Accumulator[SummaryT]:
        """Screens and absorbs the batches that wait."""
        pending, into.pending, into.pending_size = into.pending, [], 0
        if pending:
            size = self.block_size(into.width)
            joined = map(concatenate, regroup(pending, size))
            blocks = (block for batch in joined for block in batch.blocks(size))
            for run in regroup(blocks, self.run_size(into.width)):
                self._take(into, run)
        return into

    def merge(
        self, into: Accumulator[SummaryT], other: Accumulator[SummaryT]
    ) -> Accumulator[SummaryT]:
        if other.width:
            self._set_columns(into, other.width, other.names)
        if self._stores(other.tally):
            into.summary = self.combine(into.summary, other.summary)
        into.tally.add(other.tally)
        for batch in other.pending:
            self.add(into, batch)
        return into

    def finish(self, accumulator: Accumulator[SummaryT]) -> ResultT:
        if not accumulator.width:
            raise ValueError("the input is empty, so its width is unknown.")
        self.flush(accumulator)
        named = self if accumulator.names is None else self.with_names(accumulator.names)
        return named.solve(accumulator.summary, accumulator.tally)

    def fit(self, batch: Batch) -> ResultT:
        """The result for data that is all in memory. A subclass may read it more than once."""
        return self.finish(self.add(self.empty(), batch))

    def cache_key(self) -> str:
        """Equal for two aggregators only if each can use the other's accumulators."""
        return repr((FORMAT.version, self.nan_policy, *self.summary_key()))

    def encode(self, accumulator: Accumulator[SummaryT]) -> bytes:
        arrays = self.to_arrays(accumulator)
        size = 8 * sum(array.size for array in arrays)
        if size > MAX_ENCODED_BYTES:
            raise ValueError(
                f"the accumulator takes {size / 1e9:.1f} GB, but Beam can move at most "
                f"{MAX_ENCODED_BYTES / 1e9:.0f} GB; use fewer keys, columns or components."
            )
        return FORMAT.dumps({"for": self.cache_key(), "names": accumulator.names}, arrays)

    def decode(self, data: bytes) -> Accumulator[SummaryT]:
        facts, arrays = FORMAT.loads(data)
        key = facts.get("for") if isinstance(facts, dict) else None
        if key != self.cache_key():
            raise ValueError(f"the accumulator was made for {key!s:.200}, not {self.cache_key()}.")
        try:
            accumulator = self.from_arrays(arrays)
            accumulator.names = facts["names"] and tuple(facts["names"])
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise FORMAT.damaged(f"its arrays do not fit together ({error})") from None
        return accumulator

    def to_arrays(self, accumulator: Accumulator[SummaryT]) -> list[np.ndarray]:
        t = self.flush(accumulator).tally
        head = np.array([accumulator.width, t.count, t.total_weight, t.num_omitted, t.epsilon])
        return [head, *self.pack(accumulator.summary)] if self._stores(t) else [head]

    def from_arrays(self, arrays: Sequence[np.ndarray]) -> Accumulator[SummaryT]:
        width, count, total_weight, num_omitted, epsilon = head = arrays[0].tolist()
        if not all(0 <= value < np.inf for value in head):
            raise ValueError("a count is negative or not finite")
        tally = Tally(int(count), total_weight, int(num_omitted), epsilon)
        if self._stores(tally):
            return Accumulator(int(width), self.unpack(int(width), arrays[1:]), tally)
        return Accumulator(int(width), self.start(int(width)) if width else None, tally)

    def _stores(self, tally: Tally) -> bool:
        return tally.count > 0

    def _set_columns(
        self, into: Accumulator[SummaryT], width: int, names: tuple[str, ...] | None
    ) -> None:
        if not width:
            raise ValueError("x has no columns.")
        if not into.width:
            into.width, into.summary = width, self.start(width)
        elif into.width != width:
            raise ValueError(f"rows have {width} columns here, but {into.width} elsewhere.")
        if names and into.names and names != into.names:
            here, there = next(p for p in zip(names, into.names, strict=True) if p[0] != p[1])
            raise ValueError(f"a batch has the feature {here!r} where others have {there!r}.")
        into.names = into.names or names

    def _take(self, into: Accumulator[SummaryT], run: Sequence[Batch]) -> None:
        epsilon = 2.0**-23 if run[0].x.dtype == np.float32 else 2.0**-52
        if self.nan_policy == "raise" and self.absorb_if_sound(into.summary, run):
            screened = [(block, 0) for block in run]
        else:
            screened = [screen(b, self.nan_policy, into.names or self.feature_names) for b in run]
            if kept := [block for block, _ in screened if len(block)]:
                into.summary = self.absorb_run(into.summary, kept)
        for block, omitted in screened:
            into.tally.add(Tally(len(block), block.total_weight, omitted, epsilon))
