import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_capsules as kc
from keras_capsules._observing import intercepting
from support import STRIPE_NAMES, Tempered, assert_close, normal, stripes


def head(routing=None):
    routing = routing or kc.layers.DynamicRouting(3, 5, name="routing")
    return [kc.layers.PrimaryCapsule1D(2, 4, 1, name="primary"), routing]


def coupling_of(routing, x, **options):
    """As a copy of the layer returns it."""
    twin = type(routing).from_config(routing.get_config() | {"return_coupling": True})
    twin.build(x.shape)
    twin.set_weights(routing.get_weights())
    return twin(x, **options)[-1].numpy()


class Subclassed(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = {"all": [list(parts)]}

    def call(self, x):
        for part in self.parts["all"][0]:
            x = part(x)
        return x


class Traced(Subclassed):
    @tf.function
    def call(self, x):
        return Subclassed.call(self, x)


def functional(parts):
    x = keras.Input((6, 2))
    return keras.Model(x, parts[1](parts[0](x)))


def nested(parts):
    return functional([keras.Sequential(parts[:1]), Subclassed([keras.Sequential(parts[1:])])])


@pytest.mark.quick
@pytest.mark.parametrize("build", [keras.Sequential, functional, Subclassed, Traced, nested])
def test_any_model_gives_what_its_layers_return_and_stays_as_it_was(build):
    (primary, routing), x = head(Tempered(3, 5, name="routing")), normal(7, 6, 2)
    model = build([primary, routing])
    outputs, config = model(tf.constant(x)), routing.get_config()
    found = kc.reports.capsules(model, x, batch_size=3)
    assert list(found) == ["primary", "routing"]
    assert_close(found["primary"].capsules, primary(x))
    assert found["primary"][1:] == (None, None, None)
    assert_close(found["routing"].capsules, outputs)
    assert isinstance(found["routing"].coupling, np.ndarray)
    assert_close(found["routing"].coupling, coupling_of(routing, primary(x)))
    [image] = kc.reports.plot_coupling(model, x[2]).axes[0].images
    order = np.argsort(-np.linalg.norm(outputs[2], axis=1))
    by_step = found["routing"].coupling[2].reshape(6, 2, 3).mean(axis=1)
    assert_close(np.asarray(image.get_array()), by_step.T[order])
    assert (routing.get_config(), "call" in vars(routing)) == (config, False)
    assert not tf.config.functions_run_eagerly()


def test_a_traced_model_has_the_highlights_of_its_layers():
    parts, signal = [*head(), kc.layers.CapsuleLength()], normal(6, 2)
    plain, traced = (keras.Sequential([keras.Input((6, 2)), *x]) for x in (parts, [Traced(parts)]))
    assert_close(*(kc.reports.highlights(model, signal).shares for model in (plain, traced)))


def test_a_shared_layer_of_a_loaded_model_has_an_entry_for_each_call(tmp_path):
    tower = keras.Sequential([keras.Input((6, 2)), *head()])
    inputs = [keras.Input((6, 2), name=name) for name in ("right", "left")]
    keras.Model(inputs, layers.Subtract()(list(map(tower, inputs)))).save(tmp_path / "m.keras")
    model, a, b = (
        keras.saving.load_model(tmp_path / "m.keras"),
        normal(2, 6, 2),
        normal(2, 6, 2) + 1,
    )
    found = kc.reports.capsules(model, [a, b])
    assert list(found) == ["primary", "routing", "primary#2", "routing#2"]
    assert_close(found["routing"].capsules, tower(a))
    assert_close(found["routing#2"].capsules, tower(b))
    one = kc.reports.capsules(model, {"left": b[1], "right": a[1]})
    assert_close(one["routing#2"].coupling, found["routing#2"].coupling[1:])
    with pytest.raises(kc.InputError, match="as many for each"):
        kc.reports.capsules(model, [a, b[:1]])


def test_masks_are_those_of_each_layers_output():
    interests = kc.layers.InterestRouting(3, 4, by_count=True, name="interests")
    embedding, squash = layers.Embedding(9, 4, mask_zero=True), kc.layers.Squash(name="squash")
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embedding, squash, interests])
    ids = np.array([[1, 2, 3, 4, 5], [0, 0, 0, 7, 8]])
    found = kc.reports.capsules(model, ids.tolist())
    assert (found["squash"].mask == (ids > 0)).all()
    assert found["interests"].mask.tolist() == [[True, True, False], [True, False, False]]
    assert_close(found["interests"].coupling.sum(axis=2), ids > 0)
    drawn = kc.reports.plot_coupling(model, ids[1]).axes[0].images[0].get_array()
    assert (drawn.mask == (ids[1] == 0)).all()


def test_activations_are_kept_apart_from_poses():
    poses, a = keras.Input((6, 4)), keras.Input((6,))
    routing = kc.layers.EMRouting(3, 4, return_activations=True, return_coupling=True, name="em")
    model = keras.Model([poses, a], routing(poses, activations=a))
    x = [normal(2, 6, 4), np.abs(normal(2, 6)).clip(0, 1)]
    [found] = kc.reports.capsules(model, x).values()
    returned = found.capsules, found.activations, found.coupling
    for each, expected in zip(returned, model(x), strict=True):
        assert_close(each, expected)
    label = kc.reports.plot_coupling(model, [x[0][0], x[1][0]]).axes[0].get_yticklabels()[0]
    assert label.get_text().endswith(f"{found.activations[0].max():.2f}")


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: kc.layers.ConvCapsule2D(3, 5, 2, padding="valid", **options),
        lambda **options: kc.layers.ConvCapsule2DTranspose(3, 5, 3, strides=2, **options),
        lambda **options: kc.layers.ConvCapsule2DTranspose(
            3, 5, 3, strides=(2, 3), padding="valid", **options
        ),
    ],
)
def test_a_grid_has_the_coupling_that_made_each_positions_capsules(make):
    layer, x = make(batch_norm=False, name="grid"), normal(2, 4, 6, 2, 3)
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    [found] = kc.reports.capsules(model, x).values()
    kernel = layer.kernel.numpy()
    convolve = keras.ops.conv_transpose if "Transpose" in type(layer).__name__ else keras.ops.conv
    sums = 0
    for i in range(2):
        taps = kernel[:, :, i].swapaxes(2, 3).reshape(*kernel.shape[:2], 3, 15)
        taps = taps if convolve is keras.ops.conv else taps.swapaxes(2, 3)
        votes = convolve(x[..., i, :], taps, layer.strides, layer.padding).numpy()
        sums += found.coupling[..., i, :, None] * votes.reshape(found.capsules.shape)
    assert_close(kc.ops.squash(sums), found.capsules)
    longest = np.linalg.norm(found.capsules[1], axis=3).mean(axis=(0, 1)).argmax()
    drawn = kc.reports.plot_coupling(model, x[1]).axes[0].images[0].get_array()
    assert_close(np.asarray(drawn), found.coupling[1, ..., longest].mean(axis=2))


@pytest.mark.quick
def test_a_text_run_takes_strings_and_names_its_words(text_run):
    texts = ["good", "the film was dull", "", "a good story"]
    found, apart = (kc.reports.capsules(text_run.path, texts, batch_size=n) for n in (4, 1))
    lengths = np.linalg.norm(found["class_capsules"].capsules, axis=2)
    assert_close(lengths, text_run.predict(texts)["scores"])
    assert (apart["primary_capsules"].mask == found["primary_capsules"].mask).all()
    assert_close(apart["class_capsules"].coupling, found["class_capsules"].coupling)
    for source in (text_run.model, text_run):
        axes = kc.reports.plot_coupling(source, texts[1]).axes[0]
        assert [label.get_text() for label in axes.get_xticklabels()] == texts[1].split()
    assert axes.get_yticklabels()[0].get_text() == f"négatif {lengths[1].max():.2f}"
    assert kc.reports.plot_coupling(text_run, "")._repr_png_()[1:4] == b"PNG"


def test_an_image_run_reads_its_inputs_as_predict_does(image_run):
    larger = stripes(2, shape=(16, 22, 3))[0]
    lengths = np.linalg.norm(kc.reports.capsules(image_run, larger)["class_capsules"][0], axis=2)
    assert_close(lengths, image_run.predict(larger)["scores"])
    titles = [axes.get_title() for axes in kc.reports.plot_coupling(image_run, larger[0]).axes]
    assert titles[:2] == ["Input", f"{STRIPE_NAMES[lengths[0].argmax()]} {lengths[0].max():.2f}"]


def test_a_run_on_batches(tmp_path):
    model, x = keras.Sequential([keras.Input((6, 2)), *head()]), normal(4, 6, 2)
    model.compile("adam", "mse")
    batches = tf.data.Dataset.from_tensors((x, normal(4, 3, 5)))
    run = kc.train(kc.data.from_batches(batches), tmp_path, model=model, epochs=1, verbose=False)
    assert_close(kc.reports.capsules(tmp_path, x)["routing"].capsules, *run.predict(x).values())
    axes = kc.reports.plot_coupling(run, x[0], class_names=["a", "b", "c"]).axes[0]
    assert {label.get_text()[0] for label in axes.get_yticklabels()} == set("abc")


@pytest.mark.parametrize(
    "make",
    [
        lambda: [kc.layers.PrimaryCapsule2D(2, 4, 3, strides=2), layers.Dropout(0.5)],
        lambda: [
            kc.layers.PrimaryCapsule2D(2, 4, 3, strides=2, flatten=False),
            layers.Reshape((-1, 4)),
        ],
        lambda: [layers.Conv2D(8, 3, strides=2), layers.Reshape((-1, 4)), kc.layers.Squash()],
    ],
)
def test_the_coupling_of_an_image_is_drawn_on_its_grid(make):
    routings = [kc.layers.DynamicRouting(count, 5, name=f"to{count}") for count in (3, 2)]
    model, x = keras.Sequential([keras.Input((7, 11, 1)), *make(), *routings]), normal(7, 11, 1)
    found = kc.reports.capsules(model, x)
    longest = np.linalg.norm(found["to3"].capsules[0], axis=1).argmax()
    drawn = kc.reports.plot_coupling(model, x, layer="to3").axes[1].images[0].get_array()
    assert_close(np.asarray(drawn), found["to3"].coupling[..., longest].reshape(3, 5, 2).mean(2))
    last = kc.reports.plot_coupling(model, x).axes[0]
    assert (last.get_xlabel(), last.images[0].get_array().shape) == ("Input capsule", (2, 3))


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_gives_float32(name, policy):
    policy(name)
    model, x = keras.Sequential([keras.Input((6, 2)), *head()]), normal(1, 6, 2)
    found = kc.reports.capsules(model, x)["routing"]
    assert found.capsules.dtype == found.coupling.dtype == np.float32
    assert kc.reports.plot_coupling(model, x).axes[0].get_xlabel() == "Position"


def test_another_thread_uses_the_model_unwatched():
    model, x, outputs = keras.Sequential([keras.Input((6, 2)), *head()]), normal(1, 6, 2), []
    with intercepting(model, kc.layers.Routing, lambda _, __, call: 0 * call()):
        (thread := threading.Thread(target=lambda: outputs.append(model(x)))).start()
        thread.join()
        assert not np.any(model(x))
    assert_close(outputs[0], model(x))


class Mapped(Subclassed):
    def call(self, x):
        return tf.vectorized_map(lambda row: Subclassed.call(self, row[None])[0], x)


@pytest.mark.quick
def test_mistakes_in_looking_inside():
    model, x = keras.Sequential([keras.Input((6, 2)), *head()]), normal(2, 6, 2)
    plain = keras.Sequential([keras.Input((6, 2)), layers.Dense(2)])
    (mapped := Mapped(model.layers))(x)
    for call, cause in [
        (lambda: kc.reports.capsules(model.layers[1], x), "a Keras model"),
        (lambda: kc.reports.capsules(Subclassed(head()), x), "not built"),
        (lambda: kc.reports.capsules(plain, x), "no layer that makes or routes"),
        (lambda: kc.reports.capsules(mapped, x), "traced graph"),
        (lambda: kc.reports.capsules(model, x[:0]), "one or more"),
        (lambda: kc.reports.capsules(model, x[:, :5]), r"cannot run on a batch of \(2, 5, 2\)"),
        (lambda: kc.reports.capsules(model, "shoe.png"), "cannot run"),
        (lambda: kc.reports.capsules(model, tf.data.Dataset.from_tensors(x)), "one batch"),
        (lambda: kc.reports.plot_coupling(model, x), "one input"),
        (lambda: kc.reports.plot_coupling(model, x[0], layer="primary"), "one of 'routing'"),
        (lambda: kc.reports.plot_coupling(model, x[0], class_names=["a"]), "has 3 outputs"),
        (lambda: kc.reports.plot_coupling(functional([model.layers[0], abs]), x[0]), "no routing"),
    ]:
        with pytest.raises(kc.InputError, match=cause):
            call()
    assert not any("call" in vars(layer) for layer in model.layers)
