"""Encoded image files to a model's pixels, in stock ops, as `data/images/` reads them."""

from collections.abc import Callable

import tensorflow as tf

from keras_capsules.data.images.depth import FULL_DEPTH, off_the_scale, white_level
from keras_capsules.data.images.pictures import MIRRORED, TRANSPOSED, UPSIDE_DOWN
from keras_capsules.data.images.pixels import conform

_REFUSAL = (
    "image_bytes must be JPEG or PNG files, with any transparency in a palette or an alpha "
    "channel. Save the image as one of those."
)
_EXIF, _JPEG_XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_PNG_XMP = b"XML:com.adobe.xmp\0"
_ORIENTATION_TAG = b"\x01\x12"
# A part of a file: (its length, the EXIF data in it, the XMP data in it).
_Part = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def decode_files(files: tf.Tensor, shape: tuple[int, ...], bits: int | None = None) -> tf.Tensor:
    """`(batch,)` JPEG or PNG files of any sizes, to `(batch, *shape)` in 0..255.

    `bits` is the scale of 16-bit pixels.
    """

    def decode(file: tf.Tensor) -> tf.Tensor:
        image = _on_white(_upright(_pixels(file, bits), _orientation(file)))

        def with_channels(count: int) -> tf.Tensor:
            return conform(tf.ensure_shape(image, (None, None, count)), shape)

        return tf.cond(tf.shape(image)[2] == 1, lambda: with_channels(1), lambda: with_channels(3))

    return tf.map_fn(decode, files, fn_output_signature=tf.TensorSpec(shape, tf.float32))


def _pixels(file: tf.Tensor, bits: int | None) -> tf.Tensor:
    def jpeg() -> tf.Tensor:
        # Pillow's method. TensorFlow's default is off by several grey levels.
        return tf.cast(tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"), tf.float32)

    def png() -> tf.Tensor:
        # The op takes other formats too, but misreads a BMP's palette and a GIF's transparency.
        # Of a PNG file it misses only one colour that is declared transparent.
        header = tf.strings.split(file, "IDAT", maxsplit=1)[0]
        is_png = tf.strings.substr(file, 0, 4) == b"\x89PNG"
        is_palette = _number(file, 25, 1) == 3  # Its colour type.
        has_colour_key = ~is_palette & (tf.size(tf.strings.split(header, "tRNS")) > 1)
        with tf.control_dependencies([tf.debugging.Assert(is_png & ~has_colour_key, [_REFUSAL])]):
            values = tf.cast(tf.io.decode_png(file, dtype=tf.uint16), tf.float32)
        is_deep = _number(file, 24, 1) == FULL_DEPTH
        return tf.cond(is_deep, lambda: _scaled(values, bits), lambda: values / 257)

    return tf.cond(tf.io.is_jpeg(file), jpeg, png)


def _scaled(values: tf.Tensor, bits: int | None) -> tf.Tensor:
    """As `depth.scaled`. An alpha channel always has all 16 bits."""
    count = tf.where(tf.shape(values)[2] < 3, 1, 3)
    colour, alpha = values[..., :count], values[..., count:]
    white = white_level(peak := tf.reduce_max(colour), bits, tf.where)
    message = ["image_bytes holds pixels that reach", peak, f"but {off_the_scale(bits)}"]
    with tf.control_dependencies([tf.debugging.Assert(peak <= white, message)]):
        return tf.concat([colour * 255 / white, alpha / 257], axis=2)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    def blend() -> tf.Tensor:
        alpha = image[..., -1:] / 255
        return tf.round(image[..., :-1] * alpha + 255 * (1 - alpha))

    return tf.cond(tf.shape(image)[2] % 2 == 0, blend, lambda: image)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    """A number from 1 to 8, or another. Cameras store a portrait on its side, and say so here."""
    exif, xmp = tf.cond(
        tf.io.is_jpeg(file),
        lambda: _metadata(file, 2, _jpeg_segment),
        lambda: _metadata(file, 8, _png_chunk),
    )
    stated = _exif_orientation(exif)
    return tf.cond(stated >= 0, lambda: stated, lambda: _xmp_orientation(xmp))


def _metadata(
    file: tf.Tensor, start: int, part_at: Callable[[tf.Tensor, tf.Tensor], _Part]
) -> tuple[tf.Tensor, tf.Tensor]:
    """(EXIF, XMP). A search for their bytes would find those of thumbnails and comments too."""

    def step(at: tf.Tensor, exif: tf.Tensor, xmp: tf.Tensor) -> _Part:
        length, more_exif, other_xmp = part_at(file, at)
        return at + length, exif + more_exif, tf.where(other_xmp == b"", xmp, other_xmp)

    first = (tf.constant(start, tf.int64), tf.constant(b""), tf.constant(b""))
    _, exif, xmp = tf.while_loop(lambda at, *_: at < _length(file), step, first)
    return exif, xmp


def _jpeg_segment(file: tf.Tensor, at: tf.Tensor) -> _Part:
    marker, length = _number(file, at, 2), _number(file, at + 2, 2)
    is_segment = (marker >= 0xFFC0) & (marker < 0xFFFF) & ((marker < 0xFFD0) | (marker > 0xFFD9))
    body = _bytes(file, at + 4, tf.where(marker == 0xFFE1, length - 2, 0))
    # Decoders step over stray bytes between segments. The pixels follow the start of the scan.
    length = tf.where(marker == 0xFFDA, _length(file), tf.where(is_segment, length + 2, 1))
    return length, _after(_EXIF, body), _after(_JPEG_XMP, body)


def _png_chunk(file: tf.Tensor, at: tf.Tensor) -> _Part:
    length, name = _number(file, at, 4), _bytes(file, at + 4, 4)
    exif = _bytes(file, at + 8, tf.where(name == b"eXIf", length, 0))
    text = _bytes(file, at + 8, tf.where(name == b"iTXt", length, 0))
    exif = tf.where(_bytes(exif, 0, len(_EXIF)) == _EXIF, _after(_EXIF, exif), exif)
    return tf.where(name == b"IEND", _length(file), length + 12), exif, _after(_PNG_XMP, text)


def _exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """The value in the first directory, which is the picture's own, or -1."""
    is_little = _bytes(exif, 0, 2) == b"II"
    directory = _number(exif, 4, 4, is_little)
    count = _number(exif, directory, 2, is_little)
    entries = directory + 2 + 12 * tf.range(count)
    # An entry is a tag, a type (3 for two bytes, 4 for four), a count and the value.
    entries = entries[entries + 12 <= _length(exif)]
    tags = tf.strings.substr(exif, entries, tf.ones_like(entries) * 2)
    wanted = tf.where(is_little, _ORIENTATION_TAG[::-1], _ORIENTATION_TAG)
    at = tf.reduce_max(tf.concat([entries[tags == wanted], [-1]], axis=0))
    is_long = _number(exif, at + 2, 2, is_little) == 4
    values = [_number(exif, at + 8, size, is_little) for size in (4, 2)]
    return tf.where(at < 0, tf.constant(-1, tf.int64), tf.where(is_long, *values))


def _xmp_orientation(xmp: tf.Tensor) -> tf.Tensor:
    text = tf.strings.unicode_transcode(xmp, "UTF-8", "UTF-8") + b"tiff:Orientation>0"
    digit = tf.strings.regex_replace(text, r'(?s)^.*?tiff:Orientation(?:="|>)([0-9]).*$', r"\1")
    return tf.strings.to_number(digit, tf.int64)


def _length(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def _bytes(data: tf.Tensor, at: tf.Tensor | int, count: tf.Tensor | int) -> tf.Tensor:
    """Fewer or none beyond the end, since a damaged offset must not fail the request."""
    at, count = (tf.clip_by_value(tf.cast(n, tf.int64), 0, _length(data)) for n in (at, count))
    return tf.strings.substr(data, at, count)


def _after(prefix: bytes, data: tf.Tensor) -> tf.Tensor:
    matches = _bytes(data, 0, len(prefix)) == prefix
    return tf.where(matches, _bytes(data, len(prefix), _length(data)), b"")


def _number(
    data: tf.Tensor, at: tf.Tensor | int, size: int, is_little: tf.Tensor | bool = False
) -> tf.Tensor:
    digits = tf.io.decode_raw(_bytes(data, at, size), tf.uint8, fixed_length=size)
    weights = tf.constant([256**power for power in range(size)], tf.int64)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * tf.where(is_little, weights, weights[::-1]))


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def among(values: tuple[int, ...]) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    image = tf.transpose(image, tf.where(among(TRANSPOSED), [1, 0, 2], [0, 1, 2]))
    flipped_axes = tf.where([among(UPSIDE_DOWN), among(MIRRORED)])[:, 0]
    return tf.reverse(image, flipped_axes)
