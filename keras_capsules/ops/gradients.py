"""Hand-written gradients."""

from collections.abc import Callable
from functools import wraps

import keras
from keras import ops

from keras_capsules._types import Tensor

Product = Callable[..., Tensor]


def with_gradient(
    gradient: Callable[..., tuple[Tensor, ...]], enabled: bool = True
) -> Callable[[Product], Product]:
    """`gradient` takes the product's arguments, and then the upstream gradient.

    On TensorFlow only. The others would lose forward-mode or second derivatives by it.
    """

    def decorate(product: Product) -> Product:
        @wraps(product)
        def differentiable(*arguments: Tensor) -> Tensor:
            return product(*arguments), lambda upstream: gradient(*arguments, upstream)

        is_tensorflow = keras.config.backend() == "tensorflow"
        return ops.custom_gradient(differentiable) if enabled and is_tensorflow else product

    return decorate
