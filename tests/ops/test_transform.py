"""The transform convolution against the ordinary one."""

import itertools

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.ops.bilinear import plan_axis
from support import assert_close, gradients, normal

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_every_plan_is_a_convolution(padding):
    rng = np.random.default_rng(0)
    for size, window, stride in itertools.product(range(1, 24), range(1, 13), range(1, 5)):
        if padding == "valid" and window > size:
            continue
        x, taps = rng.normal(size=size), rng.normal(size=window)
        plan = plan_axis(size, window, stride, padding)
        k = np.repeat(plan.taps @ taps, plan.tiles)
        extra = max(0, (-(-size // stride) - 1) * stride + window - size) * (padding == "same")
        expected = np.correlate(np.pad(x, (extra // 2, extra - extra // 2)), taps)[::stride]
        np.testing.assert_allclose(plan.outputs @ (k * (plan.inputs @ x)), expected, atol=1e-10)


def test_the_papers_window_needs_21_products_an_axis_not_54():
    assert len(plan_axis(20, 9, 2, "valid").inputs) == 21


@pytest.mark.parametrize(
    ("size", "kernel", "strides", "padding"),
    [
        ((20, 20), 9, 2, "valid"),
        ((15, 22), (3, 7), 1, "same"),
        ((9, 30), (4, 2), (3, 2), "same"),
        ((17, 3), (1, 3), (2, 4), "valid"),
        ((1, 2), 5, 1, "same"),
    ],
)
def test_values_and_gradients_equal_the_direct_convolution(size, kernel, strides, padding):
    x = normal(2, *size, 3)
    direct, transform = (
        kc.layers.PrimaryCapsule2D(2, 4, kernel, strides=strides, padding=padding, algorithm=name)
        for name in ("direct", "transform")
    )
    expected = direct(x)
    transform.build(x.shape)
    transform.set_weights(direct.get_weights())
    assert_close(transform(x), expected)

    def objective(capsules):
        return keras.ops.sum(keras.ops.multiply(capsules, normal(*expected.shape, seed=1)))

    for found, wanted in zip(
        *(gradients(x_, x, objective) for x_ in (transform, direct)), strict=True
    ):
        assert_close(found, wanted, 2e-5 * np.abs(wanted).max())
