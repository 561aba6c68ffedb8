"""The `tft-ext` command: from a user's files to a model, features and a report.

    arguments -> formats -> table -> plan -> command -> summary, report -> output

This module and `arguments` import nothing heavy, so that `--help` answers at once.
"""

import gc
import sys
import traceback
from collections.abc import Sequence

from tft_ext.cli import arguments, errors, interrupts


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, and returns its exit status."""
    args = arguments.parse(argv)
    from tft_ext.cli import console

    try:
        with interrupts.delivered(), console.opened(args.verbose):
            with console.importing():
                from tft_ext.cli import command
            command.run(args)
    except KeyboardInterrupt:
        print(f"tft-ext: interrupted; {args.output} is as it was.", file=sys.stderr)
        return 130
    except Exception as error:
        if args.verbose:
            traceback.print_exc()
        print(f"tft-ext: {errors.explain(error)}", file=sys.stderr)
        return 1
    return 0


def run() -> None:
    """The program: `main`, and what only the owner of the process may do."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()  # Or Python spends a second taking TensorFlow's objects apart.
    sys.exit(status)
