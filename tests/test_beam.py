"""The plain Beam transforms against the in-memory functions."""

import gc
import pickle
import tempfile

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.transforms import window
from apache_beam.transforms.display import DisplayData
from numpy.testing import assert_allclose
from scipy import sparse

from tests import support
from tests.oracles import assert_same, blobs, falling
from tft_ext import PCAModel, local
from tft_ext._beam import combine, gather
from tft_ext.beam import ComputeCovariance, ComputePCA, FitGaussianMixture, ReduceMixture

X, _ = blobs(120, 3, 2)
W = np.arange(120) % 3 + 1.0
NAMED = {"a": X[:, 0], "b": X[:, 1:]}
PARTS = [slice(start, start + 20) for start in range(0, 120, 20)]


@pytest.fixture
def run(tmp_path):
    def run(elements, transform):
        path = tmp_path / "output"
        p = support.pipeline(workers=2)
        outputs = p | beam.Create(elements) | transform | beam.WindowInto(window.GlobalWindows())
        _ = (
            outputs
            | beam.combiners.ToList()
            | beam.Map(lambda o: path.write_bytes(pickle.dumps(o)))
        )
        result = p.run()
        run.counters = support.counters(result)
        return pickle.loads(path.read_bytes())

    return run


def arrow(part, list_type):
    columns = {"w": W[part], "a": X[part, 0], "b": pa.array(list(X[part, 1:]), list_type)}
    return pa.RecordBatch.from_pydict(columns)


FORMS = {
    "lists": (X.tolist(), None, X, None),
    "weighted rows": (list(zip(X, W, strict=True)), None, X, W),
    "tuples of NumPy numbers": (list(map(tuple, X[:, :2])), None, X[:, :2], None),
    "rows among batches": ([*X[:50], X[50:70], *X[70:].tolist()], None, X, None),
    "batches": ([X[part] for part in PARTS], None, X, None),
    "sparse batches": ([(sparse.csr_array(X[part]), W[part]) for part in PARTS], None, X, W),
    "arrow": ([arrow(part, pa.list_(pa.float64())) for part in PARTS], "w", NAMED, W),
    "fixed-size lists": ([arrow(part, pa.list_(pa.float64(), 2)) for part in PARTS], "w", NAMED, W),
    "dicts": ([{"a": x[0], "b": x[1:], "w": w} for x, w in zip(X, W, strict=True)], "w", NAMED, W),
    "schema rows": ([beam.Row(a=float(x[0]), b=x[1:].tolist()) for x in X], None, NAMED, None),
    "data frames": (
        [pd.DataFrame({"a": X[p, 0], "b": list(X[p, 1:])}) for p in PARTS],
        None,
        NAMED,
        None,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_element_gives_the_model(run, form):
    elements, weight_name, x, weights = FORMS[form]
    (model,) = run(elements, ComputePCA(2, weights=weight_name, fanout=2))
    assert_same(model, local.pca_model(x, 2, weights=weights))
    assert run.counters == {"rows": 120, "omitted_rows": 0}


def test_dicts_may_order_their_keys_differently(run):
    rows = [
        dict(sorted({"a": a, "b": b}.items(), reverse=bool(n % 2))) for n, (a, b, _) in enumerate(X)
    ]
    (model,) = run(rows, ComputePCA(2))
    assert_same(model, local.pca_model({"a": X[:, 0], "b": X[:, 1]}, 2))


def test_none_in_a_dict_is_a_missing_value(run):
    rows = [{"a": 1, "b": None, "id": "x"}, {"a": 2, "b": 4.0, "id": "y"}] * 5
    (model,) = run(rows, ComputePCA(columns=["a", "b"], nan_policy="mean"))
    assert_allclose(model.mean, [1.5, 4])


def test_arrow_nulls_are_missing_values_also_in_a_slice(run):
    batch = pa.RecordBatch.from_pydict(
        {
            "v": [[9, 9], [1, 2], None, [3, None], [3, 6]],
            "n": [9, 1, 2, 3, None],
            "id": list("abcde"),
        }
    )
    elements = [None]
    read = beam.FlatMap(lambda _: [batch.slice(1, 2), batch.slice(3, 0), batch.slice(3)])
    (model,) = run(elements, read | ComputePCA(columns=["v", "n"], nan_policy="mean"))
    assert_allclose(model.mean, [7 / 3, 4, 2])


def test_mixtures(run):
    (mixture,) = run([X[part] for part in PARTS], FitGaussianMixture(2, covariance_type="tied"))
    assert_same(mixture, local.gaussian_mixture(X, 2, covariance_type="tied"), 1e-6)
    covariances = np.eye(3) * W[:, None, None]
    table = {"mean": list(X), "covariance": list(covariances.reshape(-1, 9)), "weight": W}
    for elements in (
        list(zip(X, covariances, W, strict=True)),
        [(X[part], np.tile(W[part, None], 3), W[part]) for part in PARTS],
        [pa.RecordBatch.from_pydict(table)],
        [{name: column[n] for name, column in table.items()} for n in range(120)],
        [{name: column[p] for name, column in table.items()} for p in (slice(7), slice(7, None))],
    ):
        (mixture,) = run(elements, ReduceMixture(2))
        assert_same(mixture, local.reduce_mixture(X, covariances, 2, weights=W), 1e-6)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_per_key_and_sliding_window(run, solver, monkeypatch):
    for module in (combine, gather):
        monkeypatch.setattr(module, "MAX_HELD_VALUES", 1000)  # So that workers send in mid-bundle.
    x = falling(80, 30, 6)
    transform = (
        beam.Map(lambda n: window.TimestampedValue((n % 2, x[n]), n))
        | "Slide" >> beam.WindowInto(window.SlidingWindows(40, 20))
        | ComputePCA(2, solver=solver).per_key()
        | beam.Map(lambda pair, w=beam.DoFn.WindowParam: (int(w.start), *pair))
    )
    results = run(range(80), transform)
    assert sorted(r[:2] for r in results) == [(s, k) for s in range(-20, 80, 20) for k in (0, 1)]
    for start, key, model in results:
        assert_same(model, local.pca_model(x[max(start, 0) + key : start + 40 : 2], 2), 1e-5)


def test_session_windows_merge(run):
    transform = (
        beam.Map(lambda n: window.TimestampedValue(X[n], n + 100 * (n >= 50)))
        | "Sessions" >> beam.WindowInto(window.Sessions(5))
        | ComputeCovariance()
    )
    expected = [np.cov(part.T, bias=True) for part in (X[:50], X[50:])]
    assert_allclose(
        sorted(run(range(120), transform), key=np.trace), sorted(expected, key=np.trace)
    )


def test_no_elements_give_no_result(run):
    assert run([], ComputePCA(2)) == []


@pytest.mark.parametrize(
    ("elements", "options", "message"),
    [
        ([[1, 2], [1, 2, 3]], {}, "columns here, but"),
        ([[1, np.nan]], {}, "column 1 of x holds NaN"),
        ([{"a": 1}], {"columns": ["b"]}, "no feature 'b'; there are 'a'"),
        ([{"a": 1}, {"a": "x"}], {}, "'a' must hold real numbers"),
        ([{"a": 1}, {"b": 1}], {}, "has the feature '.' where others have '.'"),
        ([pa.RecordBatch.from_pydict({"v": [[1], [1, 2]]})], {}, "'v' has lists of 1 and of 2"),
        ([pa.RecordBatch.from_pydict({"v": [[], None]})], {}, "'v' is null or empty"),
        ([pa.RecordBatch.from_pydict({"id": ["x"]})], {}, "'id' must hold real numbers"),
    ],
)
def test_bad_elements_name_the_transform_and_the_cause(run, elements, options, message):
    with pytest.raises(Exception, match=f"ComputeCovariance: .*{message}"):
        run(elements, ComputeCovariance(**options))


def test_options_are_checked_shown_and_typed():
    with pytest.raises(ValueError, match="ComputePCA: output_dim"):
        ComputePCA(0)
    transform = ComputePCA(2, standardize=True, columns=["a", "b"])
    shown = {item.key: item.value for item in DisplayData.create_from(transform).items}
    assert shown.items() >= {"output_dim": 2, "standardize": True, "columns": "a, b"}.items()
    assert (beam.Pipeline("FnApiRunner") | beam.Create([X]) | transform).element_type is PCAModel


def test_large_values_pass_through_files_that_end_with_the_pipeline(run, tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    x = falling(600, 1100, 4)
    count = beam.Map(lambda model: (model, len(list(folder.glob("tft_ext-*/*")))))
    ((model, files),) = run(np.split(x, 3), ComputePCA(2, solver="randomized") | count)
    assert_same(model, local.pca_model(x, 2), 1e-5)
    gc.collect()
    assert files > 3
    assert list(folder.glob("tft_ext-*")) == []
