"""Latent semantic analysis of SciPy's documentation: `python pipelines/topics.py OUTPUT_DIR`.

Each function's docstring is a text. Words are hashed into more columns than a d x d matrix allows.
"""

import importlib
import inspect
import sys
import tempfile

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from tft_ext import analyzers, mappers

WIDTH, TOPICS = 1 << 15, 40
MODULES = ("linalg", "ndimage", "optimize", "signal", "stats")


def preprocessing_fn(inputs):
    text = tf.strings.regex_replace(tf.strings.lower(inputs["text"]), "[^a-z]+", " ")
    ids = tft.hash_strings(tf.strings.split(text).to_sparse(), WIDTH)
    x = mappers.sparse_rows(*tft.tfidf(ids, WIDTH), WIDTH)
    model = analyzers.pca_model(x, TOPICS, center=False, solver="randomized", name="topics")
    return {"topics": tf.math.l2_normalize(mappers.apply_pca(x, model), axis=1)}


def documents():
    for module in MODULES:
        members = inspect.getmembers(importlib.import_module(f"scipy.{module}"), inspect.isfunction)
        for name, function in members:
            # The examples would give the module away.
            yield module, name, (function.__doc__ or name).split("Examples")[0]


def main(folder):
    modules, names, texts = map(np.array, zip(*documents(), strict=True))
    metadata = tft.DatasetMetadata.from_feature_spec({"text": tf.io.FixedLenFeature([], tf.string)})
    with (
        tempfile.TemporaryDirectory() as temp,
        tft_beam.Context(temp),
        beam.Pipeline("FnApiRunner") as p,
    ):
        data = p | beam.Create([{"text": text} for text in texts.tolist()]), metadata
        _ = data | tft_beam.AnalyzeDataset(preprocessing_fn) | tft_beam.WriteTransformFn(folder)

    layer = tft.TFTransformOutput(folder).transform_features_layer()
    topics = layer({"text": tf.constant(texts.tolist())})["topics"].numpy()
    nearest = (topics @ topics.T - 2 * np.eye(len(topics))).argmax(axis=1)
    for at in range(0, len(names), len(names) // 6):
        print(
            f"{modules[at]}.{names[at]} reads most like {modules[nearest[at]]}.{names[nearest[at]]}"
        )
    agreement = np.mean(modules == modules[nearest])
    print(f"{agreement:.0%} of {len(names)} functions are nearest to one of their own module.")
    return agreement


if __name__ == "__main__":
    main(sys.argv[1])
