"""summary.json: the result's fields by their names, and what `apply` needs to use it again."""

import dataclasses
import json
from typing import Any

import numpy as np

import tft_ext
from tft_ext.cli import output, paths
from tft_ext.cli.errors import InputError
from tft_ext.cli.layout import Feature, Layout
from tft_ext.cli.task import Task

_VERSION = 1


def write(folder: str, task: Task, layout: Layout, result: Any, rows: int) -> None:
    model = overall(result)
    summary = {
        "version": _VERSION,
        "task": dataclasses.asdict(task),
        "columns": task.column_names,
        "weights_column": layout.weights,
        "carried_columns": layout.carried.names,
        "rows": rows,
        **model.settings(),
        "feature_names": task.column_names,
        **_fields(model),
    }
    if model is not result:
        fields = _fields(result.models)
        summary["per_key"] = {
            key: {name: values[i] for name, values in fields.items()}
            for i, key in enumerate(result.keys)
        }
    # A field on each line: json's own indent would give each number one, a hundred times slower.
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in summary.items()]
    paths.write(paths.join(folder, output.SUMMARY), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_task(given: str) -> Task:
    """The task that wrote an output folder."""
    try:
        summary = json.loads(paths.read(paths.join(paths.absolute(given), output.SUMMARY)))
        if summary["version"] > _VERSION:
            raise InputError(f"{given}: a newer tft-ext wrote it; upgrade this one.")
        features = tuple(Feature(**feature) for feature in summary["task"]["features"])
        return Task(**{**summary["task"], "features": features})
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(
            f"{given}: is not the output folder of tft-ext pca, mixture or reduce; its "
            f"{output.SUMMARY} is missing or damaged."
        ) from None


def overall(result: Any) -> Any:
    """The model of all rows together."""
    return result.fallback if isinstance(result, tft_ext.PerKey) else result


def _fields(model: Any) -> dict[str, Any]:
    fields = {}
    for name, values in model.arrays().items():
        if not name.startswith("_"):
            finite = np.isfinite(values)  # JSON has no NaN.
            fields[name] = np.asarray(values if finite.all() else np.where(finite, values, None))
    return {name: values.tolist() for name, values in fields.items()}
