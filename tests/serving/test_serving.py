"""What TF Serving does with an export, and TF Serving itself where it is installed."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections import namedtuple
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

import keras_capsules as kc
from processes import python
from support import assert_close, free_ports, normal, sentences, stripes

Export = namedtuple("Export", "folder model inputs scores")


@pytest.fixture(scope="module")
def exports(image_run, text_run, exported, tmp_path_factory):
    """By the name of the input. The signal model is multi-label."""
    base = tmp_path_factory.mktemp("saved_models")
    signal = kc.models.signal_capsnet((20, 2), 3, routing="hyperplane")
    signal.get_layer("standardize").adapt(normal(8, 20, 2) * 3 + 1)
    texts = np.array([*sentences(62)[0], "", "Été, unheard of!"], object)
    cases = {
        "image": (image_run, stripes(64)[0].astype("float32"), {}),
        "signal": (signal, normal(64, 20, 2), {"thresholds": [0.0, 1.0, 0.0]}),
        "text": (text_run, texts, {}),
    }
    found = {}
    for name, (source, inputs, options) in cases.items():
        model = getattr(source, "model", source)
        folder = kc.export(source, base / name, **options) if options else exported(source)
        found[name] = Export(folder, model, inputs, model(tf.constant(inputs)).numpy())
    return found


def signature_defs(folder):
    stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return {k: v for k, v in stored.meta_graphs[0].signature_def.items() if k[0] != "_"}


def warmup_requests(folder):
    file = folder / "assets.extra" / "tf_serving_warmup_requests"
    logs = map(
        prediction_log_pb2.PredictionLog.FromString,
        tf.data.TFRecordDataset(str(file)).as_numpy_iterator(),
    )
    return [log.predict_log.request for log in logs]


def test_the_session_loader_agrees_with_keras_without_our_package(exports, tmp_path):
    code = """
import json, sys
sys.modules["keras_capsules"] = None
import tensorflow as tf
found = []
for folder, name, rows in json.load(open(sys.argv[1])):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], folder)
        serve = graph.signature_def["serving_default"]
        feeds = ({serve.inputs[name].name: batch} for batch in (rows[:1], rows))
        found.append([session.run(serve.outputs["scores"].name, feed).tolist() for feed in feeds])
print(json.dumps(found))
"""
    requests = [(str(e.folder), name, e.inputs.tolist()) for name, e in exports.items()]
    (tmp_path / "requests.json").write_text(json.dumps(requests))
    found = json.loads(python(code, tmp_path / "requests.json"))
    for export, (one, all_64) in zip(exports.values(), found, strict=True):
        assert_close(np.array(one), export.scores[:1])
        assert_close(np.array(all_64), export.scores)


def test_the_c_api_agrees_with_keras(exports):
    wheel = Path(tf.__file__).parent
    library = os.environ.get("LIBTENSORFLOW") or next(wheel.glob("libtensorflow_cc.so.2"), None)
    if library is None:
        pytest.skip("this TensorFlow has no C library; LIBTENSORFLOW may name one")
    requests = []
    for name, export in exports.items():
        serve = signature_defs(export.folder)["serving_default"]
        tensors = serve.inputs[name].name, export.inputs.tolist(), serve.outputs["scores"].name
        requests.append((str(export.folder), *tensors))
    # The wheel's library also refers to Python's symbols, which this interpreter supplies.
    line = [sys.executable, Path(__file__).with_name("c_api.py"), library]
    result = subprocess.run(line, input=json.dumps(requests), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for export, scores in zip(exports.values(), json.loads(result.stdout), strict=True):
        assert_close(np.array(scores), export.scores)


@pytest.mark.parametrize("name", ["image", "signal", "text"])
def test_each_weight_is_held_once(exports, name):
    folder, model, _, _ = exports[name]
    stored = tf.train.list_variables(str(folder / "variables" / "variables"))
    sizes = sorted(np.prod(shape) for _, shape in stored if np.prod(shape) > 2)
    assert sizes == sorted(w.size for w in model.get_weights() if w.size > 2)
    graph = (folder / "saved_model.pb").read_bytes()
    assert model.get_layer("class_capsules").kernel.numpy().tobytes() not in graph


@pytest.mark.parametrize("name", ["image", "signal", "text"])
def test_the_warmup_requests_replay_and_keep_the_rest_rules(exports, name):
    folder = exports[name].folder
    definitions, requests = signature_defs(folder), warmup_requests(folder)
    expected = {"serving_default", "capsules"} | ({"encoded_image"} if name == "image" else set())
    assert {r.model_spec.signature_name for r in requests} == set(definitions) == expected
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        for request in requests:
            definition = definitions[request.model_spec.signature_name]
            [(key, tensor)] = request.inputs.items()
            assert tensor.dtype == definition.inputs[key].dtype
            fetches = {k: output.name for k, output in definition.outputs.items()}
            batch = tf.make_ndarray(tensor)
            outputs = session.run(fetches, {definition.inputs[key].name: batch})
            # JSON has no half floats, and the row format needs a row for each input.
            assert {len(output) for output in outputs.values()} == {len(batch)}
            assert {output.dtype.name for output in outputs.values()} == {"float32", "object"}
            assert not any(key.endswith("_bytes") for key in outputs)


def test_capsules_names_and_thresholds(exports):
    folder, model, inputs, scores = exports["signal"]
    served = tf.saved_model.load(str(folder)).signatures["capsules"](signal=inputs)
    assert_close(served["capsules"], kc.models.encoder(model)(inputs))
    assert_close(served["scores"], scores)
    assert served["labels"].numpy()[0].tolist() == [b"0", b"", b"2"]
    stored = json.loads((folder / "assets.extra" / "classes.json").read_text())
    assert stored == {"class_names": ["0", "1", "2"], "thresholds": [0.0, 1.0, 0.0]}


def encoded(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def test_encoded_images_are_read_as_training_reads_them(exports, image_run, tmp_path):
    rng = np.random.default_rng(0)
    rgba = Image.fromarray(rng.integers(0, 256, (13, 17, 4), "uint8"))
    rgb = rgba.convert("RGB")
    files = [encoded(rgb.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    files += [encoded(rgb.convert(mode), "PNG") for mode in ("RGB", "L", "1", "P")]
    files += [encoded(rgba.convert(mode), "PNG") for mode in ("RGBA", "LA")]
    files += [encoded(rgb.convert("P"), "PNG", transparency=0)]
    files += [encoded(Image.fromarray(rng.integers(0, 2**16, (8, 11), "uint16")), "PNG")]
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        files.append(encoded(rgb, "JPEG", exif=exif.tobytes()))
    paths = [tmp_path / str(index) for index in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    serve = tf.saved_model.load(str(exports["image"].folder)).signatures["encoded_image"]
    assert_close(serve(image_bytes=files)["scores"], image_run.predict(paths)["scores"])
    keyed = encoded(rgb, "PNG", transparency=rgb.getpixel((0, 0)))
    for other in (keyed, encoded(rgb.convert("P"), "BMP"), b"", b"text"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="JPEG or PNG"):
            serve(image_bytes=[other])


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH"
)
@pytest.mark.parametrize("name", ["image", "signal", "text"])
def test_the_real_server_answers_rest_and_grpc(exports, name):
    folder, _, inputs, scores = exports[name]
    grpc_port, rest_port = free_ports(2)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def rest(**body):
        address = f"http://127.0.0.1:{rest_port}/v1/models/{name}:predict"
        with opener.open(address, json.dumps(body).encode(), timeout=60) as reply:
            return np.array([row["scores"] for row in json.load(reply)["predictions"]])

    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", f"--model_name={name}"]
    server = subprocess.Popen(
        ["tensorflow_model_server", *flags, f"--model_base_path={folder.parent}"]
    )
    try:
        for _ in range(120):
            assert server.poll() is None
            try:
                rest(instances=inputs[:1].tolist())
                break
            except OSError:
                time.sleep(1)
        assert_close(rest(instances=inputs.tolist()), scores)
        if name == "image":
            png = encoded(Image.fromarray(inputs[0].astype("uint8")), "PNG")
            instance = {"b64": base64.b64encode(png).decode()}
            assert_close(rest(signature_name="encoded_image", instances=[instance]), scores[:1])
        request = predict_pb2.PredictRequest()
        request.model_spec.name = name
        request.inputs[name].CopyFrom(tf.make_tensor_proto(inputs.tolist()))
        with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
            reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
        assert_close(tf.make_ndarray(reply.outputs["scores"]), scores)
    finally:
        server.kill()
        server.wait()
