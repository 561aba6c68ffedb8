import os
import pathlib
import tracemalloc

import numpy as np
import pytest
from apache_beam.io.localfilesystem import LocalFileSystem
from numpy.testing import assert_allclose

import tft_ext
from tests.oracles import assert_same, falling
from tests.samples.write import X
from tft_ext import local, storage
from tft_ext.core import codec, saved

SAMPLES = sorted((pathlib.Path(__file__).parent / "samples").glob("v*"))
ROWS = falling(30, 3)
RESULTS = {
    "matrix": lambda: local.covariance(ROWS),
    "pca": lambda: local.pca_model(
        {"é": ROWS}, 2, standardize=True, align_to=local.pca_model(ROWS, 2)
    ),
    "mixture": lambda: local.gaussian_mixture(ROWS, 2, covariance_type="diag"),
    "text keys": lambda: local.pca_model_per_key(ROWS, [b"\xff", b"a\0", b""] * 10, 2),
    "large keys": lambda: local.gaussian_mixture_per_key(ROWS, [2**62 + 1, 2**62] * 15, 1),
    "no keys": lambda: local.pca_model_per_key(ROWS[:0], [], 1),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_exactly(name, tmp_path):
    result, path = RESULTS[name](), tmp_path / "new folder" / "result"
    tft_ext.save(result, path)
    assert_same(tft_ext.load(path), result, 0)
    assert os.listdir(path.parent) == ["result"]


def test_there_is_a_sample_of_every_version():
    assert [path.name for path in SAMPLES] == [f"v{n + 1}" for n in range(saved.FORMAT.version)]


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda path: path.name)
def test_stored_samples_still_open(folder):
    import tensorflow as tf

    scores = [[-2, 0], [2, 0], [0, -1], [0, 1]]
    assert_allclose(tft_ext.load(folder / "covariance.tft_ext"), np.diag([2, 0.5, 0]))
    features = {"b": X[:, 1:], "a": [0, 4, np.nan, 2]}
    assert_allclose(local.apply_pca(features, tft_ext.load(folder / "pca.tft_ext")), scores)
    mixture = tft_ext.load(folder / "mixture.tft_ext")
    assert_allclose(mixture.covariances, [np.diag([3, 1.5, 1])])
    assert (mixture.count, mixture.converged) == (4, True)
    per_key = tft_ext.load(folder / "per_key.tft_ext")
    assert [per_key[key].explained_variance[0] for key in ("b", "é", "new")] == pytest.approx(
        [1, 4, 2]
    )
    for inner in ("transform", "transform/transform_fn"):
        assert_allclose(tft_ext.load(folder / inner, "pca").explained_variance, [2, 0.5])
        assert_allclose(tft_ext.load(folder / inner, "mixture").means, [[2, 0, 1]])
    served = tf.saved_model.load(str(folder / "transform/transform_fn"))
    assert_allclose(served.transform_fn({"x": tf.constant(X)})["scores"], scores)


def rewritten(change):
    facts, arrays = saved.FORMAT.loads(saved.dumps(RESULTS["pca"]()))
    change(facts, arrays)
    return saved.FORMAT.dumps(facts, arrays)


class Claimed(np.ndarray):
    shape = (10**6, 10**6)


GOOD = saved.dumps(RESULTS["pca"]())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a tft_ext saved result"),
        (b"\x80\x04 a pickle", "not a tft_ext saved result"),
        (codec.Format(b"ACCU", 1, "").dumps({}, []), "not a tft_ext saved result"),
        (GOOD[:10], "truncated or corrupt"),
        (GOOD[:-9], "truncated or corrupt"),
        (GOOD[:-9] + bytes([GOOD[-9] ^ 1]) + GOOD[-8:], "checksum"),
        (saved.FORMAT._replace(version=99).dumps({}, []), "version 99.*upgrade tft_ext"),
        (saved.FORMAT.dumps({"kind": "array"}, [np.ones(1).view(Claimed)]), "header does not"),
        (rewritten(lambda facts, arrays: arrays.reverse()), "do not fit together"),
        (rewritten(lambda facts, arrays: facts.update(kind="os.system")), "do not fit together"),
        (rewritten(lambda facts, arrays: facts["settings"].update(feature_names=["a"])), "names"),
    ],
    ids=range(11),
)
def test_bad_bytes_are_refused_without_a_large_allocation(data, message, tmp_path):
    (tmp_path / "bad").write_bytes(data)
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"^load '.*bad': .*{message}"):
        tft_ext.load(tmp_path / "bad")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_wrong_places_say_what_is_wrong(tmp_path):
    with pytest.raises(FileNotFoundError):
        tft_ext.load(tmp_path / "missing", "pca")
    with pytest.raises(ValueError, match="only analyzers with a name are kept"):
        tft_ext.load(tmp_path)
    with pytest.raises(ValueError, match="name is only for a transform's folder"):
        tft_ext.load(SAMPLES[0] / "pca.tft_ext", "pca")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    tft_ext.save(np.eye(2), tmp_path / "result")
    monkeypatch.setattr(os, "replace", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tft_ext.save(np.eye(3), tmp_path / "result")
    assert tft_ext.load(tmp_path / "result").shape == (2, 2)
    assert os.listdir(tmp_path) == ["result"]


class Shelf(LocalFileSystem):
    """Beam finds a file system by its scheme. This one is a folder named `shelf:`."""

    @classmethod
    def scheme(cls):
        return "shelf"


def test_urls_go_through_beams_file_systems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opened = []
    monkeypatch.setattr(Shelf, "open", lambda *a: opened.append(a) or LocalFileSystem.open(*a))
    tft_ext.save(np.eye(2), "shelf://run/assets/" + storage.asset_name("a b"))
    assert_allclose(tft_ext.load("shelf://run", "a b"), np.eye(2))
    assert opened
