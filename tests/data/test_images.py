import numpy as np
import pytest
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.images.pictures import read_picture
from support import ROOT, stripes, write_idx

pytestmark = pytest.mark.quick

IMAGES, LABELS = stripes(30)


@pytest.fixture
def idx_folder(tmp_path):
    write_idx(tmp_path, "train-images-idx3-ubyte.gz", IMAGES[..., 0], gzipped=True)
    write_idx(tmp_path, "train-labels-idx1-ubyte", LABELS)
    write_idx(tmp_path, "t10k-images.idx3-ubyte", IMAGES[:4, ..., 1])
    write_idx(tmp_path, "t10k-labels-idx1-ubyte.gz", LABELS[:4])  # Unpacked, but still named .gz.
    return tmp_path


def test_the_sample_is_balanced_and_small():
    data = kc.data.load("sample")
    assert data.train.inputs.shape == (2720, 28, 28, 1)
    assert np.bincount(data.validation.labels).tolist() == [68] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10
    assert data.class_names[9] == "Ankle boot"
    assert (ROOT / "keras_capsules/datasets/sample/fashion_mnist.npz").stat().st_size < 2_000_000


def test_idx_files_as_they_are_unpacked(idx_folder):
    data = kc.data.load("mnist", data_dir=idx_folder)
    np.testing.assert_array_equal(data.test.inputs, IMAGES[:4, ..., 1:2])
    assert data.test.labels.tolist() == [0, 1, 2, 0]
    assert (len(data.train), len(data.validation)) == (24, 6)


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte"])
@pytest.mark.parametrize("keep", [0, 5, -9])
def test_a_truncated_idx_file_is_named(idx_folder, name, keep):
    (idx_folder / name).write_bytes((idx_folder / name).read_bytes()[:keep])
    with pytest.raises(kc.InputError, match=f"{name} is truncated.*Download it again"):
        kc.data.load("mnist", data_dir=idx_folder)


def test_missing_or_mismatched_idx_files_are_named(idx_folder):
    write_idx(idx_folder, "train-labels-idx1-ubyte", LABELS + 8)
    with pytest.raises(kc.InputError, match=r"label 10, but .* from 0 to 9"):
        kc.data.load("mnist", data_dir=idx_folder)
    write_idx(idx_folder, "train-labels-idx1-ubyte", LABELS[1:])
    with pytest.raises(kc.InputError, match=r"30 images, but train-labels.* has 29 labels"):
        kc.data.load("mnist", data_dir=idx_folder)
    (idx_folder / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="has no train-labels-idx1-ubyte"):
        kc.data.load("mnist", data_dir=idx_folder)


def test_a_mistyped_source_gets_a_hint():
    with pytest.raises(FileNotFoundError, match="Did you mean 'fashion-mnist'"):
        kc.data.load("fashion_mnist")


@pytest.mark.parametrize(
    "images",
    [IMAGES.astype("float64"), IMAGES.astype("int64"), IMAGES.astype("uint16") * 257],
    ids=lambda images: str(images.dtype),
)
def test_pixel_types_read_alike(images):
    expected = kc.data.load((IMAGES, LABELS)).train.inputs
    np.testing.assert_allclose(kc.data.load((images, LABELS)).train.inputs, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES / 255, "Multiply them by 255"),
        (IMAGES - 128.0, "must be in 0..255"),
        (np.where(np.arange(30)[:, None, None, None] == 7, np.nan, IMAGES), "index 7"),
        (np.zeros((30, 3, 20, 20), "uint8"), "channels-first"),
        (IMAGES[:29], "29 inputs but 30 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misleading_pixels_are_refused(images, message):
    with pytest.raises(kc.InputError, match=message):
        kc.data.load((images, LABELS), kind="image")


def test_image_files_are_read_as_a_viewer_shows_them(tmp_path):
    def through_a_file(image, name, **options):
        image.save(tmp_path / name, **options)
        return read_picture(tmp_path / name).pixels

    grey = IMAGES[0, ..., 0]
    for name in ("deep.png", "deep.tiff"):
        deep = through_a_file(Image.fromarray(grey.astype("uint16") * 257), name)
        np.testing.assert_allclose(deep[..., 0], grey)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = through_a_file(Image.fromarray(IMAGES[0]), "turned.png", exif=exif)
    np.testing.assert_array_equal(turned, np.rot90(IMAGES[0], -1))
    assert (through_a_file(Image.new("RGBA", (2, 2)), "clear.png") == 255).all()
    red = Image.new("RGB", (2, 2), "red")
    assert through_a_file(red.convert("P"), "palette.png")[0, 0].tolist() == [255, 0, 0]
    assert through_a_file(red.convert("CMYK"), "print.tiff")[0, 0].tolist() == [255, 0, 0]


def test_a_truncated_image_is_named(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:100])
    with pytest.raises(kc.InputError, match=r"cut\.png cannot be read"):
        read_picture(tmp_path / "cut.png")
