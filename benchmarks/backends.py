"""A layer's outputs and gradients in training, on whichever backend Keras has."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

# From the inputs and the gradient for the outputs, to the outputs and then the gradients for the
# inputs and each trainable weight. It returns once the device has finished.
Step = Callable[[Any, Any], list[Any]]
Forward = Callable[..., Any]


def has_xla() -> bool:
    return keras.config.backend() != "torch"


def describe() -> tuple[str, str | None]:
    """The backend with its version, and the accelerator that it computes on, if any."""
    if keras.config.backend() == "jax":
        import jax

        device = jax.devices()[0]
        return f"JAX {jax.__version__}", None if device.platform == "cpu" else device.device_kind
    if keras.config.backend() == "torch":
        import torch

        kind = ops.zeros(1).device.type
        name = torch.cuda.get_device_name() if kind == "cuda" else kind
        return f"PyTorch {torch.__version__}", None if kind == "cpu" else name
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return f"TensorFlow {tf.__version__}", next(
        (x.get("device_name", "GPU") for x in details), None
    )


def training_step(layer: keras.Layer, xla: bool) -> Step:
    """Of a built layer."""
    fixed = [variable.value for variable in layer.non_trainable_variables]
    weights = [ops.convert_to_tensor(variable.numpy()) for variable in layer.trainable_variables]
    options = {"training": True} if "training" in inspect.signature(layer.call).parameters else {}

    def forward(x: Any, *weights: Any) -> Any:
        return ops.cast(layer.stateless_call(list(weights), fixed, x, **options)[0], "float32")

    step = _STEPS[keras.config.backend()](forward, xla)
    return lambda x, upstream: step(upstream, x, *weights)


def _on_tensorflow(forward: Forward, xla: bool) -> Forward:
    import tensorflow as tf

    @tf.function(jit_compile=xla, autograph=False)
    def graph(upstream: Any, *arguments: Any) -> list[Any]:
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            outputs = forward(*arguments)
        return [outputs, *tape.gradient(outputs, arguments, upstream)]

    def step(*arguments: Any) -> list[Any]:
        found = graph(*arguments)
        tf.test.experimental.sync_devices()
        return found

    return step


def _on_jax(forward: Forward, xla: bool) -> Forward:
    """Without `xla` it runs op by op, as with Keras's `jit_compile=False`."""
    import jax

    def step(upstream: Any, *arguments: Any) -> list[Any]:
        outputs, backward = jax.vjp(forward, *arguments)
        return [outputs, *backward(upstream)]

    chosen = jax.jit(step) if xla else step
    return lambda *arguments: jax.block_until_ready(chosen(*arguments))


def _on_torch(forward: Forward, _: bool) -> Forward:
    import torch

    def step(upstream: Any, *arguments: Any) -> list[Any]:
        arguments = tuple(argument.detach().requires_grad_() for argument in arguments)
        outputs = forward(*arguments)
        found = [outputs, *torch.autograd.grad(outputs, arguments, upstream)]
        if outputs.device.type != "cpu":
            torch.accelerator.synchronize()
        return found

    return step


_STEPS = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}
