"""The capsule head for pretrained features, and taking a model that has one apart."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules._errors import check_integer
from keras_capsules._sublayers import flat_layers, sublayers
from keras_capsules._types import Tensor
from keras_capsules.layers import CapsuleLength, FeatureCapsules, Routing
from keras_capsules.layers.names import named_routing
from keras_capsules.losses import LengthCrossentropy
from keras_capsules.models.controls import POOLING, is_pooled
from keras_capsules.models.head import class_routing, class_scores
from keras_capsules.models.pretrained.encoders import PieceTokenizer, set_flags

ROUTING_ARGUMENTS: dict[str, Any] = {
    "capsule_dim": 4,
    "iterations": 2,
    "leaky": True,
    "share_weights": True,
    "scale_by_count": True,
}
# The routings' own initialiser expects squashed capsules, and would saturate on these.
_UNTRAINED_DEVIATION = 0.1
_STARTED_DEVIATION = 0.02
# At a probe's full sharpness, the first couplings would already move some of its answers.
_SHARE_OF_LOGITS = 0.5


def feature_head(
    features: Tensor,
    num_classes: int,
    routing: str | Routing,
    dropout: float,
    coupling_gradient: bool | None = None,
) -> Tensor:
    """From features to scores."""
    if not isinstance(routing, Routing):
        routing = named_routing(routing)(
            check_integer("num_classes", num_classes, 2),
            kernel_initializer=keras.initializers.RandomNormal(stddev=_UNTRAINED_DEVIATION),
            **ROUTING_ARGUMENTS,
        )
    capsules = FeatureCapsules(dropout=dropout, name="primary_capsules")(features)
    head = class_routing("backbone_capsnet", routing, num_classes, coupling_gradient, {})
    return class_scores(head(capsules))


class Parts(NamedTuple):
    backbone: keras.Model
    tokenizer: PieceTokenizer | None
    primary: FeatureCapsules
    # In a pooled control, these are its pooling and its dense layer.
    routing: Routing
    scores: CapsuleLength


def parts_of(classifier: keras.Model) -> Parts:
    """Of a model that `feature_capsnet` built."""
    tokenizer = next((x for x in classifier.layers if isinstance(x, PieceTokenizer)), None)
    between = POOLING if is_pooled(classifier) else "class_capsules"
    head = map(classifier.get_layer, ("primary_capsules", between, "scores"))
    backbone = next(layer for layer in sublayers(classifier) if isinstance(layer, keras.Model))
    return Parts(backbone, tokenizer, *head)


def has_feature_head(model: keras.Model) -> bool:
    return any(isinstance(layer, FeatureCapsules) for layer in model.layers)


def set_trainable(backbone: keras.Model, fine_tune: bool | int) -> None:
    """Frees all of its layers, or so many of the last, but never batch normalisation."""
    layers = list(flat_layers(backbone))
    count = (
        len(layers) * fine_tune
        if isinstance(fine_tune, bool)
        else check_integer("fine_tune", fine_tune, 0)
    )
    backbone.trainable = count > 0
    has_statistics = [any(w.name == "moving_mean" for w in layer.weights) for layer in layers]
    first = len(layers) - count
    set_flags(backbone, [at >= first and not has for at, has in enumerate(has_statistics)])


def start_as_linear(
    routing: Routing, kernel: np.ndarray, bias: np.ndarray, neutral_sum: float, seed: int, kept: Any
) -> None:
    """Makes the head's first pass rank the classes as a linear model on the mean feature does.

    Its logits go into the first component of each class's votes, raised to be positive. A routing
    whose scores are not the lengths of mean votes keeps its random start, and the classes that
    are true in `kept` keep their matrices.
    """
    is_mean = routing.share_weights and routing.scale_by_count and not routing.batch_norm
    if not (is_mean and routing.sums_votes):
        return
    width, classes = kernel.shape
    slope = LengthCrossentropy().scale * 2 * neutral_sum / (1 + neutral_sum**2) ** 2
    matrices = np.random.default_rng(seed).normal(0, _STARTED_DEVIATION, routing.kernel.shape)
    matrices[:, width:] = 0
    matrices[:, :width, 0] = _SHARE_OF_LOGITS / slope * kernel.T
    matrices[:, width, 0] = _SHARE_OF_LOGITS / slope * bias + neutral_sum
    matrices *= (classes + routing.leaky) / classes
    routing.kernel.assign(np.where(np.reshape(kept, (-1, 1, 1)), routing.kernel.numpy(), matrices))
