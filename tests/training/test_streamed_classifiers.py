"""`from_batches` with `class_names`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import assert_close, normal

NAMES = ["owl", "wren", "crow"]


def songs(count, seed=0):
    labels = np.arange(count) % 3
    return (normal(count, 3, seed=seed) / 2 + 2 * np.eye(3, dtype="f")[labels]), labels


def batches(count, seed=0, change=lambda y: y):
    x, y = songs(count, seed)
    return tf.data.Dataset.from_tensor_slices((x, change(y))).batch(16)


def streamed(change=lambda y: y, names=NAMES):
    splits = (batches(count, seed, change) for seed, count in enumerate([192, 48, 30]))
    return kc.data.from_batches(*splits, class_names=names)


def capsules(loss=None, classes=3):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8), keras.layers.Reshape((2, 4)), kc.layers.Squash()]
    layers += [kc.layers.DynamicRouting(classes, 4), kc.layers.CapsuleLength()]
    model = keras.Sequential([keras.Input((3,), name="song"), *layers])
    model.compile(keras.optimizers.Adam(0.05), loss or kc.losses.SparseMarginLoss())
    return model


def train(data, out, model=None, epochs=4, **options):
    return kc.train(data, out, model=model or capsules(), epochs=epochs, verbose=False, **options)


@pytest.fixture(scope="module")
def run(made_once):
    return kc.load_run(made_once("streamed", lambda out: train(streamed(), out)))


@pytest.mark.quick
def test_it_answers_with_labels_and_a_confidence(run):
    x, labels = songs(70, 5)
    scores = run.model(x)
    for inputs in (x, x.tolist(), batches(70, 5)):
        answer = run.predict(inputs)
        assert_close(answer["scores"], scores)
        assert answer["label"].tolist() == [NAMES[at] for at in np.argmax(scores, axis=1)]
    assert np.mean(answer["label"] == np.array(NAMES)[labels]) > 0.9
    assert run.class_names == NAMES
    assert answer["confidence"].mean() > 0.8
    assert run.predict([[1.0, 1.0, 1.0]], min_confidence=0.9999)["label"].tolist() == [""]


def test_it_reports_by_class(run):
    x, labels = songs(30, 2)
    matrix = tf.math.confusion_matrix(labels, np.argmax(run.model(x), axis=1)).numpy()
    report = run.evaluate(batches(30, 2).unbatch().shuffle(30).batch(7))
    assert report["confusion_matrix"] == run.reports["test"]["confusion_matrix"] == matrix.tolist()
    assert list(report["by_class"]) == NAMES
    assert run.metrics["test_accuracy"] == pytest.approx(matrix.trace() / 30)
    assert {"validation_loss", "test_loss", "validation_macro_f1"} <= run.metrics.keys()
    assert "coverage" in run.reports["validation"]


def test_the_export_keeps_its_inputs_name_and_gives_labels(run, tmp_path):
    serve = tf.saved_model.load(kc.export(run, tmp_path)).signatures["serving_default"]
    served, answer = serve(song=(x := songs(9, 6)[0])), run.predict(x)
    assert served["label"].numpy().astype(str).tolist() == answer["label"].tolist()
    for name in ("scores", "confidence", "unfamiliar"):
        assert_close(served[name], answer[name], 1e-4)


def test_the_model_trains_as_it_does_without_names_and_resumes(run, tmp_path):
    plain = train(streamed(names=None), tmp_path / "plain")
    train(streamed(), tmp_path / "named", epochs=2)
    resumed = train(streamed(), tmp_path / "named", resume=True)
    assert resumed.calibrated
    for other in (plain, resumed):
        assert_close(other.model(songs(5)[0]), run.model(songs(5)[0]))
    with pytest.raises(kc.InputError, match="data or its split differs"):
        train(streamed(names=NAMES[::-1]), tmp_path / "named", resume=True)


def test_one_hot_rows_are_one_label_and_multi_hot_rows_several(tmp_path):
    def several(y):
        return np.eye(3, dtype="f")[y] + np.outer(y == 1, [1, 0, 0]).astype("f")

    hot = train(
        streamed(np.eye(3, dtype="f").__getitem__), tmp_path / "a", capsules(kc.losses.MarginLoss())
    )
    assert (hot.thresholds, hot.reports["test"]["accuracy"] > 0.9) == (None, True)
    multi = train(streamed(several), tmp_path / "b", capsules(kc.losses.MarginLoss()), 6)
    assert multi.predict(2 * np.eye(3))["labels"] == [["owl"], ["owl", "wren"], ["crow"]]


@keras.saving.register_keras_serializable("tests")
class Logits(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(3)

    def call(self, x):
        return self.dense(x)


def test_a_subclassed_model_without_validation_is_calibrated_later(tmp_path):
    model = Logits()
    model.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    run = train(kc.data.from_batches(batches(96), class_names=NAMES), tmp_path, model)
    assert set(run.predict(2 * np.eye(3))) == {"scores", "label"}
    with pytest.raises(kc.InputError, match="needs 30 labelled examples"):
        run.calibrate(batches(20, 1))
    assert run.calibrate(batches(60, 1))["examples"] == 60
    answer = kc.load_run(tmp_path).predict(2 * np.eye(3))
    assert (answer["label"].tolist(), answer["confidence"].min() > 0.8) == (NAMES, True)


def test_a_comparison_keeps_every_answer(tmp_path):
    models = {
        "capsules": lambda _: capsules(),
        "other": lambda _: capsules("sparse_categorical_crossentropy"),
    }
    result = kc.compare(streamed(), tmp_path, models, seeds=1, epochs=2, verbose=False)
    found = result.predictions["capsules"]
    assert found["truth"].tolist() == NAMES * 10
    assert (result.metric, result.means["capsules"]) == (
        "accuracy",
        np.mean(found["label"] == found["truth"]),
    )
    assert "capsules" in str(kc.load_comparison(tmp_path, metric="kappa"))


def test_a_search_keeps_a_classifier(tmp_path):
    def build(hp):
        return capsules(kc.losses.SparseMarginLoss(hp.Choice("margin", [0.9, 0.8])))

    run = kc.tune(streamed(), tmp_path, hypermodel=build, trials=2, epochs=2, verbose=False)
    assert run.calibrated
    assert run.reports["test"]["examples"] == 30


@pytest.mark.quick
def test_what_is_no_classifier_is_refused_before_training(tmp_path):
    pairs = batches(16).map(lambda x, y: ((x, x), y))
    for train_batches, names in ((pairs, NAMES), (batches(16), ["owl"])):
        with pytest.raises(kc.InputError, match="two or more, for batches of one input"):
            kc.data.from_batches(train_batches, class_names=names)
    with pytest.raises(kc.InputError, match="indices into the 2 `class_names`"):
        train(streamed(names=NAMES[:2]), tmp_path / "a")
    with pytest.raises(kc.InputError, match=r"each of the 3 classes, but .* \(4,\)"):
        train(streamed(), tmp_path / "b", capsules(classes=4))


def test_its_page_has_the_scores_by_class(run, tmp_path):
    for data, split in ((None, "validation data"), (batches(30, 7), "the given data")):
        page = kc.explain(run, None, tmp_path / "page.html", data=data).read_text()
        assert f"Confusion on {split}" in page
        assert all(name in page for name in NAMES)
    assert kc.reports.plot_confidence(run).axes
    with pytest.raises(kc.InputError, match="your own pipeline"):
        kc.explain(run, songs(1)[0], tmp_path / "page.html")


def test_other_classes_and_inputs_are_refused(run):
    with pytest.raises(kc.InputError, match="Number them as in training"):
        run.evaluate(streamed(names=NAMES[::-1]))
    for inputs in ("song.wav", songs(1)[0][0], np.ones((2, 5))):
        with pytest.raises(kc.InputError, match="Give a batch"):
            run.predict(inputs)
