"""The output folder, which changes only after the job has succeeded."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator

from apache_beam.io.filesystems import FileSystems

from tft_ext.cli import interrupts, paths
from tft_ext.cli.errors import InputError

MODEL = ("transform_fn", "transformed_metadata")
ROWS = "transformed"
REPORT = "report.html"
SUMMARY = "summary.json"  # Removed first and written last: with it, the folder is complete.
_ENTRIES = (SUMMARY, REPORT, ROWS, *MODEL)
_STAGING = ".tft-ext-partial-"


class Output:
    """Workers write to `staging`, inside the folder, since a cluster must see that anyway."""

    def __init__(self, given: str, overwrite: bool):
        self._given, self._overwrite = given, overwrite
        self.path = paths.absolute(given)
        self.staging = paths.join(self.path, _STAGING + uuid.uuid4().hex[:12])
        if "[" in self.path:  # It reads a SavedModel's path as a glob.
            raise InputError(
                f"{self.path}: TensorFlow cannot load a model from a path with '['; choose "
                "another --output."
            )
        self._refuse_to_replace()

    def _refuse_to_replace(self) -> None:
        if os.path.isfile(self.path):
            raise InputError(f"{self._given} is a file; --output must be a folder.")
        if self._overwrite:
            return
        local = os.path.isdir(self.path)
        names = os.listdir(self.path) if local else list(paths.below(self.path))
        if any(_STAGING not in name for name in names):
            raise InputError(f"{self._given} exists; pass --overwrite to replace its results.")

    def replaces(self, path: str) -> bool:
        """Whether the file is one of those that publishing removes."""
        folder, path = (os.path.realpath(p) if paths.is_local(p) else p for p in (self.path, path))
        return any(f"{path}/".startswith(f"{folder}/{entry}/") for entry in _ENTRIES)

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        """Gives the folder to write to. Publishes it unless the block fails, and removes it."""
        existed = FileSystems.exists(self.path)
        try:
            paths.make_folder(self.staging)
        except OSError as error:
            raise InputError(f"{self._given}: cannot be written: {error.strerror}.") from None
        try:
            yield self.staging
            self._refuse_to_replace()  # Another job may have finished meanwhile.
            interrupts.too_late()  # The old results go before the new ones move in.
            self._publish()
        finally:
            _remove(self.staging)
            if not existed:
                with contextlib.suppress(OSError):
                    os.rmdir(self.path)

    def _publish(self) -> None:
        # Only the command's own entries go: --output . --overwrite must not empty a project.
        for entry in _ENTRIES:
            _remove(paths.join(self.path, entry))
        for entry in reversed(_ENTRIES):
            source = paths.join(self.staging, entry)
            # An object store has no folders to rename.
            files = [source] if paths.is_local(source) else list(paths.below(source)) or [source]
            FileSystems.rename(files, [self.path + f.removeprefix(self.staging) for f in files])


def copy_model(source: str, staging: str) -> None:
    """Copies the transform of an earlier output folder."""
    for entry in MODEL:
        for file in paths.below(paths.join(source, entry)):
            paths.write(staging + file.removeprefix(source), paths.read(file))


def _remove(path: str) -> None:
    if not paths.is_local(path):
        FileSystems.delete(list(paths.below(path) or paths.named(path)))
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
