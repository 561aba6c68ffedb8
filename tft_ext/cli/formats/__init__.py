"""Finds the input files, and opens each with the reader of its format."""

import posixpath
import re
from collections.abc import Callable, Sequence
from concurrent import futures

from apache_beam.io.filesystems import FileSystems

from tft_ext.cli import console, paths
from tft_ext.cli.errors import InputError, listed
from tft_ext.cli.formats.base import File, ReadOptions
from tft_ext.cli.formats.npy import NpyFile
from tft_ext.cli.formats.parquet import ParquetFile
from tft_ext.cli.formats.text import TextFile
from tft_ext.cli.formats.tfrecord import TFRecordFile

_READERS: dict[str, type[File]] = {
    **dict.fromkeys(["csv", "tsv", "tab", "txt"], TextFile),
    **dict.fromkeys(["parquet", "pq"], ParquetFile),
    **dict.fromkeys(["tfrecord", "tfrecords"], TFRecordFile),
    "npy": NpyFile,
}


def open_files(
    inputs: Sequence[str],
    options: ReadOptions,
    is_output: Callable[[str], bool],
) -> list[File]:
    """Inspects every file that the inputs name, once each, in their order."""
    sizes: dict[str, int] = {}
    for given in inputs:
        found = _expand(given, options)
        kept = {path: size for path, size in found.items() if not is_output(path)}
        if not kept:
            raise InputError(f"{given}: this job would replace it; choose another --output.")
        sizes |= kept

    def inspect(path: str) -> File:
        reader = _READERS.get(options.format or _extension(path))
        if reader is None:
            raise InputError(
                f"{paths.shown(path)}: the name does not tell the format; pass --format with "
                "csv, parquet, tfrecord or npy, if it is one of them."
            )
        return reader(path, sizes[path], options)

    # On an object store, each file takes a round trip.
    with futures.ThreadPoolExecutor(1 if all(map(paths.is_local, sizes)) else 16) as pool:
        return list(pool.map(inspect, sizes))


def _expand(given: str, options: ReadOptions) -> dict[str, int]:
    path = paths.absolute(given)
    if named := paths.named(path):
        return named
    found = paths.below(path) or paths.matching(path) or paths.matching(path + "/**")
    if not found:
        cause = "the folder is empty" if FileSystems.exists(path) else "no such file or folder"
        raise InputError(f"{given}: {cause}.")
    # Spark, Hadoop and desktops leave files such as _SUCCESS and .DS_Store beside the data.
    root = len(posixpath.commonprefix([path, *found]).rpartition("/")[0])
    root = len(path) if next(iter(found)).startswith(path + "/") else root
    visible = [name for name in found if not re.search(r"/[._]", name[root:])]
    data = [name for name in visible if options.format or _extension(name) in _READERS]
    data = [name for name in data if _extension(name) != "txt"] or data
    if not data:
        raise InputError(
            f"{given}: no CSV, Parquet, TFRecord or .npy file is there; pass --format if their "
            "names do not tell."
        )
    if others := sorted(set(visible) - set(data)):
        console.say(f"Not read: {listed(map(paths.shown, others), 5)}")
    return {name: found[name] for name in data}


def _extension(path: str) -> str:
    match = re.search(r"\.(\w+?)(-\d+(-of-\d+)?)?$", path.lower().removesuffix(".gz"))
    return match[1] if match else ""
