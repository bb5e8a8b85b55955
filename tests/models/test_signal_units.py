"""The units of a channel change no signal model's scores."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, normal

SIGNALS = normal(12, 16, 3) * [1, 1, 0] + [2, 2, 0.1]
FIRST_LAYERS = {"signal_capsnet": "standardize", "rocket_capsnet": "primary_capsules"}


def adapted(name, data):
    model = getattr(kc.models, name)((16, 3), 2)
    model.get_layer(FIRST_LAYERS[name]).adapt(data)
    return model


def standardised(model, signals):
    return model.get_layer(FIRST_LAYERS[model.name])(signals.astype("float32"))


@pytest.mark.parametrize("name", FIRST_LAYERS)
@pytest.mark.parametrize("unit", [1e-9, 1e-30, 1e30])
def test_a_channel_may_have_any_unit(name, unit, tmp_path):
    scaled = SIGNALS * [1, unit, unit]
    adapted(name, scaled).save(tmp_path / "model.keras")
    found = standardised(keras.saving.load_model(tmp_path / "model.keras"), scaled)
    assert_close(found, standardised(adapted(name, SIGNALS), SIGNALS), 5e-3)


def test_batches_give_the_moments_of_the_whole():
    scaled = (SIGNALS * 1e-9).astype("float32")
    batches = ((x, np.zeros(len(x))) for x in np.split(scaled, [5]))
    found = standardised(adapted("signal_capsnet", batches), scaled)
    assert_close(found, standardised(adapted("signal_capsnet", SIGNALS), SIGNALS), 1e-4)


@pytest.mark.parametrize("name", FIRST_LAYERS)
def test_adapting_refuses_an_offset_that_float32_cannot_hold(name):
    with pytest.raises(kc.InputError, match="Take the offset off"):
        adapted(name, 1e9 + SIGNALS)
