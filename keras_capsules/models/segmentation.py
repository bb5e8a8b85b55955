"""The model that classifies each pixel or voxel."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from keras.layers import Conv2D, Conv3D

from keras_capsules import layers
from keras_capsules._errors import check_integer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers import Routing
from keras_capsules.models.blocks import check_image_shape, convolution, scaled_input
from keras_capsules.models.head import (
    class_scores,
    for_scores,
    gradient_option,
    primary_layer,
    resized_routing,
)

_CONVOLUTIONS, _FILTERS, _WIDTH = 3, 16, 8
# Capsule types at full size and after enlarging, where each costs the most, and elsewhere.
_NARROW_TYPES, _TYPES = 2, 4
# By the length of `input_shape`: the ordinary, primary, capsule and enlarging convolutions.
_LAYERS: dict[int, tuple[type[keras.Layer], ...]] = {
    3: (Conv2D, layers.PrimaryCapsule2D, layers.ConvCapsule2D, layers.ConvCapsule2DTranspose),
    4: (Conv3D, layers.PrimaryCapsule3D, layers.ConvCapsule3D, layers.ConvCapsule3DTranspose),
}


def segmentation_capsnet(
    input_shape: Sequence[int | None],
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    coupling_gradient: bool | None = None,
    levels: int = 3,
    name: str = "segmentation_capsnet",
) -> keras.Model:
    """A U-shaped network of convolutional capsules, after SegCaps (LaLonde and Bagci 2018).

    Takes pixels in 0..255 and returns `(batch, *sides, num_classes)` scores, for images or volumes
    of any size. Compile it with `kc.losses.SparseMarginLoss`, whose `class_weights` make rare
    classes count for more. Train it on masks of class indices, with `kc.train` on
    `kc.data.from_batches(train, validation)` or with `model.fit`, and export it with `kc.export`.

    Args:
        input_shape: `(height, width, channels)`, or `(depth, height, width, channels)`. With `None`
            for the sides, it can train on crops and predict whole images or volumes.
        num_classes: At least 2, counting the background.
        routing: A routing's name, or a configured layer. Every capsule layer gets a copy, at its
            own size. The hidden ones always have `batch_norm`.
        coupling_gradient: As in `kc.layers.Routing`. The default is `False`, which is quicker,
            unless the routing states a value or needs that gradient.
        levels: How many times the grid is halved. Each doubles the receptive field's width.
        name: The model's name.

    Examples:
        >>> model = kc.models.segmentation_capsnet((None, None, 1), 2)
        >>> tuple(model(np.zeros((1, 21, 30, 1))).shape)
        (1, 21, 30, 2)
    """
    shape = check_image_shape(input_shape, any_grid=True)
    ordinary, primary, conv_capsule, enlarging = _LAYERS[len(shape)]
    num_classes = check_integer("num_classes", num_classes, minimum=2)
    gradient = gradient_option("segmentation_capsnet", routing, coupling_gradient)

    def capsules(
        x: Tensor, types: int, size: int, label: str, up: bool = False, **options: Any
    ) -> Tensor:
        layer_class = enlarging if up else conv_capsule
        own = resized_routing(routing, types, _WIDTH, gradient | {"batch_norm": True})
        return layer_class(types, _WIDTH, size, routing=own, name=label, **options)(x)

    def rectified(x: Tensor, label: str, strides: int = 1) -> Tensor:
        # `squash` alone is too weak a nonlinearity to tell textures apart.
        x = capsules(x, _TYPES, 3, label, strides=strides)
        return keras.layers.ReLU(name=f"{label}_relu")(x)

    image, x = scaled_input(shape)
    for index in range(1, _CONVOLUTIONS + 1):
        x = convolution(x, _FILTERS, f"conv{index}", layer_class=ordinary)
    x = primary_layer(primary, _NARROW_TYPES, _WIDTH, 1, batch_norm=True, flatten=False)(x)
    skipped: list[Tensor] = []
    for level in range(1, check_integer("levels", levels) + 1):
        skipped.append(x)
        x = rectified(x, f"down{level}", strides=2)
        x = keras.layers.Add(name=f"block{level}_add")([x, rectified(x, f"block{level}")])
    for level in range(levels, 0, -1):
        x = capsules(x, _NARROW_TYPES, 2, f"up{level}", up=True, strides=2)
        x = JoinGrids(name=f"join{level}")([x, skipped.pop()])
        if level > 1:
            x = rectified(x, f"merge{level}")
    head = for_scores(resized_routing(routing, num_classes, _WIDTH, gradient))
    # A window at a volume's full size would cost as much as the rest of the model.
    window = 3 if len(shape) == 3 else 1
    x = conv_capsule(
        num_classes, _WIDTH, window, routing=head, batch_norm=head.batch_norm, name="class_capsules"
    )(x)
    return keras.Model(image, class_scores(x), name=name)


@keras.saving.register_keras_serializable(package="keras_capsules")
class JoinGrids(keras.layers.Layer):
    """Joins the types of two grids. The first is cut to the second's size, which halving and
    doubling an odd side exceeds by one."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        enlarged, skipped = inputs
        size = (*ops.shape(skipped)[:-2], *enlarged.shape[-2:])
        return ops.concatenate([ops.slice(enlarged, [0] * len(size), size), skipped], axis=-2)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        (*_, types, _), (*positions, skipped_types, width) = input_shape
        return *positions, (types or 0) + (skipped_types or 0), width
