"""Scores anomalies: PCA of normal rows, then a Gaussian mixture of their scores.

The data is the Breast Cancer Wisconsin (Diagnostic) set of Wolberg, Street and Mangasarian (UCI
Machine Learning Repository), as scikit-learn ships it. The transform is fitted to benign samples
only, so a malignant one should look strange to it.

    python pipelines/anomalies.py out/anomalies
"""

import sys
import tempfile

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from sklearn import datasets, metrics

import tft_ext
from tft_ext import analyzers, mappers

FEATURE_SPEC = {"cell": tf.io.FixedLenFeature([30], tf.float32)}


def preprocessing_fn(inputs):
    x = inputs["cell"]
    model = analyzers.pca_model(x, 5, standardize=True, name="axes")
    scores = mappers.apply_pca(x, model)
    mixture = analyzers.gaussian_mixture(scores, 3, name="normal")
    # A row can be strange along the axes, or by lying far from all of them.
    return {
        "surprise": -mappers.mixture_log_prob(scores, mixture),
        "residual": mappers.reconstruction_error(x, model),
    }


def fit(rows, folder):
    """Writes the transform of these rows to `folder`."""
    metadata = tft.DatasetMetadata.from_feature_spec(FEATURE_SPEC)
    with (
        tempfile.TemporaryDirectory() as temp_dir,
        tft_beam.Context(temp_dir),
        beam.Pipeline("FnApiRunner") as pipeline,
    ):
        examples = pipeline | beam.Create([{"cell": row} for row in rows])
        transform_fn = (examples, metadata) | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = transform_fn | tft_beam.WriteTransformFn(folder)


def main(folder):
    """Returns each score's area under the ROC curve, on rows that the fit did not see."""
    x, benign = datasets.load_breast_cancer(return_X_y=True)
    x, malignant = x.astype(np.float32), benign == 0
    seen = ~malignant & (np.arange(len(x)) % 3 > 0)
    fit(x[seen], folder)

    outputs = tft.TFTransformOutput(folder).transform_raw_features({"cell": tf.constant(x)})
    weights = tft_ext.load(folder, "normal").weights
    print(f"Fitted to {seen.sum()} benign samples; the components weigh {weights.round(2)}.")
    areas = {}
    for name, score in outputs.items():
        score = score.numpy()
        areas[name] = metrics.roc_auc_score(malignant[~seen], score[~seen])
        flagged = score > np.quantile(score[seen], 0.95)
        print(
            f"{name}: AUC {areas[name]:.2f}. Its 95th percentile flags "
            f"{flagged[malignant].mean():.0%} of the malignant samples and "
            f"{flagged[~malignant & ~seen].mean():.0%} of the unseen benign ones."
        )
    return areas


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "out/anomalies")
