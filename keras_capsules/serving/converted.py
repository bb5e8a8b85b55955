"""The LiteRT and ONNX formats, which hold the model alone, and no strings."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, import_extra
from keras_capsules.ops.dispatch import single_path
from keras_capsules.serving.saved_model import write_signatures
from keras_capsules.serving.servable import Servable
from keras_capsules.serving.trials import Trial, check_outputs

_ONNX_OPSET = 17
# A file's content, and a function that runs it in its own runtime on arrays by name.
_Converted = tuple[bytes, Callable[..., Any]]


def write_converted(servable: Servable, trials: list[Trial], format: str, file: Path) -> None:
    name, convert = {"litert": ("LiteRT", _to_litert), "onnx": ("ONNX", _to_onnx)}[format]
    if any(spec.dtype == tf.string for spec in servable.plain.specs):
        raise InputError(f"{name} lacks the string ops of a text model. Export a SavedModel.")
    try:
        with single_path():
            content, run = convert(servable)
        check_outputs(servable.model, trials, lambda **x: run(**{k: x[k].numpy() for k in x}))
    except (OSError, InputError, ImportError):
        raise  # A full disk or a missing extra is no fault of the model.
    except Exception as error:  # The converters and runtimes share no narrower class.
        raise InputError(
            f"The model has a step that {name} cannot hold. Replace it, or export a SavedModel. "
            f"The converter ended with: {str(error).strip()[-400:]}"
        ) from error
    file.parent.mkdir()
    file.write_bytes(content)
    servable.write_assets(file.parent)


def _to_litert(servable: Servable) -> _Converted:
    runtime = import_extra("ai_edge_litert.interpreter", "litert", "Checking a LiteRT export")
    with tempfile.TemporaryDirectory() as scratch:
        write_signatures(servable.model, {"serving_default": servable.plain}, Path(scratch))
        # Its default is built-in ops alone, where Keras's own export allows TensorFlow's too.
        content = tf.lite.TFLiteConverter.from_saved_model(scratch).convert()
    return content, runtime.Interpreter(model_content=content).get_signature_runner()


def _to_onnx(servable: Servable) -> _Converted:
    tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
    runtime = import_extra("onnxruntime", "onnx", "Checking an ONNX export")
    function, specs = tf.function(servable.plain.function, autograph=False), servable.plain.specs
    proto, _ = tf2onnx.convert.from_function(
        function, specs, opset=_ONNX_OPSET, custom_op_handlers={"Erfc": (_convert_erfc, [])}
    )
    _inline_captures(proto, function.get_concrete_function(*specs))
    content = proto.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return content, lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _convert_erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """An exact GELU needs erfc, which ONNX lacks. It is 1 - erf."""
    erf = graph.make_node("Erf", node.input).output[0]
    one = graph.make_const(f"{name}/one", np.float32(1)).output[0]
    node.type = "Sub"
    graph.replace_inputs(node, [one, erf])


def _inline_captures(proto: Any, function: Any) -> None:
    """tf2onnx takes a captured constant, such as a `Normalization`'s mean, for a further input."""
    from onnx import numpy_helper

    captured = {inner.name: outer for outer, inner in function.graph.captures}
    for entry in [entry for entry in proto.graph.input if entry.name in captured]:
        proto.graph.input.remove(entry)
        value = numpy_helper.from_array(captured[entry.name].numpy(), entry.name)
        proto.graph.initializer.append(value)
