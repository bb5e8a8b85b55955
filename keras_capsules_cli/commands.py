"""The commands and their flags."""

import sys
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from keras_capsules_cli import printing
from keras_capsules_cli.inputs import gather_inputs, parse_class_weight
from keras_capsules_cli.predictions import predictions
from keras_capsules_cli.process import library

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SOURCE_HELP = (
    "A folder, a table or an .npz file; or sample, fashion-mnist, mnist, trec, sst2, sst5, mr, "
    "subj or tfds:NAME."
)
_KIND_OF_MODEL = {
    "compact_capsnet": "image",
    "capsnet": "image",
    "signal_capsnet": "signal",
    "hcapsnet": "text",
}
TextColumn = Annotated[
    str | None, Option(metavar="C", help="The texts or image paths: a name, or a number from 0.")
]
LabelColumn = Annotated[
    list[str] | None, Option(metavar="C", help="The labels. Repeat it for columns of 0 and 1.")
]
LabelSeparator = Annotated[str | None, Option(help="What parts several labels in a cell.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Default: found out.")]
Encoding = Annotated[str | None, Option(help="Of text files. Default: found out.")]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="The folder that train wrote.")]
DataDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="A benchmark's own files, or a table's images."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]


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
    """Train, evaluate and export capsule networks. Try: keras-capsules train sample --out run"""


@app.command()
def train(
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCE_HELP)],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to keep the run in.")],
    test: Annotated[str | None, Option(metavar="SOURCE", help="Data to test on.")] = None,
    validation: Annotated[str | None, Option(metavar="SOURCE", help="Data to validate on.")] = None,
    validation_split: Annotated[float, Option(help="Else, the share to hold out.")] = 0.2,
    fold: Annotated[int | None, Option(help="Cross-validate: test on this tenth, 0 to 9.")] = None,
    data_dir: DataDir = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    header: Header = None,
    encoding: Encoding = None,
    group_column: Annotated[
        str | None, Option(metavar="C", help="Rows alike here stay in one split.")
    ] = None,
    image_size: Annotated[int | None, Option(help="Resize images to this side.")] = None,
    model: Annotated[
        str | None, Option(help="compact_capsnet, capsnet, signal_capsnet or hcapsnet.")
    ] = None,
    routing: Annotated[str | None, Option(help="consistency, dynamic or hyperplane.")] = None,
    reconstruction: Annotated[
        bool | None, Option("--reconstruction", help="Train with the papers' decoder.")
    ] = None,
    augment: Annotated[str | None, Option(help="shift, flip or shift,flip.")] = None,
    vectors: Annotated[Path | None, Option(metavar="FILE", help="Pretrained word vectors.")] = None,
    train_vectors: Annotated[
        bool | None, Option("--train-vectors", help="Train those too; the default freezes them.")
    ] = None,
    tokens: Annotated[
        str | None, Option(help="words (default), characters, or like 6-mers.")
    ] = None,
    max_length: Annotated[int | None, Option(help="The most tokens to read of a text.")] = None,
    vocabulary_size: Annotated[
        int | None, Option(help="The most tokens from the texts, and rows from the vectors.")
    ] = None,
    epochs: Annotated[int | None, Option(help="The default suits the data's size.")] = None,
    batch_size: Annotated[int | None, Option(help="The default suits the data's size.")] = None,
    learning_rate: Annotated[float | None, Option(help="The schedule's peak.")] = None,
    class_weight: Annotated[str | None, Option(help="balanced, or like spam=5,ham=1.")] = None,
    monitor: Annotated[
        str | None, Option(help="accuracy, balanced_accuracy, macro_f1, micro_f1 or loss.")
    ] = None,
    patience: Annotated[int | None, Option(help="Stop after so many epochs of no gain.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to RUN/tensorboard.")] = False,
    seed: Annotated[int, Option(help="Fixes the split, the weights and the batches.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from RUN's last epoch.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in RUN.")] = False,
) -> None:
    """Train a classifier, and keep its best epoch."""
    with library(training=True) as kc:
        data = kc.data.load(
            source,
            test=test,
            validation=validation,
            validation_split=validation_split,
            fold=fold,
            data_dir=data_dir,
            image_size=image_size,
            kind=_KIND_OF_MODEL.get(model or ""),
            group_column=group_column,
            text_column=text_column,
            label_column=label_column,
            label_separator=label_separator,
            header=header,
            encoding=encoding,
            seed=seed,
        )
        run = kc.train(
            data,
            out,
            model=model,
            routing=routing,
            reconstruction=reconstruction,
            augment=None if augment is None else augment.replace(",", " ").split(),
            vectors=vectors,
            train_vectors=train_vectors,
            tokens=tokens,
            max_length=max_length,
            vocabulary_size=vocabulary_size,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            seed=seed,
            class_weight=parse_class_weight(class_weight, kc),
            monitor=monitor,
            patience=patience,
            tensorboard=tensorboard,
            resume=resume,
            overwrite=overwrite,
        )
        printing.print_run(run)
        print(f"The run is in {run.path}", file=sys.stderr)


@app.command()
def evaluate(
    run: RunArgument,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=_SOURCE_HELP)] = None,
    data_dir: DataDir = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    header: Header = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score a run on SOURCE's test split, or on all of SOURCE if it has none.

    Without SOURCE, print the scores that training recorded.
    """
    with library() as kc:
        opened = kc.load_run(run)
        if source is not None:
            show = printing.print_json if as_json else printing.print_report
            show(
                opened.evaluate(
                    source,
                    data_dir=data_dir,
                    text_column=text_column,
                    label_column=label_column,
                    label_separator=label_separator,
                    header=header,
                    encoding=encoding,
                )
            )
        elif as_json:
            printing.print_json(opened.metrics | opened.reports)
        else:
            printing.print_run(opened, in_full=True)


@app.command()
def predict(
    run: RunArgument,
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="[INPUT...]",
            help="Image files or folders; .npy or .npz files of signals; or texts, and files of "
            "one text a line. None, or -, reads stdin.",
        ),
    ] = None,
    literal: Annotated[
        bool, Option("--text", help="Take every INPUT as text, not a file.")
    ] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, safe for a spreadsheet.")] = False,
) -> None:
    """Classify inputs. Scores are capsule lengths, which do not sum to 1."""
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
def export(
    run: RunArgument,
    to: Annotated[Path, Option(metavar="DIR", help="The model's folder: saved_models/NAME.")],
    version: Annotated[int | None, Option(help="The default is the next free one.")] = None,
) -> None:
    """Write a SavedModel version for TF Serving, and print its folder."""
    with library() as kc:
        print(kc.export(kc.load_run(run), to, version=version))


def main() -> None:
    app(prog_name="keras-capsules")
