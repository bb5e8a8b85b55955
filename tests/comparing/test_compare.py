import csv
import json
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from typer.testing import CliRunner

import keras_capsules as kc
from keras_capsules.classification.features import FeatureStore
from keras_capsules_cli.commands import app
from support import (
    STRIPE_NAMES,
    at_epoch,
    hums,
    interrupt,
    normal,
    record_of,
    sentences,
    stripe_data,
    stripes,
    tiny_image_model,
)


def tiny(data):
    return tiny_image_model()


def compare(data, out, models=("baseline",), **options):
    return kc.compare(data, out, models, verbose=False, **options)


def grouped(count=60, size=10, **options):
    return kc.data.load((*stripes(count), [f"p{row // size}" for row in range(count)]), **options)


def noisy(count=90):
    """A third of the labels are wrong, so that scores differ from run to run."""
    images, labels = stripes(count)
    return images, np.where(np.arange(count) % 9 < 3, np.roll(labels, 1), labels)


def rows_of(file):
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def assert_same_answers(first, second):
    assert first.predictions.keys() == second.predictions.keys()
    for model, answers in first.predictions.items():
        for name, values in answers.items():
            np.testing.assert_array_equal(values, second.predictions[model][name])


OWN = {"model": tiny, "folds": 2, "epochs": 2, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def own(made_once):
    """A user's model beside the three controls."""
    return kc.load_comparison(
        made_once("own", lambda out: compare(kc.data.load(noisy()), out, None, **OWN))
    )


@pytest.mark.quick
def test_every_row_is_answered_once_by_each_model(own):
    _, labels = noisy()
    assert list(own.scores) == ["capsules", "one-pass", "pooled", "baseline"]
    for model, found in own.predictions.items():
        assert sorted(found["row"]) == list(range(90))
        assert found["truth"].tolist() == list(map(str, labels[found["row"]]))
        assert found["label"].tolist() == list(map(str, found["scores"].argmax(axis=1)))
        assert (found["fold"] == own.predictions["capsules"]["fold"]).all()
        right = [(found["label"] == found["truth"])[found["fold"] == x].mean() for x in (0, 1)]
        np.testing.assert_allclose(own.scores[model], np.array(right)[:, None])
    assert own.means["baseline"] > 0.55


def test_the_controls_are_made_from_the_users_model(own):
    routing = own.run("one-pass").model.layers[-2]
    assert isinstance(routing, kc.layers.DynamicRouting)
    control, capsules = (own.run(name, 1).model for name in ("pooled", "capsules"))
    assert control.layers[-1].activation is keras.activations.softmax
    assert abs(control.count_params() / capsules.count_params() - 1) < 0.15
    # The margin loss never exceeds 0.81 + 0.5 × 0.81 × 2 on a softmax, and starts near 0.38.
    assert own.run("pooled").history[0]["loss"] > 0.9


def test_the_folder_holds_tables_for_other_programs(own):
    scores = rows_of(own.path / "scores.csv")
    assert len(scores) == 8
    assert {"accuracy", "balanced_accuracy", "macro_f1", "kappa", "auc", "loss"} < scores[0].keys()
    assert [float(x["accuracy"]) for x in scores if x["model"] == "pooled"] == [
        *own.scores["pooled"][:, 0]
    ]
    predictions = rows_of(own.path / "predictions.csv")
    assert len(predictions) == 4 * 90
    assert float(predictions[0]["score_2"]) == pytest.approx(
        own.predictions["capsules"]["scores"][0, 2], abs=1e-6
    )
    stored = json.loads((own.path / "comparison.json").read_text())["results"]
    assert stored["leads"]["pooled"] == own.difference("pooled", "capsules")._asdict()


def test_the_table_ends_in_a_sentence_for_each_model(own):
    *_, first, second, third = str(own).splitlines()
    for line, model in zip((first, second, third), list(own.scores)[1:], strict=True):
        assert re.match(f"{model} is (ahead of|behind|not shown to differ from) capsules", line)
    assert "2-fold cross-validation" in own.protocol
    assert "Nadeau and Bengio" in own.protocol
    assert "2 epochs, learning_rate=0.02, iterations=1)" in own.protocol


def test_results_depend_neither_on_the_order_nor_on_jobs(own, tmp_path):
    models = ["baseline", "pooled", "one-pass", "capsules"]
    assert_same_answers(own, compare(kc.data.load(noisy()), tmp_path, models, jobs=2, **OWN))


def test_a_run_is_what_train_gives(tmp_path):
    data = stripe_data()
    result = compare(data, tmp_path / "all", {"tiny": tiny}, seeds=[4], epochs=2)
    keras.utils.set_random_seed(4)
    run = kc.train(data, tmp_path / "one", model=tiny(data), seed=4, epochs=2, verbose=False)
    expected = run.predict(data.test.inputs)["scores"]
    np.testing.assert_allclose(result.predictions["tiny"]["scores"], expected, atol=1e-6)
    assert result.predictions["tiny"]["truth"].tolist() == STRIPE_NAMES * 10


@pytest.mark.quick
def test_a_test_split_gets_three_seeds_and_other_data_five_folds(tmp_path):
    assert compare(stripe_data(), tmp_path / "a").scores["baseline"].shape == (1, 3)
    assert compare(kc.data.load(stripes(30)), tmp_path / "b").scores["baseline"].shape == (5, 1)
    pooled = compare(stripe_data(), tmp_path / "c", folds=3, seeds=2)
    assert pooled.scores["baseline"].shape == (3, 2)
    assert len(pooled.predictions["baseline"]["row"]) == 2 * 90


def test_nothing_that_is_fitted_sees_the_held_out_rows(tmp_path):
    texts = [f"{text} word{row // 2}" for row, text in enumerate(sentences(40)[0])]
    given = []

    def build(data):
        given.append(data)
        return kc.models.hcapsnet(kc.data.build_vocabulary(data.train.inputs), 2, rnn_units=2)

    data = kc.data.load((texts, sentences(40)[1], np.arange(40) // 2))
    result = compare(data, tmp_path, {"own": build, "ours": {}}, folds=2, epochs=1)
    found = result.predictions["own"]
    for fold, data in enumerate(given[-2:]):
        held = {texts[row] for row in found["row"][found["fold"] == fold]}
        assert data.test is None
        assert {*data.train.inputs, *data.validation.inputs} == set(texts) - held
        words = result.run("ours", fold).model.get_layer("tokenizer").get_config()["vocabulary"]
        assert any(word.startswith("word") for word in words)
        assert not {text.split()[-1] for text in held} & set(words)


@pytest.mark.parametrize("folds", [3, 6, "groups", GroupKFold(2)], ids=str)
def test_groups_stay_whole(folds, tmp_path):
    found = compare(grouped(), tmp_path, folds=folds).predictions["baseline"]
    assert found["group"].tolist() == [f"p{row // 10}" for row in found["row"]]
    assert len({*zip(found["group"], found["fold"], strict=True)}) == 6
    roles = np.load(tmp_path / "folds.npz")["roles"].reshape(-1, 6, 10)
    assert (roles == roles[..., :1]).all()
    assert all(set(fold.ravel()) == {1, 2, 3} for fold in roles)


def test_copies_never_lie_on_both_sides(tmp_path):
    images, labels = stripes(30)
    data = kc.data.load((np.concatenate([images, images[:12]]), [*labels, *labels[:12]]))
    found = compare(data, tmp_path / "ours", folds=3).predictions["baseline"]
    assert len({*zip(found["row"] % 30, found["fold"], strict=True)}) == 30
    result = compare(data, tmp_path / "users", folds=KFold(3))
    assert sorted(result.predictions["baseline"]["row"]) == list(range(12, 30))
    assert "No fold scores 24 of the 42 examples" in str(result)


def test_two_groups_keep_the_last_epoch(tmp_path):
    result = compare(
        grouped(size=30),
        tmp_path,
        {"a": tiny, "b": "baseline"},
        folds="groups",
        epochs=2,
        monitor="macro_f1",
    )
    assert not result.failures
    assert result.metric == "macro_f1"
    assert result.run("a").examples == {"train": 30, "validation": 0, "test": 30}
    assert "kept its last epoch" in result.protocol


def test_rows_count_the_examples_of_a_table_with_a_split_column(tmp_path):
    splits = ["test", "train", "validation", "train", "train"] * 8
    lines = [
        f"{'good' if row % 2 else 'bad'} film {row},{row % 2},{splits[row]}" for row in range(40)
    ]
    (file := tmp_path / "films.csv").write_text("\n".join(["text,label,split", *lines]))
    tested = compare(kc.data.load(file), tmp_path / "a", seeds=1).predictions["baseline"]
    assert tested["row"].tolist() == list(range(0, 40, 5))
    folded = compare(kc.data.load(file), tmp_path / "b", folds=2).predictions["baseline"]
    assert sorted(folded["row"]) == [row for row in range(40) if row % 5]
    assert folded["truth"].tolist() == [str(row % 2) for row in folded["row"]]


def test_a_patient_of_one_class_is_scored_with_the_others(tmp_path):
    images, labels = noisy(120)
    order = np.argsort(labels, kind="stable")
    data = kc.data.load((images[order], labels[order], np.arange(120) // 10))
    models = {"a": "baseline", "b": {"baseline": True, "class_weight": {"0": 30}}}
    result = compare(data, tmp_path, models, folds="groups", metric="balanced_accuracy")
    found = result.predictions["a"]
    assert np.isnan(result.scores["a"]).all()
    assert result.means["a"] == pytest.approx(
        balanced_accuracy_score(found["truth"], found["label"])
    )
    lead = result.difference("a", "b")
    assert lead.low < lead.mean == result.means["a"] - result.means["b"] < lead.high
    assert "the held-out examples lack a class" in str(result)
    assert "jackknife over the groups" in result.protocol


def test_a_class_that_training_lacks_is_said_and_counts_as_wrong(tmp_path):
    images, labels = stripes(60)
    data = kc.data.load((images, labels, np.where(labels == 2, 9, np.arange(60) // 20)))
    result = compare(data, tmp_path, folds="groups")
    assert result.scores["baseline"][:, 0].tolist() == [1, 1, 1, 0]
    assert "In fold 3, training lacks a class that is held out ('2')" in str(result)


def test_labels_that_are_arbitrary_for_each_group_score_no_better_than_chance(tmp_path):
    groups = np.arange(400) // 10
    signals = normal(40, 24)[groups] + normal(400, 24, seed=1) / 5
    labels, models = groups % 2, ["capsules", "baseline"]
    by_row = compare(kc.data.load((signals, labels)), tmp_path / "rows", folds=2)
    assert by_row.means["baseline"] > 0.95
    by_group = compare(
        kc.data.load((signals, labels, groups)), tmp_path / "groups", models, folds=2
    )
    assert max(by_group.means.values()) < 0.5 + 2 * 0.5 / 40**0.5


@pytest.mark.parametrize("refit", [None, True])
def test_on_signals_the_control_starts_from_the_baselines_regression(refit, tmp_path):
    labels = np.arange(160) % 4
    signals = normal(160, 40) + 0.7 * np.sin(np.arange(40) * (0.5 + labels[:, None] / 4))
    data = kc.data.load((signals[:60], labels[:60]), test=(signals[60:], labels[60:]))
    result = compare(data, tmp_path, None, seeds=1, refit=refit)
    assert 0.4 < result.means["baseline"] < 0.99
    answers = [result.predictions[name]["label"] for name in ("pooled", "baseline")]
    assert (answers[0] == answers[1]).mean() > 0.9
    runs = [result.run(name) for name in ("capsules", "one-pass", "pooled")]
    assert {record_of(run.path)["settings"]["refit"] for run in runs} == {bool(refit)}
    assert [run.model.get_layer("class_capsules").iterations for run in runs[:2]] == [2, 1]
    np.testing.assert_allclose(
        runs[2].predict(signals[60:])["scores"], result.predictions["pooled"]["scores"], atol=1e-4
    )


def test_several_labels(tmp_path):
    result = compare(
        kc.data.load(hums(80, 0)), tmp_path, ["capsules", "pooled", "baseline"], folds=2
    )
    assert result.metric == "micro_f1"
    assert min(result.means.values()) > 0.9
    found = result.predictions["pooled"]
    assert found["truth"][np.argsort(found["row"])][:4].tolist() == [[], ["0"], ["1"], ["0", "1"]]
    assert "0, 1" in {row["truth"] for row in rows_of(tmp_path / "predictions.csv")}


def test_a_frozen_backbone_runs_once_and_the_control_starts_as_its_probe(
    application, tmp_path, monkeypatch
):
    sizes, write = [], FeatureStore._write
    monkeypatch.setattr(FeatureStore, "_write", lambda *x: sizes.append(len(x[1])) or write(*x))
    data = kc.data.load(stripes(60, shape=(12, 12, 3)))
    options = {"backbone": application, "epochs": 1, "learning_rate": 1e-9}
    result = compare(data, tmp_path, ["capsules", "pooled", "baseline"], folds=2, **options)
    assert not result.failures
    assert sizes == [60]
    assert not (tmp_path / "backbone-features").exists()
    scores = [result.predictions[name]["scores"] for name in ("pooled", "baseline")]
    np.testing.assert_allclose(*scores, atol=1e-3)
    found = result.predictions["pooled"]
    images = stripes(60, shape=(12, 12, 3))[0][found["row"][found["fold"] == 0]]
    np.testing.assert_allclose(
        result.run("pooled").predict(images)["scores"], scores[0][:30], atol=1e-4
    )


def test_an_ordinary_model_gets_the_cross_entropy(tmp_path):
    built = []

    def linear(data):
        head = layers.Dense(3, kernel_initializer="zeros")
        built.append(keras.Sequential([keras.Input((8, 11, 3)), layers.Flatten(), head]))
        return built[-1]

    result = compare(
        stripe_data(), tmp_path, {"linear": linear}, seeds=1, epochs=1, learning_rate=0
    )
    assert result.run("linear").history[0]["loss"] == pytest.approx(np.log(3))
    assert kc.load_comparison(tmp_path, metric="loss").means["linear"] > 1


def test_it_resumes_inside_a_run_and_takes_a_further_model_and_seed(own, tmp_path):
    data, calls = kc.data.load(noisy()), iter(range(99))
    stop = at_epoch(2, lambda: next(calls) == 1 and interrupt())
    with pytest.raises(KeyboardInterrupt):
        compare(data, tmp_path, ["capsules", "baseline"], callbacks=[stop], **OWN)
    half = kc.load_comparison(tmp_path)
    assert set(half.failures) == {("capsules", 1, 0), ("baseline", 1, 0)}
    assert np.isnan(half.means["capsules"])
    shutil.rmtree(
        tmp_path / "runs" / "capsules" / "fold-0"
    )  # A finished run's model is not needed.
    with pytest.raises(kc.InputError, match="`model` was given in Python"):
        compare(data, tmp_path, None, resume=True, callbacks=[stop])
    again = {"resume": True, "model": tiny, "callbacks": [stop]}
    assert_same_answers(own, compare(data, tmp_path, ["one-pass", "pooled"], **again))
    assert next(calls) == 2 + 1 + 4
    assert not (tmp_path / "runs" / "capsules" / "fold-0").exists()
    finished = compare(data, tmp_path, None, resume=True)
    assert list(finished.scores) == ["capsules", "baseline", "one-pass", "pooled"]


def test_further_seeds_keep_the_stored_folds(tmp_path):
    data = kc.data.load(noisy())
    first = compare(data, tmp_path, folds=ShuffleSplit(3, test_size=0.3), metric="auc")
    second = compare(data, tmp_path, None, seeds=2, resume=True)
    assert (second.metric, second.seeds) == ("auc", [0, 1])
    np.testing.assert_array_equal(second.scores["baseline"], first.scores["baseline"].repeat(2, 1))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (lambda: stripes(33), {}, "the data differs"),
        (lambda: stripes(30), {"folds": 3}, "these folds differ"),
        (
            lambda: stripes(30),
            {"class_weight": "balanced"},
            "`class_weight` of 'baseline' was None",
        ),
    ],
)
def test_resuming_refuses_a_change(data, options, message, tmp_path):
    before = compare(kc.data.load(stripes(30)), tmp_path, folds=2)
    with pytest.raises(kc.InputError, match=message):
        compare(kc.data.load(data()), tmp_path, resume=True, **options)
    assert str(kc.load_comparison(tmp_path)) == str(before)


def test_the_runs_of_a_changed_function_are_not_mixed(own, tmp_path):
    def changed(data):
        model = tiny_image_model()
        model.layers[1].rate = 0.5
        return model

    out = shutil.copytree(own.path, tmp_path / "own")
    with pytest.raises(kc.InputError, match=r"rate was 0.1 and is 0.5"):
        compare(kc.data.load(noisy()), out, None, model=changed, seeds=2, resume=True)


@pytest.mark.quick
def test_only_a_comparison_is_overwritten(tmp_path):
    data = kc.data.load(stripes(30))
    compare(data, out := tmp_path / "out", {"../a": "baseline"}, folds=2)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="--resume"):
        compare(data, out)
    assert list(compare(data, out, folds=3, overwrite=True).scores) == ["baseline"]
    assert [x.name for x in (out / "answers").iterdir()] == ["baseline"]
    assert (out / "notes.txt").exists()
    (tmp_path / "runs").mkdir()
    with pytest.raises(FileExistsError, match="holds no comparison"):
        compare(data, tmp_path, overwrite=True)
    with pytest.raises(kc.InputError, match="load_comparison"):
        kc.load_run(out)


def test_a_failed_fold_is_listed_and_leaves_no_mean(tmp_path):
    data = kc.data.load(stripes(31))

    def picky(data):
        assert len(data.train) + len(data.validation) == 16, "too few"
        return tiny(data)

    with pytest.warns(UserWarning, match="1 of 4 runs failed"):
        result = compare(data, tmp_path, {"a": "baseline", "b": picky}, folds=2, epochs=1)
    assert list(result.failures) == [("b", 0, 0)]
    assert np.isnan(result.scores["b"][:, 0]).tolist() == [True, False]
    assert np.isnan([result.means["b"], *result.difference("a", "b")]).all()
    assert "b, fold 0, seed 0: AssertionError: too few" in str(result)
    assert str(result).endswith("b cannot be compared with a, since b lacks some runs.")
    assert rows_of(tmp_path / "scores.csv")[1]["error"].startswith("AssertionError")
    assert not compare(data, tmp_path, {"b": tiny}, resume=True).failures


def same_model_each_time():
    model = tiny_image_model()
    return lambda data: model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 7}, "7 folds need as many groups"),
        ({"folds": 1}, "at least 2"),
        ({"folds": "patients"}, 'a number, "groups"'),
        ({"folds": KFold(4)}, "has the groups 'p1' on both sides"),
        ({"folds": [(range(30), range(20, 40))]}, "the rows 20, 21, 22 and 7 more on both sides"),
        ({"folds": [(range(30), [])]}, "rows to hold out"),
        ({"folds": GroupKFold(9)}, "cannot divide the 60"),
        ({"models": lambda: {"a": tiny_image_model()}}, "give a function"),
        ({"models": lambda: {"a": same_model_each_time()}}, "the same weights each time"),
        ({"models": {"a": lambda: tiny_image_model()}}, "must take one argument"),
        ({"models": {"a": lambda data: "model"}}, "must return a Keras model"),
        ({"models": {"a": lambda data: tiny_image_model(classes=2)}}, "'a'.*each of the 3 classes"),
        ({"models": {"a": {}, "b": tiny}, "routing": "em"}, "'b'.*`routing` does not apply"),
        ({"models": ["capsules", "pooled"], "reconstruction": True}, "'pooled'.*no capsules"),
        ({"models": ["capsules"], "max_length": 5}, "does not apply to images"),
        ({"models": {"a": {"refit": True}}}, "Either every model refits"),
        ({"models": ["cnn"]}, "no model named 'cnn'"),
        ({"models": ["pooled", "pooled"]}, "Two models are named"),
        ({"models": [tiny]}, "a dict from each name"),
        ({"epoch": 3}, "takes no `epoch`"),
        ({"seed": 3}, "Give `seeds`"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seeds": 0}, "at least 1"),
        ({"metric": "f1"}, "'kappa', 'auc'"),
        ({"jobs": 0}, "at least 1"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_is_refused_before_any_training(options, message, tmp_path):
    options = {k: v() if k == "models" and callable(v) else v for k, v in options.items()}
    with pytest.raises(kc.InputError, match=message):
        compare(grouped(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_start_that_has_seen_the_held_out_rows_is_refused(image_run, tmp_path):
    with pytest.raises(kc.InputError, match="was trained on 72 of the examples"):
        compare(stripe_data(), tmp_path, {"a": {"start_from": image_run}}, folds=2)


def regression(units, loss="mse"):
    def build(data):
        if units > 5:  # As adapting a layer to the data would.
            next(iter(data.train))
        model = keras.Sequential([keras.Input((3,)), layers.Dense(units), layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.05), loss, metrics=["mae"])
        return model

    return build


def streams(change=lambda x, y: (x, y)):
    rows = tf.data.Dataset.from_tensor_slices((x := normal(80, 3), x.sum(axis=1, keepdims=True)))
    train = rows.take(40).shuffle(40, seed=1).map(change).batch(8)
    return kc.data.from_batches(train, rows.skip(40).take(10).batch(8), rows.skip(50).batch(8))


def test_every_model_gets_the_same_batches_of_a_shuffled_pipeline(tmp_path):
    data, options = streams(), {"seeds": 2, "epochs": 2, "metric": "mae"}
    compare(data, tmp_path, {"a": regression(2), "b": regression(9)}, **options)
    result = compare(data, tmp_path, {"c": regression(2)}, resume=True)
    np.testing.assert_array_equal(result.scores["a"], result.scores["c"])
    assert result.scores["a"][0, 1] == result.run("a", seed=1).metrics["test_mae"]
    lead = result.difference("a", "b")
    assert lead.low < lead.mean < lead.high
    assert "different batches" not in str(result)
    assert "jackknife over the test batches" in result.protocol
    assert not result.predictions


def test_a_pipeline_with_random_numbers_of_its_own_is_said_to_differ(tmp_path):
    def noised(seed=0):
        rng = np.random.default_rng(seed)
        draw = lambda: np.float32(rng.normal())  # noqa: E731
        return streams(
            lambda x, y: (x, y + tf.ensure_shape(tf.numpy_function(draw, [], tf.float32), ()))
        )

    models, options = {"a": regression(2), "b": regression(2)}, {"seeds": 1, "epochs": 1}
    assert "different batches" in str(compare(noised(), tmp_path / "a", models, **options))
    result = compare(noised, tmp_path / "b", models, **options)
    assert result.means["a"] == result.means["b"]
    assert str(result).endswith("there are too few seeds to say.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": None}, "Give `models`"),
        ({"models": ["capsules"]}, "a model of your own"),
        ({"models": ["baseline"]}, "no baseline"),
        ({"folds": 3}, "cannot be divided"),
        ({"jobs": 2}, "as a function"),
        ({"metric": "accuracy"}, "the model logs"),
        ({"metric": "dice"}, "whether a higher dice is better"),
        ({"models": {"a": regression(2), "b": regression(2, "huber")}}, "different losses"),
    ],
)
def test_what_batches_cannot_do_is_refused(options, message, tmp_path):
    with pytest.raises(kc.InputError, match=message):
        compare(streams(), tmp_path, **{"models": {"a": regression(2)}, **options})


def test_the_page_shows_names_as_text(tmp_path):
    data = kc.data.load((*noisy(), [f"=<i>{row // 15}" for row in range(90)]))
    result = compare(data, tmp_path / "out", {"<b>": "baseline", "$x$": "baseline"}, folds=3)
    page = kc.explain(result.path, None, tmp_path / "page.html").read_text("utf-8")
    assert page.count("<img") == 4
    assert page.count("=&lt;i&gt;") == 6
    assert "$x$ is not shown to differ from &lt;b&gt;." in page
    assert "Nadeau and Bengio" in page
    assert rows_of(result.path / "predictions.csv")[0]["group"].startswith("'=")
    with pytest.raises(kc.InputError, match="takes no inputs"):
        kc.explain(result, stripes(1)[0], tmp_path / "page.html")


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kc, "reuse_memory", lambda: None)
    np.savez("data.npz", x=normal(40, 16) + [[0], [1]] * 20, y=[0, 1] * 20)

    def call(line):
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == 0, result.output
        return result

    line = "compare data.npz --out out --models baseline dynamic --folds 2 --validation-split 0.3"
    assert re.search(r"Run 1/4: baseline, fold 0, seed 0: accuracy .* left", call(line).stderr)
    resumed = call("compare data.npz --out out --resume --models=pooled")
    assert "Runs to do: 2." in resumed.stderr
    assert resumed.stdout == f"{kc.load_comparison('out')}\n"
    assert list(kc.load_comparison("out").scores) == ["baseline", "dynamic", "pooled"]
    call("explain out --out page.html")
    assert "Paired scores" in (tmp_path / "page.html").read_text("utf-8")


def test_rows_and_pairs_are_the_tables_own_also_where_loading_left_copies_out(tmp_path):
    texts = [
        "ok" if row % 4 == 3 else f"{'good' if row % 2 else 'bad'} film {row}" for row in range(80)
    ]
    lines = [f"{texts[x]},{x % 2},p{x // 8},{'test' if x < 16 else 'train'}" for x in range(80)]
    (file := tmp_path / "films.csv").write_text("\n".join(["text,label,patient,split", *lines]))
    data = kc.data.load(file)
    assert len(data.train) + len(data.validation) < 64
    found = compare(data, tmp_path / "a", folds=2).predictions["baseline"]
    assert found["group"].tolist() == [f"p{row // 8}" for row in found["row"]]
    assert found["truth"].tolist() == [str(row % 2) for row in found["row"]]
    found = compare(data, tmp_path / "b", folds=[([16, 17, 24, 25], [72, 73])], seeds=1).predictions
    assert found["baseline"]["row"].tolist() == [72, 73]
    with pytest.raises(kc.InputError, match="row 0 is not among them"):
        compare(data, tmp_path / "c", folds=[([0, 1], [72, 73])])


def test_a_test_split_that_shares_groups_is_said_to(tmp_path):
    data = kc.data.load(
        (*stripes(60), np.arange(60) // 6), test=(*stripes(30, 1), np.arange(30) // 3)
    )
    result = compare(data, tmp_path, {"a": "baseline", "b": "baseline"}, seeds=1)
    assert "8 groups are in both the training and the test data." in result.protocol
    assert "b gave exactly the answers of a." in str(result)


def test_resuming_keeps_the_models_that_have_not_begun(tmp_path):
    data, calls = kc.data.load(stripes(30)), iter(range(9))
    models = {"a": {"epochs": 1, "callbacks": [at_epoch(1, lambda: next(calls) or interrupt())]}}
    models["a"]["model"] = tiny
    with pytest.raises(KeyboardInterrupt):
        compare(data, tmp_path, models | {"b": "baseline"}, folds=2)
    assert list(compare(data, tmp_path, models | {"c": "baseline"}, resume=True).scores) == [*"abc"]


def test_a_metric_that_is_no_mean_over_batches_gets_the_noise_of_the_examples(tmp_path):
    x, y = normal(32, 2), np.arange(32)[:, None] // 16
    rows = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)

    def reading(column):
        def build(data):
            start = keras.initializers.Constant(np.eye(2)[:, [column]])
            dense = layers.Dense(1, "sigmoid", kernel_initializer=start)
            model = keras.Sequential([keras.Input((2,)), dense])
            model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[keras.metrics.AUC(5000)])
            return model

        return build

    data, models = kc.data.from_batches(rows, test=rows), {"a": reading(0), "b": reading(1)}
    lead = compare(data, tmp_path, models, seeds=2, epochs=1, metric="auc").difference("a", "b")
    kept = [np.arange(32) // 8 != batch for batch in range(4)]
    leads = [roc_auc_score(y[k], x[k, 0]) - roc_auc_score(y[k], x[k, 1]) for k in kept]
    assert lead.high - lead.mean == pytest.approx(3.1824 * np.std(leads) * 3**0.5, rel=0.02)
    other = kc.data.from_batches(rows, test=rows.map(lambda x, y: (x + 1, y)))
    with pytest.raises(kc.InputError, match="the data differs"):
        compare(other, tmp_path, models, resume=True)
