"""Inputs, models and outputs on a file system without folders, as buckets are."""

import io
import json

import pytest
from apache_beam.io.filesystem import FileMetadata, FileSystem
from pyarrow import parquet

OBJECTS = {}


class Upload(io.BytesIO):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def close(self):
        if not self.closed:
            OBJECTS[self.path] = self.getvalue()
        super().close()


class Bucket(FileSystem):
    """Beam finds it as a subclass."""

    checksum = copy = last_updated = mkdirs = size = None

    @classmethod
    def scheme(cls):
        return "bucket"

    def has_dirs(self):
        return False

    def join(self, base, *paths):
        return "/".join([base, *paths])

    def split(self, path):
        return path.rsplit("/", 1)

    def _list(self, prefix):
        return [self.metadata(path) for path in OBJECTS if path.startswith(prefix)]

    def metadata(self, path):
        return FileMetadata(path, len(OBJECTS[path]))

    def exists(self, path):
        return path in OBJECTS

    def create(self, path, *_):
        return Upload(path)

    def open(self, path, *_):
        return io.BytesIO(OBJECTS[path])

    def rename(self, sources, targets):
        OBJECTS.update(zip(targets, [OBJECTS.pop(path) for path in sources], strict=True))

    def delete(self, paths):
        for path in paths:
            del OBJECTS[path]


def test_a_job_reads_from_and_writes_to_a_bucket(tft_ext):
    OBJECTS["bucket://b/rows/1.csv"] = b"a,b\n10,0\n12,0\n"
    OBJECTS["bucket://b/rows/2.csv"] = b"a,b\n14,0\n"
    assert tft_ext("pca bucket://b/rows --components 1").summary["count"] == 3
    assert tft_ext("apply out bucket://b/rows/*.csv", output="bucket://b/out").status == 0

    again = "apply bucket://b/out bucket://b/rows/2.csv"
    assert "--overwrite" in tft_ext(again, output="bucket://b/out").err
    assert tft_ext(again, "--overwrite", output="bucket://b/out").status == 0
    assert json.loads(OBJECTS["bucket://b/out/summary.json"])["rows"] == 1
    (part,) = [path for path in OBJECTS if path.endswith(".parquet")]
    assert part == "bucket://b/out/transformed/part-00000.parquet"
    assert parquet.read_table(io.BytesIO(OBJECTS[part]))["pc1"].to_pylist() == pytest.approx([2])
    assert "bucket://b/out/transform_fn/saved_model.pb" in OBJECTS
    assert not [path for path in OBJECTS if "partial" in path]
