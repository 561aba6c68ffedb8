"""Turns a column's cells into numbers, or says which cell is not one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tft_ext.cli.errors import quoted

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
# What people mean as a number, with decimal commas, thousands marks, currencies or units. A column
# of these is refused with the cause, rather than carried as if it were text.
_NUMERAL = (
    "(?i)^[-+\u2212(]?[$€£¥]? ?[-\u2212]?"
    "(\\d{1,3}([.,' \u00a0\u202f]\\d{3})+([.,]\\d+)?|\\d+([.,]\\d*)?|[.,]\\d+|\\d+(;-?\\d+)+|inf)"
    "(e[-+]?\\d+)?([ \u00a0]?[%$€£¥]|[ \u00a0][a-zµ°/]{1,4})?[-)]?$"
)


class BadCell(Exception):
    """Raised with a cell's index in its column and the cause. The caller knows file and row."""


def is_numeral(cell: str) -> bool:
    return re.match(_NUMERAL, cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in _MISSING and not is_numeral(cell)


def present(text: pa.Array) -> pa.Array:
    """The cells without surrounding spaces, and with null for each way to write "missing"."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_MISSING, text.type)), None, text)


def numerals(text: pa.Array) -> pa.Array:
    """Whether each cell is meant as a number; null where it is missing."""
    return pc.match_substring_regex(present(text), _NUMERAL)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def item_type(kind: pa.DataType) -> pa.DataType:
    return item_type(kind.value_type) if is_list(kind) else kind


def holds_numbers(kind: pa.DataType) -> bool:
    kind = item_type(kind)
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def flatten(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All items of a column of scalars or of lists at any depth, and how many each row has."""
    if not is_list(column.type):
        return column, np.ones(len(column), np.int64)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    items = column.flatten()
    if not is_list(items.type):
        return items, lengths
    items, inner = flatten(items)
    return items, np.diff(np.append(0, inner.cumsum())[np.append(0, lengths.cumsum())])


def to_numbers(column: pa.Array, width: int, dtype: str, decimal: str) -> np.ndarray:
    """Returns (rows, width) floats, with NaN for what is missing."""
    items, filled = _items(column, width)
    if pa.types.is_dictionary(items.type):
        items = items.dictionary_decode()
    try:
        if items.type in (pa.string(), pa.large_string()):
            items = _parse(items, decimal)
        values = items.cast(dtype, safe=False).to_numpy(zero_copy_only=False)
    except BadCell as bad:
        row = bad.args[0] // width
        raise BadCell(row if filled is None else np.flatnonzero(filled)[row], bad.args[1]) from None
    except pa.ArrowException:
        raise BadCell(0, f"holds {items.type}, not numbers.") from None
    if filled is None:
        return values.reshape(-1, width)
    padded = np.full((len(column), width), np.nan, dtype)
    padded[filled] = values.reshape(-1, width)
    return padded


def to_keys(column: pa.Array) -> pa.Array:
    """Returns each key's text as bytes, so that 7 in Parquet and in CSV are one key."""
    items, filled = _items(column, 1)
    if filled is not None:
        items = items.take(pa.array(filled.cumsum() - 1, mask=~filled))
    if items.type not in (pa.binary(), pa.large_binary()):
        try:
            items = pc.utf8_normalize(pc.utf8_trim_whitespace(items.cast(pa.string())), "NFC")
        except pa.ArrowException:
            raise BadCell(0, f"holds {items.type}, which cannot be a key.") from None
    return items.cast(pa.large_binary()).fill_null(b"")


def _items(column: pa.Array, width: int) -> tuple[pa.Array, np.ndarray | None]:
    """`width` items for each row that has any, and which rows those are, unless it is all."""
    if pa.types.is_null(column.type):
        return pa.array([], pa.float32()), np.zeros(len(column), bool)
    if width == 1 and not is_list(column.type):
        return column, None
    items, counts = flatten(column)
    filled = counts == width
    if filled.all():
        return items, None
    if (wrong := np.flatnonzero(~filled & (counts > 0))).size:
        raise BadCell(wrong[0], f"holds {counts[wrong[0]]} values where {width} are expected.")
    return items, filled


def _parse(text: pa.Array, decimal: str) -> pa.Array:
    if decimal == "point":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    cells = written = present(text)
    if decimal == "comma":
        # A point may then be a thousands mark, so it must not parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        index = max(0, pc.index(pc.match_substring_regex(cells, _NUMBER), False).as_py())
    raise BadCell(index, _why_not(written[index].as_py(), decimal))


def _why_not(cell: str, decimal: str) -> str:
    if re.fullmatch(r"[-\d;]+;[-\d]+", cell):
        advice = "if commas are decimal marks, pass --delimiter ';' --decimal comma"
    elif decimal == "point" and re.fullmatch(r"(?i)[-+]?\d*,\d+(e[-+]?\d+)?", cell):
        advice = "pass --decimal comma if that is a decimal comma, or remove thousands marks"
    elif is_numeral(cell):
        advice = f"write it with a decimal {decimal} and no thousands marks or units"
        advice += ", or --exclude the column"
    else:
        advice = "fix the cell, or --exclude the column"
    return f"{quoted(cell)} is not a number; {advice}."
