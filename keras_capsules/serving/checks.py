"""Looking into a model and its graph before an export, and at the export's scores after."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.layers.encoders import PieceTokenizer
from keras_capsules.serving.signatures import call, trial_inputs

# A graph may take another path for a lone request than for a batch.
BATCH_SIZES = (1, 16)
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 0.05
_LOOKUPS = (keras.layers.TextVectorization, keras.layers.StringLookup, keras.layers.IntegerLookup)
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def lookup_layers(model: keras.Model) -> list[keras.Layer]:
    # TextVectorization never builds the lookup inside it, which is tracked along with it.
    found = [layer for layer in sublayers(model) if isinstance(layer, _LOOKUPS) and layer.built]
    return found + [x.pieces for x in sublayers(model) if isinstance(x, PieceTokenizer)]


def op_names(function: Any) -> set[str]:
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    return {node.op for node in nodes}


def check_portable(function: Any) -> None:
    """Refuses a graph that a server without a GPU, or without Python, could not run."""
    for op in op_names(function):
        if op.startswith("Cudnn"):
            raise InputError(
                f"The model's RNN traces to {op}, which a server without a GPU cannot run. Export "
                "it from a process that sees no GPU: CUDA_VISIBLE_DEVICES=-1."
            )
        if op in _PYTHON_OPS:
            raise InputError(
                f"The model calls back into Python ({op}), which an export cannot hold. "
                "Write that step with `keras.ops`."
            )


def on_cpu() -> Any:
    """A recent GPU multiplies in TF32, whose errors of 1e-3 would fail a good export."""
    return tf.device("CPU:0")


def check_scores(model: keras.Model, exported: Callable[[tf.Tensor], Iterable[Any]]) -> None:
    """`exported` gives the scores of each of the reloaded export's signatures."""
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in sublayers(model))
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    for count in BATCH_SIZES:
        with on_cpu():
            inputs = trial_inputs(model, count)
            expected, found = call(model, inputs).numpy(), list(exported(inputs))
        if not np.isfinite(expected).all():
            raise InputError(
                "The model's scores are not finite, so it is not exported. Retrain it."
            )
        for scores in map(np.asarray, found):
            if not np.allclose(scores, expected, tolerance, tolerance):
                raise InputError(
                    f"The export's scores differ from the model's by up to "
                    f"{np.abs(scores - expected).max():.2g}, so no version was written. Look for a "
                    "layer that is random, or that keeps state, outside training."
                )
