"""PCA and a mixture reduction of handwritten digits: `python pipelines/digits.py OUTPUT_DIR`.

The data is the test set of Alpaydin and Kaynak's optical digits, which scikit-learn ships.
"""

import logging
import os
import shutil
import sys
import tempfile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import tft_ext
from tft_ext import analyzers, local, mappers

AXES, GROUPS, NEIGHBOURS = 16, 10, 20


def preprocessing_fn(inputs):
    means, covariances = inputs["means"], inputs["covariances"]
    model = analyzers.pca_model(inputs["pixels"], AXES, name="pixels")
    mixture = analyzers.reduce_mixture(means, covariances, GROUPS, name="patches")
    return {
        "scores": mappers.apply_pca(inputs["pixels"], model, whiten=True),
        "group": mappers.nearest_component(means, covariances, mixture),
    }


def patches(pixels):
    """A Gaussian for each image: that of its nearest neighbours, along the leading axes."""
    points = local.apply_pca(pixels, local.pca_model(pixels, AXES))
    near = points[NearestNeighbors().fit(points).kneighbors(points, NEIGHBOURS)[1]]
    covariances = np.array([local.covariance(patch) for patch in near]) + np.eye(AXES)
    return np.float32(near.mean(axis=1)), np.float32(covariances)


def analyze(columns, folder):
    spec = {name: tf.io.FixedLenFeature(c.shape[1:], tf.float32) for name, c in columns.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    shutil.rmtree(os.path.join(folder, "transform_fn"), ignore_errors=True)
    with (
        tempfile.TemporaryDirectory() as temp,
        tft_beam.Context(temp),
        beam.Pipeline("FnApiRunner") as p,
    ):
        data = (p | beam.Create(rows), tft.DatasetMetadata.from_feature_spec(spec))
        _ = data | tft_beam.AnalyzeDataset(preprocessing_fn) | tft_beam.WriteTransformFn(folder)


def draw(model, mixture, outputs, path):
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    left, right = figure.subfigures(1, 2)
    axes = left.subplots()
    axes.scatter(*outputs["scores"][:, :2].T, c=outputs["group"], cmap="tab10", s=7, vmin=0, vmax=9)
    axes.set(xlabel="whitened score 1", ylabel="whitened score 2", title="Images, by nearest group")
    right.suptitle(
        f"{mixture.count:,} Gaussians reduced to {mixture.num_active}: means and weights"
    )
    images = local.invert_pca(mixture.means, model).reshape(-1, 8, 8)
    for number, axes in enumerate(right.subplots(2, GROUPS // 2).flat):
        axes.imshow(images[number], cmap="gray_r", vmin=0, vmax=16)
        axes.set(xticks=[], yticks=[], xlabel=f"{mixture.weights[number]:.0%}")
        axes.spines[:].set(color=f"C{number}", linewidth=4)
    figure.savefig(path, dpi=100)


def main(folder):
    logging.disable(logging.WARNING)
    pixels, digits = load_digits(return_X_y=True)
    means, covariances = patches(pixels)
    columns = {"pixels": np.float32(pixels), "means": means, "covariances": covariances}
    analyze(columns, folder)

    # Serving needs only TensorFlow; the results themselves need only NumPy.
    served = tf.saved_model.load(os.path.join(folder, "transform_fn"))
    outputs = served.transform_fn({name: tf.constant(c) for name, c in columns.items()})
    outputs = {name: values.numpy() for name, values in outputs.items()}
    model, mixture = tft_ext.load(folder, "pixels"), tft_ext.load(folder, "patches")
    picture = os.path.join(folder, "digits.png")
    draw(model, mixture, outputs, picture)

    groups = [digits[outputs["group"] == number] for number in range(GROUPS)]
    agreement = sum(np.bincount(group, minlength=1).max() for group in groups) / len(digits)
    explained = model.explained_variance_ratio.sum()
    print(f"{AXES} of 64 axes explain {explained:.1%} of the variance of {model.count:,} images.")
    print(f"{mixture.count:,} Gaussians became {GROUPS}, {mixture.distance:.2f} nats away.")
    print(f"With no labels, {agreement:.1%} of the images joined a group led by their digit.")
    print(f"The transform is in {folder}, and the figure is {picture}.")
    return explained, agreement


if __name__ == "__main__":
    main(sys.argv[1])
