"""The module_file of Transform (`preprocessing_fn`) and of Trainer (`run_fn`)."""

import os

import keras
import tensorflow as tf
import tensorflow_transform as tft
from tfx_bsl.public import tfxio

import tft_ext
from tft_ext import analyzers, mappers

LABEL = "target"
# These are never missing: a mixture can leave out a row with a gap, but cannot score it.
CLUSTERED = ("mean_radius", "mean_texture", "mean_concavity")
NUM_AXES = 6
NUM_CLUSTERS = 3
KERAS_FILE = "assets.extra/model.keras"


def preprocessing_fn(inputs, custom_config):
    previous = custom_config["previous_transform"]
    measurements = {name: x for name, x in inputs.items() if name != LABEL}
    pca = analyzers.pca_model(
        measurements,
        NUM_AXES,
        standardize=True,
        nan_policy="mean",
        align_to=tft_ext.load(previous, "pca") if previous else None,
        name="pca",
    )
    # Fitted to raw features: a mixture of the scores would need a second pass, which has no cache.
    clustered = {name: inputs[name] for name in CLUSTERED}
    mixture = analyzers.gaussian_mixture(
        clustered,
        NUM_CLUSTERS,
        initial_guess=tft_ext.load(previous, "clusters") if previous else None,
        name="clusters",
    )
    return {
        "scores": mappers.apply_pca(measurements, pca, whiten=True),
        "clusters": mappers.mixture_responsibilities(clustered, mixture),
        LABEL: inputs[LABEL],
    }


def run_fn(args):
    transform = tft.TFTransformOutput(args.transform_graph_path)
    layer = transform.transform_features_layer()

    def transform_batch(raw):
        features = layer(raw)
        return features, features.pop(LABEL)

    def read(files):
        options = tfxio.TensorFlowDatasetOptions(batch_size=32, num_epochs=1)
        raw = args.data_accessor.tf_dataset_factory(files, options, transform.raw_metadata.schema)
        # The layer does not work inside a Keras 3 functional model, so it runs in the dataset.
        return raw.map(transform_batch).cache()

    # Aligned axes and stable cluster numbers keep the last model's weights meaningful.
    if args.base_model:
        model = keras.saving.load_model(os.path.join(args.base_model, KERAS_FILE))
    else:
        model = _new_model()
    model.fit(read(args.train_files), validation_data=read(args.eval_files), epochs=10, verbose=2)
    _export(model, layer, transform.raw_feature_spec(), args.serving_model_dir)


def _new_model():
    inputs = {
        "scores": keras.Input((NUM_AXES,), name="scores"),
        "clusters": keras.Input((NUM_CLUSTERS,), name="clusters"),
    }
    joined = keras.layers.concatenate(list(inputs.values()))
    model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(joined))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
    return model


def _export(model, layer, raw_spec, folder):
    unlabelled = {name: spec for name, spec in raw_spec.items() if name != LABEL}

    def serve(examples):
        return {"probability": model(layer(tf.io.parse_example(examples, unlabelled)))}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.track(layer)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None], tf.string, name="examples")])
    archive.write_out(folder, verbose=False)
    tf.io.gfile.makedirs(os.path.dirname(os.path.join(folder, KERAS_FILE)))
    model.save(os.path.join(folder, KERAS_FILE))
