"""Convolutional networks without capsules: a block for trunks, and two baselines."""

import keras

import keras_capsules as kc


def conv_block(x: keras.KerasTensor, filters: int, pool: bool = False) -> keras.KerasTensor:
    x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
    # Pooling first leaves a quarter as much to normalise.
    x = keras.layers.MaxPooling2D()(x) if pool else x
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))


def pooled(capsule_model: keras.Model, filters: int | None = None) -> keras.Model:
    """A model's trunk, a convolution (by default as wide as its primary capsules) and pooling.

    It is compiled without an optimiser, so `kc.train` gives it the capsule model's.
    """
    primary = capsule_model.get_layer("primary_capsules")
    x, filters = primary.input, filters or primary.num_capsules * primary.capsule_dim
    if isinstance(primary, kc.layers.PrimaryCapsule2D):
        window = primary.kernel_size, primary.strides, primary.padding
        x = keras.layers.Conv2D(filters, *window, use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
        x = keras.layers.GlobalAveragePooling2D()(x)
    else:
        ids = capsule_model.get_layer("tokenizer").output
        present = keras.ops.expand_dims(keras.ops.cast(ids > 0, "float32"), -1)
        ngrams = keras.layers.Conv1D(filters, primary.kernel_size, 1, "same", activation="relu")
        x = keras.layers.GlobalMaxPooling1D()(ngrams(x * present) * present)
    classes = capsule_model.output_shape[-1]
    scores = keras.layers.Dense(classes, "softmax")(x)
    model = keras.Model(capsule_model.input, scores, name="pooled")
    model.compile(None, "sparse_categorical_crossentropy")
    return model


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
