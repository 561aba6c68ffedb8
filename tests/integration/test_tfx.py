"""Runs pipelines/tfx_retraining over two spans, in TFX's own environment."""

import dataclasses
import gzip
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from sklearn import decomposition, impute, preprocessing
from tfx import v1 as tfx

import tft_ext
from pipelines.tfx_retraining import model, pipeline
from pipelines.tfx_retraining.write_span import write_span
from tft_ext import local


@dataclasses.dataclass
class Runs:
    output: Path

    def of(self, component, output):
        """A component's outputs, oldest first."""
        found = (self.output / "artifacts" / component / output).iterdir()
        return sorted(found, key=lambda folder: int(folder.name))

    @property
    def spans(self):
        return self.of("CsvExampleGen", "examples")[1:]  # The first is the draft.

    @property
    def graphs(self):
        return self.of("Transform", "transform_graph")

    @property
    def uncached_graph(self):
        return self.of("uncached", "transform_graph")[0]

    @property
    def pushed(self):
        return max((self.output / "serving").iterdir())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A draft of span 1; span 1; span 2 while span 1 is unreadable; and both with no cache."""
    data, runs = tmp_path_factory.mktemp("data"), Runs(tmp_path_factory.mktemp("output"))
    command = [sys.executable, pipeline.__file__, data, runs.output]
    write_span(data, 1)
    (draft,) = data.glob("span-1/*")
    draft.write_text("".join(draft.read_text().splitlines(keepends=True)[:50]))
    _run_only([pipeline.import_newest_span(data)], data, runs)

    write_span(data, 1)
    subprocess.run(command, check=True)

    write_span(data, 2)
    files = [*data.glob("span-1/*"), *runs.spans[0].glob("Split-*/*")]
    contents = {file: file.read_bytes() for file in files}
    for file in files:
        file.write_bytes(gzip.compress(b"These are not records, so reading them fails."))
    # Two workers, so that accumulators are merged within a span too.
    two_workers = ["--direct_num_workers=2", "--direct_running_mode=multi_threading"]
    subprocess.run([*command, *two_workers], check=True)
    for file, content in contents.items():
        file.write_bytes(content)

    _transform_without_cache(data, runs)
    return runs


def _transform_without_cache(data, runs):
    def latest(kind, count):
        return tfx.dsl.Resolver(
            strategy_class=tfx.dsl.experimental.LatestArtifactStrategy,
            config={"desired_num_of_artifacts": count},
            found=tfx.dsl.Channel(type=getattr(tfx.types.standard_artifacts, kind)),
        ).with_id(kind)

    spans, schema = latest("Examples", 2), latest("Schema", 1)
    transform = tfx.components.Transform(
        examples=spans.outputs["found"],
        schema=schema.outputs["found"],
        module_file=pipeline.MODULE_FILE,
        custom_config={"previous_transform": str(runs.graphs[0])},
        disable_analyzer_cache=True,
        disable_statistics=True,
    ).with_id("uncached")
    _run_only([spans, schema, transform], data, runs)


def _run_only(components, data, runs):
    """Runs other components as part of the same pipeline's history."""
    retraining = pipeline.create_pipeline(data, runs.output, [])
    retraining.components = components
    tfx.orchestration.LocalDagRunner().run(retraining)


def _records(folders, split):
    files = [str(file) for folder in folders for file in sorted(folder.glob(f"Split-{split}/*"))]
    return list(tf.data.TFRecordDataset(files, "GZIP").as_numpy_iterator())


def _table(records, names):
    """The examples as a matrix, with NaN for a missing value."""
    examples = [tf.train.Example.FromString(record).features.feature for record in records]
    return np.array([[(e[n].float_list.value or [np.nan])[0] for n in names] for e in examples])


def test_the_second_run_counts_each_span_once_without_reading_the_first(runs):
    first, second = (len(_records([span], "train")) for span in runs.spans)
    for name in ("pca", "clusters"):
        assert [tft_ext.load(graph, name).count for graph in runs.graphs] == [first, first + second]


@pytest.mark.parametrize("name", ["pca", "clusters"])
def test_the_cached_result_equals_an_uncached_run_over_both_spans(runs, name):
    cached, uncached = (tft_ext.load(g, name) for g in (runs.graphs[1], runs.uncached_graph))
    for field, value in uncached.arrays().items():
        if not field.startswith("_"):
            np.testing.assert_allclose(getattr(cached, field), value, 1e-9, 1e-11, err_msg=field)


def test_inferred_optional_features_give_the_pca_of_mean_filled_rows(runs):
    spec = tft.TFTransformOutput(str(runs.graphs[1])).raw_feature_spec()
    assert sum(isinstance(feature, tf.io.VarLenFeature) for feature in spec.values()) == 20

    pca = tft_ext.load(runs.graphs[1], "pca")
    rows = _table(_records(runs.spans, "train"), pca.feature_names)
    filled = preprocessing.scale(impute.SimpleImputer().fit_transform(rows))
    oracle = decomposition.PCA(model.NUM_AXES, svd_solver="full").fit(filled)
    biased = oracle.explained_variance_ * (len(rows) - 1) / len(rows)
    np.testing.assert_allclose(pca.explained_variance, biased, rtol=1e-6)
    cosines = np.abs(oracle.components_ @ pca.components)
    np.testing.assert_allclose(cosines, np.eye(model.NUM_AXES), atol=1e-5)


def test_retraining_aligns_the_axes_and_warm_starts_the_mixture(runs):
    records = _records(runs.spans, "train")
    old, new = (tft_ext.load(graph, "pca") for graph in runs.graphs)
    rows = dict(zip(new.feature_names, _table(records, new.feature_names).T, strict=True))
    fresh = local.pca_model(rows, model.NUM_AXES, standardize=True, nan_policy="mean")

    def drift(pca):
        return np.linalg.norm(local.apply_pca(rows, pca) - local.apply_pca(rows, old))

    assert new.aligned
    assert drift(new) < 0.5 * drift(fresh)

    old, new = (tft_ext.load(graph, "clusters") for graph in runs.graphs)
    rows = {name: rows[name] for name in model.CLUSTERED}
    warm = local.gaussian_mixture(rows, model.NUM_CLUSTERS, initial_guess=old)
    np.testing.assert_allclose(new.means, warm.means, rtol=1e-6)
    assert np.mean(local.mixture_component(rows, new) == local.mixture_component(rows, old)) > 0.7


def test_the_pushed_model_predicts_alike_on_raw_and_on_transformed_examples(runs):
    raw = _records(runs.spans, "eval")
    serve = tf.saved_model.load(str(runs.pushed)).signatures["serving_default"]
    on_raw = serve(examples=tf.constant(raw))["probability"].numpy()[:, 0]

    spec = tft.TFTransformOutput(str(runs.uncached_graph)).transformed_feature_spec()
    materialized = [*runs.of("uncached", "transformed_examples")[0].iterdir()]
    features = tf.io.parse_example(_records(materialized, "eval"), spec)
    labels = features.pop(model.LABEL).numpy()[:, 0]
    trained = keras.saving.load_model(runs.pushed / model.KERAS_FILE)
    on_transformed = trained(features).numpy()[:, 0]

    # Transform does not keep the order of examples.
    np.testing.assert_allclose(np.sort(on_raw), np.sort(on_transformed), atol=1e-5)
    assert np.mean((on_transformed > 0.5) == labels) > 0.85
