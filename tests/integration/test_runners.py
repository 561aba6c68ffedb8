"""Runs the analyzers, the plain transforms and the command on each runner."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn import mixture as sklearn_mixture

import tft_ext
from tests.integration import jobs, runners
from tft_ext import local

NUM_FILES = 24
KEYS = ("a", "b", "c")
# The last cluster has 0.02% of the rows, and lies far from the others.
SIZES = (40_000, 30_000, 20_000, 9_980, 20)
CENTERS = np.array([[0, 0, 0], [30, 0, 0], [0, 30, 0], [0, 0, 30], [500, 500, 500]])
CLUSTER = np.repeat(np.arange(len(SIZES)), SIZES)


def _draw(seed):
    """Rows sorted by cluster, so that no file, and no worker, sees what the others see."""
    random, n = np.random.default_rng(seed), len(CLUSTER)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(jobs.WIDTH, jobs.WIDTH)))[0]
    spreads = 8 / np.arange(1, jobs.WIDTH + 1)
    x = 1e5 + (random.normal(size=(n, jobs.WIDTH)) * spreads + CLUSTER[:, None] / 4) @ turn
    return {
        "id": np.arange(n),
        "key": random.choice(KEYS, n, p=[0.9, 0.09, 0.01]),
        "x": x.astype(np.float32),
        "mean": (CENTERS[CLUSTER] + random.normal(size=(n, 3)) * [1, 2, 3]).astype(np.float32),
        "covariance": random.uniform(0.1, 1, (n, 3)).astype(np.float32),
    }


ROWS = _draw(1)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    table = pa.table({name: v if v.ndim == 1 else list(v) for name, v in ROWS.items()})
    for number, rows in enumerate(np.array_split(ROWS["id"], NUM_FILES)):
        parquet.write_table(table.take(rows), folder / f"{number:02}.parquet")
    return folder


@pytest.fixture(params=["embedded", "prism", "flink"])
def runner(request, tmp_path_factory):
    with getattr(runners, request.param)(tmp_path_factory.mktemp(request.param)) as flags:
        yield flags


def _python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, timeout=300)


def test_analyzers_and_mappers_equal_local(runner, source, tmp_path):
    _python(jobs.__file__, "analyzers", source, tmp_path, *runner)
    _check_analyzers(tmp_path)


def test_plain_transforms_equal_local(runner, source, tmp_path):
    _python(jobs.__file__, "transforms", source, tmp_path, *runner)
    per_key = {key: tft_ext.load(tmp_path / f"key-{key}") for key in KEYS}
    _check_results(lambda name: tft_ext.load(tmp_path / name), per_key)


def test_the_command_equals_local(runner, source, tmp_path):
    output = tmp_path / "output"
    flags = ["--columns=x", f"--components={jobs.NUM_AXES}", f"--output={output}", *runner]
    _python("-m", "tft_ext.cli", "pca", source, *flags)
    _check_pca(tft_ext.load(output), ROWS["x"])
    scored = parquet.read_table(sorted(output.glob("*/*.parquet")))
    _check_scores(scored["id"].to_numpy(), np.stack(scored["pc"].to_numpy()))


def test_a_worker_killed_on_flink_loses_no_row_and_counts_none_twice(source, tmp_path_factory):
    cluster, output = tmp_path_factory.mktemp("flink"), tmp_path_factory.mktemp("output")
    with runners.flink(cluster) as flags:
        _python(jobs.__file__, "analyzers_with_a_crash", source, output, *flags)
    assert (output / "killed").exists()
    # At least one worker installed the shipped package before the crash, and two after it.
    assert len(list(cluster.glob("*/env/lib/*/site-packages/tft_ext"))) >= 3
    _check_analyzers(output)


def _check_analyzers(output):
    _check_results(lambda name: tft_ext.load(output, name), tft_ext.load(output, "per_key"))
    lines = [line for file in output.glob("scores-*") for line in file.read_text().splitlines()]
    scored = np.loadtxt(lines)
    _check_scores(scored[:, 0], scored[:, 1:])


def _check_results(load, per_key):
    x = ROWS["x"]
    # One row lost, and another counted twice, would move entries by about 1e-4.
    np.testing.assert_allclose(load("covariance"), local.covariance(x), rtol=0, atol=1e-10)
    _check_pca(load("pca"), x)
    _check_pca(load("randomized"), x, solver="randomized")
    for key in KEYS:
        _check_pca(per_key[key], x[ROWS["key"] == key])
    _check_fitted(load("mixture"))
    _check_reduced(load("reduced"))


def _check_pca(model, x, **options):
    expected = local.pca_model(x, jobs.NUM_AXES, **options)
    assert model.count == len(x)
    # Centred float32 rows may be summed in float32, so this is the rounding of their spread.
    np.testing.assert_allclose(model.mean, x.mean(0, np.float64), rtol=0, atol=1e-5)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, rtol=1e-6)
    np.testing.assert_allclose(model.components, expected.components, rtol=0, atol=1e-6)


def _check_scores(ids, scores):
    np.testing.assert_array_equal(np.sort(ids), ROWS["id"])
    expected = local.apply_pca(ROWS["x"], local.pca_model(ROWS["x"], jobs.NUM_AXES))
    np.testing.assert_allclose(scores[np.argsort(ids)], expected, rtol=0, atol=1e-4)


def _check_fitted(mixture):
    rows, held_out = ROWS["mean"].astype(np.float64), _draw(2)["mean"].astype(np.float64)
    oracle = sklearn_mixture.GaussianMixture(len(SIZES), means_init=CENTERS, random_state=0)
    assert mixture.count == len(rows)
    score = local.mixture_log_prob(held_out, mixture).mean()
    assert score >= oracle.fit(rows).score(held_out) - 0.02


def _check_reduced(mixture):
    means = ROWS["mean"].astype(np.float64)
    covariances = ROWS["covariance"].astype(np.float64)[:, None] * np.eye(3)

    def distance(centers, spreads):
        divergences = local.kl_divergence(means[:, None], covariances[:, None], centers, spreads)
        return divergences.min(1).mean()

    groups = [number == CLUSTER for number in range(len(SIZES))]
    true_centers = [means[group].mean(0) for group in groups]
    true_spreads = [np.cov(means[g].T, bias=True) + covariances[g].mean(0) for g in groups]
    assert mixture.count == len(means)
    assert distance(mixture.means, mixture.covariances) <= 1.005 * distance(
        np.array(true_centers), np.array(true_spreads)
    )
    np.testing.assert_allclose(mixture.weights, np.array(SIZES) / len(means), rtol=1e-3)
    np.testing.assert_allclose(mixture.weights @ mixture.means, means.mean(0), rtol=1e-10)
