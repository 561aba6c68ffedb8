"""The job from start to end: look at the files, run one Beam pipeline, publish the results."""

import argparse
import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

import tft_ext
from tft_ext.cli import console, formats, output, parts, paths, plan, scoring, summary
from tft_ext.cli.errors import InputError
from tft_ext.cli.formats.base import File, ReadOptions
from tft_ext.cli.layout import Layout
from tft_ext.cli.table import Table
from tft_ext.cli.task import Task

_EMBEDDED = "FnApiRunner"


def run(args: argparse.Namespace) -> None:
    options = _beam_options(args.beam_flags)
    FileSystems.set_options(options)  # Credentials and endpoints of object stores.
    target = output.Output(args.output, args.overwrite)
    fitting = args.command != "apply"
    files, task, layout = prepare(args, target.replaces)

    with target.staged() as folder:
        pipeline = beam.Pipeline(options=options)
        pieces = pipeline | "Parts" >> beam.Create(parts.split(files))
        fitted = None
        if fitting:
            with console.importing():
                from tft_ext.cli import analysis
            fitted = analysis.fit(pieces, task, layout, folder)
        else:
            output.copy_model(paths.absolute(args.model), folder)
        scoring.score(pieces, fitted, task, layout, folder)
        console.stage("Running")
        _finish(pipeline)

        console.stage("Reporting")
        with console.importing():
            from tft_ext.cli import report
        result = tft_ext.load(folder)
        sample = scoring.read_sample(folder)
        page = report.render(task, layout, result, sample, [file.label for file in files])
        paths.write(paths.join(folder, output.REPORT), page.encode(errors="replace"))
        summary.write(folder, task, layout, result, sample.total)
    console.say(report.headline(task, result) if fitting else f"Scored {sample.total:,} rows.")
    console.say(f"Wrote {args.output}; open {paths.join(args.output, output.REPORT)}")


def prepare(
    args: argparse.Namespace, is_output: Callable[[str], bool]
) -> tuple[Sequence[File], Task, Layout]:
    """Looks at the starts of the files, and says what will be done with each column."""
    earlier = summary.read_task(args.model) if args.command == "apply" else None
    reading = ReadOptions(args.format, args.delimiter, args.header_row, args.decimal)
    table = Table(formats.open_files(args.inputs, reading, is_output))
    if earlier is None:
        task, layout = plan.to_fit(args, table)
    else:
        task, layout = earlier, plan.to_apply(args, table, earlier)
    plan.announce(layout)
    for file, chunk in table.samples:  # Most faults show here, before TensorFlow is imported.
        layout.convert(file, chunk, carry=True)
    return table.files, task, layout


def _beam_options(flags: list[str]) -> PipelineOptions:
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            options = PipelineOptions(flags)
            known = options.get_all_options() if flags else {}
    except SystemExit:
        raise InputError(usage.getvalue().rpartition("error: ")[2].strip()) from None
    standard = options.view_as(StandardOptions)
    # Beam's own default downloads a runner.
    standard.runner = standard.runner or _EMBEDDED
    given = options.get_all_options(retain_unknown_options=True) if flags else {}
    if standard.runner == _EMBEDDED and (unknown := given.keys() - known.keys()):
        raise InputError(f"neither this command nor Beam has --{min(unknown)} (see --help).")
    return options


def _finish(pipeline: beam.Pipeline) -> None:
    job: Any = pipeline.run()
    try:
        state = job.wait_until_finish()
    except KeyboardInterrupt:
        job.cancel()  # Or a cluster goes on writing.
        raise
    if state != "DONE":
        raise RuntimeError(f"the job ended as {state}.")
