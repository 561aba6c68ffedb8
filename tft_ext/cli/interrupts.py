"""Ctrl-C and SIGTERM, as a KeyboardInterrupt that no library can lose.

Python drops an exception that lands in a finalizer or a bare `except`, and TensorFlow's tracing
runs many of both. So an interrupt is repeated by a timer until it gets through.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SECONDS_BETWEEN_REPEATS = 1 / 16


@contextlib.contextmanager
def delivered() -> Iterator[None]:
    """Within this block, either signal ends the work."""
    wanted = {signal.SIGINT: _interrupt, signal.SIGTERM: _interrupt, signal.SIGALRM: _repeat}
    earlier = {number: signal.getsignal(number) for number in wanted if _is_main_thread()}
    if earlier.get(signal.SIGINT) is signal.SIG_IGN:  # As a shell sets it for a background job.
        del earlier[signal.SIGINT]
    for number in earlier:
        signal.signal(number, wanted[number])
    try:
        yield
    except Exception as error:
        if signal.getitimer(signal.ITIMER_REAL)[1] == _SECONDS_BETWEEN_REPEATS:
            raise KeyboardInterrupt from error  # A library wrapped it in an error of its own.
        raise
    finally:
        if earlier:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in earlier.items():
            signal.signal(number, handler)


def too_late() -> None:
    """Ignores them for the rest of the `delivered` block."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM) if _is_main_thread() else ():
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: Any) -> None:
    signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_REPEATS, _SECONDS_BETWEEN_REPEATS)
    raise KeyboardInterrupt


def _repeat(*_: Any) -> None:
    if sys.exc_info()[0] is None:  # Otherwise it may be cleaning up after the last one.
        raise KeyboardInterrupt


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
