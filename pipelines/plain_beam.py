"""A PCA for each digit from Arrow batches, in plain Beam: `python pipelines/plain_beam.py DIR`.

The data is the test set of Alpaydin and Kaynak's optical digits, which scikit-learn ships.
"""

import os
import sys

import apache_beam as beam
import pyarrow as pa
from sklearn.datasets import load_digits

import tft_ext
from tft_ext.beam import ComputePCA


def batches():
    pixels, digits = load_digits(return_X_y=True)
    for digit in range(10):
        for batch in pa.table({"pixels": list(pixels[digits == digit])}).to_batches(50):
            yield digit, batch


def keep(digit, model, folder):
    tft_ext.save(model, os.path.join(folder, f"{digit}.tft_ext"))


def main(folder):
    with beam.Pipeline("FnApiRunner") as p:
        models = p | beam.Create(batches()) | ComputePCA(0.9, columns=["pixels"]).per_key()
        _ = models | beam.MapTuple(lambda digit, model: keep(digit, model, folder))
    models = [tft_ext.load(os.path.join(folder, f"{digit}.tft_ext")) for digit in range(10)]
    for digit, model in enumerate(models):
        axes = len(model.explained_variance)
        print(f"{digit}: {axes} axes explain 90% of the variance of {model.count} images.")
    return models


if __name__ == "__main__":
    main(sys.argv[1])
