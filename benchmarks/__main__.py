"""Prints the benchmark table: `python -m benchmarks [WORD...]`.

A benchmark is a generator of rows named `bench_*` in a module named `bench_*`. Words select those
whose `module.function` contains one. Each module runs in its own process, so that none inherits
another's threads or memory.
"""

import multiprocessing
import os
import pathlib
import re
import sys

from benchmarks.harness import HEADER, run


def main(words):
    # These pin OpenBLAS to an older processor's kernels.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")
    print(HEADER, flush=True)
    failed = False
    for path in sorted(pathlib.Path(__file__).parent.glob("bench_*.py")):
        names = re.findall(r"^def (bench_\w+)", path.read_text(), re.MULTILINE)
        chosen = [n for n in names if not words or any(w in f"{path.stem}.{n}" for w in words)]
        if chosen:
            process = multiprocessing.get_context("spawn").Process(
                target=run, args=(path.stem, chosen)
            )
            process.start()
            process.join()
            failed |= process.exitcode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
