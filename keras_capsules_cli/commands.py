"""The commands and their flags."""

import sys
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from keras_capsules_cli import flags, printing
from keras_capsules_cli.inputs import gather_inputs, parse_class_weight, parse_space
from keras_capsules_cli.predictions import predictions
from keras_capsules_cli.process import library, native_stderr_silenced

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_KIND_OF_MODEL = {
    "compact_capsnet": "image",
    "capsnet": "image",
    "signal_capsnet": "signal",
    "hcapsnet": "text",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("keras-capsules"))
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train, explain and export capsule networks. Try: keras-capsules train sample --out run"""


def _picked(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: arguments[name] for name in names}


def _training_options(arguments: dict[str, Any], kc: Any) -> dict[str, Any]:
    augment = arguments["augment"]
    return _picked(arguments, flags.TRAINING) | {
        "augment": None if augment is None else augment.replace(",", " ").split(),
        "class_weight": parse_class_weight(arguments["class_weight"], kc),
    }


@app.command()
def train(
    source: flags.Source,
    out: flags.Out,
    model: Annotated[
        str | None, Option(help="compact_capsnet, capsnet, signal_capsnet or hcapsnet.")
    ] = None,
    routing: Annotated[str | None, Option(help="consistency, dynamic or hyperplane.")] = None,
    learning_rate: Annotated[float | None, Option(help="The schedule's peak.")] = None,
    test: flags.Test = None,
    validation: flags.Validation = None,
    validation_split: flags.ValidationSplit = 0.2,
    fold: flags.Fold = None,
    data_dir: flags.DataDir = None,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    label_separator: flags.LabelSeparator = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    group_column: flags.GroupColumn = None,
    image_size: flags.ImageSize = None,
    reconstruction: flags.Reconstruction = None,
    augment: flags.Augment = None,
    vectors: flags.Vectors = None,
    train_vectors: flags.TrainVectors = None,
    tokens: flags.Tokens = None,
    max_length: flags.MaxLength = None,
    vocabulary_size: flags.VocabularySize = None,
    epochs: flags.SuitsData = None,
    batch_size: flags.SuitsData = None,
    class_weight: flags.ClassWeight = None,
    monitor: flags.Monitor = None,
    patience: flags.Patience = None,
    precision: flags.Precision = None,
    seed: flags.Seed = 0,
    resume: flags.Resume = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in RUN.")] = False,
    strategy: Annotated[
        str | None, Option(help="mirrored, or multi-worker with TF_CONFIG.")
    ] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to RUN/tensorboard.")] = False,
) -> None:
    """Train a classifier, and keep its best epoch."""
    arguments = dict(locals())
    with library(training=True, strategy=strategy) as kc:
        kind = _KIND_OF_MODEL.get(model or "")
        run = kc.train(
            kc.data.load(source, kind=kind, **_picked(arguments, flags.LOADING)),
            out,
            model=model,
            routing=routing,
            learning_rate=learning_rate,
            overwrite=overwrite,
            strategy=strategy,
            tensorboard=tensorboard,
            **_training_options(arguments, kc),
        )
        printing.print_run(run)
        place = run.path if run.path.exists() else "the chief's folder"
        print(f"The run is in {place}", file=sys.stderr)


@app.command()
def tune(
    source: flags.Source,
    out: flags.Out,
    trials: Annotated[int, Option(help="How many models to train. The first is the default.")] = 20,
    algorithm: Annotated[str, Option(help="random, hyperband or bayesian.")] = "random",
    space: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUES",
            help="Fix or widen a setting: routing=dynamic, iterations=1,3,5 or dropout=0:0.6. "
            "Repeat it for others.",
        ),
    ] = None,
    test: flags.Test = None,
    validation: flags.Validation = None,
    validation_split: flags.ValidationSplit = 0.2,
    fold: flags.Fold = None,
    data_dir: flags.DataDir = None,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    label_separator: flags.LabelSeparator = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    group_column: flags.GroupColumn = None,
    image_size: flags.ImageSize = None,
    reconstruction: flags.Reconstruction = None,
    augment: flags.Augment = None,
    vectors: flags.Vectors = None,
    train_vectors: flags.TrainVectors = None,
    tokens: flags.Tokens = None,
    max_length: flags.MaxLength = None,
    vocabulary_size: flags.VocabularySize = None,
    epochs: flags.SuitsData = None,
    batch_size: flags.SuitsData = None,
    class_weight: flags.ClassWeight = None,
    monitor: flags.Monitor = None,
    patience: flags.Patience = None,
    precision: flags.Precision = None,
    seed: flags.Seed = 0,
    resume: flags.Resume = False,
) -> None:
    """Search for the best model on validation data, and keep it as a run."""
    arguments = dict(locals())
    with library(training=True) as kc:
        changes = parse_space(space or [], kc)
        run = kc.tune(
            kc.data.load(source, **_picked(arguments, flags.LOADING)),
            out,
            trials=trials,
            algorithm=algorithm,
            space=changes,
            **_training_options(arguments, kc),
        )
        print()
        printing.print_run(run)
        print(f"The run of trial {run.trials[0]['trial']} is in {run.path}", file=sys.stderr)


@app.command()
def evaluate(
    run: flags.Run,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=flags.SOURCE_HELP)] = None,
    data_dir: flags.DataDir = None,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    label_separator: flags.LabelSeparator = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    as_json: flags.AsJson = False,
) -> None:
    """Score a run on SOURCE's test split, or on all of SOURCE if it has none.

    Without SOURCE, print the scores that training recorded.
    """
    reading = _picked(locals(), flags.READING)
    with library() as kc:
        opened = kc.load_run(run)
        if source is not None:
            show = printing.print_json if as_json else printing.print_report
            show(opened.evaluate(source, **reading))
        elif as_json:
            printing.print_json(opened.metrics | opened.reports)
        else:
            printing.print_run(opened, in_full=True)


@app.command()
def predict(
    run: flags.Run,
    inputs: flags.Inputs = None,
    literal: flags.Literal = False,
    as_json: flags.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, safe for a spreadsheet.")] = False,
) -> None:
    """Classify inputs, or else stdin. Scores are capsule lengths, which do not sum to 1."""
    with library() as kc:
        opened = kc.load_run(run)
        items = gather_inputs(inputs or [], opened.kind, literal, kc)
        show = (
            printing.print_json_lines
            if as_json
            else printing.print_csv
            if as_csv
            else printing.print_table
        )
        show(predictions(opened, items), opened.class_names)


@app.command()
def explain(
    run: flags.Run,
    out: Annotated[Path, Option(metavar="FILE", help="The .html file to write.")],
    inputs: flags.Inputs = None,
    literal: flags.Literal = False,
    data: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Find the mistakes in this, not in the validation data."),
    ] = None,
    data_dir: flags.DataDir = None,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    label_separator: flags.LabelSeparator = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
) -> None:
    """Write a web page on what the model learnt, and on what fed its scores for each INPUT."""
    reading = _picked(locals(), flags.READING)
    with library() as kc:
        opened = kc.load_run(run)
        items = gather_inputs(inputs, opened.kind, literal, kc) if inputs else None
        print(kc.explain(opened, items, out, data=data, **reading))


@app.command()
def export(
    run: flags.Run,
    to: Annotated[Path, Option(metavar="DIR", help="The model's folder: saved_models/NAME.")],
    version: Annotated[int | None, Option(help="The default is the next free one.")] = None,
    format: Annotated[str, Option(help="saved_model, litert or onnx.")] = "saved_model",
) -> None:
    """Write the model's next version, for TF Serving or another runtime, and print its folder."""
    with library() as kc:
        with native_stderr_silenced():  # The converters log whatever the level.
            folder = kc.export(kc.load_run(run), to, version=version, format=format)
        print(folder)


def main() -> None:
    app(prog_name="keras-capsules")
