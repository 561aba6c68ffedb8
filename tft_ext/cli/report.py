"""report.html: one file that needs no network and runs no script."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tft_ext import local
from tft_ext.cli import plots
from tft_ext.cli.errors import listed
from tft_ext.cli.layout import Layout
from tft_ext.cli.scoring import Sample
from tft_ext.cli.summary import overall
from tft_ext.cli.task import Task

_TITLES = {
    "pca": "Principal components",
    "mixture": "Gaussian mixture",
    "reduce": "Mixture reduction",
}
_TABLE_ROWS = 30
_PLOTTED_KEYS = 6
_PLOTTED_INPUTS = 400
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: white;
  max-width: 1280px; margin: 28px auto; padding: 0 20px }}
h1 {{ margin: 0 }} h2 {{ font-size: 16px; margin: 0 }} p {{ margin: 4px 0 }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: 0 16px; font-size: 13px }}
dd {{ margin: 0; overflow-wrap: anywhere }} dt, section p {{ color: #59636e; font-size: 13px }}
main {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr));
  gap: 24px; margin-top: 20px }}
svg {{ width: 100%; height: auto }} section {{ overflow-x: auto }} .wide {{ grid-column: 1 / -1 }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }}
th, td {{ padding: 3px 20px 3px 0; text-align: right; border-bottom: 1px solid #d8dee4 }}
tr :first-child {{ text-align: left }}
</style>
<h1>{title}</h1>
<p>{headline}</p>
<dl>{facts}</dl>
<main>{sections}</main>
</html>
"""


def headline(task: Task, result: Any) -> str:
    """The result in a sentence."""
    model = overall(result)
    rows = f"{_counted(model.count, 'row')} in {_counted(len(task.column_names), 'dimension')}"
    if task.command == "pca":
        share = model.explained_variance_ratio.sum()
        text = (
            f"{rows}: {share:.1%} of the variance is in {_counted(task.components, 'component')}."
        )
    else:
        quality = (
            f"mean log density of {model.log_likelihood:.4g}"
            if task.command == "mixture"
            else f"mean KL divergence of {model.distance:.4g}"
        )
        text = f"{rows}: {_counted(model.num_active, 'Gaussian')}, with a {quality}."
        text += "" if model.converged else " The fit stopped at its limit of steps."
    if model is not result:
        text += f" Each of {_counted(len(result.keys), 'key')} also has its own model."
    if model.num_omitted:
        text += f" Left out for missing values: {_counted(model.num_omitted, 'row')}."
    return text


def render(task: Task, layout: Layout, result: Any, sample: Sample, files: Sequence[str]) -> str:
    options = {**task.options, "whiten": task.whiten, "key": task.key, "weights": layout.weights}
    facts = {
        "Input": f"{listed(files, 3)} ({_counted(sample.total, 'row')})",
        "Used": listed([feature.name for feature in task.features], 50),
        "Carried": listed(layout.carried.names, 50),
        "Options": ", ".join(f"{name}={value!r}" for name, value in options.items() if value),
    }
    filled = np.isnan(sample.x) & (task.options["nan_policy"] == "mean")
    sample = sample[(np.isfinite(sample.x) | filled).all(1) & (sample.weights > 0)]
    sections = (_pca if task.command == "pca" else _mixture)(task, result, sample)
    return _PAGE.format(
        title=_TITLES[task.command],
        headline=html.escape(headline(task, result)),
        facts="".join(f"<dt>{k}</dt><dd>{html.escape(v)}</dd>" for k, v in facts.items() if v),
        sections="\n".join(sections),
    )


def _pca(task: Task, result: Any, sample: Sample) -> Iterator[str]:
    model, names = overall(result), task.column_names
    ratios = model.explained_variance_ratio
    whose = "" if model is result else ", all keys together"
    yield _section(
        "Scree plot", f"Variance along each axis{whose}.", plots.svg(plots.scree, ratios)
    )

    axes = model.components[:, :6]
    heaviest = np.sort(np.argsort(-(axes**2 @ ratios[:6]), kind="stable")[:14])
    which = "Each column" if len(heaviest) == len(names) else f"The {len(heaviest)} main columns"
    figure = plots.svg(plots.loadings, axes[heaviest], [names[i] for i in heaviest])
    yield _section("Loadings", f"{which} in the first axes{whose}.", figure)

    largest = _largest_keys(result)
    keys = [result.keys[i] for i in largest[:_PLOTTED_KEYS]]
    groups = np.array([keys.index(key) if key in keys else -1 for key in sample.keys], int)
    points = local.apply_pca(sample.x, model, whiten=task.whiten)[:, :2]
    labels = [f"PC{i + 1} ({ratio:.1%})" for i, ratio in enumerate(ratios[:2])]
    figure = plots.svg(plots.scores, points, groups, keys, labels)
    yield _section("Scores", f"{len(points):,} of {sample.total:,} rows{whose}.", figure)

    columns = zip(model.explained_variance, ratios, ratios.cumsum(), strict=True)
    rows = [
        (f"PC{i}", f"{v:.5g}", f"{r:.2%}", f"{c:.2%}") for i, (v, r, c) in enumerate(columns, 1)
    ]
    yield _table("Components", ["", "Variance", "Share", "Cumulative"], rows, len(rows))
    if model is not result:
        stack = result.models
        rows = [
            (
                result.keys[i],
                f"{stack.count[i]:,}",
                f"{stack.explained_variance_ratio[i].sum():.1%}",
                names[np.abs(stack.components[i, :, 0]).argmax()],
            )
            for i in largest[:_TABLE_ROWS]
        ]
        heads = [str(task.key), "Rows", "Variance explained", "Main column of PC1"]
        yield _table("Keys", heads, rows, len(largest))


def _mixture(task: Task, result: Any, sample: Sample) -> Iterator[str]:
    model, names = overall(result), task.column_names
    plane = _Plane(model, names)
    whose = "" if model is result else ", all keys together"
    yield _section("Weights", f"Of each Gaussian{whose}.", plots.svg(plots.weights, model.weights))

    shape = "Weighted densities" if len(names) == 1 else "Ellipses at 2 standard deviations"
    if task.command == "reduce":
        sample = sample[np.argsort(sample.lots)[:_PLOTTED_INPUTS]]
        means, covariances = task.array_arguments(sample.x)
        shares = sample.weights / max(sample.weights.sum(), 1e-300)
        nearest = local.nearest_component(means, covariances, model)
        inputs = shares, plane.points(means), plane.covariances(covariances), nearest
        limits = plane.limits(inputs[1])
        note = f"{len(means):,} of {sample.total:,} inputs, in their nearest result's colour."
        yield _section(
            "Before", note, plots.svg(plots.gaussians, inputs, None, plane.labels, limits)
        )
    else:
        limits = plane.limits(plane.points(sample.x))

    def picture(mixture: Any, rows: Sample) -> str:
        points = None
        if task.command == "mixture":
            points = plane.points(rows.x), local.mixture_component(rows.x, mixture)
        return plots.svg(plots.gaussians, plane.mixture(mixture), points, plane.labels, limits)

    title = "After" if task.command == "reduce" else "Gaussians"
    over = "" if task.command == "reduce" else f", over {len(sample.x):,} rows"
    yield _section(title, f"{shape}{over}{whose}.", picture(model, sample))

    largest = _largest_keys(result)
    for i in largest[:_PLOTTED_KEYS]:
        key, own = result.keys[i], result.models[i]
        figure = picture(own, sample[sample.keys == key])
        yield _section(f"{task.key}: {plots.short(key, 40)}", _counted(own.count, "row"), figure)

    rows = [
        (i, f"{model.weights[i]:.2%}", *(f"{value:.5g}" for value in model.means[i, :8]))
        for i in np.flatnonzero(model.weights)
    ]
    heads = ["Component", "Weight", *names[:8]]
    yield _table("Weights and means", heads, rows, len(rows), wide=True)
    if model is not result:
        stack, fitted = result.models, task.command == "mixture"
        quality = stack.log_likelihood if fitted else stack.distance
        rows = [
            (result.keys[i], f"{stack.count[i]:,}", stack.num_active[i], f"{quality[i]:.4g}")
            for i in largest[:_TABLE_ROWS]
        ]
        heads = [str(task.key), "Rows", "Gaussians", "Log density" if fitted else "KL divergence"]
        yield _table("Keys", heads, rows, len(largest))


class _Plane:
    """Where a mixture is drawn: its own columns, or past two, the standardized principal plane."""

    def __init__(self, mixture: Any, names: Sequence[str]):
        self._mixture = mixture
        self._centre, self._axes = np.zeros(len(names)), np.eye(len(names), 2)[:, : len(names)]
        self.labels = [plots.short(name, 40) for name in names]
        if len(names) > 2:
            whole = local.reduce_mixture(
                mixture.means, mixture.covariances, 1, weights=mixture.weights
            )
            scale = np.sqrt(np.diagonal(whole.covariances[0]))
            _, axes = np.linalg.eigh(whole.covariances[0] / np.outer(scale, scale))
            self._centre, self._axes = whole.means[0], axes[:, :-3:-1] / scale[:, None]
            self.labels = [f"principal axis {i} (standardized)" for i in (1, 2)]

    def points(self, x: np.ndarray) -> np.ndarray:
        return (x - self._centre) @ self._axes

    def covariances(self, given: np.ndarray) -> np.ndarray:
        scaled = given[:, :, None] * self._axes if given.ndim == 2 else given @ self._axes
        return self._axes.T @ scaled

    def mixture(self, model: Any) -> tuple[np.ndarray, ...]:
        used = np.flatnonzero(model.weights)
        means, covariances = model.means[used], model.covariances[used]
        return model.weights[used], self.points(means), self.covariances(covariances), used

    def limits(self, points: np.ndarray) -> np.ndarray:
        """For each axis, a range that holds the points and the ellipses."""
        _, means, covariances, _ = self.mixture(self._mixture)
        reach = 2.6 * np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        corners = np.concatenate([points, means - reach, means + reach])
        margin = 0.03 * np.ptp(corners, axis=0)
        return np.stack([corners.min(0) - margin, corners.max(0) + margin], 1)


def _largest_keys(result: Any) -> np.ndarray:
    counts = np.zeros(0) if overall(result) is result else result.models.count
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _section(title: str, note: str, markup: str, wide: bool = False) -> str:
    start = '<section class="wide">' if wide else "<section>"
    return f"{start}<h2>{html.escape(title)}</h2><p>{html.escape(note)}</p>{markup}</section>"


def _table(
    title: str, heads: Sequence[str], rows: Sequence[Iterable[Any]], total: int, wide: bool = False
) -> str:
    def line(tag: str, values: Iterable[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(str(v))}</{tag}>' for v in values)}</tr>"

    body = line("th", heads) + "".join(line("td", row) for row in rows[:_TABLE_ROWS])
    note = f"The first {_TABLE_ROWS} of {total:,}; summary.json has all."
    return _section(title, note if total > _TABLE_ROWS else "", f"<table>{body}</table>", wide)
