"""Highlights by channel, of arrays, and of models that have no primary layer."""

import gc
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import keras_capsules as kc
from keras_capsules._drawing import new_figure
from keras_capsules.classification.modalities import attributor
from keras_capsules.classification.modalities.views import ArrayView
from support import assert_close, normal, stripes, tiny_image_model


def ending(classes=3):
    return [kc.layers.DynamicRouting(classes, 4, share_weights=True), kc.layers.CapsuleLength()]


def blind_to(channel, convolution):
    kernel = convolution.kernel.numpy()
    kernel[..., channel, :] = 0
    convolution.kernel.assign(kernel)


def has_colour_bar(figure):
    return figure.axes[-1].get_ylabel() == "Share of the score"


@pytest.mark.quick
def test_reshape_and_squash_get_the_highlights_of_the_primary_layer_that_they_equal():
    ours, image = tiny_image_model(), stripes(1)[0][0]
    primary = [layers.Conv2D(8, 3, strides=3), layers.Reshape((-1, 4)), kc.layers.Squash()]
    inner = keras.Sequential([*primary, *ours.layers[-2:]])
    own = keras.Sequential([keras.Input(image.shape), layers.Rescaling(1 / 255), inner])
    own.set_weights(ours.get_weights())
    expected = kc.reports.highlights(ours, image).shares
    assert expected.any()
    assert_close(kc.reports.highlights(own, image).shares, expected)


@pytest.mark.parametrize("squash", [kc.layers.Squash, layers.Identity])
def test_capsules_in_any_order_lead_back_to_their_steps(squash):
    by_channel = [layers.Permute((2, 1)), layers.Reshape((-1, 2)), squash()]
    model = keras.Sequential([keras.Input((8, 3)), *by_channel, *ending()])
    signal = np.zeros((8, 3), "float32")
    signal[6, 0] = signal[1, 2] = 1
    found = kc.reports.highlights(model, signal)
    assert (found.shares != 0).tolist() == [signal.any(axis=1).tolist()] * 3
    assert_close(found.shares.sum(axis=1), found.scores)


def test_a_branch_without_a_primary_layer_gets_its_share():
    x = keras.Input((4, 2))
    primary = kc.layers.PrimaryCapsule1D(1, 4, 1)(x[:, :2])
    other = kc.layers.Squash()(layers.Reshape((1, 4))(x[:, 2:]))
    routing, lengths = ending()
    model = keras.Model(x, lengths(routing(layers.Concatenate(axis=1)([primary, other]))))
    signal = np.array([[0, 0], [1, 2], [0, 0], [2, 1]], "float32")
    assert (kc.reports.highlights(model, signal).shares[0] != 0).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("middle", [kc.layers.Squash, lambda: layers.GRU(4, return_sequences=True)])
def test_words_that_are_routed_without_a_primary_layer(middle):
    vectorize = layers.TextVectorization(vocabulary=["good", "film"], output_sequence_length=5)
    inner = keras.Sequential([layers.Embedding(4, 4, "normal"), middle(), *ending(2)])
    model = keras.Sequential([keras.Input((1,), dtype="string"), vectorize, inner])
    table = np.zeros((4, 4))
    table[2] = [1, -2, 1, 3]
    inner.layers[0].set_weights([table])
    found = kc.reports.highlights(model, "a good film")
    assert_close(found.shares, np.outer(found.scores, [0, 1, 0]))
    assert found.scores.min() > 1e-3


def test_a_routings_activations_can_be_the_scores():
    x, signal = keras.Input((5, 2)), normal(5, 2)
    primary = kc.layers.PrimaryCapsule1D(2, 4, 1)(x)
    apart = keras.Model(x, kc.layers.EMRouting(3, 4, return_activations=True)(primary)[1])
    joined = keras.Model(x, kc.layers.CapsuleLength()(kc.layers.EMRouting(3, 4)(primary)))
    joined.set_weights(apart.get_weights())
    assert_close(*(kc.reports.highlights(model, signal).shares for model in (apart, joined)))


@pytest.mark.quick
def test_an_images_channels_add_up_to_its_pixels():
    model, image = tiny_image_model(), stripes(1)[0][0]
    blind_to(1, model.layers[2])
    found = kc.reports.highlights(model, image, by_channel=True)
    assert found.shares.any(axis=(0, 1, 2)).tolist() == [True, False, True]
    assert_close(found.shares.sum(axis=3), kc.reports.highlights(model, image).shares)
    bars = kc.reports.plot_highlights(model, image, by_channel=True).axes[0].patches
    assert_close(np.array([bar.get_height() for bar in bars]), found.shares[0].sum(axis=(0, 1)))
    assert has_colour_bar(kc.reports.plot_highlights(model, image))


def test_a_signals_channels_fade_in_from_their_training_mean():
    model, signals = kc.models.signal_capsnet((12, 3), 2), np.add(normal(8, 12, 3), [50, 0, -7])
    model.get_layer("standardize").adapt(signals)
    signal = signals[0].copy()
    signal[:, 0], signal[:, 2] = model.get_layer("standardize").mean[0, 0, 0], -5
    found = kc.reports.highlights(model, signal, by_channel=True)
    assert found.shares.any(axis=(0, 1)).tolist() == [False, True, True]
    assert_close(found.shares.sum(axis=(1, 2)), found.scores)
    assert has_colour_bar(kc.reports.plot_highlights(model, signal))


def test_the_default_signal_model_finds_the_channel_that_tells_the_classes_apart(tmp_path):
    rng, labels, names = np.random.default_rng(0), np.arange(70) % 2, list("abcdef")
    signals = rng.normal(size=(70, 64, 6)) * [1, 100, 1, 1, 1, 1]
    phases = np.outer(0.4 + 0.8 * labels, np.arange(64)) + rng.uniform(0, 6, (70, 1))
    signals[..., 4] += 1.5 * np.sin(phases)
    frames = [pd.DataFrame(x, columns=names) for x in signals]
    data = kc.data.load((frames[:60], labels[:60]))
    run = kc.train(data, tmp_path, epochs=1, refit=False, verbose=False)
    for frame, label in zip(frames[60:], labels[60:], strict=True):
        found = kc.reports.highlights(run, frame, labels=[label], by_channel=True)
        assert found.shares[0].sum(axis=0).argmax() == 4
    assert_close(found.shares.sum(axis=2), kc.reports.highlights(run, frame, labels=[label]).shares)
    figure = kc.reports.plot_highlights(run, frame, labels=[label], by_channel=True)
    assert [each.get_text() for each in figure.axes[0].get_yticklabels()] == names
    assert_close(np.asarray(figure.axes[0].images[0].get_array()), found.shares[0].T)


def test_a_text_has_a_colour_bar_but_no_channels(text_run):
    assert has_colour_bar(kc.reports.plot_highlights(text_run, "a good film"))
    with pytest.raises(kc.InputError, match="no channels"):
        kc.reports.highlights(text_run, "a good film", by_channel=True)


def array_model(shape):
    rank, mean = len(shape) - 1, np.linspace(-300, 900, shape[-1])
    convolution = getattr(layers, f"Conv{rank}D")(6, 3, padding="same", activation="tanh")
    primary = getattr(kc.layers, f"PrimaryCapsule{rank}D")(2, 4, 3, strides=2)
    standardize = layers.Normalization(mean=mean, variance=np.ones_like(mean))
    model = keras.Sequential([keras.Input(shape), standardize, convolution, primary, *ending()])
    return model, np.broadcast_to(mean, shape).astype("float32")


@pytest.mark.parametrize("shape", [(9, 9, 200), (8, 64, 1), (6, 7, 8, 2)])
def test_an_array_is_highlighted_where_it_differs_from_the_training_mean(shape):
    (model, x), view = array_model(shape), ArrayView()
    place = (4, 2, 5)[: len(shape) - 1]
    x[*place, -1] += 3
    spread = [view.spread(attributor.Attributor(model), x[None], [2, 0], by) for by in (0, 1)]
    (parts, shares), (_, by_channel) = spread
    assert np.argwhere(by_channel[0]).tolist() == [[*place, shape[-1] - 1]]
    assert_close(by_channel.sum(axis=-1), shares)
    assert_close(shares[:, *place], model(x[None]).numpy()[0, [2, 0]])
    figure = view.highlights_figure(parts, shares, ["a", "b"], shares.max())
    assert has_colour_bar(figure)
    overlays = [axes.images[1].get_array() for axes in figure.axes if axes.get_title() == "a"]
    assert [each.max() for each in overlays] == [shares[0].max()] * (3 if len(shape) == 4 else 1)
    names = list(map(str, range(shape[-1])))
    assert len(view.channels_figure(by_channel, ["a", "b"], names).axes[0].patches) == shape[-1]


def test_an_arrays_channels_count_alike_in_its_picture():
    volume = np.full((3, 4, 5, 3), [0, 1e6, -2], "float32")
    volume[1, 0, 0, 0], volume[0, 2, 1, 1] = 1e-9, 2e6
    ArrayView().draw(axes := new_figure(3, 2).subplots(), volume)
    drawn = np.asarray(axes.images[0].get_array())
    assert drawn.shape == (4, 5 + 1 + 5 + 1 + 4)
    assert np.argwhere(drawn[:3, :5] > 250).tolist() == [[0, 0]]
    assert np.argwhere(drawn[:3, 6:11] > 250).tolist() == [[0, 1]]


def test_a_large_input_fades_in_over_several_batches(monkeypatch):
    model, image = tiny_image_model(), stripes(1)[0][0]
    expected = kc.reports.highlights(model, image).shares
    monkeypatch.setattr(attributor, "_VALUES_AT_ONCE", 1000)
    assert_close(kc.reports.highlights(model, image).shares, expected)


def test_capsules_that_no_gradient_reaches_are_refused():
    cut = layers.Lambda(keras.ops.stop_gradient)
    model = keras.Sequential([keras.Input((4, 4)), cut, kc.layers.Squash(), *ending()])
    with pytest.raises(kc.InputError, match="back to its input"):
        kc.reports.highlights(model, normal(4, 4))


class Counted(layers.Identity):
    calls = 0

    def call(self, inputs):
        self.calls += 1
        return inputs


def counted(model):
    first = keras.Input(model.inputs[0].shape[1:], dtype=model.inputs[0].dtype)
    return keras.Sequential([first, model, Counted()])


def deep():
    routed = kc.layers.ConvCapsule1D(2, 4, 2, routing="em")
    primary = kc.layers.PrimaryCapsule1D(2, 4, 1, flatten=False)
    return keras.Sequential(
        [keras.Input((None, 2)), primary, routed, kc.layers.FlattenCapsules(), *ending()]
    )


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        pytest.param(tiny_image_model, stripes(2)[0], marks=pytest.mark.quick, id="image"),
        (lambda: kc.models.hcapsnet(["good", "film"], 3), ["A good film, a good one", "film good"]),
        (deep, [normal(9, 2), normal(5, 2)]),
    ],
)
def test_from_the_third_call_a_graph_gives_the_same_highlights(build, inputs):
    model, (first, other) = counted(build()), inputs
    options = {"by_channel": build is deep}
    expected = kc.reports.highlights(model, first, **options).shares
    kc.reports.highlights(model, other, **options)
    calls = model.layers[-1].calls
    tolerance = 1e-4 * np.abs(expected).max()
    assert_close(kc.reports.highlights(model, first, **options).shares, expected, tolerance)
    kernel = model.trainable_weights[0]
    kernel.assign(2 * kernel)
    found = kc.reports.highlights(model, first, **options)
    assert_close(found.shares.reshape(3, -1).sum(axis=1), found.scores, 1e-4 * found.scores[0])
    assert np.abs(found.shares - expected).max() > tolerance
    assert model.layers[-1].calls == calls
    kept = weakref.ref(model)
    del model
    gc.collect()
    assert kept() is None


class Branching(keras.Model):
    """A graph hides the layers in its branches."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    @tf.function
    def call(self, x):
        if tf.reduce_mean(x) > 0:
            return self.inner(x)
        return self.inner(-x)


def test_a_model_that_cannot_be_watched_in_a_graph_keeps_its_highlights():
    inner, image = tiny_image_model(), stripes(1)[0][0]
    model = keras.Sequential([keras.Input(image.shape), Branching(inner)])
    expected = kc.reports.highlights(inner, image).shares
    for _ in range(3):
        assert_close(kc.reports.highlights(model, image).shares, expected)
