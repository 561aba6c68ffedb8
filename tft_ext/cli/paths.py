"""Paths on any of Beam's file systems."""

import glob
import mimetypes
import os
from typing import Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

join = FileSystems.join


def is_local(path: str) -> bool:
    return FileSystems.get_scheme(path) is None


def absolute(path: str) -> str:
    """A path that means the same on a worker with another working directory."""
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def shown(path: str) -> str:
    """The path as messages give it."""
    return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)


def matching(pattern: str) -> dict[str, int]:
    """The size of each file that matches a glob, in the order of their paths."""
    (result,) = FileSystems.match([pattern])
    found = sorted((file.path, file.size_in_bytes) for file in result.metadata_list)
    return {path: size for path, size in found if not os.path.isdir(path)}


def named(path: str) -> dict[str, int]:
    """The size of the file with exactly this path, if there is one."""
    return matching(glob.escape(path))


def below(folder: str) -> dict[str, int]:
    """The size of each file in a folder, at any depth."""
    return matching(glob.escape(folder) + "/**")


def make_folder(path: str) -> None:
    if is_local(path):
        os.makedirs(path, exist_ok=True)


def open_bytes(path: str) -> Any:
    """The file as it is stored. Beam would unpack it by its name, and accept a cut-off gzip."""
    return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)


def create(path: str) -> Any:
    mime_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return FileSystems.create(path, mime_type, CompressionTypes.UNCOMPRESSED)


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def read(path: str) -> bytes:
    with open_bytes(path) as file:
        return file.read()
