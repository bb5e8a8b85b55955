"""Looking into a graph before an export, and at the export's outputs after."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.serving.servable import HALF_PRECISION
from keras_capsules.serving.trials import Trial, on_cpu

_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 0.05
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def check_portable(function: Any) -> None:
    """Refuses a graph that a server without a GPU, Python or XLA could not run."""
    graph = function.graph.as_graph_def()
    for node in chain(graph.node, *(body.node_def for body in graph.library.function)):
        if node.op.startswith("Cudnn"):
            raise InputError(
                f"The model's RNN traces to {node.op}, which a server without a GPU cannot run. "
                "Export it from a process that sees no GPU: CUDA_VISIBLE_DEVICES=-1."
            )
        if node.op in _PYTHON_OPS:
            raise InputError(
                f"The model calls back into Python ({node.op}), which an export cannot hold. "
                "Write that step with `keras.ops`."
            )
        if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            raise InputError(
                f"The step {node.name} demands XLA, which TF Serving has switched off. Write it "
                "without `jit_compile`, in float32, and with Keras's own layers for any grouped "
                "or channels-first convolution."
            )


def check_outputs(
    model: keras.Model, trials: list[Trial], exported: Callable[..., Mapping[str, Any]]
) -> None:
    is_half = any(layer.compute_dtype in HALF_PRECISION for layer in sublayers(model))
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    for inputs, outputs in trials:
        with on_cpu():
            found = exported(**inputs)
        for name, expected in outputs.items():
            if not _agree(np.asarray(found[name]), np.asarray(expected), tolerance):
                raise InputError(
                    f"The export's values of `{name}` differ from the model's, so no version was "
                    "written. Look for a layer that is random, or keeps state, outside training."
                )


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if expected.dtype.kind != "f" or found.shape != expected.shape:
        return np.array_equal(found, expected)
    return np.allclose(found, expected, tolerance, tolerance * np.abs(expected).max(initial=1))
