"""`kc.train` beside `model.fit`: unbroken, stopped and resumed, and on two devices."""

import pickle

import keras
import numpy as np
import pytest

import like_fit
from like_fit import CASES, EPOCHS, flat
from processes import together
from support import assert_close, at_epoch, interrupt


def measures(history):
    return [{k: v for k, v in epoch.items() if k != "seconds"} for epoch in history]


def assert_same_history(found, expected, tolerance=1e-5):
    assert len(found) == len(expected) == EPOCHS
    for ours, theirs in zip(measures(found), measures(expected), strict=True):
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)


@pytest.fixture(params=CASES)
def unbroken(request, made_once):
    """A case's name, and the history and the weights of its run on one device."""

    def train(out):
        run, model = CASES[name].train(out)
        found = run.history, flat(model.trainable_weights), flat(model.weights)
        (out / "found").write_bytes(pickle.dumps(found))

    name = request.param
    return name, *pickle.loads((made_once(f"like fit {name}", train) / "found").read_bytes())


def test_the_weights_and_the_logs_are_those_of_fit(unbroken):
    name, history, trained, _ = unbroken
    case, steps = CASES[name], []
    model = case.model()
    before = flat(model.trainable_weights)
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: steps.append(logs["loss"])
    )
    np.random.seed(0)
    logs = model.fit(
        case.batches(),
        validation_data=case.validation(),
        epochs=EPOCHS,
        steps_per_epoch=case.steps,
        callbacks=[note, *case.callbacks()],
        shuffle=False,
        verbose=0,
    ).history
    assert np.abs(trained - before).max() > 0.01
    assert_close(trained, flat(model.trainable_weights))
    # `fit` weighs an output's own loss by how the step happened to be traced.
    logs = {k: v for k, v in logs.items() if not k.endswith(("_rate", "size_loss", "sign_loss"))}
    if not case.fit_averages:
        sizes = [len(x) for x, _ in case.batches()]
        logs = {"loss": np.average(np.reshape(steps, (EPOCHS, -1)), 1, sizes)}
    for key, values in logs.items():
        if case.fit_validates_alike or not key.startswith("val_"):
            ours = [epoch[key.replace("val_", "validation_")] for epoch in history]
            assert ours == pytest.approx(list(values), rel=1e-4), key


def test_a_run_that_is_stopped_and_resumed_ends_as_an_unbroken_one(unbroken, tmp_path):
    name, history, _, weights = unbroken
    # One stop falls between the storing of an epoch and the callbacks' hearing of it.
    late = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: interrupt())
    for stop in (at_epoch(2, interrupt), late):
        with pytest.raises(KeyboardInterrupt):
            CASES[name].train(tmp_path, stop, resume=True)
    run, model = CASES[name].train(tmp_path, resume=True)
    assert_same_history(run.history, history)
    assert_close(flat(model.weights), weights)


@pytest.fixture(scope="module")
def on_two_devices(made_once):
    def train(out):
        out.mkdir()
        [(status, _, errors)] = together(([like_fit.__file__, out], {}))
        assert status == 0, errors

    return pickle.loads((made_once("two devices", train) / "found").read_bytes())


def test_two_devices_give_what_one_does(unbroken, on_two_devices):
    name, history, _, weights = unbroken
    found = on_two_devices[name]
    assert not isinstance(found, str), found
    if CASES[name].is_random:  # The replicas drop other units than one device does.
        assert found[0][-1]["loss"] < 0.8 * found[0][0]["loss"]
    else:
        assert_same_history(found[0], history, 1e-4)
        assert_close(found[1], weights, 1e-4)


def test_each_replica_drops_units_of_its_own(on_two_devices):
    assert on_two_devices["kept"] == pytest.approx(0.75, abs=0.08)


def test_an_epoch_is_a_whole_pass_on_two_devices_too(on_two_devices):
    assert on_two_devices["growing"] == [1, 3, 5]


def test_a_step_that_cannot_be_shared_is_refused_with_the_cause(on_two_devices):
    assert "InputError" in on_two_devices["contrasting"]
    assert "compare the rows of a batch" in on_two_devices["contrasting"]
