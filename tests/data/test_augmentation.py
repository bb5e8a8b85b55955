import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.data.batching.batcher import Batcher

pytestmark = pytest.mark.quick

GREY = np.full((8, 6, 6, 1), 100, "uint8")


def brightness(augment, first_epoch, seed=0):
    batches = Batcher(GREY, np.zeros(8), 4, augment).epochs(first_epoch, 2, seed)
    return np.concatenate([x[:, 0, 0, 0] for x, _ in batches]).tolist()


def test_keras_layers_draw_anew_for_each_image_and_alike_for_each_seed():
    layers = [keras.layers.RandomBrightness(0.2), keras.layers.RandomFlip()]
    found = brightness(layers, 0)
    assert len(set(found)) == 16
    assert 49 <= min(found) < 100 < max(found) <= 151
    assert brightness(keras.Sequential(layers), 1) == found[8:]
    assert brightness(layers, 0, seed=1) != found


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (keras.layers.RandomCrop(4, 4), r"into \(4, 4, 1\)"),
        ([keras.layers.MixUp()], "must mix the labels too"),
        ([keras.layers.RandomHue(0.1)], "needs RGB"),
        (["rotate"], "a Keras augmentation layer"),
    ],
)
def test_an_augmentation_that_cannot_work_is_refused(augment, message):
    with pytest.raises(kc.InputError, match=message):
        brightness(augment, 0)
