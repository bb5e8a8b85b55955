import csv
import errno
import json
import shutil
import weakref

import keras
import keras_tuner
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.layers.names import ROUTINGS
from keras_capsules.training.checkpoint import Checkpoint
from keras_capsules.training.job import Job
from keras_capsules_cli.inputs import parse_space
from processes import together
from support import (
    ROOT,
    assert_close,
    free_ports,
    interrupt,
    normal,
    record_of,
    sentences,
    stripe_data,
    stripes,
    tiny_hypermodel,
    word_vectors,
)

HYPERMODELS = {
    "image": lambda **options: kc.tuning.ImageHyperModel((8, 11, 3), 3, **options),
    "signal": lambda **options: kc.tuning.SignalHyperModel((12, 2), 3, **options),
    "text": lambda **options: kc.tuning.TextHyperModel(["a", "b"], 3, rnn_units=2, **options),
}
INPUTS = {
    "image": stripes(2)[0],
    "signal": normal(2, 12, 2),
    "text": keras.ops.convert_to_tensor(["a b", "c"]),
}


def tiny_search(out, **options):
    defaults = {"hypermodel": tiny_hypermodel, "trials": 3, "epochs": 2, "monitor": "loss"}
    return kc.tune(options.pop("data", None) or stripe_data(), out, **defaults | options)


@pytest.mark.parametrize("kind", HYPERMODELS)
def test_proposals_cover_the_routings_and_all_can_run(kind, tmp_path):
    hypermodel = HYPERMODELS[kind]()
    oracle = keras_tuner.RandomSearch(hypermodel, "val_loss", 20, 1, directory=tmp_path).oracle
    routings = set()
    while len(routings) < 3:
        trial = oracle.create_trial(f"tuner{len(oracle.trials)}")
        assert trial.status == "RUNNING"
        hp = trial.hyperparameters
        model = hypermodel.build(hp)
        layer, primary = model.get_layer("class_capsules"), model.get_layer("primary_capsules")
        assert (layer.iterations, layer.capsule_dim) == (hp["iterations"], hp["capsule_dim"])
        assert primary.num_capsules == hp["primary_capsules"]
        assert ("project" in hp) == isinstance(layer, kc.layers.HyperplaneRouting)
        assert float(model.optimizer.learning_rate) == pytest.approx(hp["learning_rate"])
        assert np.isfinite(model(INPUTS[kind])).all()
        routings.add(type(layer))


def test_a_stock_tuner_searches_and_reloads_with_values_fixed_either_way(tmp_path):
    fixed = keras_tuner.HyperParameters()
    fixed.Fixed("logits", "component")
    hypermodel = HYPERMODELS["signal"](space={"routing": "consistency", "iterations": (5, 6)})
    objective = keras_tuner.Objective("val_accuracy", "max")
    tuner = keras_tuner.RandomSearch(
        hypermodel, objective, 1, hyperparameters=fixed, directory=tmp_path
    )
    x, y = normal(12, 12, 2) + 100, np.arange(12) % 3
    tuner.search(x, y, validation_data=(x, y), verbose=0)
    [best] = tuner.get_best_models()
    layer = best.get_layer("class_capsules")
    assert (layer.logits, layer.iterations in (5, 6)) == ("component", True)
    assert_close(best.get_layer("standardize").mean[0, 0], x.mean(axis=(0, 1)), 1e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"passes": 2}, "It has routing, iterations"),
        ({"routing": ["dynamic", "magic"]}, "'magic'"),
        ({"primary_dim": [1, 4]}, "at least 2"),
        ({"iterations": (0, 3)}, "at least 1"),
        ({"iterations": (1, 2, 3)}, "a list of choices"),
        ({"dropout": (0.5, 0.1)}, "low, high"),
        ({"dropout": 1}, "from 0 to 0.99"),
        ({"learning_rate": []}, "a list of choices"),
        ({"routing": "dynamic", "clip": 2}, "only to consistency"),
    ],
)
def test_an_impossible_space_is_refused_before_any_trial(space, cause, tmp_path):
    with pytest.raises(kc.InputError, match=cause):
        kc.tune(stripe_data(), tmp_path / "search", space=space)
    assert not (tmp_path / "search").exists()


def test_the_first_trial_is_the_default_run(text_run, tmp_path, capsys):
    data = kc.data.load(sentences(100), test=sentences(20, 1))
    options = {"vectors": word_vectors(), "epochs": 4, "max_length": 20}
    run = kc.tune(data, tmp_path, trials=2, **options)
    first = kc.load_run(tmp_path / "trials" / "0")
    losses = [[epoch["loss"] for epoch in r.history] for r in (first, text_run)]
    assert_close(*map(np.array, losses))
    assert "test_accuracy" not in first.metrics
    assert run.metrics["test_accuracy"] == run.evaluate(data)["accuracy"]
    assert run.metrics["validation_accuracy"] == max(row["score"] for row in run.trials)
    assert "0, default" in capsys.readouterr().out
    assert len(kc.train(data, tmp_path, epochs=5, resume=True).history) == 5


@pytest.mark.parametrize(
    "algorithm", [pytest.param("random", marks=pytest.mark.quick), "hyperband", "bayesian"]
)
def test_the_lowest_loss_wins_and_a_failure_ends_nothing(algorithm, tmp_path):
    def failing_once(hp):
        if (tmp_path / "trials" / "0").exists() and not (tmp_path / "trials" / "1").exists():
            raise MemoryError("too large")
        return tiny_hypermodel(hp)

    run = tiny_search(tmp_path, hypermodel=failing_once, trials=5, epochs=3, algorithm=algorithm)
    *scored, failed = run.trials
    assert (len(scored), failed["trial"], failed["score"]) == (4, 1, None)
    assert "too large" in (tmp_path / "trials" / "1" / "error.txt").read_text()
    assert run.metrics["validation_loss"] == min(row["score"] for row in scored)
    assert run.model.layers[1].num_capsules == scored[0]["values"]["types"]
    assert {row["epochs"] for row in scored} == ({1, 3} if algorithm == "hyperband" else {3})
    kept = {int(file.parent.name) for file in tmp_path.glob("trials/*/model.keras")}
    assert kept == {0, scored[0]["trial"]}
    with (tmp_path / "leaderboard.csv").open() as file:
        assert [int(r["trial"]) for r in csv.DictReader(file)] == [r["trial"] for r in run.trials]


@pytest.fixture(scope="module")
def unbroken(made_once):
    """A finished search, which notes before each build how many earlier models are still alive."""

    def search(out):
        models, survivors = [], []

        def watched(hp):
            if (out / "trials").exists():
                survivors.append(sum(model() is not None for model in models))
            models.append(weakref.ref(model := tiny_hypermodel(hp)))
            return model

        tiny_search(out, hypermodel=watched)
        (out / "survivors.json").write_text(json.dumps(survivors))

    return kc.load_run(made_once("unbroken search", search))


def test_no_model_outlives_its_trial(unbroken):
    assert json.loads((unbroken.path / "survivors.json").read_text()) == [0, 0, 0]


def test_an_interrupted_search_ends_as_an_unbroken_one(unbroken, tmp_path, monkeypatch):
    epochs = []

    def count(self, epoch, logs=None):
        epochs.append(epoch)
        self.epoch_began = 0
        if len(epochs) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "on_epoch_begin", count)
    with pytest.raises(KeyboardInterrupt):
        tiny_search(tmp_path / "cut", trials=2)
    resumed = kc.tune(
        stripe_data(), tmp_path / "cut", hypermodel=tiny_hypermodel, trials=3, resume=True
    )
    assert resumed.trials == unbroken.trials
    assert epochs == [0, 1, 0, 1, 1, 0, 1]


def test_another_search_s_folder_is_refused(unbroken, tmp_path, image_run):
    shutil.copytree(unbroken.path, tmp_path, dirs_exist_ok=True)
    before = (tmp_path / "search.json").read_bytes()

    def wider(hp):
        hp.Boolean("more")
        return tiny_hypermodel(hp)

    changes = {"data": stripe_data(seed=1), "hypermodel": wider, "epochs": 3, "seed": 1}
    for name, value in changes.items():
        with pytest.raises(kc.InputError, match="its " + name.replace("hypermodel", "space")):
            tiny_search(tmp_path, resume=True, **{name: value})
    with pytest.raises(FileExistsError, match="--resume"):
        tiny_search(tmp_path)
    with pytest.raises(FileExistsError, match="no search chose"):
        tiny_search(image_run.path, resume=True)
    assert (tmp_path / "search.json").read_bytes() == before
    (tmp_path / "search.json").write_bytes(before[:50])
    with pytest.raises(kc.InputError, match="damaged"):
        tiny_search(tmp_path, resume=True)


@pytest.mark.quick
def test_options_that_would_be_ignored_are_refused(tmp_path):
    class OwnFit(keras_tuner.HyperModel):
        def fit(self, hp, model):
            return 0

    for options, cause in [
        ({"learning_rate": 0.1}, "in `space`"),
        ({"space": {"dropout": 0}}, "default hypermodel"),
        ({"model": "capsnet"}, "default hypermodel"),
        ({"hypermodel": None, "model": "hcapsnet"}, "one of 'compact_capsnet', 'capsnet'"),
        ({"hypermodel": OwnFit()}, "would skip"),
        ({"hypermodel": None, "tokens": "characters"}, "does not apply to images"),
        ({"hypermodel": kc.tuning.ImageHyperModel((8, 11, 3), 5)}, "one score for each"),
    ]:
        with pytest.raises(kc.InputError, match=cause):
            tiny_search(tmp_path, **options)


@pytest.mark.quick
def test_the_command_line_s_space():
    entries = ["routing=dynamic, hyperplane", "learning-rate=1e-4:0.01", "leaky=True"]
    assert parse_space(entries) == {
        "routing": ["dynamic", "hyperplane"],
        "learning_rate": (1e-4, 0.01),
        "leaky": [True],
    }
    with pytest.raises(kc.InputError, match="once for each"):
        parse_space(["dropout=0", "dropout=0.1"])


def role(name, port):
    return {
        "KERASTUNER_TUNER_ID": name,
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(port),
    }


def test_a_chief_and_two_workers_share_a_search(tmp_path):
    # Each worker's first trial waits for the other's, so that both surely take part.
    code = """
import json, os, pathlib, sys, time
import keras_capsules as kc
from support import stripe_data, tiny_hypermodel
out, builds = pathlib.Path(sys.argv[1]), []
def build(hp):
    builds.append(hp)
    if len(builds) == 3 and os.environ["KERASTUNER_TUNER_ID"] != "chief":
        (out.parent / os.environ["KERASTUNER_TUNER_ID"]).touch()
        while len(list(out.parent.glob("tuner?"))) < 2:
            time.sleep(0.1)
    return tiny_hypermodel(hp)
run = kc.tune(stripe_data(), out, hypermodel=build, trials=4, epochs=1, verbose=False)
print(json.dumps([len(builds) - 2, run.trials, run.metrics["test_accuracy"]]))
"""
    [port] = free_ports(1)
    line = ["-c", code, tmp_path / "search"]
    results = together(*((line, role(name, port)) for name in ("chief", "tuner0", "tuner1")))
    assert [status for status, _, _ in results] == [0, 0, 0], results
    chief, first, second = (json.loads(printed) for _, printed, _ in results)
    # Each has built one to check and one to learn the space, and the chief builds the winner.
    assert (chief[0], first[0] + second[0]) == (1, 4)
    assert sorted(row["trial"] for row in chief[1] if row["score"] is not None) == [0, 1, 2, 3]
    assert chief[1:] == first[1:] == second[1:]


def test_a_chief_and_a_worker_share_a_search_on_batches(tmp_path):
    code = """
import json, sys
import keras_capsules as kc
from own_models import CASES
case = CASES["regression"]
data = kc.data.from_batches(*map(case.batches, range(3)))
options = {"trials": 2, "epochs": 1, "monitor": "mae", "verbose": False}
run = kc.tune(data, sys.argv[1], hypermodel=case.build, **options)
print(json.dumps([run.trials, run.metrics]))
"""
    [port] = free_ports(1)
    line = ["-c", code, tmp_path / "search"]
    results = together(*((line, role(name, port)) for name in ("chief", "tuner0")))
    assert [status for status, _, _ in results] == [0, 0], results
    chief, worker = (json.loads(printed) for _, printed, _ in results)
    trials, metrics = chief
    assert chief == worker
    assert sorted(trial["values"]["width"] for trial in trials) == [4, 6]
    assert metrics["validation_mae"] == min(trial["score"] for trial in trials)


def test_a_worker_gives_up_on_an_absent_chief(tmp_path, monkeypatch):
    for name, value in role("tuner0", *free_ports(1)).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KERAS_CAPSULES_WAIT_SECONDS", "0")
    with pytest.raises(TimeoutError, match="No process answered"):
        tiny_search(tmp_path)
    monkeypatch.delenv("KERASTUNER_ORACLE_PORT")
    with pytest.raises(kc.InputError, match="needs all of"):
        tiny_search(tmp_path)


def test_a_new_routing_is_searched_only_on_request(monkeypatch):
    def routings(**options):
        HYPERMODELS["signal"](**options)._space.declare(hp := keras_tuner.HyperParameters())
        return hp.space[0].values

    monkeypatch.setitem(ROUTINGS, "new", kc.layers.DynamicRouting)
    assert routings() == ["dynamic", "consistency", "hyperplane"]
    assert routings(space={"routing": ["new", "dynamic"]}) == ["new", "dynamic"]


def test_a_resumed_search_takes_from_its_folder_all_that_it_is_not_given(tmp_path, monkeypatch):
    def planned(**options):
        with pytest.raises(KeyboardInterrupt):
            kc.tune(kc.data.load(sentences(20)), tmp_path / "search", resume=True, **options)
        stored = json.loads((tmp_path / "search" / "search.json").read_text())
        return {name: value for name, value in stored.items() if name != "state"}

    monkeypatch.setattr(Job, "run", lambda *_, **__: interrupt())
    word_vectors().save_word2vec_format(vectors := tmp_path / "vectors.txt")
    space = {"routing": "dynamic", "iterations": (1, 5), "dropout": (0, 0.2), "leaky": True}
    first = planned(space=space, vectors=vectors, algorithm="bayesian", trials=7, seed=2, epochs=3)
    assert (first["trials"], first["settings"]["vectors"]) == (7, "vectors.txt")
    assert planned() == first
    vectors.unlink()
    with pytest.raises(kc.InputError, match="Give them again with --vectors"):
        planned()


def test_a_full_disk_keeps_a_search_s_winner(tmp_path, monkeypatch):
    def copy_one(source, target):
        if copied:
            raise OSError(errno.ENOSPC, "No space left on device")
        copied.append(target.write_bytes(b"another trial's"))

    def weights():
        return [(folder / name).read_bytes() for name in ("checkpoint.npz", "model.keras")]

    folder = shutil.copytree(ROOT / "tests" / "project" / "format-2" / "search", tmp_path / "s")
    before, copied = weights(), []
    monkeypatch.setattr(shutil, "copyfile", copy_one)
    with pytest.raises(OSError, match="No space"):
        tiny_search(folder, trials=2, resume=True)
    assert weights() == before


@pytest.mark.parametrize(
    ("routing", "values", "expected"),
    [
        ("dynamic", {}, False),
        ("em", {}, False),
        ("inverted", {}, False),
        ("attention", {}, True),
        (kc.layers.DynamicRouting(3, 8), {}, False),
        (kc.layers.DynamicRouting(3, 8, coupling_gradient=True), {}, True),
        ("dynamic", {"coupling_gradient": True}, True),
        ("inverted", {"coupling_gradient": False}, False),
        ("attention", {"coupling_gradient": False}, True),
    ],
)
def test_the_couplings_gradient_is_searched_only_on_request(routing, values, expected):
    space = {"routing": routing} | {name: [False, True] for name in values}
    hypermodel, hp = HYPERMODELS["image"](space=space), keras_tuner.HyperParameters()
    hypermodel.build(hp)
    assert ("coupling_gradient" in hp) == bool(values)
    hp.values |= values
    assert hypermodel.build(hp).get_layer("class_capsules").coupling_gradient == expected


def test_a_search_with_shared_matrices_starts_from_that_default_model(tmp_path):
    best = kc.tune(stripe_data(), tmp_path, trials=1, epochs=1, share_weights=True, verbose=False)
    classes = best.model.output_shape[-1]
    assert best.model.get_layer("class_capsules").kernel.shape == (classes, 16, 16)


def test_a_resumed_search_keeps_the_gradient_that_a_routing_had_in_it(tmp_path, monkeypatch):
    options = {"space": {"routing": "inverted"}, "epochs": 1, "resume": True, "verbose": False}
    with monkeypatch.context() as another_default:
        another_default.setattr("keras_capsules.models.head._WITH_CONSTANT_COUPLING", ())
        kc.tune(stripe_data(), tmp_path, trials=1, **options)
    kc.tune(stripe_data(), tmp_path, trials=2, **options)
    assert record_of(tmp_path / "trials" / "1")["settings"]["routing"]["coupling_gradient"] is True
