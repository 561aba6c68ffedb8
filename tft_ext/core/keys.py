"""Keys of per-key statistics: int64, or text as Python strings."""

from typing import Any

import numpy as np


def as_keys(value: Any) -> np.ndarray:
    """Returns int64, or objects that `factorize` will check to be str or bytes."""
    # Lists stay objects: NumPy's fixed-width text would turn [1, "a"] into text and trim NULs.
    keys = np.asarray(value) if hasattr(value, "__array__") else np.array(value, object)
    if keys.dtype == object and all(isinstance(key, int | np.integer) for key in keys.flat):
        try:
            return keys.astype(np.int64)
        except OverflowError:
            raise ValueError("an integer key does not fit int64; pass it as text.") from None
    if keys.dtype.kind in "biu":
        return keys.astype(np.int64, copy=False)
    if keys.dtype.kind in "OSUT":
        return keys.astype(object, copy=False)
    raise ValueError(f"key must hold strings or integers, but holds {keys.dtype}.")


def factorize(keys: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct keys, as int or str, and each row's index into them."""
    if keys.dtype != object:
        distinct, codes = np.unique(keys, return_inverse=True)
        return distinct.tolist(), codes
    listed = keys.tolist()
    texts: dict[str, int] = {}
    index = {key: texts.setdefault(_text(key), len(texts)) for key in dict.fromkeys(listed)}
    return list(texts), np.fromiter(map(index.__getitem__, listed), np.intp, len(listed))


def positions(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's index in the sorted `known`, or `len(known)` if it is not there."""
    if not len(known) or not len(keys):
        return np.zeros(len(keys), np.intp)
    check_kind(known.dtype == object, keys.dtype == object)
    distinct, codes = factorize(keys)
    wanted = np.array(distinct, known.dtype)
    at = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[at] == wanted, at, len(known))[codes]


def check_kind(fitted_on_text: bool, given_text: bool) -> None:
    """Refuses keys of the other kind, which would all get the fallback."""
    if fitted_on_text != given_text:
        kinds = ("integers", "strings")
        raise ValueError(
            f"key holds {kinds[given_text]}, but the model's keys are {kinds[fitted_on_text]}."
        )


def to_bytes(key: str) -> bytes:
    """The bytes that TensorFlow holds for a text key."""
    return key.encode("utf-8", "surrogateescape")


def _text(key: Any) -> str:
    if isinstance(key, bytes):
        return key.decode("utf-8", "surrogateescape")
    if not isinstance(key, str):
        raise ValueError(f"key must hold only strings or only integers, but holds {key!r}.")
    return str(key)
