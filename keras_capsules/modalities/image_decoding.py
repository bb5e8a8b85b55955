"""Encoded image files to a model's pixels, in stock ops, as `data/pixels.py` reads them."""

import tensorflow as tf

from keras_capsules.data.pixels import UINT16_PER_UINT8, conform

_REFUSAL = (
    "image_bytes must be JPEG or PNG files, with any transparency in a palette or an alpha "
    "channel. Save the image as one of those."
)
# EXIF lies in a JPEG file's first segments, each at most 64 kB.
_HEADER_BYTES = 2**17
# The orientation's entry, up to its value (tag, type and count), in both byte orders.
_ORIENTATION_ENTRIES = (
    b"\x01\x12\x00\x03\x00\x00\x00\x01\x00",
    b"\x12\x01\x03\x00\x01\x00\x00\x00",
)


def decode_files(files: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """`(batch,)` JPEG or PNG files of any sizes, to `(batch, *shape)` in 0..255."""

    def decode(file: tf.Tensor) -> tf.Tensor:
        image = _on_white(_upright(_pixels(file), _orientation(file)))

        def with_channels(count: int) -> tf.Tensor:
            return conform(tf.ensure_shape(image, (None, None, count)), shape)

        return tf.cond(tf.shape(image)[2] == 1, lambda: with_channels(1), lambda: with_channels(3))

    return tf.map_fn(decode, files, fn_output_signature=tf.TensorSpec(shape, tf.float32))


def _pixels(file: tf.Tensor) -> tf.Tensor:
    def jpeg() -> tf.Tensor:
        # Pillow's method. TensorFlow's default is off by several grey levels.
        return tf.cast(tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"), tf.float32)

    def png() -> tf.Tensor:
        # The op takes other formats too, but misreads a BMP's palette and a GIF's transparency.
        # Of a PNG file it misses only one colour that is declared transparent.
        header = tf.strings.split(file, "IDAT", maxsplit=1)[0]
        is_png = tf.strings.substr(file, 0, 4) == b"\x89PNG"
        is_palette = tf.strings.substr(file + b" " * 26, 25, 1) == b"\x03"  # Its colour type.
        has_colour_key = ~is_palette & (tf.size(tf.strings.split(header, "tRNS")) > 1)
        with tf.control_dependencies([tf.debugging.Assert(is_png & ~has_colour_key, [_REFUSAL])]):
            return tf.cast(tf.io.decode_png(file, dtype=tf.uint16), tf.float32) / UINT16_PER_UINT8

    return tf.cond(tf.io.is_jpeg(file), jpeg, png)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    def blend() -> tf.Tensor:
        alpha = image[..., -1:] / 255
        return tf.round(image[..., :-1] * alpha + 255 * (1 - alpha))

    return tf.cond(tf.shape(image)[2] % 2 == 0, blend, lambda: image)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    """EXIF's number from 1 to 8, or 0. Cameras store a portrait on its side, and say so here."""
    header = tf.strings.substr(file, 0, _HEADER_BYTES)
    value = tf.constant(b"")
    for entry in _ORIENTATION_ENTRIES:
        parts = tf.strings.split(header, entry, maxsplit=1)
        value += tf.strings.substr(tf.strings.reduce_join(parts[1:]), 0, 1)
    return tf.cast(tf.io.decode_raw(value, tf.uint8, fixed_length=1)[0], tf.int32)


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values))

    image = tf.transpose(image, tf.where(among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    flipped_axes = tf.where([among(3, 4, 7, 8), among(2, 3, 6, 7)])[:, 0]
    return tf.reverse(image, flipped_axes)
