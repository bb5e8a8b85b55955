"""Any compiled model, on the user's own batches."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.models.endpoints import input_names
from own_models import CASES, served
from processes import together
from support import assert_close, contents, normal, record_of

# It dies in its second epoch, with no chance to tidy up.
KILLED = """
import os, signal, sys, keras, keras_capsules as kc
from own_models import CASES
from support import at_epoch
name, out = sys.argv[1:]
case = CASES[name]
keras.utils.set_random_seed(0)
data = kc.data.from_batches(*map(case.batches, range(3)))
kill = at_epoch(2, lambda: os.kill(os.getpid(), signal.SIGKILL))
options = {"monitor": case.monitor, "mode": case.mode, "callbacks": [kill]}
kc.train(data, out, model=case.build(), epochs=3, **options)
"""


def data_of(name):
    return kc.data.from_batches(*map(CASES[name].batches, range(3)))


@pytest.fixture(scope="module", params=CASES)
def resumed(request, made_once):
    """A case's name, and its run, which was killed and then resumed."""

    def train(out):
        [(status, _, errors)] = together((["-c", KILLED, name, out], {}))
        assert status == -9, errors
        assert (len(kc.load_run(out).history), record_of(out)["status"]) == (1, "training")
        kc.train(data_of(name), out, model=CASES[name].build(), resume=True, verbose=False)

    name = request.param
    return name, kc.load_run(made_once(name, train))


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


@needs_signals
def test_a_killed_run_ends_as_plain_fit_would_and_keeps_its_best_epoch(resumed):
    name, run = resumed
    case, data = CASES[name], data_of(name)
    keras.utils.set_random_seed(0)
    plain = case.build().fit(data.train, epochs=3, shuffle=False, verbose=0).history
    for key, values in plain.items():
        assert [row[key] for row in run.history] == pytest.approx(values, rel=1e-4)
    scores = [row[f"validation_{case.monitor}"] for row in run.history]
    assert run.metrics[f"validation_{case.monitor}"] == {"max": max, "min": min}[case.mode](scores)
    assert run.evaluate(data.validation) == pytest.approx(run.reports["validation"], rel=1e-4)
    assert run.metrics.keys() == {f"{role}_{key}" for role in run.reports for key in plain}
    assert (run.task, run.class_names, run.calibrated, run.rivals) == ("custom", None, False, {})


@needs_signals
def test_the_export_agrees_in_the_session_loader(resumed, tmp_path):
    name, run = resumed
    version, names = kc.export(run, tmp_path), input_names(run.model)
    inputs = [batch[0] for batch in CASES[name].batches(5)]
    requests = [(version, dict(zip(names, keras.tree.flatten(x), strict=True))) for x in inputs]
    for x, found in zip(inputs, served(requests), strict=True):
        expected = run.predict(x)
        assert found.keys() == expected.keys()
        for key in found:
            assert_close(found[key], expected[key], 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_search_resumes_and_tests_only_its_winner(name, tmp_path):
    case, data = CASES[name], data_of(name)
    options = {"hypermodel": case.build, "verbose": False}
    kc.tune(data, tmp_path, trials=1, epochs=1, monitor=case.monitor, mode=case.mode, **options)
    run = kc.tune(data, tmp_path, trials=2, resume=True, **options)
    scores = [trial["score"] for trial in run.trials]
    assert scores == sorted(scores, reverse=case.mode == "max")
    assert len({trial["values"]["width"] for trial in run.trials}) == 2
    assert run.metrics[f"validation_{case.monitor}"] == scores[0]
    assert "test_loss" in run.metrics
    assert "test_loss" not in kc.load_run(tmp_path / "trials" / "0").metrics


def rows(seed=0, count=8):
    x = normal(count, 3, seed=seed)
    return tf.data.Dataset.from_tensor_slices((x, x[:, :1] * 2)).batch(4)


def line(**options):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), **{"loss": "mse"} | options)
    return model


def gap(y_true, y_pred):
    """It is not registered."""
    return keras.ops.max(keras.ops.abs(y_true - y_pred), axis=-1)


@pytest.fixture(scope="module")
def line_run(made_once):
    def train(out):
        data = kc.data.from_batches(rows(), rows(1), rows(2))
        kc.train(data, out, model=line(metrics=["mae"]), epochs=3, verbose=False)

    return kc.load_run(made_once("line", train))


@pytest.mark.quick
@pytest.mark.parametrize(("mode", "epochs", "best"), [("min", 3, 3), ("max", 2, 1)])
def test_the_mode_chooses_the_epoch_and_patience_follows_it(tmp_path, mode, epochs, best):
    data, logged = kc.data.from_batches(rows(), rows(), rows()), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: logged.append(logs["val_gap"])
    )
    options = {"epochs": 3, "monitor": "val_gap", "mode": mode, "patience": 1, "callbacks": [note]}
    run = kc.train(data, tmp_path, model=line(metrics=[gap]), **options)
    assert (len(run.history), record_of(tmp_path)["best_epoch"]) == (epochs, best)
    assert run.metrics["test_gap"] == run.evaluate(rows())["gap"] == pytest.approx(logged[best - 1])
    with pytest.raises(kc.InputError, match=r"gap.*register_keras_serializable"):
        kc.load_run(tmp_path).evaluate(rows())


def test_a_stream_of_unknown_length_is_read_as_it_is_needed(tmp_path, capsys, recwarn):
    made, ahead = [], []

    def stream():
        for _ in range(40):
            made.append(None)
            yield next(iter(rows()))

    train = tf.data.Dataset.from_generator(stream, output_signature=rows().element_spec)
    watch = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: made.clear(),
        on_train_batch_end=lambda step, logs: ahead.append(len(made) - step),
    )
    run = kc.train(kc.data.from_batches(train), tmp_path, model=line(), epochs=2, callbacks=[watch])
    assert len(ahead) == 80
    assert max(ahead) < 20
    assert (run.metrics, run.reports, record_of(tmp_path)["best_epoch"]) == ({}, {}, 2)
    assert "Epoch 2/2: loss" in capsys.readouterr().err
    assert not [each for each in recwarn if "ran out" in str(each.message)]


def test_batch_statistics_are_those_of_the_kept_weights(tmp_path):
    layers = [keras.Input((3,)), keras.layers.Dense(2), keras.layers.BatchNormalization()]
    (model := keras.Sequential([*layers, keras.layers.Dense(1)])).compile("sgd", "mse")
    dense, normalization, _ = kc.train(
        kc.data.from_batches(rows()), tmp_path, model=model
    ).model.layers
    assert_close(normalization.moving_mean, np.mean(dense(normal(8, 3)), axis=0))


def test_a_subclassed_model_with_a_metric_for_each_class_trains_but_is_not_exported(tmp_path):
    @keras.saving.register_keras_serializable("tests")
    class Gate(keras.Model):
        def build(self, shape):
            self.gain = self.add_weight((3,), "ones")

        def call(self, x):
            return keras.ops.sigmoid(x * self.gain)

    (model := Gate()).compile("sgd", "mse", metrics=[keras.metrics.F1Score(threshold=0.5)])
    signs = rows().map(lambda x, _: (x, tf.cast(x > 0, "float32")))
    run = kc.train(kc.data.from_batches(signs, signs), tmp_path / "run", model=model, epochs=1)
    assert run.metrics["validation_f1_score_2"] == pytest.approx(1)
    assert run.predict([[0.0, 0.0, 0.0]])["output"].tolist() == [[0.5] * 3]
    with pytest.raises(kc.InputError, match="subclassed"):
        kc.export(run, tmp_path / "served")


class Within(keras.metrics.Mean):
    """Its config lacks its argument."""

    def __init__(self, margin=0.0, name="within", **kwargs):
        super().__init__(name=name, **kwargs)
        self.margin = margin

    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(keras.ops.abs(y_true - y_pred) < self.margin)


def two_inputs():
    inputs = {name: keras.Input((3,), name=name) for name in "ab"}
    (model := keras.Model(inputs, keras.layers.Dense(1)(inputs["a"] - inputs["b"]))).compile(
        "sgd", "mse"
    )
    return model


@pytest.mark.parametrize("entry", ["train", "tune"])
@pytest.mark.parametrize(
    ("build", "change", "options", "message"),
    [
        (
            lambda: keras.models.clone_model(keras.Sequential(line().layers)),
            None,
            {},
            "not compiled",
        ),
        (line, None, {"monitor": "dice", "mode": "max"}, "the model logs loss. Choose"),
        (lambda: line(metrics=[gap]), None, {"monitor": "gap"}, 'higher gap is better.*mode="max"'),
        (line, None, {"mode": "best"}, "`mode` must be one of"),
        (line, None, {"batch_size": 4}, "applies only to data from `kc.data.load`"),
        (line, lambda x, y: (x[:, :2], y), {}, r"`test` do not fit.*\(None, 2\).*\(None, 3\)"),
        (line, lambda x, y: (x, {"other": y}), {}, "`test` do not fit"),
        (two_inputs, None, {}, r"`train` do not fit.*a: \(None, 3\)"),
        (lambda: line(metrics=[Within(9.0)]), None, {}, "another within.*`get_config`"),
        (lambda: line(loss=lambda y, p: (y - p) ** 2), None, {}, "in place of a Python lambda"),
    ],
)
def test_a_mistake_is_refused_before_any_training(tmp_path, entry, build, change, options, message):
    data = kc.data.from_batches(rows(), rows(), change and rows().map(change))
    given = {"model": build()} if entry == "train" else {"hypermodel": lambda hp: build()}
    with pytest.raises(kc.InputError, match=message):
        getattr(kc, entry)(data, tmp_path, **given, **options)
    assert contents(tmp_path) == {}


def test_several_inputs_are_never_paired_by_their_order_alone(tmp_path):
    data = kc.data.from_batches(rows().map(lambda x, y: ((x, -x), y)))
    with pytest.raises(kc.InputError, match="do not fit the model"):
        kc.train(data, tmp_path, model=two_inputs())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rows().repeat(), r"never ends.*\.take"),
        (lambda: rows().take(0), "has no batches"),
        (lambda: rows().map(lambda x, _: x), r"must be `\(x, y\)`"),
        (lambda: rows().map(lambda x, y: (x, y[:, 0])).unbatch(), r"End it with `\.batch"),
        (lambda: (normal(4, 3), normal(4)), "must be a tf.data.Dataset"),
    ],
)
def test_what_is_no_finite_stream_of_batches_is_refused(make, message):
    with pytest.raises(kc.InputError, match=f"`validation`.*{message}"):
        kc.data.from_batches(rows(), make())


@pytest.mark.parametrize("role", ["train", "validation", "test"])
def test_a_generator_that_does_not_start_again_is_named(tmp_path, role):
    once = iter(list(rows(count=40)))
    spent = tf.data.Dataset.from_generator(lambda: once, output_signature=rows().element_spec)
    data = kc.data.from_batches(**{"train": rows()} | {role: spent})
    with pytest.raises(kc.InputError, match="starts a new generator each time"):
        kc.train(data, tmp_path, model=line(), epochs=1)


@keras.saving.register_keras_serializable("tests")
class Shrinking(keras.layers.Layer):
    def call(self, x):
        self.add_loss(keras.ops.mean(x**2))
        return x


def test_a_model_whose_only_losses_are_its_layers_trains_without_targets(tmp_path, recwarn):
    model = keras.Sequential([keras.layers.Dense(2, kernel_regularizer="l2"), Shrinking()])
    model.compile("sgd")
    steps = tf.data.Dataset.range(2, 4).map(lambda n: (tf.ones((2, n, 3)), None))
    run = kc.train(kc.data.from_batches(steps, steps, steps), tmp_path, model=model, epochs=2)
    assert run.history[1]["loss"] < run.history[0]["loss"]
    assert run.metrics["test_loss"] == pytest.approx(run.metrics["validation_loss"])
    assert run.model.input_shape[1:] == (None, 3)
    assert not [each for each in recwarn if "Skipping" in str(each.message)]


def test_averaged_weights_are_kept_as_plain_fit_leaves_them(tmp_path):
    def averaging():
        keras.utils.set_random_seed(0)
        (model := line()).compile(keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.7), "mse")
        return model

    (plain := averaging()).fit(rows(), epochs=2, shuffle=False, verbose=0)
    run = kc.train(kc.data.from_batches(rows(), rows()), tmp_path, model=averaging(), epochs=2)
    assert_close(run.model.weights[0], plain.weights[0])
    assert run.metrics["validation_loss"] == pytest.approx(plain.evaluate(rows(), verbose=0))


def test_resuming_refuses_another_loss_and_a_spent_schedule(tmp_path):
    def decaying(loss):
        optimizer = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 2))
        (model := line()).compile(optimizer, loss)
        return model

    data = kc.data.from_batches(rows(), rows())
    kc.train(data, tmp_path, model=decaying("mse"), epochs=1)
    for loss, message in [("mae", "loss was 'mse' and is 'mae'"), ("mse", "end of its schedule")]:
        with pytest.raises(kc.InputError, match=message):
            kc.train(data, tmp_path, model=decaying(loss), epochs=2, resume=True)


def test_a_search_knows_a_metric_by_its_first_name_in_keras(tmp_path):
    def build(hp):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
        model.compile("sgd", "mse", metrics=[keras.metrics.AUC()])
        return model

    build(None)
    signs = rows().map(lambda x, y: (x, tf.cast(y > 0, "float32")))
    data = kc.data.from_batches(signs, signs)
    run = kc.tune(data, tmp_path, hypermodel=build, trials=1, epochs=1, monitor="auc")
    assert run.trials[0]["score"] == run.metrics["validation_auc"]


def test_our_signal_model_is_standardised_on_the_stream_and_never_on_another_input(tmp_path):
    x, y = 500 + normal(8, 8, 1), np.arange(8) % 2
    signals = tf.data.Dataset.from_tensor_slices((x, y)).batch(4)
    model = kc.models.signal_capsnet(
        (8, 1), 2, routing=kc.layers.DynamicRouting(2, 4, iterations=1)
    )
    other, signal = keras.Input((8, 1)), keras.Input((8, 1))
    (both := keras.Model([other, signal], model(signal) + other[:, :2, 0])).compile("sgd", "mse")
    pairs = signals.map(lambda x, y: ((0 * x, x), tf.one_hot(y, 2)))
    with pytest.warns(UserWarning, match="has never been adapted"):
        kc.train(kc.data.from_batches(pairs), tmp_path / "both", model=both, epochs=1)
    model.compile("sgd", kc.losses.SparseMarginLoss())
    run = kc.train(kc.data.from_batches(signals), tmp_path / "one", model=model, epochs=1)
    mean, variance, _ = run.model.get_layer("standardize").get_weights()
    assert (mean[0], variance[0]) == pytest.approx((x.mean(), x.var()), rel=1e-4)


@pytest.mark.quick
def test_each_kind_of_data_asks_for_what_it_needs(line_run, tmp_path):
    data, loaded = kc.data.from_batches(rows(), rows()), kc.data.load((normal(10, 16), [0, 1] * 5))
    folder = shutil.copytree(line_run.path, tmp_path / "run")
    for call, message in [
        (lambda: kc.train(data, tmp_path), "pass a compiled Keras model"),
        (lambda: kc.tune(data, tmp_path), "needs a `hypermodel`"),
        (lambda: kc.train(rows(), tmp_path), "kc.data.from_batches"),
        (lambda: kc.train(loaded, tmp_path, model=two_inputs()), "one input.*from_batches"),
        (
            lambda: kc.train(loaded, tmp_path, mode="max"),
            "only to data from `kc.data.from_batches`",
        ),
        (lambda: kc.train(loaded, tmp_path, start_from=folder), "is no classifier"),
        (lambda: kc.train(loaded, folder, resume=True), "the data or its split differs"),
        (lambda: kc.train(data, folder, resume=True), "Pass it as `model`"),
        (
            lambda: kc.train(
                kc.data.from_batches(rows(count=12), rows()), folder, model=line(), resume=True
            ),
            "the data or its split differs",
        ),
        (lambda: line_run.predict(normal(1, 3), min_confidence=0.5), "needs classes"),
        (lambda: line_run.calibrate(rows()), "needs classes"),
        (lambda: kc.reports.plot_confusion(line_run), "needs classes"),
    ]:
        with pytest.raises(kc.InputError, match=message):
            call()


def test_the_command_line_scores_draws_and_exports_such_a_run(line_run, tmp_path):
    code = """
import sys, keras_capsules_cli
for line in sys.argv[1:]:
    sys.argv = ["keras-capsules", *line.split("|")]
    try:
        keras_capsules_cli.main()
    except SystemExit as end:
        print("status", end.code or 0, flush=True)
"""
    rows(2).save(str(tmp_path / "saved"))
    run, page = line_run.path, tmp_path / "page.html"
    lines = [f"evaluate|{run}", f"evaluate|{run}|{tmp_path / 'saved'}|--json"]
    lines += [f"explain|{run}|--out|{page}", f"export|{run}|--to|{tmp_path / 'served'}"]
    lines += [f"predict|{run}|x.npy", f"calibrate|{run}|x.csv", f"evaluate|{run}|x.csv"]
    [(_, output, errors)] = together((["-c", code, *lines], {}))
    recorded, scored, *_ = output.split("status 0\n")
    assert f"{line_run.metrics['test_mae']:.6g}" in recorded
    assert json.loads(scored) == pytest.approx(line_run.reports["test"])
    assert output.count("status 0") == 4
    assert "test_mae" in page.read_text()
    assert [axes.get_ylabel() for axes in kc.reports.plot_history(run).axes] == ["Loss", "Mae"]
    *_, predicting, calibrating, evaluating = errors.splitlines()
    assert "needs classes" in predicting
    assert "needs classes" in calibrating
    assert "tf.data.Dataset.save" in evaluating
