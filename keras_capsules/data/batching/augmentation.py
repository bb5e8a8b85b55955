"""Random changes to batches of images, each fixed by a seed so that a run resumes exactly."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from keras_capsules._errors import InputError

Augment: TypeAlias = str | keras.Layer | Sequence[str | keras.Layer]
Change: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
_NAMES = ("shift", "flip")
# Sabour et al. shift 28-pixel images by up to 2 pixels.
_SHIFT_FRACTION = 2 / 28


def check_augment(augment: Augment) -> list[str | keras.Layer]:
    """Returns the names, sorted, and then the layers in the order given."""
    if isinstance(augment, keras.Sequential):
        augment = augment.layers
    steps = [augment] if isinstance(augment, str) or not hasattr(augment, "__iter__") else augment
    names: set[str] = set()
    layers: list[keras.Layer] = []
    for step in steps:
        if isinstance(step, keras.Layer):
            layers += check_augment(step) if isinstance(step, keras.Sequential) else [step]
        elif isinstance(step, str) and step in _NAMES:
            names.add(step)
        else:
            raise InputError(
                f"`augment` must be one of {', '.join(map(repr, _NAMES))}, a Keras augmentation "
                f"layer, or a list of those. Received: {step!r}"
            )
    return [*sorted(names), *layers]


def augmentation(steps: Sequence[str | keras.Layer], image_shape: tuple[int, ...]) -> Change:
    """Returns a function from a batch and a seed to the changed batch."""
    layers = [_own_copy(step, image_shape) for step in steps if isinstance(step, keras.Layer)]

    def change(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        shift_seed, flip_seed = tf.unstack(tf.random.split(seed))
        if "shift" in steps:
            images = _shift(images, shift_seed)
        if "flip" in steps:
            images = tf.image.stateless_random_flip_left_right(images, flip_seed)
        for number, layer in enumerate(layers):
            _reseed(layer, tf.random.fold_in(seed, number))
            changed = tf.cast(layer(images, training=True), tf.float32)
            images = tf.ensure_shape(changed, images.shape)
        return images

    return change


def _own_copy(layer: keras.Layer, image_shape: tuple[int, ...]) -> keras.Layer:
    """Each pipeline sets the random state of its layers, so no two may share one."""
    if isinstance(layer, keras.layers.MixUp | keras.layers.CutMix):
        raise InputError(
            f"{type(layer).__name__} must mix the labels too, but `augment` changes only the "
            "images. Use it in a tf.data pipeline of your own, with `model.fit`."
        )
    try:
        copy = type(layer).from_config(layer.get_config())
        shape = tuple(copy(tf.zeros((2, *image_shape)), training=True).shape[1:])
    except (TypeError, ValueError, NotImplementedError, tf.errors.OpError) as error:
        raise InputError(
            f"A copy of the augmentation {layer.name!r} fails on images of shape {image_shape}. "
            "Its `get_config` must return its arguments. If it changes colours, it needs RGB."
        ) from error
    if shape != image_shape:
        raise InputError(
            f"The augmentation {layer.name!r} turns images of shape {image_shape} into {shape}, "
            "but the model takes one shape. Use a layer that keeps it, such as RandomZoom."
        )
    if layer.weights:
        copy.set_weights(layer.get_weights())
    return copy


def _reseed(layer: keras.Layer, seed: tf.Tensor) -> None:
    """A layer's variables that are not weights are the states of its seed generators."""
    weights = set(map(id, layer.weights))
    for number, state in enumerate(v for v in layer.variables if id(v) not in weights):
        drawn = tf.random.stateless_uniform(
            state.shape, tf.random.fold_in(seed, number), 0, 2**30, tf.int32
        )
        state.assign(tf.cast(drawn, state.dtype))


def _shift(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Moves each image by whole pixels, repeating the edge into the gap."""
    shape = images.shape
    for axis, axis_seed in enumerate(tf.unstack(tf.random.split(seed)), start=1):
        size = shape[axis]
        most = max(1, round(size * _SHIFT_FRACTION))
        offsets = tf.random.stateless_uniform(
            (tf.shape(images)[0], 1), axis_seed, -most, most + 1, tf.int32
        )
        sources = tf.clip_by_value(tf.range(size) + offsets, 0, size - 1)
        images = tf.gather(images, sources, axis=axis, batch_dims=1)
    return tf.ensure_shape(images, shape)
