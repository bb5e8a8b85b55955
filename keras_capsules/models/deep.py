"""The deep image classifier."""

import itertools
from collections.abc import Sequence

import keras

from keras_capsules._errors import check_integer
from keras_capsules._types import Tensor
from keras_capsules.layers import ConvCapsule2D, FlattenCapsules, PrimaryCapsule2D, Routing
from keras_capsules.models.blocks import check_image_shape, convolution, halved_until, scaled_input
from keras_capsules.models.head import (
    class_scores,
    dropped,
    image_routing,
    primary_layer,
    resized_routing,
)
from keras_capsules.ops.convolution import convolved

_TRUNK_SIDE = 48
# Residual sums are longer than squashed capsules, and would start the scores near saturation.
_HEAD_SCALE = 0.25


def deep_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "consistency",
    coupling_gradient: bool | None = None,
    share_weights: bool = False,
    primary_capsules: int = 8,
    primary_dim: int = 16,
    stages: int = 2,
    blocks: int = 2,
    dropout: float = 0.0,
    name: str = "deep_capsnet",
) -> keras.Model:
    """An image classifier with residual stages of convolutional capsules.

    Six convolutions lead to a grid of primary capsules, an eighth as wide as the image. Images of
    more than 48 pixels a side are first halved by strided convolutions. Each stage after the
    first halves the grid. Takes pixels in 0..255 and returns `(batch, num_classes)` scores.

    Args:
        input_shape: `(height, width, channels)`.
        num_classes: At least 2.
        routing: A routing's name, or a configured layer of `num_classes` capsules. Every capsule
            layer gets a copy, at its own size. The hidden ones always have `batch_norm`.
        coupling_gradient: As in `kc.layers.Routing`. The default is `False`, which is quicker,
            unless the routing states a value or needs that gradient.
        share_weights: As in `capsnet`. It applies to the class layer alone.
        primary_capsules: Capsule types at each position, in every stage.
        primary_dim: Their width.
        stages: The number of stages.
        blocks: The residual `ConvCapsule2D` layers in each.
        dropout: The rate before the primary capsules.
        name: The model's name.

    Examples:
        >>> kc.models.deep_capsnet((32, 32, 3), 10).output_shape
        (None, 10)
    """
    shape = check_image_shape(input_shape)
    head = image_routing("deep_capsnet", routing, num_classes, coupling_gradient, share_weights)
    primary = primary_layer(
        PrimaryCapsule2D, primary_capsules, primary_dim, 1, batch_norm=True, flatten=False
    )
    sizes = (primary.num_capsules, primary.capsule_dim)

    def capsules(x: Tensor, label: str, strides: int = 1) -> Tensor:
        changes = {"coupling_gradient": head.coupling_gradient, "batch_norm": True}
        hidden = resized_routing(routing, *sizes, changes)
        return ConvCapsule2D(*sizes, 3, strides=strides, routing=hidden, name=label)(x)

    image, x = scaled_input(shape)
    x = primary(dropped(_trunk(x), dropout))
    for stage in range(1, check_integer("stages", stages) + 1):
        if stage > 1:
            x = capsules(x, f"stage{stage}_down", strides=2)
        for block in range(1, check_integer("blocks", blocks) + 1):
            label = f"stage{stage}_block{block}"
            x = keras.layers.Add(name=f"{label}_add")([x, capsules(x, label)])
    x = keras.layers.Rescaling(_HEAD_SCALE, name="shorten")(FlattenCapsules(name="flatten")(x))
    return keras.Model(image, class_scores(head(x)), name=name)


def _trunk(x: Tensor) -> Tensor:
    """`squash` alone is too weak a nonlinearity to find features in photographs."""
    x, halvings = halved_until(x, _TRUNK_SIDE)
    names = (f"conv{index}" for index in itertools.count(halvings + 1))

    def step(x: Tensor, filters: int, pool: bool = False) -> Tensor:
        return convolution(x, filters, next(names), pool=pool, layer_class=TransformConv2D)

    x = step(step(step(x, 32, pool=True), 64), 128, pool=True)
    return step(keras.layers.Add(name="trunk_add")([x, step(step(x, 128), 128)]), 256, pool=True)


@keras.saving.register_keras_serializable(package="keras_capsules")
class TransformConv2D(keras.layers.Conv2D):
    """A `Conv2D` with no bias or activation, which convolves as `PrimaryCapsule2D` does."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return convolved(inputs, self.kernel, self.strides, self.padding, "auto", bool(training))
