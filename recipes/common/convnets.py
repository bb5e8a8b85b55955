"""Convolutional networks without capsules: a block for trunks, and a U-Net."""

import keras


def conv_block(x: keras.KerasTensor, filters: int, pool: bool = False) -> keras.KerasTensor:
    x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
    # Pooling first leaves a quarter as much to normalise.
    x = keras.layers.MaxPooling2D()(x) if pool else x
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))


def u_net(rank: int, classes: int, width: int = 16) -> keras.Model:
    """Ronneberger et al. 2015, with batch normalisation and `width` to 8 times as many filters.

    It takes images or volumes with `rank` sides, each a multiple of 8.
    """
    convolution, pooling, enlarging = (
        getattr(keras.layers, name.format(rank))
        for name in ("Conv{}D", "MaxPooling{}D", "Conv{}DTranspose")
    )

    def block(x: keras.KerasTensor, filters: int) -> keras.KerasTensor:
        for _ in range(2):
            x = convolution(filters, 3, padding="same", use_bias=False)(x)
            x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
        return x

    image = keras.Input((*[None] * rank, 1))
    x, skipped = keras.layers.Rescaling(1 / 255)(image), []
    for filters in (width, 2 * width, 4 * width):
        skipped.append(block(x, filters))
        x = pooling(2)(skipped[-1])
    x = block(x, 8 * width)
    for filters in (4 * width, 2 * width, width):
        x = keras.layers.Concatenate()([enlarging(filters, 2, 2)(x), skipped.pop()])
        x = block(x, filters)
    return keras.Model(image, convolution(classes, 1, activation="softmax")(x))
