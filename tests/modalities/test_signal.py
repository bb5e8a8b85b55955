"""Signals and several labels, from data to export, and the measures of both."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.labelling import SeveralLabels
from keras_capsules.classification.modalities import MODALITIES
from support import (
    assert_close,
    hums,
)


@pytest.fixture(scope="module")
def run(made_once):
    data = kc.data.load(hums(80, 0), test=hums(20, 1), class_names=["slow", "fast"])
    return kc.load_run(made_once("hums", lambda out: kc.train(data, out, epochs=10, verbose=False)))


def test_several_labels_are_learnt_and_predicted(run, tmp_path):
    assert run.metrics["test_micro_f1"] == run.metrics["test_macro_f1"] == 1
    signals = hums(4, 2)[0]
    assert run.predict(signals)["labels"] == [[], ["slow"], ["fast"], ["slow", "fast"]]
    assert run.predict(signals[1])["labels"] == [["slow"]]
    np.save(tmp_path / "new.npy", signals)
    assert run.predict(tmp_path / "new.npy")["labels"][2] == ["fast"]
    assert run.evaluate(hums(8, 3))["micro_f1"] == 1
    with pytest.warns(UserWarning, match="has 9 steps, but those of training had 16"):
        run.predict(signals[:, :9])
    with pytest.raises(kc.InputError, match=r"\(None, 2\), but these are \(2, 16\)"):
        run.predict(signals.swapaxes(1, 2))


def test_the_thresholds_are_those_of_the_validated_model_on_validation_data(run):
    validation = kc.data.load(hums(80, 0)).validation
    scores = keras.saving.load_model(run.path / "validated.keras")(validation.inputs).numpy()
    assert run.thresholds == pytest.approx(
        SeveralLabels().fit_thresholds(validation.labels, scores, "micro_f1"), abs=1e-4
    )


def test_the_export_takes_raw_signals_and_applies_the_thresholds(run, tmp_path):
    signals = hums(4, 2)[0].astype("float32")
    loaded = tf.saved_model.load(str(kc.export(run, tmp_path)))
    result = loaded.signatures["serving_default"](signal=signals)
    assert_close(result["scores"], run.predict(signals)["scores"])
    assert result["labels"].numpy().tolist()[:3] == [[b"", b""], [b"slow", b""], [b"", b"fast"]]


def test_a_mark_for_a_missing_value_gets_no_label(run):
    signals = hums(2, 2)[0]
    signals[1, 3] = 9.97e36
    with pytest.raises(kc.InputError, match="index 1 are not finite"):
        run.predict(signals)


def test_a_signal_model_that_is_passed_in_is_standardised_also_when_resumed(tmp_path):
    def train():
        routing = kc.layers.DynamicRouting(2, 4, iterations=1, share_weights=True)
        model = kc.models.signal_capsnet((16, 2), 2, routing=routing)
        kc.train(data, tmp_path, model=model, epochs=1, resume=True, verbose=False)
        return model.get_layer("standardize")(data.train.inputs).numpy()

    signals, labels = hums(40, 0)
    data = kc.data.load(((signals - 1000) * 1e-3 + 5, labels))
    for standardised in (train(), train()):
        assert_close(standardised.mean(axis=(0, 1)), np.zeros(2), 0.01)
        assert_close(standardised.std(axis=(0, 1)), np.ones(2), 0.01)


def test_only_members_that_were_never_adapted_are_standardised():
    members = [kc.models.signal_capsnet((16, 2), 2) for _ in range(2)]
    adapted, new = (member.get_layer("standardize") for member in members)
    adapted.adapt(np.full((2, 16, 2), 7.0))
    MODALITIES["signal"].adapt(kc.models.ensemble(members), hums(8, 0)[0])
    assert_close(adapted.mean[0, 0], np.full(2, 7))
    assert_close(new.mean[0, 0], np.full(2, 1000), 0.2)


def test_a_standardisation_behind_other_layers_is_pointed_out():
    layers = [keras.Input((16, 2)), keras.layers.Rescaling(2), kc.models.signal_capsnet((16, 2), 2)]
    with pytest.warns(UserWarning, match="has never been adapted"):
        MODALITIES["signal"].adapt(keras.Sequential(layers), hums(8, 0)[0])


@pytest.mark.parametrize("model", ["signal_capsnet", "rocket_capsnet"])
def test_a_channel_in_tiny_units_is_learnt_and_exported(model, tmp_path):
    def tiny(count, seed):
        signals, labels = hums(count, seed)
        return np.stack([signals[..., 0], (signals[..., 1] - 1000) * 1e-25], 2), labels[:, 1]

    data = kc.data.load(tiny(40, 0), validation_split=0, test=tiny(20, 1))
    options = {"epochs": 10} if model == "signal_capsnet" else {}
    run = kc.train(data, tmp_path / "run", model=model, rival=False, verbose=False, **options)
    assert run.metrics["test_accuracy"] == 1
    served = tf.saved_model.load(str(kc.export(run, tmp_path / "export"))).signatures
    found = served["serving_default"](signal=data.test.inputs)["scores"]
    assert_close(found, run.predict(data.test.inputs)["scores"])


def test_a_stream_is_standardised_in_any_units_and_refused_with_a_large_offset():
    def stream(signals):
        return tf.data.Dataset.from_tensor_slices((signals, np.zeros(8))).batch(3)

    signals, model = hums(8, 0)[0].astype("float64"), kc.models.signal_capsnet((16, 2), 2)
    MODALITIES["signal"].adapt(model, stream(signals * 1e-9))
    assert_close(np.std(model.get_layer("standardize")(signals * 1e-9), (0, 1)), np.ones(2), 1e-3)
    for builder in (kc.models.signal_capsnet, kc.models.rocket_capsnet):
        with pytest.raises(kc.InputError, match="Take the offset off"):
            MODALITIES["signal"].adapt(builder((16, 2), 2), stream(1e9 + signals))
