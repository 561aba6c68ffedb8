"""Joins elements of one row into batches, since reading a row costs as much as reading many."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

# Rows wait until they hold this many values, over all keys and windows.
MAX_HELD_VALUES = 1 << 19


class Single(NamedTuple):
    """One row's fields. Rows are joined only if their names and their forms are equal."""

    fields: tuple[Any, ...]
    names: tuple[str, ...] | None = None
    form: Hashable = None


class Gather(beam.DoFn):
    """Passes batches on as they are. `reader.single(element)` says which elements are not."""

    def __init__(self, reader: Any, keyed: bool) -> None:
        self._reader, self._keyed = reader, keyed

    def start_bundle(self) -> None:
        self._open: dict[Any, tuple[int, list[tuple[Any, ...]]]] = {}
        self._held = 0

    def process(self, element: Any, window: Any = beam.DoFn.WindowParam) -> Iterable[Any]:
        key, value = element if self._keyed else (None, element)
        single = self._reader.single(value)
        if single is None:
            # The width of an empty Arrow batch's lists is unknown.
            return () if getattr(value, "num_rows", None) == 0 else (element,)
        place = key, window, single.names, single.form
        held = self._open.get(place)
        if held is None:
            held = self._open[place] = 16 + sum(map(_size, single.fields)), []
        held[1].append(single.fields)
        self._held += held[0]
        return self._send() if self._held > MAX_HELD_VALUES else ()

    def finish_bundle(self) -> Iterator[Any]:
        return self._send()

    def _send(self) -> Iterator[Any]:
        self._held = 0
        while self._open:
            (key, window, names, _), (_, rows) = self._open.popitem()
            columns = tuple(map(list, zip(*rows, strict=True)))
            batch: Any = columns[0] if len(columns) == 1 else columns
            if names is not None:
                batch = dict(zip(names, columns, strict=True))
            yield WindowedValue(
                (key, batch) if self._keyed else batch, window.max_timestamp(), (window,)
            )


def _size(field: Any) -> int:
    if isinstance(field, list | tuple | str | bytes):
        return len(field)
    return getattr(field, "size", 1)
