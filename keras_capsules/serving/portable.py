"""Making a model's layers, for a while, compute in ways that any runtime can follow.

For grouped and channels-first convolutions, and for a mean in float16, Keras demands XLA. TF
Serving has that switched off, and would not start.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._patching import patched
from keras_capsules._sublayers import sublayers
from keras_capsules._types import Tensor

_CONVOLUTIONS = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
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


@contextmanager
def for_any_cpu(model: keras.Model) -> Iterator[None]:
    """In float32, which the weights are already, and without cuDNN, which needs a GPU."""
    with ExitStack() as stack:
        for layer in (model, *sublayers(model)):
            if layer.dtype_policy.name.startswith("mixed_"):
                stack.callback(_set_policy, layer, layer.dtype_policy)
                _set_policy(layer, "float32")
            if isinstance(layer, keras.layers.GRU | keras.layers.LSTM):
                stack.enter_context(patched(layer, "use_cudnn", False))
        yield


def _set_policy(layer: keras.Layer, policy: Any) -> None:
    layer.dtype_policy = policy
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()


@contextmanager
def plain_convolutions(model: keras.Model) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in sublayers(model):
            is_stock = type(layer) in _CONVOLUTIONS
            if is_stock and (layer.groups > 1 or layer.data_format == "channels_first"):
                stack.enter_context(patched(layer, "call", partial(_convolve, layer)))
        yield


def _convolve(layer: Any, inputs: Tensor) -> Tensor:
    """What the layer computes, with the channels last and each group apart."""
    axis = 1 if layer.data_format == "channels_first" else -1
    x, kernel, padding = ops.moveaxis(inputs, axis, -1), layer.kernel, layer.padding
    if padding == "causal":
        reach = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)
        x, padding = ops.pad(x, [[0, 0], [reach, 0], [0, 0]]), "valid"
    options = layer.strides, padding, "channels_last", layer.dilation_rate
    if layer.groups == x.shape[-1] and layer.rank < 3 and len(set(layer.strides)) == 1:
        kernel = ops.reshape(kernel, (*layer.kernel_size, layer.groups, -1))
        y = ops.depthwise_conv(x, kernel, *options)
    else:
        parts = zip(*(ops.split(each, layer.groups, -1) for each in (x, kernel)), strict=True)
        y = ops.concatenate([ops.conv(*part, *options) for part in parts], -1)
    return layer.activation(ops.moveaxis(y + layer.bias if layer.use_bias else y, -1, axis))
