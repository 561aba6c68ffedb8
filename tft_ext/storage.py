"""Saves and loads results, as files of their own or from a transform's folder."""

import glob
import os
import re
import urllib.parse
import uuid
from typing import Any

from tft_ext.core import checks, saved

_SUFFIX = ".tft_ext"


def save(result: Any, path: str | os.PathLike) -> None:
    """Writes a NumPy result to a file: versioned, in float64, without pickle.

    An existing file is replaced only once the new one is whole.

    Args:
      result: a `PCAModel`, `Mixture`, `PerKey` or covariance matrix.
      path: a local path, or a URL of one of Beam's file systems.
    """
    with checks.errors_of("save"):
        data = saved.dumps(result)
    path = os.fspath(path)
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    if _is_url(path):
        with _beam_files().create(partial) as file:
            file.write(data)
        _beam_files().rename([partial], [path])
        return
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    try:
        with open(partial, "wb") as local_file:
            local_file.write(data)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)


def load(path: str | os.PathLike, name: str | None = None) -> Any:
    """Reads a result, whole and in float64.

    Args:
      path: a file that `save` wrote; or a transform's folder, as `WriteTransformFn` and TFX's
        Transform write it, or the `transform_fn` in it. Local, or a URL of one of Beam's file
        systems.
      name: for a folder, the `name` of the analyzer. It may be left out if there is only one.

    Raises:
      FileNotFoundError: if nothing is at `path`.
      ValueError: if the name is not there, or the bytes are foreign, damaged or newer.
    """
    path = os.fspath(path)
    with checks.errors_of("load", path):
        named = _named_results(path)
        if name is None and len(named) == 1:
            (name,) = named
        if name is not None and name in named:
            return _read(named[name])
        if named:
            asked = "name is needed" if name is None else f"no analyzer is named {name!r}"
            raise ValueError(f"{asked}; the names are {', '.join(map(repr, sorted(named)))}.")
        if os.path.isdir(path):
            raise ValueError("the folder holds no result; only analyzers with a name are kept.")
        result = _read(path)
        if name is not None:
            raise ValueError("this file is one result; name is only for a transform's folder.")
        return result


def asset_name(name: str) -> str:
    """The file that holds a named analyzer's result among a SavedModel's assets."""
    return urllib.parse.quote(name, safe="") + _SUFFIX


def _named_results(folder: str) -> dict[str, str]:
    places = [f"{inner}/*{_SUFFIX}" for inner in ("transform_fn/assets", "assets")]
    if _is_url(folder):
        matches = _beam_files().match([f"{folder.rstrip('/')}/{place}" for place in places])
        paths = [found.path for match in matches for found in match.metadata_list]
    else:
        options: dict[str, Any] = {"root_dir": folder}
        hidden = [place.replace("*", ".*") for place in places]  # A name may start with a dot.
        paths = [os.path.join(folder, f) for p in places + hidden for f in glob.glob(p, **options)]
    return {urllib.parse.unquote(os.path.basename(p).removesuffix(_SUFFIX)): p for p in paths}


def _read(path: str) -> Any:
    with _beam_files().open(path) if _is_url(path) else open(path, "rb") as file:
        start = file.read(16)
        saved.FORMAT.check_start(start)  # Before reading what may be a huge file of another kind.
        return saved.loads(start + file.read())


def _is_url(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][-+.\w]*://", path))


def _beam_files() -> Any:
    from apache_beam.io.filesystems import FileSystems  # Only URLs pay for importing Beam.

    return FileSystems
