"""The one kind of error that the command explains, and how it is found again after a Beam job."""

import re
import traceback
from collections.abc import Iterable


class InputError(ValueError):
    """A fault in the user's files or flags. Its message is one line."""


def explain(error: BaseException) -> str:
    """One line for the user.

    A runner hands back a worker's exception with a suffix, or as text inside another exception.
    """
    text = "".join(traceback.format_exception(error))
    for kind in ("InputError", "ValueError", r"\w*Error"):
        found = re.findall(rf"\b{kind}: (.+?)(?: \[while running .*)?$", text, re.MULTILINE)
        # A traceback also quotes source lines, such as `except ValueError: pass`; they come first.
        if found and kind != r"\w*Error":
            return _as_flags(found[-1]) if kind == "ValueError" else found[-1]
        if found:
            return f"{found[-1]} (--verbose shows where)"
    return f"{error!r} (--verbose shows where)"


def _as_flags(message: str) -> str:
    """Rewords the library's advice, such as solver="randomized", as the command's flags."""
    return re.sub(
        r'\b(solver|nan_policy|covariance_type)="(\w+)"',
        lambda match: f"--{match[1].replace('_', '-')} {match[2]}",
        message,
    )


def quoted(text: object) -> str:
    """A name or a value, short and with its control characters escaped."""
    return repr(text[:60] + "..." if isinstance(text, str) and len(text) > 60 else text)


def listed(names: Iterable[str], most: int = 12) -> str:
    """Some names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
