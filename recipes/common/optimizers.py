"""Adam and Muon, on the learning-rate schedule of `kc.train`.

This Muon (Jordan et al. 2024) is for convolutions, which Keras's own leaves to AdamW.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

import keras_capsules as kc

MOMENTUM, TURN = 0.9, 1.5
# Jordan's odd polynomial, which takes singular values in (0, 1] near to 1 in a few rounds.
COEFFICIENTS, ROUNDS = (3.4445, -4.7750, 2.0315), 5


def schedule(peak_rate: float, steps: int) -> keras.optimizers.schedules.CosineDecay:
    """It warms up over a tenth of the steps, and then decays to 0 along a cosine."""
    warmup = steps // 10
    return keras.optimizers.schedules.CosineDecay(
        peak_rate / 25, steps - warmup, warmup_target=peak_rate, warmup_steps=warmup
    )


def adam(peak_rate: float, steps: int) -> keras.Optimizer:
    return keras.optimizers.Adam(schedule(peak_rate, steps))


def muon(model: keras.Model, peak_rate: float, steps: int) -> keras.Optimizer:
    """The weight decay is that of `kc.train`."""
    kinds = (keras.layers.Conv2D, kc.layers.PrimaryCapsule2D, kc.layers.ConvCapsule2D)
    # The first kernel has too few inputs for its filters to be orthogonal.
    _, *shapes = (layer.kernel.shape for layer in model.layers if isinstance(layer, kinds))
    rate = schedule(peak_rate, steps)
    optimizer = ConvolutionMuon(shapes, TURN, learning_rate=rate, weight_decay=0.05)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


def unit(tensor: Any) -> Any:
    return tensor * ops.rsqrt(ops.sum(ops.square(tensor)) + 1e-30)


def orthogonalised(step: Any) -> Any:
    """`step`, as a matrix with a row for each filter, with its singular values evened out."""
    if len(step.shape) == 6:  # Of convolutional capsules, whose filters are (type, component).
        by_filter = ops.swapaxes(step, 3, 4)
        merged = ops.reshape(by_filter, (-1, step.shape[3] * step.shape[5]))
        return ops.swapaxes(ops.reshape(orthogonalised(merged), by_filter.shape), 3, 4)
    rows = unit(ops.transpose(ops.reshape(step, (-1, step.shape[-1]))))
    linear, cubic, quintic = COEFFICIENTS
    for _ in range(ROUNDS):
        gram = rows @ ops.transpose(rows)
        rows = linear * rows + (cubic * gram + quintic * gram @ gram) @ rows
    return ops.reshape(ops.transpose(rows), step.shape)


@keras.saving.register_keras_serializable(package="recipes")
class ConvolutionMuon(keras.optimizers.AdamW):
    """Turns the kernels of these `shapes` along their orthogonalised momentum. AdamW has the rest.

    Batch normalisation must follow each kernel, so that its length does not matter. The length is
    held, in place of weight decay, and a step is `turn` times the learning rate, in radians.
    """

    def __init__(self, shapes: Sequence[Sequence[int]], turn: float, **options: Any) -> None:
        super().__init__(**options)
        self.shapes, self.turn = [list(shape) for shape in shapes], turn

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"shapes": self.shapes, "turn": self.turn}

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build([each for each in variables if list(each.shape) not in self.shapes])
        self.trends = {
            variable.path: self.add_variable_from_reference(variable, "trend")
            for variable in variables
            if list(variable.shape) in self.shapes
        }

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            self.build(trainable_variables)
        others = []
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            if variable.path in self.trends:
                self._turn(variable, gradient)
            else:
                others.append((gradient, variable))
        super().apply(*map(list, zip(*others, strict=True)))

    def _turn(self, kernel: keras.Variable, gradient: Any) -> None:
        trend = self.trends[kernel.path]
        trend.assign(MOMENTUM * trend + gradient)
        direction = unit(orthogonalised(gradient + MOMENTUM * trend))
        length = ops.sqrt(ops.sum(ops.square(kernel)))
        kernel.assign(length * unit(kernel / length - self.turn * self.learning_rate * direction))
