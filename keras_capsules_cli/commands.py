"""The commands and their flags. Each imports the library itself, so that --help need not."""

import sys
from contextlib import nullcontext
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from keras_capsules_cli import flags, printing
from keras_capsules_cli.inputs import gather_sources, parse_class_weight, parse_space, read_example
from keras_capsules_cli.predictions import inputs_to_explain, print_answers, write_answers
from keras_capsules_cli.process import keep_a_chief_off_the_gpu, library, native_stderr_silenced

if TYPE_CHECKING:
    import keras_capsules as kc

_SOME_ROWS_FAILED = 1
_Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file that --out names.")]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


def _load(source: str, out: Path, resume: bool, options: dict[str, Any]) -> "kc.data.Data":
    import keras_capsules as kc

    loading = (kc.data_options(out) if resume else {}) | flags.given(options, flags.LOADING)
    if options["model"] not in (None, "backbone_capsnet"):
        loading.setdefault("kind", kc.models.input_kind(options["model"]))
    return kc.data.load(source, **loading)


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    augment, layers = options["augment"], options["fine_tune"]
    if layers is not None:
        layers = int(layers) if layers.isdecimal() else layers == flags.ALL_LAYERS or layers
    return flags.given(options, flags.TRAINING) | {
        "augment": None if augment is None else augment.replace(",", " ").split(),
        "class_weight": parse_class_weight(options["class_weight"]),
        "fine_tune": layers,
        "seed": options["seed"],
    }


@app.command()
@flags.taking(flags.LOADING)
def inspect(source: flags.Source, **options: Any) -> None:
    """Show how SOURCE is read, without training on it."""
    with library():
        import keras_capsules as kc

        print(kc.data.load(source, **flags.given(options, flags.LOADING)))


@app.command(cls=flags.WithBareFineTune)
@flags.taking(flags.TRAINING, flags.TRAIN_ONLY, flags.LOADING)
def train(
    source: flags.Source,
    out: flags.Out,
    resume: flags.Resume = False,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace the run in RUN, once the new one has stored an epoch."),
    ] = False,
    strategy: Annotated[
        str | None,
        Option(
            help="Train on several devices: mirrored for this machine's, or multi-worker for the "
            "machines that TF_CONFIG lists."
        ),
    ] = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write TensorBoard logs to RUN/tensorboard.")
    ] = False,
    rival: flags.Rival = None,
    modules: flags.Modules = None,
    **options: Any,
) -> None:
    """Train a classifier, and keep its best epoch."""
    with library(modules, training=True, strategy=strategy):
        import keras_capsules as kc

        run = kc.train(
            _load(source, out, resume, options),
            out,
            resume=resume,
            overwrite=overwrite,
            rival=rival,
            strategy=strategy,
            tensorboard=tensorboard,
            **flags.given(options, flags.TRAIN_ONLY),
            **_settings(options),
        )
        printing.print_run(run)
        place = run.path if run.path.exists() else "the chief's folder"
        print(f"The run is in {place}", file=sys.stderr)


@app.command(cls=flags.WithBareFineTune)
@flags.taking(flags.TRAINING, flags.LOADING)
def tune(
    source: flags.Source,
    out: flags.Out,
    trials: Annotated[
        int | None,
        Option(help="How many models to train, by default 20. The first is the default model."),
    ] = None,
    algorithm: Annotated[
        str | None,
        Option(help="How trials are proposed: random (the default), hyperband or bayesian."),
    ] = None,
    space: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUES",
            help="Change what is searched. Give one value (routing=dynamic), choices "
            "(iterations=1,3,5) or a range (dropout=0:0.6). Repeat the flag for each setting.",
        ),
    ] = None,
    resume: flags.Resume = False,
    rival: flags.Rival = None,
    **options: Any,
) -> None:
    """Search for the best model on validation data, and keep it as a run."""
    keep_a_chief_off_the_gpu()
    with library(training=True):
        import keras_capsules as kc

        changes = parse_space(space or [])
        run = kc.tune(
            _load(source, out, resume, options),
            out,
            trials=trials,
            algorithm=algorithm,
            space=changes,
            rival=rival,
            resume=resume,
            **_settings(options),
        )
        print()
        printing.print_run(run)
        print(f"The run of trial {run.trials[0]['trial']} is in {run.path}", file=sys.stderr)


@app.command()
@flags.taking(flags.READING)
def evaluate(
    run: flags.Run,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=flags.SOURCE_HELP)] = None,
    as_json: flags.AsJson = False,
    modules: flags.Modules = None,
    **reading: Any,
) -> None:
    """Score a run on SOURCE's test split, or on all of SOURCE if it has none.

    Without SOURCE, print the scores that training recorded.
    """
    with library(modules):
        import keras_capsules as kc

        opened = kc.load_run(run)
        if source is not None:
            report = opened.evaluate(source, **flags.given(reading, flags.READING))
            show = printing.print_metrics if opened.kind is None else printing.print_report
            (printing.print_json if as_json else show)(report)
        elif as_json:
            printing.print_json(opened.metrics | opened.reports | {"rivals": opened.rivals})
        else:
            printing.print_run(opened, in_full=True)


@app.command()
@flags.taking(flags.READING)
def calibrate(
    run: flags.Run, source: flags.Source, modules: flags.Modules = None, **reading: Any
) -> None:
    """Fit a run's confidence and unfamiliar on labelled examples, and store them in the run.

    SOURCE's test split is left out, and so is every example that the run was trained on.
    """
    with library(modules):
        import keras_capsules as kc

        printing.print_calibration(kc.load_run(run).calibrate(source, **reading))


@app.command()
@flags.taking(flags.UNLABELLED)
def predict(
    run: flags.Run,
    inputs: flags.Inputs = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the table's columns and the answers to a .csv, .jsonl or .parquet file.",
        ),
    ] = None,
    overwrite: _Overwrite = False,
    min_confidence: Annotated[
        float | None,
        Option(metavar="P", help="Mark a row that is less sure as doubtful, and give it no label."),
    ] = None,
    literal: flags.Literal = False,
    as_json: flags.AsJson = False,
    as_csv: Annotated[
        bool, Option("--csv", help="Print the table that --out FILE.csv would write.")
    ] = False,
    modules: flags.Modules = None,
    **reading: Any,
) -> None:
    """Classify each INPUT, or each row of it. Without any, classify the lines of standard input.

    The scores are capsule lengths from 0 to 1, and do not sum to 1. The confidence is a
    probability. The exit status is 1 if some images could not be read, and the others were.
    """
    with library(modules):
        import keras_capsules as kc

        if out and (as_json or as_csv):
            raise kc.InputError("The name of --out chooses the format. Leave out --json and --csv.")
        opened = kc.load_run(run)
        as_table = out is not None or (as_csv and not as_json)
        sources = gather_sources(inputs or [], opened.kind, literal, as_table)
        options = {"min_confidence": min_confidence, **reading}
        if as_table:
            failed = write_answers(opened, sources, out, overwrite, options)
        else:
            show = printing.print_json_lines if as_json else printing.print_table
            failed = print_answers(opened, sources, show, options)
    if failed:
        raise typer.Exit(_SOME_ROWS_FAILED)


@app.command()
@flags.taking(flags.READING)
def explain(
    run: flags.Run,
    out: Annotated[Path, Option(metavar="FILE", help="The .html file to write.")],
    inputs: flags.Inputs = None,
    overwrite: _Overwrite = False,
    literal: flags.Literal = False,
    data: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="Show the mistakes on this data, in place of those on the validation data.",
        ),
    ] = None,
    modules: flags.Modules = None,
    **reading: Any,
) -> None:
    """Write a web page on what the model learnt, and on what led to its scores for each INPUT."""
    with library(modules):
        import keras_capsules as kc

        opened = kc.load_run(run)
        items = None
        if inputs:
            sources = gather_sources(inputs, opened.kind, literal, False)
            how = {name: reading[name] for name in flags.UNLABELLED}
            items = inputs_to_explain(opened, sources, how)
            reading = reading if data else {k: v for k, v in reading.items() if k not in how}
        print(kc.explain(opened, items, out, data=data, overwrite=overwrite, **reading))


@app.command()
def export(
    run: flags.Run,
    to: Annotated[
        Path,
        Option(
            metavar="DIR", help="The folder of the model's versions, such as saved_models/NAME."
        ),
    ],
    version: Annotated[
        int | None, Option(help="The version's number. The default is one above the highest.")
    ] = None,
    format: Annotated[
        str, Option(help="The format to write: saved_model, litert or onnx.")
    ] = "saved_model",
    model_list: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also add the model to this list of TF Serving's models."),
    ] = None,
    example: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A batch of inputs to check the export on, where none can be made up: an .npz "
            "file of arrays by name, or an .npy file for one input. It is not stored.",
        ),
    ] = None,
    warmup: Annotated[
        Path | None,
        Option(metavar="FILE", help="Inputs to store for TF Serving's warm-up, as for --example."),
    ] = None,
    modules: flags.Modules = None,
) -> None:
    """Write the model's next version, for TF Serving or another runtime, and print its folder."""
    with library(modules):
        import keras_capsules as kc

        batch, stored = (file and read_example(file) for file in (example, warmup))
        # The converters log whatever the level.
        with nullcontext() if format == "saved_model" else native_stderr_silenced():
            folder = kc.export(
                kc.load_run(run),
                to,
                version=version,
                format=format,
                model_list=model_list,
                example=batch,
                warmup=stored,
            )
        print(folder)
        if format == "saved_model":
            printing.print_serving_command(to, model_list)


def main() -> None:
    app(prog_name="keras-capsules")
