import json

import keras
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import keras_capsules as kc
from support import STRIPE_NAMES, assert_close, normal, stripes, tiny_image_model

FORMATS = ["litert", "onnx"]


def check_in_its_runtime(folder, model, name, inputs, tolerance=1e-5):
    [file] = folder.glob("model.*")
    if file.suffix == ".onnx":
        session = onnxruntime.InferenceSession(file)
        found = [session.run(["scores"], {name: x})[0] for x in (inputs[:1], inputs)]
    else:
        run = Interpreter(str(file)).get_signature_runner()
        found = [run(**{name: x})["scores"] for x in (inputs[:1], inputs)]
    assert_close(found[0], model(inputs[:1]), tolerance)
    assert_close(found[1], model(inputs), tolerance)
    assert file.stat().st_size < 4.2 * model.count_params() + 100_000


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_of_images(format, image_run, tmp_path):
    folder = kc.export(image_run, tmp_path, format=format)
    check_in_its_runtime(folder, image_run.model, "image", stripes(64)[0].astype("float32"))
    assert json.loads((folder / "classes.json").read_text())["class_names"] == STRIPE_NAMES
    with pytest.raises(FileExistsError, match=f"in the {format} format"):
        kc.export(image_run, tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_that_branches_on_the_batch_size(format, tmp_path):
    routing = kc.layers.DynamicRouting(10, 16, leaky=True)
    model = kc.models.capsnet((20, 20, 1), 10, routing=routing, filters=4, primary_capsules=64)
    folder = kc.export(model, tmp_path, format=format)
    check_in_its_runtime(folder, model, "image", stripes(64, shape=(20, 20, 1))[0] * np.float32(1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("routing", "precision", "tolerance"),
    [
        ("hyperplane", "float32", 1e-5),
        ("component", "float32", 1e-5),
        ("consistency", "mixed_bfloat16", 0.02),
    ],
)
def test_signals(format, routing, precision, tolerance, policy, tmp_path):
    policy(precision)
    if routing == "component":
        routing = kc.layers.ConsistencyRouting(3, 4, logits="component", share_weights=True)
    model, signals = kc.models.signal_capsnet((9, 2), 3, routing=routing), normal(64, 9, 2) * 5 + 20
    model.get_layer("standardize").adapt(signals)
    folder = kc.export(model, tmp_path, format=format)
    check_in_its_runtime(folder, model, "signal", signals, tolerance)


@pytest.mark.parametrize("format", FORMATS)
def test_what_a_format_cannot_hold_is_refused(format, text_run, tmp_path):
    with pytest.raises(kc.InputError, match="string ops"):
        kc.export(text_run, tmp_path, format=format)
    odd = tiny_image_model()
    odd.add(keras.layers.Lambda(keras.ops.i0))
    with pytest.raises(kc.InputError, match="cannot hold"):
        kc.export(odd, tmp_path, format=format)
    assert not list(tmp_path.iterdir())
