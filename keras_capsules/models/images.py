"""Image classifiers."""

import math
from collections.abc import Sequence

import keras

from keras_capsules._errors import InputError, check_integer
from keras_capsules.layers import PrimaryCapsule2D, Routing
from keras_capsules.models.blocks import check_image_shape, convolution, halved_until, scaled_input
from keras_capsules.models.head import class_scores, dropped, image_routing, primary_layer

# Votes an image: 184,320 on MNIST and 3.3M on CIFAR-100. At the limit, a batch of 128 holds 2 GB.
_MAX_VOTE_VALUES = 4_000_000
_SMALLEST_CAPSNET_SIDE = 17
# (filters, stride) of each 3×3 convolution, for images no larger than `_COMPACT_SIDE`.
_COMPACT_TRUNK = ((32, 1), (32, 1), (64, 2), (64, 1), (128, 2))
_COMPACT_SIDE = 48
# Under shared matrices, primary capsules start this long before `squash`. Longer ones would all
# saturate, and the background would vote as strongly as the object.
_SHARED_LENGTH = 0.6


def capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "consistency",
    coupling_gradient: bool | None = None,
    share_weights: bool = False,
    batch_norm: bool = True,
    filters: int = 256,
    primary_capsules: int = 32,
    primary_dim: int = 8,
    name: str = "capsnet",
) -> keras.Model:
    """The network of Sabour et al. 2017 and Li 2018, for small images.

    A 9×9×256 convolution, 32 types of primary capsule of width 8 (9×9, stride 2), and class
    capsules of width 16. Takes pixels in 0..255 and returns `(batch, num_classes)` scores. It
    refuses sizes at which one image's votes would hold more than 4 million values.

    Args:
        input_shape: `(height, width, channels)`.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        share_weights: Give all primary capsules one matrix for each class, so that what is learnt
            at one place in the image holds at every other.
        batch_norm: Normalise after both convolutions, as Li does and Sabour et al. do not.
        filters: The first convolution's channels.
        primary_capsules: Capsule types at each position.
        primary_dim: Their width.
        name: The model's name.

    Examples:
        >>> kc.models.capsnet((28, 28, 1), 10, batch_norm=False).count_params()
        6804224
    """
    height, width, _ = shape = check_image_shape(input_shape)
    head = image_routing("capsnet", routing, num_classes, coupling_gradient, share_weights)
    primary = primary_layer(
        PrimaryCapsule2D, primary_capsules, primary_dim, 9, strides=2, batch_norm=batch_norm
    )
    if min(height, width) < _SMALLEST_CAPSNET_SIDE:
        raise InputError(
            f"capsnet's two 9×9 kernels need at least {_SMALLEST_CAPSNET_SIDE} pixels a side, but "
            f"the images are {height}×{width}. Use compact_capsnet, which fits any size."
        )
    num_inputs = ((height - 15) // 2) * ((width - 15) // 2) * primary.num_capsules
    vote_values = num_inputs * num_classes * head.capsule_dim
    if vote_values > _MAX_VOTE_VALUES:
        raise InputError(
            f"capsnet at {height}×{width} with {num_classes} classes would route {num_inputs:,} "
            f"capsules, with {vote_values:,} vote values an image (the limit is "
            f"{_MAX_VOTE_VALUES:,}). Use compact_capsnet, which fits any size, or smaller images."
        )

    image, x = scaled_input(shape)
    filters = check_integer("filters", filters)
    x = convolution(x, filters, "conv", size=9, padding="valid", batch_norm=batch_norm)
    return keras.Model(image, class_scores(head(primary(x))), name=name)


def compact_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "consistency",
    coupling_gradient: bool | None = None,
    share_weights: bool = False,
    primary_capsules: int | None = None,
    primary_dim: int | None = None,
    dropout: float = 0.0,
    name: str = "compact_capsnet",
) -> keras.Model:
    """The default image classifier: a small convolutional trunk under a few primary capsules.

    Large images are first halved by strided convolutions, so the number of capsules stays small
    at any size. Takes pixels in 0..255 and returns `(batch, num_classes)` scores. `dropout` is
    the rate before the primary capsules; the other arguments are those of `capsnet`. By default
    `coupling_gradient` is `False`, which is quicker, unless the routing states a value or needs
    that gradient.

    By default there are 8 types of primary capsule, of width 8. `share_weights` suits objects
    that move, turn or change in size. With it there are 4 types of width 16, at every position of
    the trunk's last grid instead of every other.

    Examples:
        >>> kc.models.compact_capsnet((20, 31, 3), 3).output_shape
        (None, 3)
    """
    shape = check_image_shape(input_shape)
    head = image_routing("compact_capsnet", routing, num_classes, coupling_gradient, share_weights)

    image, x = scaled_input(shape)
    x, halvings = halved_until(x, _COMPACT_SIDE)
    for index, (filters, stride) in enumerate(_COMPACT_TRUNK, start=halvings + 1):
        x = convolution(x, filters, f"conv{index}", stride=stride)
    sizes = compact_sizes(share_weights)
    types = sizes["primary_capsules"] if primary_capsules is None else primary_capsules
    width = sizes["primary_dim"] if primary_dim is None else primary_dim
    window = (min(3, x.shape[1]), min(3, x.shape[2]))
    grid = {"padding": "same"} if share_weights else {"strides": 2}
    primary = primary_layer(PrimaryCapsule2D, types, width, window, batch_norm=True, **grid)
    if share_weights:
        scale = _SHARED_LENGTH / math.sqrt(primary.capsule_dim)
        primary.normalization.gamma_initializer = keras.initializers.Constant(scale)
    return keras.Model(image, class_scores(head(primary(dropped(x, dropout)))), name=name)


def compact_sizes(share_weights: bool) -> dict[str, int]:
    """Shared matrices see one sum of all the capsules, so those must be wider."""
    types, width = (4, 16) if share_weights else (8, 8)
    return {"primary_capsules": types, "primary_dim": width}
