"""The classifier of grids and volumes of measurements."""

from collections.abc import Sequence

import keras

from keras_capsules.layers import PrimaryCapsule2D, PrimaryCapsule3D, Routing

ROUTING_ARGUMENTS = {"share_weights": False}
_LAYERS = {3: (keras.layers.Conv2D, PrimaryCapsule2D), 4: (keras.layers.Conv3D, PrimaryCapsule3D)}


def array_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    coupling_gradient: bool | None = None,
    primary_capsules: int = 8,
    primary_dim: int = 8,
    dropout: float = 0.0,
    name: str = "array_capsnet",
) -> keras.Model:
    raise NotImplementedError
