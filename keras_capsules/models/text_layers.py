"""The recurrent layer of `hcapsnet`."""

from typing import Any

import keras

from keras_capsules._sublayers import ParentLayer
from keras_capsules._types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsules")
class BidirectionalGRU(ParentLayer):
    """Keras's own, wrapped because Keras 3.16 drops the mask after an RNN.

    On a GPU it trains with cuDNN, and Keras then leaves XLA off. It never predicts with cuDNN,
    whose op would be written into an export, which a server without a GPU cannot run.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.supports_masking = True
        forward, backward = (
            keras.layers.GRU(
                units,
                return_sequences=True,
                go_backwards=name == "backward",
                dtype=self.dtype_policy,
                name=name,
            )
            for name in ("forward", "backward")
        )
        forward.supports_masking = backward.supports_masking = True  # Or Keras warns.
        self.forward_rnn, self.backward_rnn = forward, backward

    def build(self, input_shape: Shape) -> None:
        self.forward_rnn.build(input_shape)
        self.backward_rnn.build(input_shape)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self.forward_rnn.use_cudnn = self.backward_rnn.use_cudnn = "auto" if training else False
        if training and mask is not None:
            # cuDNN refuses an empty text. The step that this lets in is masked again afterwards.
            mask = keras.ops.pad(mask[:, 1:], [[0, 0], [1, 0]], constant_values=True)
        backward = keras.ops.flip(self.backward_rnn(inputs, mask=mask), axis=1)
        return keras.ops.concatenate([self.forward_rnn(inputs, mask=mask), backward], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], 2 * self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
