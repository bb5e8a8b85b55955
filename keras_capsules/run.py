"""`kc.train`, and the `kc.Run` that it returns: the way in to every task."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TextIO

import keras
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.classification.answering import Answering, checked_out
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.deciding import NOT_CALIBRATED, DecidingRun
from keras_capsules.classification.record import LABELLINGS, ClassifierRecord
from keras_capsules.data.batching.augmentation import Augment
from keras_capsules.data.batching.batches import Batches
from keras_capsules.data.loaded import Data
from keras_capsules.data.loading import StoredArguments
from keras_capsules.tasks import TASKS, run_folder, task_for
from keras_capsules.training.distribute.strategies import choose_strategy, is_chief
from keras_capsules.training.job import Job
from keras_capsules.training.optimizers import users_optimizer
from keras_capsules.training.runs.migrations import COMPARISON_MIGRATIONS
from keras_capsules.training.runs.parsing import damaged, parse
from keras_capsules.training.runs.record import Record
from keras_capsules.training.runs.search_record import read_search
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.task import Task
from keras_capsules_options import OPTIONS

COMPARISON_FILE = "comparison.json"


@dataclass
class _Compared:
    """What `data_options` reads of a comparison."""

    loading: StoredArguments


class Run:
    """A run folder, opened. `kc.train`, `kc.tune` and `kc.load_run` return one.

    Files are read on first use. If the folder's model has been replaced by then, you get an error
    and must load the run again. A run on `from_batches` cannot read files or tables.

    Attributes:
        path: The folder.
        task: `"classification"` or `"multi_label"`. For a run on batches, which has no `kind` or
            `rivals`, it is `"batch_classification"` with `class_names` and `"custom"` without.
        kind: What the model takes: `"image"`, `"signal"`, `"text"` or `"array"`.
        class_names: In the order of the scores.
        examples: The counts of `train`, `validation` and `test` examples.
        metrics: The best epoch's `validation_accuracy`, `test_accuracy` and more.
        reports: What `evaluate` gave for `validation` and `test` when training ended.
        rivals: For those splits, the `name` and the measures of a baseline that learnt from the
            same rows: a linear probe on a backbone's features, TF-IDF for texts, or ridge
            regression on fixed kernels for signals.
        thresholds: For multi-label data, the score above which each class is present; or `None`.
        history: The loss and the metrics of each epoch.
        trials: The leaderboard of the search that chose this run, if one did. The best comes first,
            and each has `trial`, `score` (`None` if it failed), `epochs` and `values`.

    Examples:
        >>> run = kc.load_run("saved_models/trec")
        >>> run.kind, len(run.class_names), run.calibrated
        ('text', 6, True)
    """

    def __init__(self, source: str | os.PathLike[str] | StoredRun) -> None:
        self._stored = stored = opened(source)
        record = stored.record
        self.path, self.task, self.kind = stored.folder.path, record.task, record.kind
        self.class_names: list[str] = getattr(record, "class_names", None)  # type: ignore[assignment]
        self.thresholds: list[float] | None = getattr(record, "thresholds", None)
        self.examples: dict[str, int] = record.examples
        self.metrics: dict[str, Any] = record.metrics
        self.history: list[dict[str, float]] = record.history
        self.reports: dict[str, Any] = record.reports
        self.rivals: dict[str, Any] = record.rivals
        self.trials: list[Any] = record.trials

    def __repr__(self) -> str:
        return f"<Run at {self.path}>"

    @property
    def model(self) -> keras.Model:
        """The best epoch's model, not compiled. With `refit`, the one retrained on every row."""
        return self._stored.model

    @property
    def calibrated(self) -> bool:
        """Whether its answers hold `confidence` and `unfamiliar`."""
        return isinstance(self._stored, DecidingRun) and self._stored.calibration is not None

    def predict(self, inputs: Any, *, min_confidence: float | None = None) -> dict[str, Any]:
        """Returns `scores`, `(n, classes)`, and `label`, the best class's name, as an export does.

        A calibrated run adds `confidence`, the probability that the label is right, and
        `unfamiliar`, the share of validation inputs that looked more like the training data.

        A blank text gets the label `""`, and an input whose scores are not finite is refused.

        For multi-label data it adds `labels`: for each input, the list of the classes present.
        `confidence` is then `(n, classes)`, the probability that each class is present.

        A run on batches takes what its model does. Without `class_names`, it returns an array for
        each output, by name.

        A run on windows answers a longer signal from the mean of its windows' scores.

        Args:
            inputs: Strings for a text model. For an image model, paths of files, opened pictures or
                pixels in 0..255, which are resized, and converted between grey and RGB, to suit it.
                For signals and arrays, an array, a list of arrays, or the paths of files. Any
                model takes a data frame with the columns that it was trained on.
            min_confidence: An input that is less sure than this gets `""` as its label. A
                multi-label input gets no labels unless the decision on every class is this sure.
                An extra field, `doubtful`, is true for those inputs.

        Examples:
            >>> run = kc.load_run("saved_models/trec")
            >>> answer = run.predict(["Who wrote Hamlet?"])
            >>> str(answer["label"][0]), answer["scores"].shape
            ('HUM', (1, 6))
        """
        if min_confidence is None:
            return self._stored.predict(inputs)
        return deciding_in(self, "`min_confidence`").predict(inputs, min_confidence)

    def predict_rows(
        self, source: Any, *, min_confidence: float | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Yields a record for each row of a source, which is read a little at a time.

        A record holds `input`, `score`, and the row's part of what `predict` returns, with the
        scores by class name. A row without an input has only `input` and an empty `label`, and an
        image that cannot be read adds `error` to those.

        Args:
            source: The path of a table, a folder, a file of lines or an array; a data frame; a
                binary stream of lines; or any iterable of texts, images' paths or opened pictures.
            min_confidence: As in `predict`.
            **options: `text_column`, `input_columns`, `time_column`, `header`, `delimiter`,
                `quotes`, `encoding` or `data_dir`, as in `kc.data.load`.

        Examples:
            >>> run = kc.load_run("saved_models/trec")
            >>> [row["label"] for row in run.predict_rows(["Who wrote Hamlet?", "Where is Lima?"])]
            ['HUM', 'LOC']
        """
        classifier = classifier_in(self, "Answering rows")
        return Answering(classifier, source, min_confidence, options).records()

    def predict_table(
        self,
        source: Any,
        out: str | os.PathLike[str] | TextIO,
        *,
        min_confidence: float | None = None,
        overwrite: bool = False,
        verbose: bool = True,
        **options: Any,
    ) -> dict[str, int]:
        """Writes a source's own columns to `out`, and then each row's answer.

        Returns the counts of `rows`, of those that were `labelled`, and of images that `failed`.
        With `min_confidence`, it also counts the `doubtful` rows.

        Args:
            source: As in `predict_rows`.
            out: A `.csv`, `.jsonl` or `.parquet` file, which appears once it is whole; or an open
                text stream, which gets CSV.
            min_confidence: As in `predict`. It adds the column `doubtful`.
            overwrite: Replace `out` if it exists.
            verbose: Show progress on standard error.
            **options: As in `predict_rows`.

        Examples:
            >>> run = kc.load_run("saved_models/trec")
            >>> run.predict_table(["Who wrote Hamlet?", ""], "answered.csv", verbose=False)
            {'rows': 2, 'labelled': 1, 'failed': 0}
        """
        classifier = classifier_in(self, "Answering rows")
        target = checked_out(source, out, overwrite)
        answering = Answering(classifier, source, min_confidence, options)
        if verbose and not self.calibrated:
            say(f"`confidence` and `unfamiliar` stay empty. {NOT_CALIBRATED}")
        return answering.write(target, overwrite, verbose)

    def calibrate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Fits `confidence` and `unfamiliar` anew, and stores them. The model does not change.

        Returns what `evaluate` would for the examples that were used.

        Args:
            data: Labelled examples: a source, `Data` or `Examples`. A test split is left out, and
                so is every example, or group, that the run was trained on. Copies count once.
                A run on batches takes batches, and cannot tell whether it was trained on them.
            **options: How to read a source, as in `kc.data.load`.

        Examples:
            >>> import shutil
            >>> run = kc.load_run(shutil.copytree("saved_models/fashion-mnist", "runs/copy"))
            >>> run.calibrate(kc.data.load("sample").test)["examples"]
            1000
        """
        return deciding_in(self, "Calibrating").calibrate(data, options)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Returns a report on the model. Classes are matched by name.

        It holds `examples`, `accuracy`, `balanced_accuracy`, `macro_f1`, `micro_f1`,
        `majority_baseline`, `by_class` and `confusion_matrix`. The rows of that matrix are the true
        classes, and it is `None` for multi-label data. `trained_on` counts the examples that the
        run was trained on, and a warning says if there are any. A blank text counts as wrong, and
        is in no column of the matrix.

        A calibrated run adds `calibration_error`, `reliability` and `coverage`. `reliability` has
        the `confidence`, `accuracy` and `examples` of each range of confidence. `coverage` has the
        share of rows `answered`, and their `accuracy`, at each `min_confidence`.

        A run on batches takes a `tf.data.Dataset`, the folder of a saved one, or `Batches`.
        Without `class_names`, it returns the model's loss and metrics, by name.

        Args:
            data: `Examples`; or `Data`, of which the test split is used, or else the validation
                split; or a source, of which the test split is used, or else every example.
            **options: How to read a source, as in `kc.data.load`.

        Examples:
            >>> report = kc.load_run("saved_models/fashion-mnist").evaluate("sample")
            >>> report["examples"], report["accuracy"] > 0.9
            (1000, True)
        """
        return self._stored.evaluate(data, options)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens the folder that `kc.train` or `kc.tune` wrote.

    Examples:
        >>> kc.load_run("saved_models/fashion-mnist").class_names[:2]
        ['T-shirt/top', 'Trouser']
    """
    return Run(path)


def opened(source: Run | StoredRun | str | os.PathLike[str]) -> StoredRun:
    """What a run wraps."""
    if isinstance(source, Run | StoredRun):
        return source._stored if isinstance(source, Run) else source
    folder = run_folder(source)
    if (folder.path / COMPARISON_FILE).exists() and not folder.can_resume:
        raise InputError(
            f"{folder.path} holds a comparison, which `kc.load_comparison` opens. Its runs are in "
            f"{folder.path / 'runs'}."
        )
    if (task := folder.read_record(Record).task) not in TASKS:
        raise damaged(folder.record_file, f"its `task` is {task!r}")
    return TASKS[task].run_type(folder)


def deciding_in(source: Run | str | os.PathLike[str], purpose: str) -> DecidingRun:
    if not isinstance(run := opened(source), DecidingRun):
        raise InputError(
            f"{purpose} needs classes, but {run.folder.path} was trained on batches and has none. "
            "Use `run.predict` in Python, or export it."
        )
    return run


def classifier_in(source: Run | str | os.PathLike[str], purpose: str) -> Classifier:
    if not isinstance(run := deciding_in(source, purpose), Classifier):
        raise InputError(
            f"{purpose} needs to read the inputs, but {run.folder.path} was trained on batches, "
            "which your own pipeline read. Use `run.predict` in Python, or export it."
        )
    return run


def data_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the arguments with which the data of a run, search or comparison was loaded.

    To get the same data again for resuming, call `kc.data.load(source, **kc.data_options(path))`.
    The result is empty if the folder holds nothing to resume, and leaves out any `test` or
    `validation` data that was in memory. For a run that was trained on a table, it holds `schema`.

    Examples:
        >>> kc.data_options("saved_models/fashion-mnist")["validation_split"]
        0.1
    """
    stored = (folder := run_folder(path)).record_to_resume(Record) or read_search(folder.path)
    if not stored and (file := folder.path / COMPARISON_FILE).exists():
        return parse(file.read_bytes(), file, _Compared, COMPARISON_MIGRATIONS).loading
    if isinstance(stored, Record) and stored.task in LABELLINGS:
        stored = folder.record_to_resume(ClassifierRecord)
    if isinstance(stored, ClassifierRecord) and stored.reading.label_columns:
        return stored.loading | {"schema": asdict(stored.reading)}
    return dict(stored.loading) if stored else {}


def train(
    data: Data | Batches,
    out: str | os.PathLike[str],
    *,
    model: str | keras.Model | None = None,
    start_from: Run | str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
    fine_tune: bool | int | None = None,
    prefix: str | None = None,
    routing: str | keras.Layer | None = None,
    iterations: int | None = None,
    pooled: bool | None = None,
    coupling_gradient: bool | None = None,
    share_weights: bool | None = None,
    reconstruction: bool | None = None,
    augment: Augment | None = None,
    vectors: Any = None,
    train_vectors: bool | None = None,
    tokens: str | None = None,
    max_length: int | None = None,
    vocabulary_size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    class_weight: str | Mapping[str, float] | None = None,
    monitor: str | None = None,
    mode: str | None = None,
    patience: int | None = None,
    refit: bool | None = None,
    precision: str | None = None,
    strategy: str | tf.distribute.Strategy | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    rival: bool | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    tensorboard: bool = False,
    verbose: bool = True,
) -> Run:
    """Trains a model with `model.fit`, keeping its best epoch in the folder `out`.

    The best epoch is chosen on validation data; without any, the last is kept. Test data is scored
    once, at the end. Settings left at `None` are chosen to suit the data or, when resuming, taken
    from the run.

    Args:
        data: The result of `kc.data.load` or `kc.data.from_batches`. With batches, pass a compiled
            `model`; the only other settings are `epochs`, `monitor`, `mode` and `patience`.
        out: The run folder.
        {options}
        strategy: `"mirrored"`, `"multi-worker"`, or what `kc.make_strategy` returned. Replicas
            share each batch. Of several workers, only the chief writes to `out`.
        seed: Fixes the batches, and the initial weights unless `model` is already built. The
            global random generators have this seed during the call, and go on from where they were
            after it. For a new run the default is 0.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        rival: Also score a baseline, for `run.rivals`: a linear probe on the backbone's features,
            TF-IDF for texts, or ridge regression on fixed kernels for signals. By default this is
            done unless it would take long.
        callbacks: Further Keras callbacks. Their logs hold each validation measure as `val_NAME`.
        tensorboard: Also log to `out/tensorboard`.
        verbose: Report progress on standard error.

    Examples:
        >>> images, labels = np.random.uniform(0, 255, (40, 8, 8, 1)), ["cat", "dog"] * 20
        >>> run = kc.train(kc.data.load((images, labels)), "runs/pets", epochs=2, verbose=False)
        >>> run.class_names, len(run.history)
        (['cat', 'dog'], 2)
    """
    arguments = {name: value for name, value in locals().items() if name in OPTIONS}
    task = task_for(data, "kc.train")(data, arguments, verbose, rival)
    seed = None if seed is None else check_integer("seed", seed, minimum=0)
    job = new_job(task, out, seed, strategy, callbacks, tensorboard)
    run = job.run(resume, overwrite)
    if is_chief(job.strategy):  # Other workers may not see the chief's folder.
        task.review(run)
    return Run(run)


def new_job(
    task: Task,
    out: str | os.PathLike[str],
    seed: int | None,
    strategy: str | tf.distribute.Strategy | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    tensorboard: bool = False,
) -> Job:
    """Checks the arguments of `train`, before any folder is made."""
    task.settings_type.checked(task.arguments)
    if users_optimizer(task.own_model) and task.arguments.get("learning_rate") is not None:
        raise InputError("A compiled model keeps its own optimiser. Leave out `learning_rate`.")
    folder, strategy = run_folder(out), choose_strategy(strategy, task.own_model)
    if tensorboard and is_chief(strategy):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
        callbacks = [keras.callbacks.TensorBoard(folder.path / "tensorboard"), *callbacks]
    return Job(task, folder, seed, strategy=strategy, callbacks=callbacks)


_HELP = "\n".join(
    textwrap.fill(f"{name}: {option.help}", 100, initial_indent=" " * 8, subsequent_indent=" " * 12)
    for name, option in OPTIONS.items()
)
train.__doc__ = (train.__doc__ or "").replace("{options}", _HELP.lstrip())
