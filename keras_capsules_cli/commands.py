"""The commands. Each imports what needs the library itself, so that --help need not."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from importlib.metadata import version as installed_version
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from keras_capsules_cli import flags
from keras_capsules_cli.process import library, native_stderr_silenced

_SOME_FAILED = 1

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
    """Train, compare and export capsule networks. Try: keras-capsules train sample --out run"""


def _command(group: flags.Group) -> Callable[[Callable[..., None]], None]:
    """Adds a command that runs inside `library`. Its `**options` receives the group's flags."""

    def add(command: Callable[..., None]) -> None:
        @wraps(command)
        def run(modules: list[str] | None, **options: Any) -> None:
            with library(command.__name__, modules, options.get("strategy")):
                command(**options)

        *parameters, _ = signature(command).parameters.values()
        for name, flag in (group | flags.COMMON).items():
            parameters += [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag)]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        app.command(cls=flags.WithOpenEndedFlags if "fine_tune" in group else None)(run)

    return add


def _load(source: str, out: Path, options: dict[str, Any]) -> Any:
    import keras_capsules as kc

    stored = kc.data_options(out) if options["resume"] else {}
    loading = stored | flags.given(options, flags.LOADING)
    if options["model"] not in (None, "backbone_capsnet"):
        loading.setdefault("kind", kc.models.input_kind(options["model"]))
    return kc.data.load(source, **loading)


@_command(flags.LOADING)
def inspect(source: flags.Source, **options: Any) -> None:
    """Show how SOURCE is read, without training on it."""
    import keras_capsules as kc

    print(kc.data.load(source, **flags.given(options, flags.LOADING)))


@_command(flags.TRAIN | flags.LOADING)
def train(source: flags.Source, out: flags.Out, **options: Any) -> None:
    """Train a classifier, and keep its best epoch."""
    import keras_capsules as kc
    from keras_capsules_cli import inputs, printing

    settings = inputs.parse_settings(flags.given(options, flags.TRAIN))
    run = kc.train(_load(source, out, options), out, seed=options["seed"], **settings)
    printing.print_run(run)
    place = run.path if run.path.exists() else "the chief's folder"
    print(f"The run is in {place}", file=sys.stderr)


@_command(flags.COMPARE | flags.LOADING | flags.SEED_OF_SPLIT)
def compare(
    source: flags.Source,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to keep the runs and results in.")],
    **options: Any,
) -> None:
    """Train capsules and their controls on the same folds, and test each against the first.

    The flags of train apply to every model. The exit status is 1 if some runs failed.
    """
    import keras_capsules as kc
    from keras_capsules_cli import inputs

    settings = inputs.parse_settings(flags.given(options, flags.COMPARE))
    print(result := kc.compare(_load(source, out, options), out, **settings))
    print(f"\nThe comparison is in {result.path}. `explain` makes its page.", file=sys.stderr)
    if result.failures:
        raise typer.Exit(_SOME_FAILED)


@_command(flags.TUNE | flags.LOADING)
def tune(source: flags.Source, out: flags.Out, **options: Any) -> None:
    """Search for the best model on validation data, and keep it as a run."""
    import keras_capsules as kc
    from keras_capsules_cli import inputs, printing

    settings = inputs.parse_settings(flags.given(options, flags.TUNE))
    run = kc.tune(_load(source, out, options), out, seed=options["seed"], **settings)
    print()
    printing.print_run(run)
    print(f"The run of trial {run.trials[0]['trial']} is in {run.path}", file=sys.stderr)


@_command(flags.JSON | flags.READING)
def evaluate(
    run: flags.Run,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=flags.SOURCE_HELP)] = None,
    **options: Any,
) -> None:
    """Score a run on SOURCE's test split, or on all of SOURCE if it has none.

    Without SOURCE, print the scores that training recorded.
    """
    import keras_capsules as kc
    from keras_capsules_cli import printing

    opened = kc.load_run(run)
    if source is not None:
        report = opened.evaluate(source, **flags.given(options, flags.READING))
        show = printing.print_metrics if opened.class_names is None else printing.print_report
        (printing.print_json if options["as_json"] else show)(report)
    elif options["as_json"]:
        printing.print_json(opened.metrics | opened.reports | {"rivals": opened.rivals})
    else:
        printing.print_run(opened, in_full=True)


@_command(flags.READING)
def calibrate(run: flags.Run, source: flags.Source, **options: Any) -> None:
    """Fit a run's confidence and unfamiliar on labelled examples, and store them in the run.

    SOURCE's test split is left out, and so is every example that the run was trained on.
    """
    import keras_capsules as kc
    from keras_capsules_cli import printing

    report = kc.load_run(run).calibrate(source, **options)
    print(f"Calibrated on {report['examples']:,} examples.")
    printing.print_coverage(report)


@_command(flags.PREDICT | flags.UNLABELLED)
def predict(run: flags.Run, inputs: flags.Inputs = None, **options: Any) -> None:
    """Classify each INPUT, or each row of it. Without any, classify the lines of standard input.

    The scores are capsule lengths from 0 to 1, and do not sum to 1. The confidence is a
    probability. The exit status is 1 if some images could not be read, and the others were.
    """
    import keras_capsules as kc
    from keras_capsules_cli.inputs import gather_sources
    from keras_capsules_cli.predictions import print_answers, write_answers

    out, as_json, as_csv = options["out"], options["as_json"], options["as_csv"]
    if out and (as_json or as_csv):
        raise kc.InputError("The name of --out chooses the format. Leave out --json and --csv.")
    opened = kc.load_run(run)
    as_table = bool(out or (as_csv and not as_json))
    sources = gather_sources(inputs or [], opened.kind, options["literal"], as_table)
    how = {name: options[name] for name in ("min_confidence", *flags.UNLABELLED)}
    if as_table:
        failed = write_answers(opened, sources, out, bool(options["overwrite"]), how)
    else:
        failed = print_answers(opened, sources, as_json, how)
    if failed:
        raise typer.Exit(_SOME_FAILED)


@_command(flags.EXPLAIN | flags.READING)
def explain(
    run: flags.Run,
    out: Annotated[Path, Option(metavar="FILE", help="The .html file to write.")],
    inputs: flags.Inputs = None,
    **options: Any,
) -> None:
    """Write a web page on what the model learnt, and on what led to its scores for each INPUT.

    RUN may also be the folder of a comparison.
    """
    import keras_capsules as kc
    from keras_capsules_cli.inputs import gather_sources
    from keras_capsules_cli.predictions import inputs_to_explain

    literal, items = options.pop("literal"), None
    if inputs:
        opened = kc.load_run(run)
        how = {name: options[name] for name in flags.UNLABELLED}
        items = inputs_to_explain(opened, gather_sources(inputs, opened.kind, literal, False), how)
        if not options["data"]:  # These flags were then meant for the inputs alone.
            options |= dict.fromkeys(how)
    print(kc.explain(opened if inputs else run, items, out, **options))


@_command(flags.EXPORT)
def export(
    run: flags.Run,
    to: Annotated[
        Path, Option(metavar="DIR", help="The model's folder, such as saved_models/NAME.")
    ],
    **options: Any,
) -> None:
    """Write the model's next version, for TF Serving or another runtime, and print its folder."""
    import keras_capsules as kc
    from keras_capsules_cli import inputs, printing

    for name in ("example", "warmup"):
        options[name] = options[name] and inputs.read_example(options[name])
    if options["format"] is None:
        options["format"] = "saved_model"
    is_for_server = options["format"] == "saved_model"
    # The converters log whatever the level.
    with nullcontext() if is_for_server else native_stderr_silenced():
        folder = kc.export(kc.load_run(run), to, **options)
    print(folder)
    if is_for_server:
        printing.print_serving_command(to, options["model_list"])


def main() -> None:
    app(prog_name="keras-capsules")
