"""Whole jobs, against scikit-learn and SciPy."""

import html.parser
import pathlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from numpy.testing import assert_allclose
from pyarrow import parquet
from scipy import special, stats
from sklearn import decomposition, impute, pipeline, preprocessing

from tft_ext import load

NAMES = ["u", "v", "w"]
TWO_WORKERS = "--direct_num_workers=2 --direct_running_mode=multi_threading"


@pytest.fixture
def frame():
    random = np.random.default_rng(1)
    x = random.normal(size=(200, 3)) @ [[3, 1, 0], [0, 2, 1], [0, 0, 0.5]]
    return pd.DataFrame(x, columns=NAMES).assign(id=[f"r{i}" for i in range(200)])


def assert_equal_up_to_sign(actual, expected, **tolerance):
    actual = np.asarray(actual)
    assert_allclose(actual * np.sign((actual * expected).sum(0)), expected, **tolerance)


def test_pca_of_split_files_at_an_offset_that_float32_cannot_hold(tft_ext, frame):
    expected = decomposition.PCA(2).fit(frame[NAMES])
    scores = expected.transform(frame[NAMES])
    frame[NAMES] += 1e9
    frame[:120].to_csv("1.csv", index=False, sep=";")
    frame[120:].to_parquet("2.parquet", index=False)
    run = tft_ext(f"pca 1.csv 2.parquet --components 2 {TWO_WORKERS}")
    assert (run.summary["count"], run.summary["columns"]) == (200, NAMES)
    assert_allclose(run.summary["explained_variance"], expected.explained_variance_ * 0.995, 1e-6)
    assert_equal_up_to_sign(run.rows[["pc1", "pc2"]], scores, atol=1e-5)
    assert list(run.rows["id"]) == list(frame["id"])
    assert "Using: 'u', 'v', 'w'\nCarrying through: 'id'\n" in run.out
    assert load("out").feature_names == tuple(NAMES)
    assert {path.name for path in run.folder.iterdir()} == {
        "report.html",
        "summary.json",
        "transform_fn",
        "transformed",
        "transformed_metadata",
    }


def test_filled_standardized_whitened_scores_from_fit_apply_and_serving(tft_ext, frame):
    frame.loc[::7, "u"] = frame.loc[::5, "w"] = np.nan
    frame.to_csv("rows.csv", index=False, na_rep="N/A")
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(2)
    expected = pipeline.make_pipeline(*steps).fit_transform(frame[NAMES])
    fitted = tft_ext("pca rows.csv --components 2 --standardize --whiten --nan-policy mean")
    scores = fitted.rows[["pc1", "pc2"]]
    assert_equal_up_to_sign(scores, expected / expected.std(0), atol=1e-8)

    frame[["w", "u", "v"]].rename(columns=str.upper).assign(pc1="mine").to_parquet("new.parquet")
    applied = tft_ext("apply out new.parquet", output="applied")
    assert_allclose(applied.rows[["pc1_", "pc2"]], scores, atol=1e-12)
    assert set(applied.rows["pc1"]) == {"mine"}

    features = {name: tf.constant(frame[name], tf.float32) for name in NAMES}
    served = tft.TFTransformOutput("applied").transform_raw_features(features)
    assert_allclose(served["pc"], scores, atol=1e-4)

    frame[["u", "v"]].to_csv("short.csv", index=False)
    assert "short.csv: there is no column 'w'" in tft_ext("apply out short.csv", output="x").err


def test_weights_and_omitted_rows(tft_ext, frame):
    frame["n"] = np.arange(200) % 4
    frame.loc[[0, 1], "v"] = np.nan  # The first has weight 0.
    frame.to_csv("rows.csv", index=False)
    run = tft_ext("pca rows.csv --components 3 --weights n --nan-policy omit")
    repeated = frame[2:].loc[frame[2:].index.repeat(frame["n"][2:]), NAMES]
    variances = np.linalg.eigvalsh(np.cov(repeated.T, bias=True))[::-1]
    assert_allclose(run.summary["explained_variance"], variances)
    assert (run.summary["count"], run.summary["num_omitted"]) == (149, 1)
    assert list(np.flatnonzero(run.rows["pc1"].isna())) == [0, 1]


def test_randomized_solver_on_embeddings(tft_ext):
    x = np.random.default_rng(2).normal(size=(500, 300)) / np.arange(1, 301)
    np.save("rows.npy", x.astype(np.float32))
    run = tft_ext("pca rows.npy --components 3 --solver randomized")
    expected = decomposition.PCA(3, svd_solver="full").fit_transform(x)
    assert_equal_up_to_sign(np.stack(run.rows["pc"]), expected, atol=0.01)


def test_each_key_has_its_own_model_and_new_keys_the_overall_one(tft_ext, frame):
    def distances(fitted, rows):
        centred = rows[NAMES] - fitted[NAMES].mean()
        precision = np.linalg.inv(np.cov(fitted[NAMES].T, bias=True))
        return np.sqrt(np.einsum("ni,ij,nj->n", centred, precision, centred))

    frame["site"] = np.arange(200) % 2
    frame.to_parquet("rows.parquet")
    run = tft_ext("pca rows.parquet --components 3 --key site")
    odd = frame[1::2]
    assert_allclose(run.rows["mahalanobis_distance"][1::2], distances(odd, odd))
    assert_allclose(run.summary["per_key"]["1"]["mean"], odd[NAMES].mean())

    frame[:2].assign(site=["new", "1"]).to_csv("new.csv", index=False)
    applied = tft_ext("apply out new.csv", output="applied").rows
    expected = [*distances(frame, frame[:1]), *distances(odd, odd[:1])]
    assert_allclose(applied["mahalanobis_distance"], expected)


@pytest.mark.parametrize("flags", ["", "--columns u --key half"])
def test_mixture_finds_two_groups(tft_ext, frame, flags):
    frame.loc[150:, NAMES] += 100
    frame.assign(half=["a", "b"] * 100).to_csv("rows.csv", index=False)
    run = tft_ext(f"mixture rows.csv --components 2 {flags}")
    assert list(run.rows["component"]) == [0] * 150 + [1] * 50
    assert_allclose(run.summary["weights"], [0.75, 0.25])
    assert run.summary["distance"] is None
    if not flags:
        parameters = zip(
            *(run.summary[n] for n in ("weights", "means", "covariances")), strict=True
        )
        logs = [
            np.log(w) + stats.multivariate_normal(m, c).logpdf(frame[NAMES])
            for w, m, c in parameters
        ]
        assert_allclose(run.rows["log_prob"], special.logsumexp(logs, 0))


@pytest.mark.parametrize("identity", [[1, 1], [1, 0, 0, 1], [[1, 0], [0, 1]]])
def test_reduce_keeps_the_spread_of_the_means(tft_ext, identity):
    means = [[0, 0], [2, 4], [4, 8], [90, 90]]
    table = pa.table({"mu": means, "covariance": [identity] * 4, "weight": [1, 2, 1, 1]})
    parquet.write_table(table, "rows.parquet")
    run = tft_ext("reduce rows.parquet --components 2 --mean mu")
    assert_allclose(run.summary["weights"], [0.8, 0.2])
    assert_allclose(run.summary["covariances"], [[[3, 4], [4, 9]], np.eye(2)], atol=1e-9)
    assert list(run.rows["component"]) == [0, 0, 0, 1]
    assert "Before" in run.report


def test_reduce_by_key_to_the_fewest_within_a_distance(tft_ext):
    rows = "mean,covariance,site\n0,1,a\n0.01,1,a\n0,1,b\n50,1,b\n"
    pathlib.Path("rows.csv").write_text(rows)
    run = tft_ext("reduce rows.csv --components 3 --key site --max-distance 0.1")
    assert {key: own["num_active"] for key, own in run.summary["per_key"].items()} == {
        "a": 1,
        "b": 2,
    }


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("subcommand", ["pca", "mixture"])
def test_names_and_values_stay_text_in_a_report_that_needs_no_network(tft_ext, frame, subcommand):
    names, keys = ["<script>", "$x_1$"], ["<img src=x>", "_$\\a$ 长"]
    frame = frame[["u", "v"]].set_axis(names, axis=1).assign(**{"'; <b>": keys * 100})
    frame.to_csv("<i>'.csv", index=False)
    page = Page(tft_ext(f"{subcommand} <i>'.csv --components 2", "--key", "'; <b>").report)
    assert {*names, *keys} <= set(page.texts)
    assert not {"script", "img", "b", "i", "link"} & set(page.tags)
    assert page.tags.count("svg") >= 3
    assert all(link.startswith("#") for link in page.links)


def test_over_a_thousand_columns_are_served_as_one_matrix(tft_ext):
    x = np.random.default_rng(3).normal(size=(5, 1001))
    pd.DataFrame(x).add_prefix("gene").to_csv("rows.csv", index=False)
    run = tft_ext("pca rows.csv --components 1")
    assert run.summary["columns"][-1] == "gene1000"
    assert_equal_up_to_sign(
        run.rows[["pc1"]], decomposition.PCA(1, svd_solver="full").fit_transform(x)
    )
    served = tft.TFTransformOutput("out").transform_raw_features({"features": tf.constant(x)})
    assert_allclose(served["pc"], run.rows[["pc1"]], atol=1e-3)
