"""The capsule layers that end every classifier: building them, and finding them in a model."""

from itertools import takewhile
from typing import Any, NamedTuple

import keras

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._sublayers import sublayers
from keras_capsules._types import Tensor
from keras_capsules.layers import CapsuleLength
from keras_capsules.layers.configs import copy_of, is_ours, rebuilt
from keras_capsules.layers.names import named_routing
from keras_capsules.layers.routing import Routing

CLASS_CAPSULE_DIM = 16
FOR_SEQUENCES = {"share_weights": True, "scale_by_count": True}
# They validate as well without the gradient of the coupling, and train more quickly.
# `hcapsnet` is not here, because without it a few texts may never be learnt.
_WITH_CONSTANT_COUPLING = (
    "compact_capsnet",
    "deep_capsnet",
    "segmentation_capsnet",
    "array_capsnet",
)


def gradient_option(builder: str, routing: str | Routing, given: bool | None) -> dict[str, bool]:
    """The change to `routing`: what the builder was given, or else its default, if that applies."""
    if given is None and builder in _WITH_CONSTANT_COUPLING and _takes_default(routing):
        given = False
    return {} if given is None else {"coupling_gradient": given}


def _takes_default(routing: str | Routing) -> bool:
    """Whether it states no `coupling_gradient`, and is sure to learn without that gradient."""
    if not isinstance(routing, Routing):
        routing = named_routing(routing)(2, CLASS_CAPSULE_DIM)
    if "coupling_gradient" in routing.stated_arguments or routing.coupling_has_weights:
        return False
    # In a user's class, further weights or the scores may get a gradient only from the coupling.
    users = takewhile(lambda each: not is_ours(each), type(routing).__mro__)
    if any(vars(each).keys() & {"build", "call", "route"} for each in users):
        return False
    unbuilt = rebuilt(routing, batch_norm=False)
    return not unbuilt.weights and not any(sublayers(unbuilt))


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
    builder: str,
    routing: str | Routing,
    num_classes: int,
    coupling_gradient: bool | None,
    defaults: dict[str, Any],
    **changes: Any,
) -> Routing:
    """A new routing layer with `changes`: by name with `defaults`, or a configured one's clone."""
    changes |= gradient_option(builder, routing, coupling_gradient)
    num_classes = check_integer("num_classes", num_classes, minimum=2)
    if not isinstance(routing, Routing):
        options = {"capsule_dim": CLASS_CAPSULE_DIM, **defaults}
        routing = named_routing(routing)(num_classes, options.pop("capsule_dim"), **options)
    if routing.num_capsules != num_classes:
        raise InputError(
            f"`routing` has {routing.num_capsules} capsules, but there are {num_classes} classes. "
            f"Configure it with `num_capsules={num_classes}`."
        )
    return for_scores(routing, name="class_capsules", **changes)


def image_routing(
    builder: str, routing: str | Routing, num_classes: int, gradient: bool | None, share: bool
) -> Routing:
    """The class layer of an image model. An image has a fixed number of capsules to add up."""
    shared = {"share_weights": True} if share else {}
    return class_routing(
        builder, routing, num_classes, gradient, {"share_weights": False}, **shared
    )


def text_routing(
    builder: str, routing: str | Routing, classes: int, gradient: bool | None, defaults: Any
) -> Routing:
    """The class layer of a text model."""
    head = class_routing(builder, routing, classes, gradient, defaults)
    if not head.share_weights:
        raise InputError("Texts vary in length, so `routing` needs `share_weights=True`.")
    return head


def for_scores(routing: Routing, **changes: Any) -> Routing:
    """A copy whose outputs' lengths are scores."""
    copy = copy_of(routing, **routing.score_arguments, **changes)
    Routing.check_as_class_layer(copy, multi_label=False)  # A subclass's check needs the data.
    return copy


def resized_routing(
    routing: str | Routing, num_capsules: int, capsule_dim: int, changes: dict[str, Any]
) -> Routing:
    """`routing`, for a convolutional layer."""
    if not isinstance(routing, Routing):
        return named_routing(routing)(num_capsules, capsule_dim, share_weights=False, **changes)
    return copy_of(routing, num_capsules=num_capsules, capsule_dim=capsule_dim, **changes)


def class_scores(capsules: Tensor) -> Tensor:
    # Scores stay float32 under mixed precision, for the loss and for serving.
    return CapsuleLength(dtype="float32", name="scores")(capsules)


class Head(NamedTuple):
    """The `CapsuleLength` that a model ends in and the routing before that, where it has them."""

    routing: Routing | None
    lengths: CapsuleLength | None


def head_of(model: keras.Model, skipped: tuple[type, ...] = ()) -> Head:
    """By their classes, since users name their layers freely. Keras lists layers as they run."""
    layers = [layer for layer in getattr(model, "layers", ()) if not isinstance(layer, skipped)]
    before, last = [None, None, *layers][-2:]
    if not isinstance(last, CapsuleLength):
        return Head(None, None)
    return Head(before if isinstance(before, Routing) else None, last)


def tapped(model: keras.Model, layer: keras.Layer) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The symbolic input and output of a model, and then those of one of its layers."""
    if not isinstance(model, keras.Sequential):
        return model.inputs[0], model.outputs[0], layer.input, layer.output
    # Its layers belong to several graphs once it has been reloaded, so it is called anew.
    tensors = [keras.Input(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype)]
    for each in model.layers:
        tensors.append(each(tensors[-1]))
    at = model.layers.index(layer)
    return tensors[0], tensors[-1], tensors[at], tensors[at + 1]


def up_to_capsules(model: keras.Model) -> keras.Model:
    """A classifier without its last layer, the lengths."""
    if (lengths := head_of(model).lengths) is None or not hasattr(model, "inputs"):
        raise InputError(
            "`model` must be a functional or sequential model that starts with `keras.Input` and "
            f"ends in CapsuleLength. For an ensemble, use one of its members. Received: {model!r}"
        )
    name = f"{model.name}_encoder"
    if isinstance(model, keras.Sequential):  # See `tapped`.
        first = keras.Input(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype)
        return keras.Sequential([first, *(x for x in model.layers if x is not lengths)], name=name)
    return keras.Model(model.input, lengths.input, name=name)
