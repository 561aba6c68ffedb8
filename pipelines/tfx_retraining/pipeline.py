"""Retrains on the newest span: python pipeline.py DATA_FOLDER OUTPUT_FOLDER [BEAM_FLAG ...]

Run it whenever DATA_FOLDER gains a folder `span-N` of CSV files. The analyzers cover the last 30
spans, but only the newest is read: the others come from the analyzer cache.
"""

import argparse
from pathlib import Path

from ml_metadata.proto import Artifact
from tfx import v1 as tfx
from tfx.orchestration import metadata

MODULE_FILE = str(Path(__file__).with_name("model.py").resolve())
NUM_SPANS = 30

artifacts = tfx.types.standard_artifacts


class EachSpanOnce(tfx.dsl.experimental.SpanRangeStrategy):
    """ExampleGen imports a span again if its files change. Only the last copy may count."""

    def resolve_artifacts(self, store, input_dict):
        copies = sorted(input_dict["examples"], key=lambda examples: examples.id)
        by_span = {examples.get_custom_property("span"): examples for examples in copies}
        return super().resolve_artifacts(store, {"examples": list(by_span.values())})


def import_newest_span(data: Path) -> tfx.components.CsvExampleGen:
    return tfx.components.CsvExampleGen(
        input_base=str(data),
        input_config=tfx.proto.Input(
            splits=[tfx.proto.Input.Split(name="all", pattern="span-{SPAN}/*.csv")]
        ),
    )


def create_pipeline(data: Path, output: Path, beam_flags: list[str]) -> tfx.dsl.Pipeline:
    newest = import_newest_span(data)
    statistics = tfx.components.StatisticsGen(examples=newest.outputs["examples"])
    schema = tfx.components.SchemaGen(statistics=statistics.outputs["statistics"])

    window = tfx.proto.RangeConfig(rolling_range=tfx.proto.RollingRange(num_spans=NUM_SPANS))
    spans = tfx.dsl.Resolver(
        strategy_class=EachSpanOnce,
        config={"range_config": window},
        examples=tfx.dsl.Channel(type=artifacts.Examples, producer_component_id=newest.id),
    ).with_id("spans")
    spans.add_upstream_node(newest)
    cache = _latest(artifacts.TransformCache)
    transform = tfx.components.Transform(
        examples=spans.outputs["examples"],
        schema=schema.outputs["schema"],
        module_file=MODULE_FILE,
        analyzer_cache=cache.outputs["latest"],
        custom_config={"previous_transform": _last_transform(output)},
        # Either of these would read every span again.
        materialize=False,
        disable_statistics=True,
    )

    last_model = _latest(artifacts.Model)
    trainer = tfx.components.Trainer(
        module_file=MODULE_FILE,
        examples=newest.outputs["examples"],
        transform_graph=transform.outputs["transform_graph"],
        base_model=last_model.outputs["latest"],
    )
    serving = tfx.proto.PushDestination.Filesystem(base_directory=str(output / "serving"))
    pusher = tfx.components.Pusher(
        model=trainer.outputs["model"],
        push_destination=tfx.proto.PushDestination(filesystem=serving),
    )
    return tfx.dsl.Pipeline(
        pipeline_name="retraining",
        pipeline_root=str(output / "artifacts"),
        metadata_connection_config=_database(output),
        components=[
            *(newest, statistics, schema),
            *(spans, cache, transform),
            *(last_model, trainer, pusher),
        ],
        enable_cache=True,
        beam_pipeline_args=["--runner=FnApiRunner", *beam_flags],
    )


def _latest(kind: type[tfx.dsl.Artifact]) -> tfx.dsl.Resolver:
    """Finds the last artifact of a kind. On the first run it finds none."""
    return tfx.dsl.Resolver(
        strategy_class=tfx.dsl.experimental.LatestArtifactStrategy,
        latest=tfx.dsl.Channel(type=kind),
    ).with_id(f"last_{kind.TYPE_NAME}")


def _last_transform(output: Path) -> str | None:
    """The folder of the last finished Transform. A resolver cannot feed `custom_config`."""
    with metadata.Metadata(_database(output)) as database:
        graphs = database.store.get_artifacts_by_type(artifacts.TransformGraph.TYPE_NAME)
    finished = {graph.id: graph.uri for graph in graphs if graph.state == Artifact.LIVE}
    return finished[max(finished)] if finished else None


def _database(output: Path):
    return tfx.orchestration.metadata.sqlite_metadata_connection_config(str(output / "metadata.db"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Retrains on the newest span.")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    args, beam_flags = parser.parse_known_args()
    pipeline = create_pipeline(args.data.resolve(), args.output.resolve(), beam_flags)
    tfx.orchestration.LocalDagRunner().run(pipeline)


if __name__ == "__main__":
    main()
