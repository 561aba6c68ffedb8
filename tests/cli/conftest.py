import dataclasses
import json
import pathlib

import numpy as np
import pytest
from pyarrow import parquet

from tft_ext import cli
from tft_ext.cli import arguments, command, console, parts


@dataclasses.dataclass
class Run:
    """What one run of the command printed and wrote."""

    status: int
    out: str
    err: str
    folder: pathlib.Path

    @property
    def summary(self):
        assert self.status == 0, self.err
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def rows(self):
        assert self.status == 0, self.err
        return parquet.read_table(self.folder / "transformed").to_pandas()

    @property
    def report(self):
        assert self.status == 0, self.err
        return (self.folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tft_ext(capfd, monkeypatch):
    """Runs the command in this process, with no line of progress however slow the machine is."""
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 3600)

    def run(line, *more, output="out"):
        capfd.readouterr()
        status = cli.main([*line.split(), *more, "--output", output])
        return Run(status, *capfd.readouterr(), pathlib.Path(output).absolute())

    return run


@pytest.fixture
def read():
    """The names, numbers and carried columns that a job would get, without running one."""

    def read(*words, subcommand="pca"):
        args = arguments.parse([subcommand, *words, "--components", "1", "--output", "out"])
        files, task, layout = command.prepare(args, lambda path: False)
        rows = [rows for part in parts.split(files) for rows in part.read(layout, "", carry=True)]
        carried = {
            name: [value for chunk in rows for value in chunk.carried[i].to_pylist()]
            for i, name in enumerate(layout.carried.names)
        }
        return task.column_names, np.concatenate([chunk.x for chunk in rows]), carried

    return read
