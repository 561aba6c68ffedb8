"""Timing shared by all benchmarks: contenders take turns, and only ratios of one run count."""

import dataclasses
import gc
import importlib
import multiprocessing
import pathlib
import re
import statistics
import time


@dataclasses.dataclass
class Row:
    """One line of the table. `target` is the least `peer / ours` that is aimed for."""

    feature: str
    interface: str
    size: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None
    unit: str = "s"
    note: str = ""

    def __str__(self):
        ratio = self.peer / self.ours
        aim = "" if self.target is None else f"{self.target:.3g}x"
        if self.target is not None and ratio < self.target:
            aim += " (missed)"
        cells = [self.feature, self.interface, self.size, self._amount(self.ours), self.peer_name]
        cells += [self._amount(self.peer), f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"]
        return "| " + " | ".join([*cells, aim, self.note]) + " |"

    def _amount(self, value):
        if self.unit == "s" and value < 0.1:
            return f"{value * 1e3:.3g} ms"
        return f"{value:.3g} {self.unit}" if value < 100 else f"{value:,.0f} {self.unit}"


HEADER = (
    "| Feature | Interface | Size | tft_ext | Peer | Peer's | Peer / ours | Target | Note |\n"
    "|---|---|---|---|---|---|---|---|---|"
)


def race(*contenders, rounds=3, calls=1):
    """Median seconds a call for each function, over rounds in which they take turns."""
    times = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, record in zip(contenders, times, strict=True):
            gc.collect()
            time.sleep(0.1)  # The last contender's BLAS threads spin for a while.
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            record.append((time.perf_counter() - start) / calls)
    return [statistics.median(record) for record in times]


def in_new_process(function, *args):
    """The result of a call, and the peak resident memory of a process that made only it, in GB."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_with_peak, (function, args))


def _with_peak(function, args):
    result = function(*args)
    # Not ru_maxrss, which a new process inherits from its parent.
    status = pathlib.Path("/proc/self/status").read_text()
    return result, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9


def run(module, functions):
    """Prints the rows of some of a module's benchmarks."""
    for function in functions:
        for row in getattr(importlib.import_module(f"benchmarks.{module}"), function)():
            print(row, flush=True)
