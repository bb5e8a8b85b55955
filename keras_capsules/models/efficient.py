"""Efficient-CapsNet."""

from collections.abc import Sequence

import keras

from keras_capsules._errors import InputError
from keras_capsules.layers import PrimaryCapsule2D, Routing
from keras_capsules.models.blocks import check_image_shape, halved_until, normalized, scaled_input
from keras_capsules.models.head import class_scores, dropped, image_routing, primary_layer

_LARGEST_SIDE, _SMALLEST_SIDE = 48, 11


def efficient_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "attention",
    coupling_gradient: bool | None = None,
    share_weights: bool = False,
    primary_capsules: int = 16,
    primary_dim: int = 8,
    dropout: float = 0.0,
    name: str = "efficient_capsnet",
) -> keras.Model:
    """The small image classifier of Mazzia, Salvetti and Chiaberge 2021.

    Four convolutions lead to a few primary capsules, each of which sees the whole image through a
    depthwise convolution. Images of more than 48 pixels a side are first halved by strided
    convolutions. Takes pixels in 0..255 and returns `(batch, num_classes)` scores.

    Args:
        input_shape: `(height, width, channels)`.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        share_weights: Give all primary capsules one matrix for each class. They have no places
            here, so this only saves weights.
        primary_capsules: The number of primary capsules.
        primary_dim: Their width.
        dropout: The rate before them.
        name: The model's name.

    Examples:
        >>> model = kc.models.efficient_capsnet((28, 28, 1), 10)
        >>> sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
        161824
    """
    shape = check_image_shape(input_shape)
    head = image_routing(
        "efficient_capsnet", routing, num_classes, coupling_gradient, share_weights
    )
    image, x = scaled_input(shape)
    x, halvings = halved_until(x, _LARGEST_SIDE)
    if min(x.shape[1:3]) < _SMALLEST_SIDE:
        raise InputError(
            f"Images of {shape[0]}×{shape[1]} are too small or too narrow for efficient_capsnet, "
            f"whose convolutions need {_SMALLEST_SIDE} pixels a side. Use compact_capsnet, which "
            "fits any size."
        )
    primary = primary_layer(
        PrimaryCapsule2D,
        primary_capsules,
        primary_dim,
        tuple((side - _SMALLEST_SIDE) // 2 + 1 for side in x.shape[1:3]),
        depthwise=True,
        squash="exponential",
    )
    trunk = ((32, 5, 1), (64, 3, 1), (64, 3, 1), (primary.num_capsules * primary.capsule_dim, 3, 2))
    for index, sizes in enumerate(trunk, start=halvings + 1):
        x = keras.layers.Conv2D(
            *sizes,
            data_format="channels_last",
            activation="relu",
            kernel_initializer="he_normal",
            name=f"conv{index}",
        )(x)
        x = normalized(x, f"conv{index}")
    return keras.Model(image, class_scores(head(primary(dropped(x, dropout)))), name=name)
