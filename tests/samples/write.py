"""Writes a sample of each stored format: `python -m tests.samples.write FOLDER`.

Run it once for each new format version, into a new folder. Never rewrite an existing one.
"""

import pathlib
import sys

import numpy as np

import tft_ext
from tft_ext import local

X = np.float32([[0, 0, 1], [4, 0, 1], [2, -1, 1], [2, 1, 1]])
KEY = np.array(["é", "é", "b", "b"])


def preprocessing_fn(inputs):
    from tft_ext import analyzers, mappers

    analyzers.gaussian_mixture(inputs["x"], 1, name="mixture")
    return {"scores": mappers.compute_and_apply_pca(inputs["x"], 2, name="pca")}


def main(folder):
    from tests import support

    folder.mkdir()
    results = {
        "covariance": local.covariance(X),
        "pca": local.pca_model({"a": X[:, 0], "b": X[:, 1:]}, 2, nan_policy="mean"),
        "mixture": local.reduce_mixture(X, np.ones_like(X), 1),
        "per_key": local.pca_model_per_key(X, KEY, 1),
    }
    for name, result in results.items():
        tft_ext.save(result, folder / f"{name}.tft_ext")
    support.analyze(preprocessing_fn, {"x": X}, folder / "transform")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
