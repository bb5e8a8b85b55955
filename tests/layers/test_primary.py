import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import assert_close, normal, to_numpy


@pytest.mark.quick
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("kernel", "strides"), [(3, 1), ((4, 3), (2, 3)), (1, 2)])
def test_2d_equals_the_loop_reference(padding, kernel, strides):
    layer = kc.layers.PrimaryCapsule2D(3, 5, kernel, strides=strides, padding=padding)
    x = normal(2, 7, 9, 4)
    layer.build(x.shape)
    layer.bias.assign(normal(15))
    expected = reference.primary(layer, x)
    assert_close(layer(x), expected)
    assert layer.compute_output_shape(x.shape) == expected.shape


@pytest.mark.quick
def test_2d_takes_images_of_any_size():
    model = keras.Sequential([keras.Input((None, None, 1)), kc.layers.PrimaryCapsule2D(1, 1, 3)])
    assert model.predict(normal(1, 3, 3, 1), verbose=0).shape == (1, 1, 1)
    assert model.predict(normal(1, 4, 5, 1), verbose=0).shape == (1, 6, 1)


@pytest.mark.quick
def test_batch_norm_comes_before_the_squash_and_can_be_frozen():
    layer = kc.layers.PrimaryCapsule2D(2, 4, 3, batch_norm=True)
    x = normal(4, 5, 5, 2)
    assert_close(layer(100 * x, training=True), layer(10 * x, training=True), 1e-3)
    layer.trainable = False
    before = to_numpy(layer(x))
    assert_close(layer(x, training=True), before)
    assert np.linalg.norm(before, axis=-1).max() < 1


@pytest.mark.quick
def test_2d_names_the_remedy_for_a_bad_shape():
    with pytest.raises(ValueError, match=r"larger than the input, 8×20.*smaller kernel"):
        kc.layers.PrimaryCapsule2D(2, 4, 9)(normal(1, 8, 20, 1))
    with pytest.raises(ValueError, match="channel axis"):
        kc.layers.PrimaryCapsule2D(2, 4, 3)(normal(1, 8, 8))


@pytest.mark.quick
@pytest.mark.parametrize(
    "bad", [{"kernel_size": (3, 3, 3)}, {"strides": 0}, {"padding": "full"}, {"algorithm": "fft"}]
)
def test_2d_names_a_bad_argument(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must"):
        kc.layers.PrimaryCapsule2D(2, 4, **{"kernel_size": 3, **bad})


@pytest.mark.quick
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("kernel", "strides"), [(3, 1), (4, 2), (2, 3)])
def test_1d_equals_the_loop_reference_at_any_padding(padding, kernel, strides):
    layer = kc.layers.PrimaryCapsule1D(3, 5, kernel, strides=strides, padding=padding)
    sentence = normal(7, 4)
    layer.build((None, None, 4))
    layer.bias.assign(normal(15))
    expected = reference.primary(layer, sentence[None])[0]
    assert_close(layer(sentence[None])[0], expected)
    assert layer.compute_output_shape((1, 7, 4))[1:] == expected.shape
    for steps in (8, 64):
        x = np.pad(sentence, [(0, steps - 7), (0, 0)], constant_values=9)[None]
        mask = keras.ops.convert_to_tensor(np.arange(steps)[None] < 7)
        kept = to_numpy(layer.compute_mask(x, mask))[0] == 1
        assert_close(to_numpy(layer(x, mask=mask))[0, kept], expected)


@pytest.mark.quick
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_padding_changes_no_score_even_with_batch_norm(padding, training):
    layers = [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(9, 4, "normal", mask_zero=True),
        kc.layers.PrimaryCapsule1D(3, 4, 3, strides=2, padding=padding, batch_norm=True),
        kc.layers.HyperplaneRouting(2, 5, scale_by_count=True),
    ]
    model = keras.Sequential(layers)
    model.layers[0].embeddings.assign(normal(9, 4))
    model.layers[2].kernel.assign(4 * model.layers[2].kernel)
    ids = np.array([[1, 2, 3, 4, 5, 6, 7, 0], [8, 3, 1, 2, 0, 0, 0, 0], [0] * 8])
    short = to_numpy(model(ids, training=training))
    assert_close(model(np.pad(ids, [(0, 0), (0, 56)]), training=training), short)
    assert np.linalg.norm(short[:2], axis=-1).min() > 0.01
    assert (short[2] == 0).all()


@pytest.mark.quick
def test_1d_names_the_remedy_for_a_bad_shape():
    with pytest.raises(ValueError, match="channel axis"):
        kc.layers.PrimaryCapsule1D(2, 4, 3)(normal(1, 8))
    with pytest.raises(ValueError, match="larger than the input, 2 steps"):
        kc.layers.PrimaryCapsule1D(2, 4, 3, padding="valid")(normal(1, 2, 4))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("strides", "padding"), [(2, "same"), (2, "valid")])
def test_a_stack_trains_and_scores_alike_on_sentences_padded_on_either_side(strides, padding):
    layers = [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(13, 4, keras.initializers.RandomNormal(stddev=1), mask_zero=True),
        kc.layers.PrimaryCapsule1D(2, 4, 3, strides=strides, padding=padding, flatten=False),
        kc.layers.ConvCapsule1D(2, 4, 2, strides=strides, padding=padding),
        kc.layers.FlattenCapsules(),
        kc.layers.HyperplaneRouting(2, 5, scale_by_count=True),
        kc.layers.CapsuleLength(),
    ]
    model, sentences = keras.Sequential(layers), [list(range(1, n)) for n in (7, 8, 10, 13)]
    model.compile("sgd", kc.losses.SparseMarginLoss())
    start, found = model.get_weights(), []
    for side in ("post", "pre"):
        ids = keras.utils.pad_sequences(sentences, 13, padding=side)
        model.set_weights(start)
        model.train_on_batch(ids, np.arange(4) % 2)
        found.append(model.predict_on_batch(ids))
    assert_close(*found)
    assert_close(found[1][:1], model(np.array(sentences[:1])))


@pytest.mark.quick
def test_each_tag_stays_at_its_token_under_left_padding():
    layer, x = kc.layers.PrimaryCapsule1D(2, 4, 3, flatten=False), normal(1, 7, 4)
    assert_close(layer(x, mask=np.arange(7)[None] >= 3)[:, 3:], layer(x[:, 3:]))


@pytest.mark.quick
def test_an_explicit_data_format_wins_and_is_named_in_errors():
    layer = kc.layers.PrimaryCapsule1D(2, 4, 3, strides=2, data_format="channels_first")
    x, mask = normal(1, 5, 7), np.arange(7)[None] >= 1
    assert_close(layer(x, mask=mask)[0, :6], reference.primary(layer, x[0].T[None, 1:])[0])
    with pytest.raises(kc.InputError, match=r"takes \(batch, channels, height, width\)"):
        kc.layers.PrimaryCapsule2D(2, 4, 3, data_format="channels_first")(x)
    with pytest.raises(kc.InputError, match="`data_format` must be one of"):
        kc.layers.PrimaryCapsule2D(2, 4, 3, data_format="NCHW")
