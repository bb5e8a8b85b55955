"""The export turns and scales a file as training does."""

import functools
import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_capsules.classification.modalities.image_decoding import decode_files
from keras_capsules.data.images.pictures import read_picture

SHAPE = (8, 8, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, SHAPE, "uint8")
XMP = '<x:xmpmeta><rdf:Description dc:title="é" tiff:Orientation="8"/></x:xmpmeta>'.encode()


@functools.cache
def decoder(bits=None):
    signature = [tf.TensorSpec([None], tf.string)]
    return tf.function(lambda files: decode_files(files, SHAPE, bits), input_signature=signature)


def encoded(format, **options):
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, format, **options)
    return buffer.getvalue()


def exif(order, own, thumbnail=None, kind="H"):
    """A directory for the picture and perhaps one for its thumbnail, each with an orientation."""

    def directory(orientation, following):
        entries = [struct.pack(f"{order}HHI4s", 0x010F, 2, 4, b"Cam")]
        if orientation is not None:
            entry = struct.pack(f"{order}HHI{kind}", 0x0112, 3 + (kind == "I"), 1, orientation)
            entries.append(entry.ljust(12, b"\0"))
        body = struct.pack(f"{order}H", len(entries)) + b"".join(entries)
        return body + struct.pack(f"{order}I", following and 8 + len(body) + 4)

    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8)
    return head + directory(own, bool(thumbnail)) + (directory(thumbnail, 0) if thumbnail else b"")


def segment(marker, body):
    return struct.pack(">2H", marker, len(body) + 2) + body


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def jpeg(*segments):
    plain = encoded("JPEG")
    return plain[:2] + b"".join(segments) + plain[2:]


def png(*chunks, at=33, plain=None):
    plain = plain or encoded("PNG")
    return plain[:at] + b"".join(chunks) + plain[at:]


def app1(data):
    return segment(0xFFE1, b"Exif\0\0" + data)


def turned(image, orientation):
    """By the EXIF standard's words, independently of both readers."""
    mirrored = image[:, ::-1] if orientation in (2, 4, 5, 7) else image
    return np.rot90(mirrored, {3: 2, 4: 2, 5: 1, 6: -1, 7: -1, 8: 1}.get(orientation, 0))


@pytest.fixture
def both(tmp_path):
    def read_both_ways(file, bits=None):
        (tmp_path / "file").write_bytes(file)
        return read_picture(tmp_path / "file", bits).pixels, decoder(bits)([file])[0].numpy()

    return read_both_ways


def assert_turned(both, file, orientation):
    expected = turned(np.asarray(Image.open(io.BytesIO(file))), orientation)
    for pixels in both(file):
        np.testing.assert_allclose(pixels, expected, atol=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("order", "<>")
def test_every_orientation(both, orientation, order):
    data = exif(order, orientation)
    for file in (jpeg(app1(data)), png(chunk(b"eXIf", data)), png(chunk(b"eXIf", data), at=-12)):
        assert_turned(both, file, orientation)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["TIFF", "WEBP"])
def test_formats_that_only_training_reads_are_turned_once(tmp_path, orientation, format):
    (tmp_path / "file").write_bytes(encoded(format, exif=exif("<", orientation), lossless=True))
    np.testing.assert_array_equal(
        read_picture(tmp_path / "file").pixels, turned(PIXELS, orientation)
    )


ODD = {
    "a thumbnail's alone": (jpeg(app1(exif("<", None, thumbnail=6))), 1),
    "a thumbnail's differs": (jpeg(app1(exif(">", 3, thumbnail=6))), 3),
    "in a comment": (jpeg(segment(0xFFFE, app1(exif(">", 6)))), 1),
    "after the picture": (encoded("JPEG") + jpeg(app1(exif("<", 6))), 1),
    "in another chunk": (png(chunk(b"prVt", exif("<", 6))), 1),
    "after 200 kB": (jpeg(*[segment(0xFFE3, bytes(50_000))] * 4, app1(exif("<", 6))), 6),
    "after padding": (jpeg(segment(0xFFFE, b"a"), b"\xff\xff", app1(exif("<", 5))), 5),
    "four bytes wide": (jpeg(app1(exif(">", 6, kind="I"))), 6),
    "twice": (jpeg(app1(exif("<", 6)), app1(exif("<", 3))), 6),
    "out of range": (jpeg(app1(exif("<", 262))), 1),
    "cut short": (jpeg(app1(exif("<", 6)[:26])), 1),
    "a wild offset": (jpeg(app1(b"MM\0*\x7f\xff\xff\xff")), 1),
    "no directory": (png(chunk(b"eXIf", b"nonsense")), 1),
    "with JPEG's prefix": (png(chunk(b"eXIf", b"Exif\0\0" + exif("<", 7))), 7),
    "XMP in JPEG": (encoded("JPEG", xmp=XMP), 8),
    "XMP in PNG": (png(chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)), 8),
    "EXIF before XMP": (encoded("JPEG", xmp=XMP, exif=b"Exif\0\0" + exif("<", 1)), 1),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("case", ODD)
def test_only_the_pictures_own_orientation_counts(both, case):
    assert_turned(both, *ODD[case])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_files_take_the_scale_and_are_turned(both, channels, bits):
    values = np.random.default_rng(0).integers(0, 2**bits, (8, 8, channels), "uint16")
    expected = values[..., : 1 if channels < 3 else 3] / (2**bits - 1) * 255
    if channels % 2 == 0:
        values[..., -1] = [0, 65535] * 4
        expected[:, ::2] = 255
    file = png(chunk(b"eXIf", exif("<", 6)), plain=tf.io.encode_png(values).numpy())
    for pixels in both(file, bits):
        difference = np.abs(pixels - turned(expected, 6))
        assert difference.max() < (1e-3 if channels % 2 else 0.501)


def test_a_saved_decoder_turns_files_too(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path), decoder(12).get_concrete_function())
    serve = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    files = [png(chunk(b"eXIf", exif(">", orientation))) for orientation in (1, 6)]
    (pixels,) = serve(files=tf.constant(files)).values()
    np.testing.assert_allclose(pixels, [PIXELS, turned(PIXELS, 6)], atol=1e-3)


def test_the_scale_spares_bytes_and_refuses_what_exceeds_it():
    np.testing.assert_allclose(decoder(12)([encoded("PNG")])[0], PIXELS, atol=1e-3)
    bright = tf.io.encode_png(np.full(SHAPE, 4096, "uint16"))
    np.testing.assert_allclose(decoder(16)([bright]), 4096 / 257, atol=1e-4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="ends at 4,095"):
        decoder(12)([bright])
