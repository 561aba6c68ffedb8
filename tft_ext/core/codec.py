"""Versioned bytes for accumulators and saved results. No pickle.

Layout, little-endian: the magic `TFTX`, a 4-byte family, the family's version (uint32), the
header's length (uint32), a JSON header, the arrays' float64 values, and a CRC-32 of all that.
"""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MAGIC = b"TFTX"
_PREFIX = struct.Struct("<4s4sII")
_CHECKSUM = struct.Struct("<I")


class Format(NamedTuple):
    """A family of bytes, the version that is written, and what messages call it."""

    family: bytes
    version: int
    noun: str

    def dumps(self, facts: Any, arrays: Sequence[np.ndarray]) -> bytes:
        """Writes JSON-compatible facts and arrays of any shape."""
        header = json.dumps([facts, [array.shape for array in arrays]], separators=(",", ":"))
        # Padding aligns the values, so that BLAS can read them where they lie.
        padded = header.encode() + b" " * (-len(header) % 8)
        parts: list[Any] = [_PREFIX.pack(_MAGIC, self.family, self.version, len(padded)), padded]
        parts += [np.ascontiguousarray(array, "<f8") for array in arrays if array.size]
        checksum = 0
        for part in parts:
            checksum = zlib.crc32(part, checksum)
        return b"".join([*parts, _CHECKSUM.pack(checksum)])

    def loads(self, data: bytes) -> tuple[Any, list[np.ndarray]]:
        """Reads what `dumps` wrote. The arrays are read-only views of `data`."""
        self.check_start(data)
        body = memoryview(data)[: -_CHECKSUM.size]
        if len(body) < _PREFIX.size or _CHECKSUM.pack(zlib.crc32(body)) != data[len(body) :]:
            raise self.damaged("the checksum does not match")
        start = _PREFIX.size + _PREFIX.unpack_from(data)[3]
        try:
            facts, shapes = json.loads(bytes(body[_PREFIX.size : start]))
            values = np.frombuffer(body[start:], "<f8")
            arrays, at = [], 0
            for shape in shapes:
                size = math.prod(map(range(2**40).index, shape))
                arrays.append(values[at : at + size].reshape(shape))
                at += size
        except (ValueError, TypeError, RecursionError):
            raise self.damaged("the header does not describe the contents") from None
        if at != len(values):
            raise self.damaged("there are more values than the header describes")
        return facts, arrays

    def check_start(self, data: bytes) -> None:
        """Refuses foreign or newer bytes from the first 16 alone."""
        if data[:8] != _MAGIC + self.family:
            raise ValueError(f"this is not a tft_ext {self.noun}.")
        if len(data) < _PREFIX.size:
            raise self.damaged("it ends inside the header")
        version = _PREFIX.unpack_from(data)[2]
        if version != self.version:
            advice = "; upgrade tft_ext" if version > self.version else ""
            raise ValueError(
                f"the {self.noun} has format version {version}, but this release reads "
                f"version {self.version}{advice}."
            )

    def damaged(self, cause: str) -> ValueError:
        """The error for bytes of this family that cannot be used."""
        return ValueError(f"the {self.noun} is truncated or corrupt: {cause}.")
