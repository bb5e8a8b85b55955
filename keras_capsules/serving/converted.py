"""The LiteRT and ONNX formats, which take images or signals and return `scores`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._errors import InputError, import_extra
from keras_capsules._sublayers import sublayers
from keras_capsules.ops.dispatch import single_path
from keras_capsules.runs.decision import Decision
from keras_capsules.serving.checks import check_scores
from keras_capsules.serving.servable import Servable
from keras_capsules.serving.signatures import call, input_spec

_ONNX_OPSET = 17


def write_litert(servable: Servable, folder: Path) -> None:
    runtime = import_extra("ai_edge_litert.interpreter", "litert", "Checking a LiteRT export")
    model, spec = _prepared(servable.model, "litert")
    archive = keras.export.ExportArchive()
    with tempfile.TemporaryDirectory() as scratch, single_path():
        archive.add_endpoint("serving_default", _scorer(model), [spec])
        archive.write_out(scratch, verbose=False)
        # Its default is built-in ops alone, where Keras's own export allows TensorFlow's too.
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch)
        file = _write(
            folder / "model.tflite", _converted(converter.convert, "LiteRT"), servable.decision
        )
        run = runtime.Interpreter(str(file)).get_signature_runner()
        check_scores(model, lambda x: [run(**{spec.name: x.numpy()})["scores"]])


def write_onnx(servable: Servable, folder: Path) -> None:
    tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
    runtime = import_extra("onnxruntime", "onnx", "Checking an ONNX export")
    model, spec = _prepared(servable.model, "onnx")

    def convert() -> Any:
        function = tf.function(_scorer(model), autograph=False)
        with single_path():
            proto, _ = tf2onnx.convert.from_function(function, [spec], opset=_ONNX_OPSET)
        _inline_captures(proto, function.get_concrete_function(spec))
        content = proto.SerializeToString()
        return content, runtime.InferenceSession(content, providers=["CPUExecutionProvider"])

    content, session = _converted(convert, "ONNX")
    _write(folder / "model.onnx", content, servable.decision)
    check_scores(model, lambda x: session.run(["scores"], {spec.name: x.numpy()}))


def _prepared(model: keras.Model, format: str) -> tuple[keras.Model, tf.TensorSpec]:
    spec = input_spec(model)
    if spec.dtype == tf.string:
        raise InputError(
            f"The {format} format lacks the string ops of a text model. Export a SavedModel."
        )
    return _in_float32(model), spec


def _in_float32(model: keras.Model) -> keras.Model:
    """These runtimes lack most half-precision ops. The weights are float32 already."""
    if all(layer.compute_dtype == "float32" for layer in sublayers(model)):
        return model
    config = keras.tree.map_structure(
        lambda x: "float32" if isinstance(x, str) and x.startswith("mixed_") else x,
        model.get_config(),
    )
    twin = type(model).from_config(config)
    twin.set_weights(model.get_weights())
    for layer in sublayers(twin):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return twin


def _scorer(model: keras.Model) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    return lambda inputs: {"scores": call(model, inputs)}


def _inline_captures(proto: Any, function: Any) -> None:
    """tf2onnx takes a captured constant, such as a `Normalization`'s mean, for a further input."""
    from onnx import numpy_helper

    captured = {inner.name: outer for outer, inner in function.graph.captures}
    for entry in [entry for entry in proto.graph.input if entry.name in captured]:
        proto.graph.input.remove(entry)
        value = numpy_helper.from_array(captured[entry.name].numpy(), entry.name)
        proto.graph.initializer.append(value)


def _converted(convert: Callable[[], Any], format: str) -> Any:
    try:
        return convert()
    except OSError:
        raise  # A full disk is no fault of the model.
    except Exception as error:  # The converters and runtimes share no narrower class.
        raise InputError(
            f"The model has a step that {format} cannot hold. Replace it, or export a SavedModel. "
            f"The converter ended with: {str(error).strip()[-400:]}"
        ) from error


def _write(file: Path, content: bytes, decision: Decision) -> Path:
    file.parent.mkdir()
    file.write_bytes(content)
    decision.write(file.parent)
    return file
