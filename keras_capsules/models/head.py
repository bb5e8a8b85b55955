"""The capsule layers that end every classifier."""

from typing import Any

import keras

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._types import Tensor
from keras_capsules.layers import CapsuleLength
from keras_capsules.layers.configs import copy_of
from keras_capsules.layers.names import named_routing
from keras_capsules.layers.routing import Routing

CLASS_CAPSULE_DIM = 16
# The routings with which a builder validates as well without the gradient of the coupling.
# `hcapsnet` is not here, because without it a few texts may never be learnt.
_QUICK_ROUTINGS = {
    "compact_capsnet": ("consistency", "dynamic", "em", "hyperplane"),
    "deep_capsnet": ("consistency", "dynamic", "hyperplane"),
    "segmentation_capsnet": ("consistency", "dynamic", "hyperplane"),
}


def gradient_option(builder: str, routing: str | Routing, given: bool | None) -> dict[str, bool]:
    """The routing's `coupling_gradient` as it was given, or as the builder prefers, if it does."""
    if given is not None:
        return {"coupling_gradient": given}
    return {"coupling_gradient": False} if routing in _QUICK_ROUTINGS.get(builder, ()) else {}


def dropped(features: Tensor, dropout: float) -> Tensor:
    if not check_number("dropout", dropout, 0, 0.99):
        return features
    return keras.layers.Dropout(dropout, name="dropout")(features)


def primary_layer(
    layer_class: type[keras.Layer], types: int, width: int, window: Any, **options: Any
) -> keras.Layer:
    """Checks the sizes under the builders' names for them."""
    types, width = check_integer("primary_capsules", types), check_integer("primary_dim", width)
    options |= {"data_format": "channels_last", "name": "primary_capsules"}
    return layer_class(types, width, window, **options)


def class_routing(
    routing: str | Routing, num_classes: int, changes: dict[str, bool], **defaults: bool
) -> Routing:
    """A new routing layer with `changes`: by name with `defaults`, or a configured one's clone."""
    num_classes = check_integer("num_classes", num_classes, minimum=2)
    if not isinstance(routing, Routing):
        routing = named_routing(routing)(num_classes, CLASS_CAPSULE_DIM, **defaults)
    if routing.num_capsules != num_classes:
        raise InputError(
            f"`routing` has {routing.num_capsules} capsules, but there are {num_classes} classes. "
            f"Configure it with `num_capsules={num_classes}`."
        )
    return for_scores(routing, name="class_capsules", **changes)


def image_routing(
    routing: str | Routing, num_classes: int, changes: dict[str, bool], share_weights: bool
) -> Routing:
    """The class layer of an image model. An image has a fixed number of capsules to add up."""
    shared = {"share_weights": True} if share_weights else {}
    return class_routing(routing, num_classes, changes | shared, share_weights=False)


def for_scores(routing: Routing, **changes: Any) -> Routing:
    """A copy whose outputs' lengths are scores."""
    return copy_of(routing, **routing.score_arguments, **changes)


def resized_routing(
    routing: str | Routing, num_capsules: int, capsule_dim: int, changes: dict[str, bool]
) -> Routing:
    """`routing`, for a convolutional layer."""
    if not isinstance(routing, Routing):
        return named_routing(routing)(num_capsules, capsule_dim, share_weights=False, **changes)
    return copy_of(routing, num_capsules=num_capsules, capsule_dim=capsule_dim, **changes)


def class_scores(capsules: Tensor) -> Tensor:
    # Scores stay float32 under mixed precision, for the loss and for serving.
    return CapsuleLength(dtype="float32", name="scores")(capsules)


def up_to_capsules(model: keras.Model) -> keras.Model:
    """A classifier without its last layer, the lengths."""
    layers = getattr(model, "layers", None)
    if not layers or not isinstance(layers[-1], CapsuleLength) or not hasattr(model, "inputs"):
        raise InputError(
            "`model` must be a functional or sequential model that starts with `keras.Input` and "
            f"ends in CapsuleLength. For an ensemble, use one of its members. Received: {model!r}"
        )
    name = f"{model.name}_encoder"
    if isinstance(model, keras.Sequential):
        # Its layers belong to several graphs once it has been reloaded.
        first = keras.Input(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype)
        return keras.Sequential([first, *layers[:-1]], name=name)
    return keras.Model(model.input, layers[-1].input, name=name)
