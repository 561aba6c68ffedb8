"""What the user sees while a job runs: progress, and none of the libraries' logs."""

import contextlib
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

from rich import progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 10
_display: "_Display | None" = None


class _Display:
    """A bar on a terminal; in a log, a line now and then. Short jobs leave no trace."""

    def __init__(self, stream: TextIO, live: bool):
        self._stream, self._live = stream, live
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(file=stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not live,
        )
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._stage, self._done = "", 0.0
        self._bar.add_task("")
        self.show("Starting", None)

    def show(self, stage: str, share: float | None) -> None:
        with self._lock:
            self._done = (self._done if stage == self._stage else 0.0) + (share or 0.0)
            self._stage = stage
            passes, part = divmod(max(0.0, self._done - 1e-6), 1)
            label = f"{stage}, pass {passes + 1:.0f}" if passes else stage
            self._line = label if share is None else f"{label}: {part:.0%}"
            task = self._bar.tasks[0]
            task.total = None if share is None else 1
            self._bar.update(task.id, description=label, completed=part)

    def say(self, text: str) -> None:
        if self._live:
            self._bar.stop()
        print(text, flush=True)
        if self._live:
            self._bar.start()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self._live:
            with self._bar:
                yield
            return
        writer = threading.Thread(target=self._write_lines)
        writer.start()
        try:
            yield
        finally:
            self._stopped.set()
            writer.join()

    def _write_lines(self) -> None:
        start = time.monotonic()
        while not self._stopped.wait(_SECONDS_BETWEEN_LINES):
            if self._stage != "Starting":
                elapsed = time.monotonic() - start
                print(f"{self._line} ({elapsed:.0f} s)", file=self._stream, flush=True)


def stage(name: str, share: float | None = None) -> None:
    """Names the current work, and adds a share of the input to what it has done.

    On a worker in another process, this does nothing.
    """
    if _display is not None:
        _display.show(name, share)


def say(text: str) -> None:
    """Prints a line of results."""
    _display.say(text) if _display is not None else print(text)


@contextlib.contextmanager
def opened(verbose: bool) -> Iterator[None]:
    """Shows progress. Unless `verbose`, nothing else reaches standard error."""
    global _display
    sys.stderr.flush()
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(open(os.dup(2), "w"))
        if verbose:
            logging.basicConfig(level=logging.INFO)
        else:
            # TensorFlow's C++ and Beam's subprocesses write to the descriptor, whatever the level.
            nowhere = stack.enter_context(open(os.devnull, "w"))
            os.dup2(nowhere.fileno(), 2)
            stack.callback(os.dup2, stream.fileno(), 2)
            stack.callback(sys.stderr.flush)
        _display = _Display(stream, stream.isatty() and not verbose)
        try:
            with _display.running():
                yield
        finally:
            _display = None


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Spares the collector a million new objects that are all there to stay."""
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        gc.enable()
