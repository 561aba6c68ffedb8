"""Runs any aggregator for each key, and once over all rows for the keys that were never seen."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tft_ext.core import keys as keys_lib
from tft_ext.core.aggregator import Accumulator, Aggregator, Tally
from tft_ext.core.batch import Batch
from tft_ext.core.results import PerKey, stack

MAX_KEYS = 1_000_000


@dataclasses.dataclass(slots=True)
class Groups:
    overall: Accumulator[Any]
    by_key: dict[Any, Accumulator[Any]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForEachKey(Aggregator[Groups, PerKey[Any]]):
    """One accumulator that holds one of `inner`'s for each key.

    Attributes:
      inner: the aggregator for all rows together.
      keyed_options: options of `inner` that are earlier per-key results, such as a warm start.
      max_keys: more keys than this are refused as soon as they are met.
    """

    inner: Aggregator[Any, Any]
    keyed_options: dict[str, PerKey[Any]] = dataclasses.field(default_factory=dict)
    max_keys: int = MAX_KEYS

    takes_sparse: ClassVar[bool] = True  # `inner` decides.

    def with_names(self, names: tuple[str, ...] | None) -> ForEachKey:
        options = {name: result.in_order(names) for name, result in self.keyed_options.items()}
        inner = self.inner.with_names(names)
        return dataclasses.replace(self, feature_names=names, inner=inner, keyed_options=options)

    def summary_key(self) -> tuple[Any, ...]:
        return ("per key", self.inner.cache_key())

    def block_size(self, width: int) -> int:
        # Each key in a block costs a call, so blocks are large.
        return max(1 << 24, self.inner.run_size(width))

    def start(self, width: int) -> Groups:
        return Groups(Accumulator(width, self.inner.start(width)))

    def absorb(self, summary: Groups, block: Batch) -> Groups:
        if block.weights is not None and not block.weights.all():
            block = block[block.weights != 0]
        keys, block = block.keys, dataclasses.replace(block, keys=None)
        if keys is None:
            raise ValueError("key is None.")
        overall = summary.overall.tally
        omitted = overall.num_omitted
        self.inner.flush(self.inner.add(summary.overall, block))
        distinct, codes = keys_lib.factorize(keys)
        self._make_room(summary, distinct, block.width)
        # NumPy sorts 16-bit integers by radix, in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(len(distinct))), kind="stable")
        block, ends = block[order], np.cumsum(np.bincount(codes)).tolist()
        for key, start, end in zip(distinct, [0, *ends], ends, strict=False):
            own, rows = summary.by_key[key], block[start:end]
            if overall.num_omitted > omitted or rows.size > 1 << 16:
                self.inner.flush(self.inner.add(own, rows))
            else:  # A few rows that have just passed screening go straight in.
                own.summary = self.inner.absorb(own.summary, rows)
                own.tally.add(Tally(end - start, rows.total_weight, 0, overall.epsilon))
        return summary

    def combine(self, summary: Groups, other: Groups) -> Groups:
        self.inner.merge(summary.overall, other.overall)
        self._make_room(summary, list(other.by_key), other.overall.width)
        for key, accumulator in other.by_key.items():
            self.inner.merge(summary.by_key[key], accumulator)
        return summary

    def solve(self, summary: Groups, tally: Tally) -> PerKey[Any]:
        self._make_room(summary, [], 0)
        fallback = self.inner.finish(summary.overall)
        inner = self.inner.for_one_key(fallback)
        keys = sorted(key for key, seen in summary.by_key.items() if seen.tally.count)
        seen = [summary.by_key[key] for key in keys]
        if keys and not self.keyed_options:
            stacked = inner.solve_all([a.summary for a in seen], [a.tally for a in seen])
        else:
            owns = ({name: r[key] for name, r in self.keyed_options.items()} for key in keys)
            models = [
                dataclasses.replace(inner, **o).finish(a) for o, a in zip(owns, seen, strict=True)
            ]
            stacked = stack([*models, fallback])[:-1]  # The fallback gives the shapes of no keys.
        return PerKey(keys=keys_lib.as_keys(keys), models=stacked, fallback=fallback)

    def pack(self, summary: Groups) -> list[np.ndarray]:
        parts = [self.inner.to_arrays(a) for a in (summary.overall, *summary.by_key.values())]
        keys = np.frombuffer(json.dumps(list(summary.by_key)).encode(), np.uint8)
        return [keys, np.array([len(part) for part in parts]), *(a for p in parts for a in p)]

    def unpack(self, width: int, arrays: Sequence[np.ndarray]) -> Groups:
        keys = json.loads(bytes(map(int, arrays[0].tolist())))
        ends = np.cumsum([2, *map(int, arrays[1].tolist())]).tolist()
        overall, *others = (
            self.inner.from_arrays(arrays[start:end]) for start, end in itertools.pairwise(ends)
        )
        return Groups(overall, dict(zip(keys, others, strict=True)))

    def _take(self, into: Accumulator[Groups], run: Sequence[Batch]) -> None:
        # Not screened here, so that each key counts its own omitted rows.
        self.absorb_run(into.summary, run)
        into.tally = dataclasses.replace(into.summary.overall.tally)

    def _stores(self, tally: Tally) -> bool:
        return tally.count + tally.num_omitted > 0

    def _make_room(self, summary: Groups, keys: list[Any], width: int) -> None:
        if keys and summary.by_key and type(keys[0]) is not type(next(iter(summary.by_key))):
            raise ValueError("key holds strings in some batches and integers in others.")
        new = [key for key in keys if key not in summary.by_key]
        if len(summary.by_key) + len(new) > self.max_keys:
            raise ValueError(
                f"there are more than {self.max_keys:,} keys, the most whose models fit in one "
                "result or SavedModel; use fewer keys or smaller models, or tft_ext.beam's per_key."
            )
        summary.by_key.update((key, Accumulator(width, self.inner.start(width))) for key in new)
