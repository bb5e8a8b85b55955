"""The base of every public layer."""

from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules._sublayers import ParentLayer


class CapsuleLayer(ParentLayer):
    """Refuses the tensors that would otherwise fail deep inside an op."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], tuple) and len(args[0]) == 2:
            raise InputError(
                f"{type(self).__name__} takes one tensor, but was given a pair. If these are poses "
                "and activations, call `layer(poses, activations=activations)`."
            )
        for x in keras.tree.flatten((args, kwargs)):
            # Each is known by one attribute when it is symbolic, and by another on TensorFlow.
            if getattr(x, "ragged", False) or getattr(x, "ragged_rank", 0):
                raise InputError(
                    f"{type(self).__name__} takes no ragged tensor. Pad it with `x.to_tensor()`, "
                    "and mask the padding, as `Embedding(mask_zero=True)` or `Masking()` does."
                )
            if getattr(x, "sparse", False) or hasattr(x, "dense_shape"):
                raise InputError(
                    f"{type(self).__name__} takes no sparse tensor. Put a `Dense` layer before it, "
                    "or convert the tensor with `tf.sparse.to_dense`."
                )
        return super().__call__(*args, **kwargs)
