"""Exports of volumes, dilated windows, interests, Heinsen's routing and several objects."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from own_models import served
from support import assert_close, normal, stripes, tiny_image_model


def volumes():
    layers = [
        keras.Input((None, None, None, 2), name="x"),
        kc.layers.PrimaryCapsule3D(2, 4, 2, padding="same", dilation_rate=2, flatten=False),
        kc.layers.ConvCapsule3D(2, 4, 2, dilation_rate=(1, 2, 3), window="routed"),
        kc.layers.ConvCapsule3D(2, 4, 2, strides=2),
        kc.layers.ConvCapsule3DTranspose(2, 4, 2, strides=2),
    ]
    return keras.Sequential(layers), [normal(2, 4, 5, 6, 2), normal(1, 3, 1, 2, 2)]


def sequences(*layers):
    padded = np.pad(normal(2, 9, 3), [(0, 0), (2, 1), (0, 0)])
    first = [keras.Input((None, 3), name="x"), keras.layers.Masking()]
    return keras.Sequential([*first, *layers]), [padded, normal(1, 1, 3), np.zeros((1, 2, 3))]


MODELS = {
    "volumes": volumes,
    "interests": lambda: sequences(kc.layers.InterestRouting(4, 5, by_count=True)),
    "heinsen": lambda: sequences(kc.layers.HeinsenRouting(4, 5, share_weights=True)),
    "by component, in objects": lambda: sequences(
        kc.layers.ConsistencyRouting(
            4, 5, share_weights=True, logits="component", coupling_gradient=False
        ),
        kc.layers.CapsuleMask(top_k=2),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_export_takes_any_size_without_this_package(name, tmp_path):
    model, batches = MODELS[name]()
    folder = kc.export(model, tmp_path)
    answers = served([(folder, {"x": x.tolist()}) for x in batches])
    for x, answer in zip(batches, answers, strict=True):
        assert_close(answer["output"], model(x))


def test_a_model_that_redraws_objects_trains_as_a_run_and_exports_its_scores(tmp_path):
    images, labels = stripes(12)
    alone = images.astype("float32").reshape(6, 2, 8, 11, 3)
    y = {"labels": labels.reshape(6, 2), "images": alone}
    batches = tf.data.Dataset.from_tensor_slices((alone.max(axis=1), y)).batch(3)
    model = kc.models.with_reconstruction(tiny_image_model(), objects=2)
    model.compile("adam", kc.losses.MarginLoss())
    data = kc.data.from_batches(batches, batches)
    run = kc.train(data, tmp_path / "run", model=model, epochs=1, verbose=False)
    assert run.model.reconstruct(alone[:, 0]).shape == alone.shape
    serve = tf.saved_model.load(str(kc.export(run, tmp_path / "to"))).signatures["serving_default"]
    [name] = serve.structured_input_signature[1]
    [found] = serve(**{name: alone[:, 0]}).values()
    assert_close(found, model(alone[:, 0]))
