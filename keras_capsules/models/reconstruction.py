"""Training with a decoder that redraws each image from its class capsule."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._sublayers import ParentLayer
from keras_capsules._types import Tensor
from keras_capsules.layers import CapsuleMask
from keras_capsules.models.head import head_of, up_to_capsules
from keras_capsules.models.pixel_range import range_of_batch, ranges_of, stated_range
from keras_capsules.ops.resizing import resize
from keras_capsules.ops.shapes import fits

# A dense decoder has 1,024 weights for each value it draws, so larger images are drawn smaller.
_MAX_DRAWN_VALUES = 4096


def with_reconstruction(
    model: keras.Model,
    *,
    weight: float = 0.0005,
    objects: int | None = None,
    pixel_range: Sequence[float] | None = None,
    name: str | None = None,
) -> "ReconstructingClassifier":
    """Adds the papers' decoder to an image classifier, sharing its weights.

    Compile and fit the result on plain `(x, y)`. Training adds `weight` times the summed squared
    error of redrawing each image (in 0..1) from its true class's capsule. `predict` and `evaluate`
    give the classifier's own scores and loss.

    The result has `.classifier`, `.decoder` and `.reconstruct(images, labels=None)`. Called with
    `training=True`, it returns `{"scores", "capsules"}` for its `compute_loss`.

    Args:
        model: An image classifier that ends in `CapsuleLength`.
        weight: The reconstruction error's share of the loss.
        objects: How many objects each image holds, to redraw each from its own capsule. `y` is then
            `{"labels": (batch, objects), "images": (batch, objects, height, width, channels)}`,
            with class indices and the image of each object alone. The objects' errors are added
            up. The loss and the metrics get multi-hot rows, so compile with `MarginLoss`.
        pixel_range: The lowest and the highest value of a pixel. It is 0..255 for a model that
            starts with a `Rescaling` of bytes, as the builders' do. For any other, the first batch
            of training fixes it: 0..255, or 0..1 if no pixel is above 8, widened to hold that
            batch. It is saved with the model.
        name: The new model's name.

    Examples:
        >>> model = kc.models.with_reconstruction(kc.models.compact_capsnet((20, 31, 3), 3))
        >>> tuple(model.reconstruct(np.zeros((2, 20, 31, 3))).shape)
        (2, 20, 31, 3)
    """
    return ReconstructingClassifier(
        model, weight, objects=objects, pixel_range=pixel_range, name=name or "with_reconstruction"
    )


@keras.saving.register_keras_serializable(package="keras_capsules")
class ReconstructingClassifier(ParentLayer, keras.Model):
    """What `with_reconstruction` returns. It holds the `classifier` and the `decoder`."""

    def __init__(
        self,
        classifier: keras.Model,
        weight: float,
        train_decoder: bool = True,
        objects: int | None = None,
        pixel_range: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(classifier, ReconstructingClassifier):
            raise InputError("`model` already has a decoder. Pass its `classifier`.")
        capsules = up_to_capsules(classifier)
        image_shape = capsules.input_shape[1:]
        if len(image_shape) != 3 or None in image_shape:
            raise InputError(
                "with_reconstruction needs a model of images of one size, (height, width, "
                f"channels). Received a model with input_shape={capsules.input_shape}"
            )
        self.weight = check_number("weight", weight)
        self.objects = None if objects is None else check_integer("objects", objects)
        self.classifier = classifier
        self.decoder = _decoder(capsules.output_shape[1:], _drawn_shape(*image_shape))
        self.decoder.trainable &= train_decoder
        self.encoder = capsules
        self.keep_class = CapsuleMask(self.objects, dtype=self.dtype_policy, name="keep_class")
        self.keep_class.build(capsules.output_shape)
        self.pixel_range = stated_range(classifier, pixel_range)
        if self.pixel_range is None:  # A weight, so that a compiled step can set it.
            self.first_range = self.add_weight(
                name="pixel_range",
                shape=(2,),
                initializer="zeros",
                dtype="float32",
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",
            )
        self.built = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        """Returns the scores, and in training the capsules too, which `compute_loss` needs."""
        capsules = self.encoder(inputs, training=training)
        lengths: Any = head_of(self.classifier).lengths
        scores = lengths(capsules)
        return {"scores": scores, "capsules": capsules} if training else scores

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """Redraws `images`, in their range, from the labelled or else the longest class capsule.

        With `objects`, the result has an axis for them after the batch's.
        """
        images = ops.cast(images, "float32")
        labels = None if labels is None else ops.convert_to_tensor(labels)
        drawn = self._drawn(self.encoder(images), labels)
        ends = self.pixel_range or ops.transpose(self._first_range_or(ranges_of(images)))
        low, high = (
            ops.reshape(ops.convert_to_tensor(ends[at]), (-1, *[1] * (len(drawn.shape) - 1)))
            for at in (0, 1)
        )
        return low + (high - low) * drawn

    def _first_range_or(self, guess: Tensor) -> Tensor:
        """Until training has fixed a range, both its ends are 0."""
        ends = ops.convert_to_tensor(self.first_range)
        return ops.where(ends[0] < ends[1], ends, guess)

    def _drawn(self, capsules: Tensor, labels: Tensor | None) -> Tensor:
        kept = self.keep_class(capsules, labels)
        drawn = self.decoder(ops.reshape(kept, (-1, *kept.shape[-2:])))
        return ops.reshape(drawn, (-1, *kept.shape[1:-2], *drawn.shape[1:]))

    def _classes(self, y: Any) -> Tensor:
        """The targets of the classifier's loss and metrics."""
        if self.objects is None:
            return y
        image = self.encoder.input_shape[1:]
        shapes = {"labels": (self.objects,), "images": (self.objects, *image)}
        if not isinstance(y, dict) or not all(
            y.get(key) is not None and fits(y[key].shape, (None, *shapes[key])) for key in shapes
        ):
            found = keras.tree.map_structure(lambda each: str(tuple(each.shape[1:])), y)
            raise InputError(
                f"With `objects={self.objects}`, `y` must hold class indices and each object's own "
                f"image. One example's shapes are then {shapes}. Received: {found}"
            )
        classes = self.classifier.output_shape[-1]
        indices = ops.cast(y["labels"], "int32")[..., None]
        rows = ops.cast(ops.any(ops.equal(indices, ops.arange(classes)), axis=1), "float32")
        # As in the losses, a class that does not exist makes the loss NaN.
        exist = ops.all(ops.logical_and(indices >= 0, indices < classes), axis=1)
        return ops.where(exist, rows, math.nan)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, self._classes(y), _scores(y_pred), sample_weight, training)
        if not isinstance(y_pred, dict):
            return loss
        labels, target = (y["labels"], y["images"]) if self.objects else (y, x)
        drawn = self._drawn(y_pred["capsules"], labels)
        target = ops.reshape(ops.cast(target, "float32"), (-1, *self.encoder.input_shape[1:]))
        ends = self.pixel_range or self._first_range_or(range_of_batch(target))
        if not self.pixel_range:
            self.first_range.assign(ends)
        target = (target - ends[0]) * (1 / (ends[1] - ends[0]))
        if tuple(target.shape[1:]) != self.decoder.output_shape[1:]:
            target = resize(target, *self.decoder.output_shape[1:3])
        target = ops.reshape(target, (-1, *drawn.shape[1:]))
        # A Loss object applies the sample weights and divides among replicas; a raw mean does not.
        error = _SummedSquaredError(name="reconstruction")(target, drawn, sample_weight)
        return loss + self.weight * error

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        return super().compute_metrics(x, self._classes(y), _scores(y_pred), sample_weight)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # Files from before the range was stored have none.
            super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return {
            "classifier": keras.saving.serialize_keras_object(self.classifier),
            "weight": self.weight,
            "objects": self.objects,
            "pixel_range": self.pixel_range,
            "train_decoder": self.decoder.trainable,
            "name": self.name,
            "trainable": self.trainable,
        }

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Any = None
    ) -> "ReconstructingClassifier":
        classifier = keras.saving.deserialize_keras_object(config["classifier"], custom_objects)
        if not classifier.built:  # Keras 3.16 builds a nested Sequential only after its parent.
            classifier.build_from_config(config["classifier"]["build_config"])
        return cls(**{**config, "classifier": classifier})


class _SummedSquaredError(keras.losses.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(ops.square(y_true - y_pred), axis=tuple(range(1, len(y_pred.shape))))


def _scores(outputs: Tensor) -> Tensor:
    return outputs["scores"] if isinstance(outputs, dict) else outputs


def _drawn_shape(height: int, width: int, channels: int) -> tuple[int, int, int]:
    shrink = min(1.0, math.sqrt(_MAX_DRAWN_VALUES / (height * width * channels)))
    return max(1, int(height * shrink)), max(1, int(width * shrink)), channels


def _decoder(capsules_shape: tuple[int, int], image_shape: tuple[int, int, int]) -> keras.Model:
    layers = [
        keras.Input(capsules_shape, name="capsules"),
        keras.layers.Flatten("channels_last", name="flatten"),
        keras.layers.Dense(512, "relu", name="hidden1"),
        keras.layers.Dense(1024, "relu", name="hidden2"),
        keras.layers.Dense(math.prod(image_shape), "sigmoid", dtype="float32", name="pixels"),
        keras.layers.Reshape(image_shape, dtype="float32", name="image"),
    ]
    return keras.Sequential(layers, name="decoder")
