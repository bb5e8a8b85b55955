"""The equations written plainly: votes from one einsum, and an ordinary convolution."""

from typing import Any

import keras
from keras import ops

import keras_capsules as kc


def squash(s: Any, offset: float = 1) -> Any:
    square = ops.sum(ops.square(s), axis=-1, keepdims=True)
    return s * ops.sqrt(square + 1e-12) / (offset + square)


class PlainRouting(keras.layers.Layer):
    """Dynamic routing with a matrix for each input or, `on_hyperplanes`, with shared ones."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        on_hyperplanes: bool = False,
        coupling_gradient: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.coupling_gradient = coupling_gradient
        self.sizes, self.on_hyperplanes = (num_capsules, capsule_dim), on_hyperplanes

    def build(self, input_shape: Any) -> None:
        (_, inputs, width), (outputs, dim) = input_shape, self.sizes
        shape = (outputs, width, dim) if self.on_hyperplanes else (inputs, outputs, width, dim)
        self.kernel = self.add_weight(shape=shape, initializer="random_normal")
        if self.on_hyperplanes:
            self.normals = self.add_weight(shape=(outputs, width), initializer="orthogonal")

    def call(self, u: Any) -> Any:
        # With outputs before inputs the later einsums need no transpose, which halves the time.
        if self.on_hyperplanes:
            n = ops.normalize(self.normals)[:, :, None]
            kernel = self.kernel - n * ops.sum(n * self.kernel, axis=1, keepdims=True)
            votes = ops.einsum("bid,jde->bjie", u, kernel)
        else:
            votes = ops.einsum("bid,ijde->bjie", u, self.kernel)
        b = ops.zeros(ops.shape(votes)[:3], votes.dtype)
        for remaining in (2, 1, 0):
            c = ops.softmax(b if self.coupling_gradient else ops.stop_gradient(b), axis=1)
            v = squash(ops.einsum("bji,bjie->bje", c, votes))
            if remaining:
                b = b + ops.einsum("bjie,bje->bji", votes, v)
        return v


class PlainKMeans(keras.layers.Layer):
    """K-means routing with shared matrices, which computes and stores every vote."""

    def __init__(self, num_capsules: int, capsule_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sizes = (num_capsules, capsule_dim)

    def build(self, input_shape: Any) -> None:
        shape = (self.sizes[0], input_shape[2], self.sizes[1])
        self.kernel = self.add_weight(shape=shape, initializer="random_normal")

    def call(self, u: Any) -> Any:
        votes = ops.einsum("bid,jde->bjie", u, self.kernel)
        b = ops.zeros(ops.shape(votes)[:3], votes.dtype)
        for remaining in (2, 1, 0):
            s = ops.einsum("bji,bjie->bje", ops.softmax(b, axis=1), votes)
            if remaining:
                b = ops.einsum("bjie,bje->bji", votes, ops.normalize(s))
        return squash(s, 0.5)


class PlainConvCapsule(keras.layers.Layer):
    """Routed 3×3 windows in the textbook form: patches, then `PlainRouting` at each position."""

    def __init__(self, num_capsules: int, capsule_dim: int, **options: Any) -> None:
        super().__init__(dtype=options.get("dtype"))
        self.routing = PlainRouting(num_capsules, capsule_dim, **options)

    def build(self, input_shape: Any) -> None:
        self.routing.build((None, 9 * input_shape[3], input_shape[4]))

    def call(self, grid: Any) -> Any:
        _, height, width, types, dim = grid.shape
        images = ops.reshape(grid, (-1, height, width, types * dim))
        patches = ops.image.extract_patches(images, 3, strides=1, padding="same")
        v = self.routing(ops.reshape(patches, (-1, 9 * types, dim)))
        return ops.reshape(v, (-1, height, width, *self.routing.sizes))


class UsersRouting(kc.layers.Routing):
    """Dynamic routing, as a user would write it on the public base."""

    def couple(self, votes: Any) -> Any:
        b = votes.zeros()
        for _ in range(self.iterations - 1):
            b = b + votes.agreement(kc.ops.squash(votes.weighted_sum(votes.softmax(b))))
        return votes.softmax(b)


def plain_capsnet(routing: keras.Layer) -> keras.Model:
    """`kc.models.capsnet((28, 28, 1), 10)` from stock layers, around any routing layer."""
    image = keras.Input((28, 28, 1))
    x = keras.layers.Conv2D(256, 9, use_bias=False)(keras.layers.Rescaling(1 / 255)(image))
    x = keras.layers.ReLU()(keras.layers.BatchNormalization()(x))
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(256, 9, strides=2)(x))
    capsules = routing(squash(keras.layers.Reshape((1152, 8))(x)))
    return keras.Model(image, ops.sqrt(ops.sum(ops.square(capsules), axis=-1) + 1e-12))
