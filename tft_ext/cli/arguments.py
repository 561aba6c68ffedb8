"""The command line."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from typing import NoReturn

_EPILOG = """Other flags go to Beam, written as --runner=FlinkRunner. Without --runner, the job
runs in this process."""
_COMMANDS = {
    "pca": "find the principal axes of the rows, and score each row",
    "mixture": "fit a Gaussian mixture to the rows, and assign each row",
    "reduce": "merge many Gaussians, one in each row, into a few",
    "apply": "score new rows with the model in an earlier output folder",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Returns the arguments, with those that are meant for Beam in `beam_flags`."""
    parser = _Parser(
        prog="tft-ext",
        description="PCA and Gaussian mixtures of CSV, Parquet, TFRecord and .npy files.",
        epilog="tft-ext COMMAND --help lists a command's flags.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=_EPILOG, allow_abbrev=False
        )
        _add_arguments(name, command)
    args, others = parser.parse_known_args(argv)
    args.beam_flags = others
    ours = [f"--{name.replace('_', '-')}" for name in vars(args)]
    for before, word in zip(["=", *others], others, strict=False):
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            parser.error(f"{word} is out of place; give all inputs together")
        # Runners take flags that Python does not know, so Beam would let a slip pass.
        flag = word.partition("=")[0]
        if flag.startswith("-") and (meant := difflib.get_close_matches(flag, ours, 1, 0.85)):
            parser.error(f"there is no {flag}; did you mean {meant[0]}?")
    return args


def _add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    if name == "apply":
        add("model", metavar="MODEL_DIR", help="the output folder of pca, mixture or reduce")
    add("inputs", nargs="+", metavar="INPUT", help="files, folders or globs; paths or URLs")
    add("--output", required=True, metavar="DIR", help="the folder to write")
    add("--overwrite", action="store_true", help="replace the results in DIR, after success")
    add("--verbose", action="store_true", help="show the logs of TensorFlow and Beam")

    add = parser.add_argument_group("model").add_argument
    if name != "apply":
        what = "axes" if name == "pca" else "Gaussians"
        add("--components", required=True, type=_integer(1), metavar="K", help=f"how many {what}")
        add("--key", metavar="COLUMN", help="fit a model for each value of this column")
        default = " (default: weight, if it is there)" if name == "reduce" else ""
        add("--weights", metavar="COLUMN", help=f"each row's weight{default}")
    add(
        "--nan-policy",
        choices=["raise", "omit", "mean"] if name == "pca" else ["raise", "omit"],
        default=None if name == "apply" else "raise",
        help="at a missing value: stop, or give the row no scores (default: as in the fit)"
        if name == "apply"
        else "at a missing value: stop (default), leave the row out"
        + (", or fill in the column's mean" if name == "pca" else ""),
    )
    if name == "pca":
        add("--standardize", action="store_true", help="scale each column to variance 1 first")
        add("--whiten", action="store_true", help="scale each score to variance 1")
        add(
            "--solver",
            choices=["exact", "randomized"],
            default="exact",
            help="randomized is for many thousands of columns (default: exact)",
        )
    if name == "mixture":
        add(
            "--covariance-type",
            choices=["full", "diag", "tied", "spherical"],
            default="full",
            help="the form of the covariances (default: full)",
        )
    if name == "reduce":
        add("--mean", default="mean", metavar="COLUMN", help="lists of d values (default: mean)")
        add(
            "--covariance",
            default="covariance",
            metavar="COLUMN",
            help="lists of d variances or d x d values (default: covariance)",
        )
        add(
            "--max-distance",
            type=float,
            metavar="NATS",
            help="use the fewest Gaussians, up to K, that are within this mean KL divergence",
        )
    if name in ("mixture", "reduce"):
        add("--seed", type=_integer(0), default=0, help="seeds the search (default: 0)")

    add = parser.add_argument_group("input").add_argument
    if name in ("pca", "mixture"):
        for flag, purpose in [
            ("--columns", "use these columns (default: all that hold numbers)"),
            ("--exclude", "carry these columns to the output instead of using them"),
        ]:
            add(flag, nargs="+", action="extend", default=[], metavar="A,B", help=purpose)
    add("--format", choices=["csv", "parquet", "tfrecord", "npy"], help="default: by file name")
    add("--delimiter", type=_delimiter, help="a character, or 'tab' (default: detected)")
    add("--decimal", choices=["point", "comma"], default="point", help="default: point")
    add(
        "--header-row",
        type=_integer(0),
        metavar="N",
        help="the row that names the columns, from 1; 0 if none does (default: detected)",
    )


def _integer(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, but is {text}")
        return int(text)

    return integer


def _delimiter(text: str) -> str:
    character = "\t" if text.lower() in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one ASCII character or 'tab', but is {text!r}")
    return character
