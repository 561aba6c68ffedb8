"""The analyzers on local Beam: known answers by tft_unit, and two workers against memory."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from tensorflow_transform.beam import impl_test, tft_unit

from tests import support
from tests.oracles import assert_matches_svd, assert_same, blobs, falling
from tft_ext import analyzers, local, mappers
from tft_ext._tft import analyzer


class OnEmbeddedRunner(tft_unit.TransformTestCase):
    def _makeTestPipeline(self):
        return self._TestPipeline(runner="FnApiRunner")

    def __reduce__(self):  # tft_unit's preprocessing_fn holds the test case, and so pytest's files.
        return tft_unit.TransformTestCase, ()


class KnownAnswersTest(OnEmbeddedRunner):
    def check(self, analyzer_fn, columns, expected):
        types = {"f": tf.float32, "i": tf.int64}
        spec = {
            k: tf.io.FixedLenFeature(v.shape[1:], types[v.dtype.kind]) for k, v in columns.items()
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        self.assertAnalyzerOutputs(
            rows,
            tft.DatasetMetadata.from_feature_spec(spec),
            analyzer_fn,
            {
                k: np.asarray(v, np.int64 if k == "count" else np.float32)
                for k, v in expected.items()
            },
            desired_batch_size=1,
        )

    def test_offsets_integers_weights_and_all_axes(self):
        def analyzer_fn(inputs):
            model = analyzers.pca_model(inputs["time"], dtype=tf.float32)
            return {
                "covariance": analyzers.covariance(inputs["x"], tf.float32),
                "weighted": analyzers.covariance(inputs["x"], tf.float32, weights=inputs["w"]),
                "axes": analyzers.pca(inputs["x"], None, tf.float32),
                "variance": model.explained_variance,
                "count": model.count,
            }

        columns = {
            "x": np.float32([[30000, 30002], [30002, 30000]]),
            "time": np.int64([[1700000000000], [1700000000002]]),
            "w": np.int64([3, 1]),
        }
        expected = {
            "covariance": [[1, -1], [-1, 1]],
            "weighted": [[0.75, -0.75], [-0.75, 0.75]],
            "axes": np.sqrt(0.5) * np.array([[-1, 1], [1, 1]]),
            "variance": [1],
            "count": 2,
        }
        self.check(analyzer_fn, columns, expected)

    def test_a_reduction_orders_by_falling_weight(self):
        def analyzer_fn(inputs):
            mixture = analyzers.reduce_mixture(inputs["m"], inputs["v"], 2, weights=inputs["w"])
            return {name: getattr(mixture, name) for name in expected}

        columns = {
            "m": np.float32([[0], [9], [11]]),
            "v": np.ones((3, 1), np.float32),
            "w": np.float32([0.3, 0.35, 0.35]),
        }
        expected = {
            "weights": [0.7, 0.3],
            "means": [[10], [0]],
            "covariances": [[[2]], [[1]]],
            "count": 3,
        }
        self.check(analyzer_fn, columns, expected)


@pytest.mark.parametrize(
    "name",
    [n for n in dir(impl_test.BeamImplTest) if n.startswith(("testPCA", "testCovariance"))],
)
def test_tfts_own_tests_pass_with_these_analyzers(name, monkeypatch):
    calls = []
    for function in ("pca", "covariance"):

        def ours(*args, function=function, **options):
            calls.append(function)
            return getattr(analyzers, function)(*args, **options)

        monkeypatch.setattr(tft, function, ours)
    case = type("Case", (OnEmbeddedRunner, impl_test.BeamImplTest), {})(name)
    case.debug()
    assert calls


N = 6000
PIXELS = np.float32(np.resize(load_digits().data, (N, 64)) + 1e5)
POINTS, LABELS = blobs(N, 3, 4)
COLUMNS = {
    "pixels": PIXELS,
    "wide": np.float32(falling(N, 120, 2)),
    "points": POINTS,
    "variances": np.random.default_rng(0).random((N, 3)) + 0.1,
    "weight": np.float32(np.arange(N) % 3),
    "first": np.int64((np.arange(N) % 3 == 0) & (LABELS < 3)),  # Few enough for the summary.
    "spoiled": np.where(np.arange(N)[:, None] % 100 == 0, np.nan, POINTS),
    "label": LABELS,
    "word": np.array(["north", "south", "é"])[np.arange(N) // 2000],
}
GUESS = POINTS[:5], np.tile(np.eye(3), (5, 1, 1))


def fit_all(library, c, named):
    """The same calls for the analyzers and for local."""
    first = c["first"]
    reduce = c["points"], c["variances"]
    calls = {
        "pixels": ("pca_model", (c["pixels"], 8), {"weights": c["weight"]}),
        "standardized": ("pca_model", (c["points"],), {"standardize": True}),
        "omitted": ("pca_model", (c["spoiled"], 2), {"nan_policy": "omit"}),
        "sketch": ("pca_model", (c["wide"], 3), {"solver": "randomized"}),
        "guessed": ("reduce_mixture", (*reduce, 5), {"weights": first, "initial_guess": GUESS}),
        "by word": ("pca_model_per_key", (c["points"], c["word"], 2), {}),
        "fit/by label": ("gaussian_mixture_per_key", (c["points"], c["label"], 1), {}),
        "reduced by word": ("reduce_mixture_per_key", (*reduce, c["word"], 3), {"weights": first}),
    }
    return {
        name: getattr(library, function)(*args, **options, **({"name": name} if named else {}))
        for name, (function, args, options) in calls.items()
    }


def score_all(library, c, models):
    scores = library.apply_pca(c["pixels"], models["pixels"], whiten=True)
    return {
        "scores": scores,
        "sketch": library.reconstruction_error(c["wide"], models["sketch"]),
        "group": library.nearest_component(c["points"], c["variances"], models["guessed"]),
        "distance": library.mahalanobis_distance(c["points"], models["by word"], key=c["word"]),
        "overall": library.mahalanobis_distance(c["points"], models["by word"].fallback),
        "density": library.mixture_log_prob(c["points"], models["fit/by label"], key=c["label"]),
    }


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    def preprocessing_fn(inputs):
        models = fit_all(analyzers, inputs, named=True)
        outputs = score_all(mappers, inputs, models)
        analyzers.covariance(outputs["scores"], tf.float64, "of scores", weights=inputs["weight"])
        first = tf.zeros_like(inputs["label"])
        outputs["key"] = tf.gather(models["by word"].keys, first)
        outputs["count"] = tf.gather(models["by word"].models.count, first)
        return outputs

    folder = tmp_path_factory.mktemp("transform")
    return support.analyze(preprocessing_fn, COLUMNS, folder, workers=2, batch_size=700)


@pytest.fixture(scope="module")
def expected():
    return fit_all(local, COLUMNS, named=False)


def test_two_workers_give_the_results_of_memory(transform, expected):
    for name, result in expected.items():
        assert_same(transform.load(name), result, 1e-4 if name in ("pixels", "sketch") else 1e-7)
    assert_matches_svd(transform.load("pixels"), PIXELS, COLUMNS["weight"])


def test_the_graph_scores_as_memory_does(transform, expected):
    unseen = {"word": np.resize(["south", "west", "é"], N), "label": np.arange(N) % 6}
    outputs = transform(COLUMNS | unseen)
    for name, values in score_all(local, COLUMNS | unseen, expected).items():
        assert outputs[name].dtype == (np.int64 if name == "group" else np.float32)
        assert_allclose(outputs[name], values, rtol=1e-4, atol=1e-4, err_msg=name)
    assert (outputs["key"][0], outputs["count"][0]) == (b"north", 2000)


def test_a_later_phase_can_analyze_a_mappers_output(transform):
    assert_allclose(transform.load("of scores"), np.eye(8), atol=1e-4)


def test_omitted_rows_are_counted(transform):
    assert transform.counters["omitted_rows"] == transform.load("omitted").num_omitted == N // 100


def test_a_wrong_name_lists_the_right_ones(transform):
    with pytest.raises(
        ValueError, match=r"no analyzer is named 'pixel'; the names are 'by word', 'fit/by label'"
    ):
        transform.load("pixel")
    with pytest.raises(ValueError, match="name is needed"):
        transform.load()


def test_tf1_graphs_work_too(tmp_path):
    def preprocessing_fn(inputs):
        options = {"key": inputs["word"], "name": "pca"}
        return {"scores": mappers.compute_and_apply_pca(inputs["x"], 2, **options)}

    x, key = np.float32(POINTS), COLUMNS["word"]
    columns = {"x": x, "word": key}
    transform = support.analyze(preprocessing_fn, columns, tmp_path, force_tf_compat_v1=True)
    expected = local.pca_model_per_key(x, key, 2)
    assert_same(transform.load(), expected)
    assert_allclose(transform(columns)["scores"], local.apply_pca(x, expected, key=key), atol=1e-4)


def test_no_rows_give_placeholders_and_a_warning(tmp_path, caplog):
    def preprocessing_fn(inputs):
        x, key = inputs["x"], inputs["key"]
        return {
            "sketch": mappers.compute_and_apply_pca(x, 2, solver="randomized"),
            "keyed": mappers.compute_and_apply_pca(x, 2, key=key),
            "component": mappers.mixture_component(x, analyzers.gaussian_mixture(x, 2, name="m")),
        }

    columns = {"x": np.float32([[1, 2, 3]]), "key": np.array(["a"])}
    transform = support.analyze(preprocessing_fn, {k: v[:0] for k, v in columns.items()}, tmp_path)
    outputs = {name: values.tolist() for name, values in transform(columns).items()}
    assert outputs == {"sketch": [[1, 2]], "keyed": [[1, 2]], "component": [-1]}
    assert "m had no rows" in caplog.text


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [np.nan, 5]], r"pca_model 'table': column 0 of x holds NaN.*\"omit\""),
        ([[0, 0], [1e30, 0]], r"pca_model 'table': explained_variance reaches 2.5e\+59.*float64"),
    ],
)
def test_bad_data_fails_the_job_by_name(tmp_path, x, message):
    def preprocessing_fn(inputs):
        return {"scores": mappers.compute_and_apply_pca(inputs["x"], 1, name="table")}

    with pytest.raises(Exception, match=message):
        support.analyze(preprocessing_fn, {"x": np.float32(x)}, tmp_path)


def test_more_keys_than_the_saved_model_holds_fail_the_job(tmp_path, monkeypatch):
    def preprocessing_fn(inputs):
        return {"scores": mappers.compute_and_apply_pca(inputs["x"], 1, key=inputs["key"])}

    monkeypatch.setattr(analyzer, "MAX_RESULT_BYTES", 10_000)
    with pytest.raises(Exception, match=r"pca_model_per_key: there are more than \d+ keys"):
        support.analyze(preprocessing_fn, {"x": POINTS, "key": np.arange(N)}, tmp_path)


def test_all_inputs_as_the_mapping(tmp_path):
    def preprocessing_fn(inputs):
        return {"scores": mappers.compute_and_apply_pca(inputs, 2, name="all")}

    columns = dict(zip("zebraolyq", falling(50, 9).T, strict=True))
    scores = support.analyze(preprocessing_fn, columns, tmp_path)(columns)["scores"]
    assert_allclose(scores, local.apply_pca(columns, local.pca_model(columns, 2)), atol=1e-6)
