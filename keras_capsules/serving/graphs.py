"""Looking into a model and its traced graph before an export."""

from collections.abc import Iterator
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.layers.text import Tokenizer

_LOOKUPS = (keras.layers.TextVectorization, keras.layers.StringLookup, keras.layers.IntegerLookup)
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def lookup_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, Tokenizer):
            yield layer.lookup
        elif isinstance(layer, _LOOKUPS):
            yield layer
        elif isinstance(layer, keras.Model):
            yield from lookup_layers(layer)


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
