"""The report's figures, as inline SVG. Text stays text, and is never read as mathematics."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import collections, ticker
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tft-ext",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
}
_COLORS = matplotlib.colormaps["tab10"]
_GREY = "#b4b9c0"
_RADIUS = 2  # Ellipses are drawn at this many standard deviations.


def svg(draw: Callable[..., None], *arguments: Any, width: float = 4.4) -> str:
    """Calls `draw(axes, *arguments)` on a new figure."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About glyphs: the browser's fonts will draw them.
        figure = Figure((width, 3.3), layout="tight")
        draw(figure.add_subplot(), *arguments)
        buffer = io.StringIO()
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=unsigned)
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def short(name: str, most: int = 24) -> str:
    name = "".join(c if c.isprintable() else " " for c in name) or "(missing)"
    return name if len(name) <= most else f"{name[: most - 9]}…{name[-8:]}"


def scree(axes: Any, ratios: np.ndarray) -> None:
    numbers = np.arange(1, len(ratios) + 1)
    _bars(axes, numbers, ratios, [_COLORS(0)], "each")
    marker = "o" if len(ratios) <= 30 else None
    axes.plot(numbers, ratios.cumsum(), color=_COLORS(1), marker=marker, ms=3, label="cumulative")
    axes.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03))
    axes.legend()


def weights(axes: Any, values: np.ndarray) -> None:
    numbers = np.arange(len(values))
    _bars(axes, numbers, values, _COLORS(numbers % 10))
    axes.set(xlabel="component", ylabel="weight", ylim=(0, 1.05 * values.max()))


def _bars(axes: Any, at: np.ndarray, heights: np.ndarray, colors: Any, label: str = "") -> None:
    # One collection, since `bar` takes a millisecond for each.
    corners = np.stack([at[:, None] + [-0.4, -0.4, 0.4, 0.4], heights[:, None] * [0, 1, 1, 0]], -1)
    axes.add_collection(collections.PolyCollection(list(corners), facecolors=colors, label=label))
    axes.set_xlim(at[0] - 0.6, at[-1] + 0.6)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def loadings(axes: Any, components: np.ndarray, names: Sequence[str]) -> None:
    limit = np.abs(components).max()
    axes.pcolormesh(components, cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white")
    for (row, column), value in np.ndenumerate(components):
        color = "white" if abs(value) > 0.6 * limit else "black"
        style = {"ha": "center", "va": "center", "size": 8, "color": color, "in_layout": False}
        axes.text(column + 0.5, row + 0.5, f"{round(value, 2) + 0:.2f}", **style)
    count = components.shape[1]
    axes.set_xticks(np.arange(count) + 0.5, [f"PC{i + 1}" for i in range(count)])
    axes.set_yticks(np.arange(len(names)) + 0.5, map(short, names))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def scores(
    axes: Any, points: np.ndarray, groups: np.ndarray, names: Sequence[str], labels: Sequence[str]
) -> None:
    """Points in one or two dimensions. `groups` indexes `names`; -1 is for all the others."""
    handles = []
    for group in range(-1, len(names)):
        color = _COLORS(max(group, 0)) if group >= 0 or not names else _GREY
        own = points[groups == group]
        if points.shape[1] == 1:
            bins = np.histogram_bin_edges(points, 30)
            counts = np.histogram(own, bins)[0]
            handles.append(axes.stairs(counts, bins, fill=True, color=color, alpha=0.6))
        else:
            handles += axes.plot(*own.T, "o", color=color, ms=3, mew=0, alpha=0.6)
    axes.set(xlabel=labels[0], ylabel=labels[1] if len(labels) > 1 else "sampled rows")
    if names:
        axes.legend(handles[1:], map(short, names), fontsize=8, loc=(1, 0.2), handletextpad=0.2)


def gaussians(
    axes: Any,
    mixture: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    points: tuple[np.ndarray, np.ndarray] | None,
    labels: Sequence[str],
    limits: np.ndarray,
) -> None:
    """Weights, means, covariances and colour numbers, over points and their colour numbers."""
    shares, means, covariances, numbers = mixture
    colors = _COLORS(numbers % 10)
    few = len(means) <= 30 and len(set(numbers)) == len(numbers)
    if means.shape[1] == 1:
        if points is not None:
            axes.hist(points[0], 40, limits[0], density=True, color=_GREY, histtype="stepfilled")
        spreads = np.sqrt(covariances[:, 0]).clip(np.ptp(limits[0]) / 1000)
        steps = np.linspace(-4, 4, 65)
        heights = shares[:, None] * np.exp(-(steps**2) / 2) / (spreads * np.sqrt(2 * np.pi))
        curves = np.stack([means + spreads * steps, heights], -1)
        axes.add_collection(
            collections.LineCollection(list(curves), colors=colors, lw=1.5 if few else 0.5)
        )
        axes.autoscale_view()
        axes.set(xlabel=labels[0], ylabel="density", xlim=limits[0], ylim=(0, None))
        return
    for color in () if points is None else np.unique(points[1] % 10):
        own = points[0][points[1] % 10 == color]  # type: ignore[index]
        axes.plot(*own.T, "o", color=_COLORS(color), ms=2.5, mew=0, alpha=0.4)
    variances, directions = np.linalg.eigh(covariances)
    turns = np.linspace(0, 2 * np.pi, 65 if few else 25)
    circle = _RADIUS * np.stack([np.cos(turns), np.sin(turns)])
    outlines = (directions * np.sqrt(variances.clip(0))[:, None]) @ circle
    outlines = outlines.transpose(0, 2, 1) + means[:, None]
    style = {"lw": 1.5} if few else {"lw": 0.5, "alpha": 0.6}
    axes.add_collection(collections.LineCollection(outlines, colors=colors, **style))
    for number, mean in zip(numbers, means, strict=True) if few else ():
        axes.text(*mean, number, ha="center", va="center", weight="bold")
    if not few:  # A point mass has no outline.
        axes.scatter(*means.T, 2, colors, lw=0)
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=limits[0], ylim=limits[1])
