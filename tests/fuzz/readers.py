"""Fuzzes the readers of accumulators and saved results with atheris: `make fuzz`.

Each input edits a valid sample. The checksum is then repaired, so that the edits reach the code
behind it. Anything but a result or a ValueError, and any large allocation, is a failure.
"""

import contextlib
import struct
import sys
import warnings
import zlib

import atheris

with atheris.instrument_imports(include=["tft_ext"]):
    from tests.core import test_laws
    from tft_ext.core import saved


def samples():
    for name in test_laws.CASES:
        subject = test_laws.Subject(name)
        for rows in (subject.batch[:3], subject.batch):
            yield subject.aggregator.decode, subject.aggregator.encode(subject.of(rows))
        yield saved.loads, saved.dumps(subject.expected)


def try_one(data):
    source = atheris.FuzzedDataProvider(data)
    read, sample = source.PickValueInList(SAMPLES)
    body = bytearray(sample[:-4])
    for _ in range(source.ConsumeIntInRange(1, 4)):
        at = source.ConsumeIntInRange(0, min(len(body), source.PickValueInList([700, 10**6])))
        if source.ConsumeBool():
            body[at // 8 * 8 : at // 8 * 8 + 8] = struct.pack("<d", source.ConsumeFloat())
        else:
            new = source.ConsumeBytes(source.ConsumeIntInRange(0, 8))
            body[at : at + source.PickValueInList([len(new), len(new), 0, 8])] = new
    with contextlib.suppress(ValueError):
        read(bytes(body) + struct.pack("<I", zlib.crc32(body)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    SAMPLES = list(samples())
    atheris.Setup([*sys.argv, "-malloc_limit_mb=256", "-rss_limit_mb=1024", "-timeout=2"], try_one)
    atheris.Fuzz()
