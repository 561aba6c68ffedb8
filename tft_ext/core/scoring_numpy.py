"""Runs the scoring formulas on NumPy, in float64, on runs of rows that stay in cache."""

import types
from typing import Any

import numpy as np
from scipy import sparse

from tft_ext.core import checks, factors, inputs, scoring
from tft_ext.core import keys as keys_lib
from tft_ext.core.batch import Batch

_VALUES_AT_ONCE = 1 << 17


_OPS: Any = types.SimpleNamespace(
    argmax=np.argmax,
    maximum=np.maximum,
    reshape=np.reshape,
    exp=np.exp,
    sqrt=np.sqrt,
    sum=np.sum,
    max=np.max,
    log=np.log,
    isnan=np.isnan,
    where=np.where,
    length=len,
    matmul=lambda a, b, transpose_b=False: a @ (np.swapaxes(b, -1, -2) if transpose_b else b),
    transpose=lambda a: np.swapaxes(a, -1, -2),
    square=lambda a: np.square(a, out=a),
    squared_norm=lambda a: np.einsum("...i,...i->...", a, a),
    cast=lambda a, dtype: a.astype(dtype, copy=False),
    with_ones=lambda parts: np.hstack([*parts, np.ones((len(parts[0]), 1))]),
)


def score(
    function: str, result: Any, x: Any, key: Any, covariances: Any = None, **options: Any
) -> Any:
    """Applies the formula of that name to every row of `x`."""
    with checks.errors_of(function), np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        model = scoring.single_model(function, result, key is not None, options)
        if not isinstance(model.count, int | np.integer):
            raise ValueError("the model holds tensors; use tft_ext.mappers, or load it as NumPy.")
        if function == "nearest_component":
            rows = inputs.components(x, covariances)
        else:
            rows = inputs.rows(x, None, model)
        batch = rows.batch(key=key)
        scoring.check_width(function, model, batch.width)
        if batch.keys is not None:
            batch.keys = keys_lib.positions(result.keys, batch.keys)
        per_row = scoring.values_per_row(model, key is not None)
        if sparse.issparse(batch.x) and function == "apply_pca":
            per_row = model.rotation.size if key is not None else 1
        step = max(_VALUES_AT_ONCE // per_row, 1 if key is not None else 128)
        runs = (
            [batch[at : at + step] for at in range(0, len(batch), step)]
            if len(batch) > step
            else [batch]
        )
        table = factors.of(result, np.float64)
        as_given = function == "apply_pca" and (
            sparse.issparse(batch.x) or (key is None and len(runs) > 1 and _is_near(model, table))
        )
        outputs = [_run(function, model, table, run, as_given, options) for run in runs]
        return rows.restore(np.concatenate(outputs))


def _is_near(model: Any, table: factors.Factors) -> bool:
    """Whether the mean is so small that it can be subtracted after the product, saving a copy."""
    cancelling = np.abs(model.mean) @ np.abs(table[factors.projection_name(model)])
    return model.nan_policy != "mean" and bool((cancelling <= 1e3 * table["spread"]).all())


def _run(
    function: str, model: Any, table: factors.Factors, run: Batch, as_given: bool, options: Any
) -> np.ndarray:
    """`run.keys` holds each row's place in the factors. `as_given` projects before centring."""
    at, parts = run.keys, [run.x]
    if as_given:
        function, parts = "finish_scores", [_project(run.x, model, table, at)]
    elif sparse.issparse(run.x):
        parts = [run.x.toarray()]
    if run.covariances is not None:
        parts.append(run.covariances.reshape(len(run), run.width ** (run.covariances.ndim - 1)))
    if at is None:
        flat_type = factors.flat_type(float(table.get(factors.AMPLIFICATION, np.inf)), np.float64)
        scorer = scoring.Scorer(_OPS, model, table.__getitem__, flat_type)
        return getattr(scorer, function)(*parts, **options)
    formula = getattr(scoring.Scorer(_OPS, model, lambda name: table[name][at]), function)
    return formula(*(part[:, None] for part in parts), **options)[:, 0]


def _project(x: Any, model: Any, table: factors.Factors, at: np.ndarray | None) -> np.ndarray:
    """Scores before whitening. Sparse rows' keys pick their own rows from one tall projection."""
    projection = table[factors.projection_name(model)].reshape(-1, model.components.shape[1])
    if sparse.issparse(x):
        values, columns = x.data, x.indices
        if at is not None:
            columns = columns + model.width * np.repeat(at, np.diff(x.indptr))
        if model.nan_policy == "mean":
            fill = table["fill"].ravel()[columns] + table["high"].ravel()[columns]
            values = np.where(np.isnan(values), fill, values)
        x = sparse.csr_array((values, columns, x.indptr), (x.shape[0], len(projection)))
    scores, bias = x @ projection, table[factors.ALWAYS_DOUBLE]
    scores += bias if at is None else bias[at, 0]
    return scores
