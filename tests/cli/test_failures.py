"""What the user is told, and what is left, when a job does not succeed."""

import contextlib
import pathlib
import signal
import time
from unittest import mock

import numpy as np
import pytest

from tft_ext import cli
from tft_ext.cli import errors, scoring, summary

ROWS = "a,b\n0,0\n4,0\n2,-1\n2,1\n"


@pytest.fixture(autouse=True)
def _rows(_in_scratch_folder):
    pathlib.Path("rows.csv").write_text(ROWS)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_workers_error_is_one_line_and_leaves_no_folder(tft_ext):
    pathlib.Path("rows.csv").write_text(ROWS + "1.25,2.25\n" * 200_000 + "1,oops\n")
    run = tft_ext("pca rows.csv --components 1")
    assert run.status == 1
    assert run.err == (
        "tft-ext: rows.csv, row 200006, column 'b': 'oops' is not a number; fix the cell, or "
        "--exclude the column.\n"
    )
    assert not run.folder.exists()


def test_results_are_replaced_only_with_overwrite_and_after_success(tft_ext, monkeypatch):
    first = tft_ext("pca rows.csv rows.csv --components 2")
    assert first.summary["explained_variance"] == pytest.approx([2, 0.5])
    (first.folder / "notes.md").write_text("mine")
    (first.folder / "transformed" / "part-00001.parquet").write_text("stale")
    before = contents(first.folder)

    assert "out exists; pass --overwrite" in tft_ext("pca rows.csv --components 1").err
    assert "would replace it" in tft_ext("apply out out/transformed --overwrite").err
    with monkeypatch.context() as patch:
        patch.setattr(summary, "write", mock.Mock(side_effect=KeyboardInterrupt))
        assert tft_ext("pca rows.csv --components 1 --overwrite").status == 130
    assert contents(first.folder) == before

    second = tft_ext("pca rows.csv --components 1 --overwrite")
    assert second.summary["explained_variance"] == pytest.approx([2])
    assert len(second.rows) == 4
    assert (second.folder / "notes.md").read_text() == "mine"


@pytest.mark.parametrize(("number", "wrap"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_an_interrupt_that_a_library_catches_still_ends_the_job(tft_ext, monkeypatch, number, wrap):
    def catch(*_):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(number)
        if wrap:
            raise RuntimeError("in a step")
        time.sleep(5)

    monkeypatch.setattr(scoring, "score", catch)
    earlier = signal.signal(number, signal.default_int_handler)
    try:
        run = tft_ext("pca rows.csv --components 1")
    finally:
        assert signal.signal(number, earlier) is signal.default_int_handler
    assert run.status == 130
    assert not run.folder.exists()


@pytest.mark.parametrize(("output", "cause"), [("rows.csv", "is a file"), ("a[1]", "with '['")])
def test_an_unusable_output_is_refused(tft_ext, output, cause):
    assert cause in tft_ext("pca rows.csv --components 1 --overwrite", output=output).err
    assert pathlib.Path("rows.csv").read_text() == ROWS


def test_a_fit_to_no_usable_row_fails(tft_ext):
    pathlib.Path("rows.csv").write_text("a,b\n1,\n,2\n")
    run = tft_ext("pca rows.csv --components 1 --nan-policy omit")
    assert run.status == 1
    assert "no row can be used" in run.err


def test_an_always_missing_column_is_named(tft_ext):
    pathlib.Path("rows.csv").write_text("a,depth\n1,NA\n2,NA\n")
    run = tft_ext("pca rows.csv --components 1 --nan-policy mean --columns a,depth")
    assert run.status == 1
    assert "'depth'" in run.err


def test_a_width_too_large_names_the_flag(tft_ext):
    np.save("wide.npy", np.ones((2, 200_000), np.float32))
    assert "--solver randomized" in tft_ext("pca wide.npy --components 1").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pca rows.csv --components 3", "--components is 3, but the input has 2 columns"),
        ("pca rows.csv --components 1 --nonsense=1", "neither this command nor Beam has"),
        ("pca rows.csv --components 1 --direct_num_workers=x", "invalid int value"),
        ("apply . rows.csv", "is not the output folder of tft-ext"),
    ],
)
def test_a_request_that_cannot_work_is_refused(tft_ext, line, message):
    run = tft_ext(line)
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert message in run.err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--standardise --runner=FlinkRunner", "did you mean --standardize?"),
        ("more.csv", "more.csv is out of place"),
        ("--components 0", "must be at least 1"),
    ],
)
def test_a_slip_in_the_arguments_is_not_passed_to_beam(capsys, more, message):
    with pytest.raises(SystemExit, match="2"):
        cli.main(f"pca rows.csv --components 1 --output out {more}".split())
    assert message in capsys.readouterr().err


def test_the_message_is_found_in_a_remote_runners_error():
    remote = (
        "Pipeline failed: java.lang.RuntimeException: Traceback (most recent call last):\n"
        "tft_ext.cli.errors.InputError: a.csv, row 2: bad. [while running 'Read']\n\tat org.Flink"
    )
    assert errors.explain(RuntimeError(remote)) == "a.csv, row 2: bad."
