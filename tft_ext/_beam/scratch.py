"""Keeps large values out of a runner on this machine, by passing file names in their place.

Such a runner copies whatever crosses a stage several times, and holds it until the job ends. A
cluster's runner has its own storage for that, so there values pass as they are.
"""

import dataclasses
import os
import pickle
import shutil
import tempfile
import uuid
import weakref
from typing import Any

import apache_beam as beam

_LEAST_BYTES = 1 << 18


@dataclasses.dataclass(frozen=True)
class _Parked:
    path: str


def is_local(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__.endswith(("FnApiRunner", "DirectRunner"))


def folder_for(pcoll: beam.PCollection) -> str | None:
    """A private folder that lasts as long as the pipeline. None on a cluster, or for a stream."""
    if not (is_local(pcoll.pipeline) and pcoll.is_bounded):
        return None
    folder = tempfile.mkdtemp(prefix="tft_ext-")
    weakref.finalize(pcoll.pipeline, _remove, folder, os.getpid())
    return folder


def put(value: Any, size: int, folder: str | None) -> Any:
    """What to pass on in place of a value of about `size` bytes."""
    if folder is None or size < _LEAST_BYTES:
        return value
    path = os.path.join(folder, uuid.uuid4().hex)
    with open(path, "xb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    return _Parked(path)


def get(value: Any) -> Any:
    """Undoes `put`."""
    if not isinstance(value, _Parked):
        return value
    with open(value.path, "rb") as file:
        return pickle.load(file)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked child.
        shutil.rmtree(folder, ignore_errors=True)
