"""Three sides and dilated windows, against the loop reference and Keras's convolutions."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import assert_close, normal, to_numpy, unsettle

pytestmark = pytest.mark.quick

Conv3D, Transpose3D = kc.layers.ConvCapsule3D, kc.layers.ConvCapsule3DTranspose
# With 8 outputs of width 9, no two axes have the same size.
GRID = normal(2, 5, 4, 3, 6, 7) / 2


def assert_equals_the_reference(layer, x, mask=None):
    layer.build(x.shape)
    unsettle(layer.routing.normalization)
    layer.kernel.assign(normal(*layer.kernel.shape, seed=1) / 5)  # So that the coupling matters.
    found = layer(x, training=True, **({} if mask is None else {"mask": mask}))
    assert_close(found, reference.convolve(layer, x, mask, training=True), 5e-5)
    assert tuple(found.shape) == layer.compute_output_shape(x.shape)


@pytest.mark.parametrize(
    ("kind", "window"), [(Conv3D, "summed"), (Conv3D, "routed"), (Transpose3D, "summed")]
)
@pytest.mark.parametrize(
    "options",
    [
        {"strides": (2, 3, 1)},
        {"strides": (1, 2, 2), "padding": "valid", "routing": "consistency"},
        {"dilation_rate": (2, 3, 1), "padding": "valid"},
    ],
    ids=str,
)
def test_volumes_equal_the_loop_reference(kind, window, options):
    x = GRID[:, :2, :1, :, :4] if kind is Transpose3D else GRID
    sizes = (3, 5) if kind is Transpose3D else (8, 9)
    assert_equals_the_reference(kind(*sizes, (3, 2, 1), window=window, **options), x)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("window", ["summed", "routed"])
def test_dilated_windows_equal_the_loop_reference(window, padding):
    options = {"window": window, "padding": padding}
    layer = kc.layers.ConvCapsule2D(3, 8, (2, 2), dilation_rate=(3, 2), **options)
    assert_equals_the_reference(layer, GRID[:, :, :, 0])
    x, mask = normal(2, 9, 4, 5) / 2, np.ones((2, 9, 4), bool)
    mask[1, 7:] = mask[0, 2, 1] = False
    for size in (2, 3):
        layer = kc.layers.ConvCapsule1D(3, 8, size, dilation_rate=2, **options)
        assert_equals_the_reference(layer, x, mask)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("kind", "convolve", "strides", "dilation"),
    [
        (Conv3D, "conv", 2, 1),
        (Conv3D, "conv", 1, (2, 3, 1)),
        (Transpose3D, "conv_transpose", 2, 1),
    ],
)
def test_one_pass_is_the_convolution_of_keras(kind, convolve, strides, dilation, padding):
    options = {"strides": strides, "padding": padding, "dilation_rate": dilation}
    routing = kc.layers.DynamicRouting(3, 8, iterations=1)
    layer = kind(3, 8, (3, 2, 2), routing=routing, batch_norm=False, **options)
    found = layer(GRID)
    kernel = layer.kernel.numpy().swapaxes(4, 5).reshape(3, 2, 2, 42, 24)
    kernel = kernel.swapaxes(3, 4).copy() if kind is Transpose3D else kernel
    sums = getattr(keras.ops, convolve)(GRID.reshape(2, 5, 4, 3, 42), kernel, **options)
    assert_close(found, kc.ops.squash(to_numpy(sums).reshape(found.shape) / 3))


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("kind", "sides", "size", "options"),
    [
        (kc.layers.PrimaryCapsule3D, (8, 6, 5), (3, 2, 1), {"strides": (2, 3, 1)}),
        (kc.layers.PrimaryCapsule3D, (8, 6, 5), (3, 2, 1), {"dilation_rate": (2, 3, 1)}),
        (kc.layers.PrimaryCapsule2D, (8, 6), (3, 2), {"dilation_rate": (2, 3)}),
        (kc.layers.PrimaryCapsule1D, (8,), 2, {"dilation_rate": 3}),
    ],
)
def test_primary_layers_equal_the_loop_reference(kind, sides, size, options, padding):
    layer, x = kind(3, 4, size, padding=padding, **options), normal(2, *sides, 7)
    layer.build(x.shape)
    layer.bias.assign(normal(12))
    assert_close(layer(x), reference.primary(layer, x))
    assert tuple(layer(x).shape) == layer.compute_output_shape(x.shape)


def test_a_dilated_depthwise_layer_reads_every_other_pixel():
    plain = kc.layers.PrimaryCapsule2D(2, 3, 3, depthwise=True)
    dilated = kc.layers.PrimaryCapsule2D(2, 3, 3, depthwise=True, dilation_rate=2)
    x = normal(2, 5, 5, 6)
    expected = plain(x[:, ::2, ::2])
    dilated.build(x.shape)
    dilated.set_weights(plain.get_weights())
    assert_close(dilated(x), expected)


@pytest.mark.parametrize("kind", [Conv3D, Transpose3D])
def test_axes_of_one(kind):
    layer = kind(1, 1, 1, routing=kc.layers.DynamicRouting(1, 1, leaky=True))
    x = normal(1, 1, 1, 1, 1, 1)
    assert_close(layer(x), reference.convolve(layer, x))


def test_a_stack_is_alive_before_its_statistics_have_settled():
    x = kc.ops.squash(normal(2, 4, 4, 4, 4, 8) / 2)
    for _ in range(3):
        x = Conv3D(4, 8, 3)(x, training=False)
    assert 0.1 < to_numpy(kc.ops.length(x)).mean() < 0.9


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: kc.layers.ConvCapsule2D(3, 8, 3), (6, 6, 6, 4, 8), "use ConvCapsule3D"),
        (lambda: Conv3D(3, 8, 3), (6, 6, 4, 8), "2 sides, use ConvCapsule2D"),
        (lambda: Transpose3D(3, 8, 3), (6, 6, 4, 8), "use ConvCapsule2DTranspose"),
        (lambda: kc.layers.PrimaryCapsule2D(3, 8, 3), (6, 6, 6, 1), "use PrimaryCapsule3D"),
        (lambda: kc.layers.PrimaryCapsule3D(3, 8, 3), (6, 6, 6), "channel axis.*PrimaryCapsule2D"),
        (lambda: kc.layers.InterestRouting(3, 8), (6, 6, 6, 4, 8), "FlattenCapsules"),
        (lambda: Conv3D(3, 8, (3, 3)), (), r"one integer or \(depth, height, width\)"),
        (lambda: Conv3D(3, 8, 3, strides=2, dilation_rate=2), (), "cannot both be over 1"),
        (
            lambda: kc.layers.PrimaryCapsule3D(3, 8, 3, dilation_rate=3),
            (9, 6, 9, 1),
            r"dilation_rate=\(3, 3, 3\)` is larger than the input, 9×6×9",
        ),
        (lambda: Conv3D(8, 16, 3, window="routed"), (48, 48, 48, 4, 8), 'GB .*window="summed"'),
        # Its votes would fit, but not the windows that they are made from.
        (lambda: Conv3D(2, 4, 3), (128, 128, 128, 2, 8), r"14.5 GB .* a smaller grid"),
        (lambda: Conv3D(3, 8, 3, routing=kc.layers.HeinsenRouting(3, 8)), (), "one matrix"),
    ],
)
def test_bad_input_names_the_remedy(make, shape, message):
    with pytest.raises(kc.InputError, match=message):
        make()(keras.Input(shape))
