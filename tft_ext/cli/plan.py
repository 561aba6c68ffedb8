"""Decides from the flags and the table what to compute, and which column has which role."""

import argparse

from tft_ext.cli import console
from tft_ext.cli.errors import InputError, listed, quoted
from tft_ext.cli.layout import Feature, Layout
from tft_ext.cli.table import Table
from tft_ext.cli.task import Task

_OPTIONS = ("nan_policy", "standardize", "solver", "covariance_type", "max_distance", "seed")


def to_fit(args: argparse.Namespace, table: Table) -> tuple[Task, Layout]:
    key = None if args.key is None else table.require(args.key, "--key")
    weights = None if args.weights is None else table.require(args.weights, "--weights")
    blank: list[str] = []
    if args.command == "reduce":
        weights = weights or table.find("weight")
        names = [table.require(args.mean, "--mean"), table.require(args.covariance, "--covariance")]
    else:
        unused = {key, weights, *_named(args.exclude, "--exclude", table)}
        if args.columns:
            names = [n for n in _named(args.columns, "--columns", table) if n not in unused]
        else:
            names, blank = table.classify([name for name in table.names if name not in unused])
    if not names:
        raise table.files[0].error(
            f"no column of numbers is left to use; it has {listed(table.names)}."
        )
    features = tuple(map(table.feature, names))
    options = {name: value for name in _OPTIONS if (value := vars(args).get(name)) is not None}
    task = Task(
        args.command, features, key, args.components, vars(args).get("whiten", False), options
    )
    _check_sizes(task, table)
    advice = ", or --nan-policy mean to fill in the column's mean" if args.command == "pca" else ""
    carried = table.schema_without(features)
    reduce = task.command == "reduce"
    layout = Layout(features, weights, key, carried, tuple(blank), args.nan_policy, advice, reduce)
    return task, layout


def to_apply(args: argparse.Namespace, table: Table, task: Task) -> Layout:
    features = []
    for feature in task.features:
        name = table.require(feature.name, "the model reads it")
        features.append(Feature(name, feature.width, table.float_type(name)))
    key = None if task.key is None else table.require(task.key, "the model's key")
    carried = table.schema_without(features)
    policy = args.nan_policy or task.options["nan_policy"]
    return Layout(tuple(features), None, key, carried, (), policy, "", task.command == "reduce")


def announce(layout: Layout) -> None:
    used = [f.name if f.width == 1 else f"{f.name}[{f.width}]" for f in layout.features]
    console.say(f"Using: {listed(used)}")
    for role, name in [("Weights", layout.weights), ("Key", layout.key)]:
        if name is not None:
            console.say(f"{role}: {quoted(name)}")
    if layout.carried.names:
        console.say(f"Carrying through: {listed(layout.carried.names, 50)}")


def _named(words: list[str], flag: str, table: Table) -> list[str]:
    """The columns that a flag names. A name may itself hold a comma."""
    names = [name for word in words for name in ([word] if table.find(word) else word.split(","))]
    return list(dict.fromkeys(table.require(name, flag) for name in names if name.strip()))


def _check_sizes(task: Task, table: Table) -> None:
    if task.command == "pca" and task.components > task.width:
        raise InputError(
            f"--components is {task.components}, but the input has {task.width} columns of "
            f"numbers ({listed(task.column_names)}); pass at most {task.width}."
        )
    if task.command == "reduce":
        mean, covariance = task.features
        if mean.name == covariance.name:
            raise InputError("--mean and --covariance must name two columns.")
        if covariance.width not in (mean.width, mean.width**2):
            raise table.files[0].error(
                f"holds {covariance.width} values, but means of {mean.width} need {mean.width} "
                f"variances or a matrix of {mean.width**2}.",
                column=covariance.name,
            )
