"""Names for the columns of a mapping of features, and matching by those names."""

import collections
import re
from collections.abc import Mapping, Sequence


def width_of(name: str, shape: Sequence[int | None]) -> int:
    """How many columns a feature of that shape, batch included, makes."""
    if len(shape) not in (1, 2) or (len(shape) == 2 and not shape[1]):
        raise ValueError(
            f"feature {name!r} has shape {tuple(shape)}, but must be (batch,), or (batch, width) "
            "with a known width."
        )
    return 1 if len(shape) == 1 else int(shape[1] or 0)


def column_names(widths: Mapping[str, int]) -> tuple[str, ...]:
    """`name` for a feature of one column, `name[0]`, `name[1]`, ... for a wider one."""
    if not widths:
        raise ValueError("x has no features.")
    names = tuple(column for item in widths.items() for column in _columns(*item))
    refuse_repeats(names)
    return names


def refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        ((repeated, _),) = collections.Counter(names).most_common(1)
        raise ValueError(f"two features are named {repeated!r}.")


def feature_order(widths: Mapping[str, int], fitted: Sequence[str] | None) -> list[str]:
    """The features in the order of a model's columns."""
    if fitted is None:
        raise ValueError(
            "x is a mapping of features, but the model was fitted on a matrix and has no names "
            "to match; pass a matrix."
        )
    positions = dict(zip(given := column_names(widths), column_order(fitted, given), strict=True))
    return sorted(widths, key=lambda name: positions[_columns(name, widths[name])[0]])


def column_order(fitted: Sequence[str], given: Sequence[str]) -> list[int]:
    """The index in `fitted` of each given name. Refuses missing and extra ones."""
    index = {name: at for at, name in enumerate(fitted)}
    missing, extra = _features(index.keys() - set(given)), _features(set(given) - index.keys())
    resized = (missing & _features(set(given))) | (extra & _features(set(fitted)))
    faults = [
        f"{text} {', '.join(map(repr, sorted(names)[:8]))}{', ...' * (len(names) > 8)}"
        for text, names in [
            ("lacks the model's feature", missing - resized),
            ("has the extra feature", extra - resized),
            ("has another width than the model for feature", resized),
        ]
        if names
    ]
    if faults:
        raise ValueError(f"x {' and '.join(faults)}.")
    return [index[name] for name in given]


def _columns(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}[{at}]" for at in range(width)]


def _features(columns: set[str]) -> set[str]:
    return {re.sub(r"\[\d+\]$", "", column) for column in columns}
