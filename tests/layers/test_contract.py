"""What must hold for every public layer."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.ops import consistency, vote_layouts
from processes import python
from support import assert_close, assert_runs_under_xla, gradients, normal, to_numpy

CAPSULES, IMAGE, GRID, POSES = (7, 4), (6, 7, 2), (4, 5, 2, 3), (3, 2, 5, 9)
VOLUME, GRID_3D = (4, 5, 6, 2), (3, 4, 5, 2, 3)
WEIGHTS = {
    "kernel_initializer": keras.initializers.RandomNormal(stddev=0.3),
    "kernel_regularizer": keras.regularizers.L2(0.02),
    "kernel_constraint": keras.constraints.MaxNorm(3),
}
ROUTING = {"share_weights": True, "iterations": 2, "leaky": True, "scale_by_count": True, **WEIGHTS}
ROUTING |= {"batch_norm": True}
CONSTANT = {"coupling_gradient": False}
UNSHARED = {"share_weights": False, **CONSTANT}
# A process that only imports the package can find this one.
FUNCTION = kc.ops.squash
PRIMARY = {"strides": 2, "batch_norm": True, "use_bias": False, "flatten": False, **WEIGHTS}
WINDOWS = {
    "strides": 2,
    "padding": "valid",
    "routing": kc.layers.HyperplaneRouting(3, 5, **ROUTING | {"batch_norm": None}),
    "batch_norm": False,
    "max_vote_gb": None,
    **CONSTANT,
}
OPTIONS = {"squash": "half", "softmax_over": "inputs", "use_bias": True, "vote_dropout": 0.3}
# (class, arguments, keyword arguments, shape of one input)
CASES = {
    "squash": ("Squash", (), {}, CAPSULES),
    "squash, changed": ("Squash", (), {"kind": "exponential"}, CAPSULES),
    "length": ("CapsuleLength", (), {}, CAPSULES),
    "mask": ("CapsuleMask", (), {}, CAPSULES),
    "mask, changed": ("CapsuleMask", (), {"top_k": 2}, CAPSULES),
    "primary 3d": ("PrimaryCapsule3D", (2, 4, 3), {}, VOLUME),
    "primary 3d, changed": (
        "PrimaryCapsule3D",
        (2, 4, (3, 1, 2)),
        {"padding": "same", **PRIMARY},
        VOLUME,
    ),
    "primary 2d, dilated": ("PrimaryCapsule2D", (2, 4, 2), {"dilation_rate": (2, 3)}, IMAGE),
    "primary 1d, dilated": (
        "PrimaryCapsule1D",
        (2, 4, 2),
        {"dilation_rate": 3, "padding": "valid"},
        CAPSULES,
    ),
    "convolution 1d, dilated": ("ConvCapsule1D", (3, 5, 2), {"dilation_rate": 2}, IMAGE),
    "convolution 3d": ("ConvCapsule3D", (3, 5, 2), {"dilation_rate": (1, 2, 1)}, GRID_3D),
    "convolution 3d, changed": (
        "ConvCapsule3D",
        (3, 5, (1, 3, 2)),
        {"window": "routed", **WINDOWS},
        GRID_3D,
    ),
    "transposed 3d": ("ConvCapsule3DTranspose", (3, 5, (1, 3, 2)), WINDOWS, GRID_3D),
    "interests": ("InterestRouting", (3, 5), {}, CAPSULES),
    "interests, changed": (
        "InterestRouting",
        (3, 5),
        {"seed": 1, "coupling_gradient": True, **ROUTING},
        CAPSULES,
    ),
    "interests, by count": ("InterestRouting", (3, 5), {"by_count": True}, CAPSULES),
    "heinsen": ("HeinsenRouting", (3, 5), {}, CAPSULES),
    "heinsen, changed": (
        "HeinsenRouting",
        (3, 5),
        {"normalize": False, "squash": True, **ROUTING, "iterations": 3},
        CAPSULES,
    ),
    "primary 2d": ("PrimaryCapsule2D", (2, 4, 3), {}, IMAGE),
    "primary 2d, changed": (
        "PrimaryCapsule2D",
        (2, 4, (3, 2)),
        {"padding": "same", "algorithm": "transform", **PRIMARY},
        IMAGE,
    ),
    "primary 2d, depthwise": (
        "PrimaryCapsule2D",
        (1, 2, 3),
        {"depthwise": True, "squash": "exponential"},
        IMAGE,
    ),
    "primary 1d": ("PrimaryCapsule1D", (2, 4, 3), {}, CAPSULES),
    "primary 1d, changed": (
        "PrimaryCapsule1D",
        (2, 4, 2),
        {"padding": "valid", **PRIMARY},
        CAPSULES,
    ),
    "primary 1d, strided": ("PrimaryCapsule1D", (2, 4, 3), {"strides": 3}, CAPSULES),
    "primary 1d, valid": ("PrimaryCapsule1D", (2, 4, 3), {"padding": "valid"}, CAPSULES),
    "features": ("FeatureCapsules", (), {}, CAPSULES),
    "features, changed": ("FeatureCapsules", (0,), {"dropout": 0.0}, IMAGE),
    "flatten": ("FlattenCapsules", (), {}, GRID),
    "convolution 2d": ("ConvCapsule2D", (3, 5, 3), {}, GRID),
    "convolution 2d, changed": (
        "ConvCapsule2D",
        (3, 5, (3, 2)),
        {"window": "routed", **WINDOWS},
        GRID,
    ),
    "convolution 1d": ("ConvCapsule1D", (3, 5, 3), {}, IMAGE),
    "convolution 1d, changed": ("ConvCapsule1D", (3, 5, 2), {"window": "routed", **WINDOWS}, IMAGE),
    "convolution 1d, strided": ("ConvCapsule1D", (3, 5, 3), {"strides": 3}, IMAGE),
    "transposed": ("ConvCapsule2DTranspose", (3, 5, 2), {}, GRID),
    "transposed, changed": ("ConvCapsule2DTranspose", (3, 5, (3, 2)), WINDOWS, GRID),
    "hyperplane": ("HyperplaneRouting", (3, 5), {}, CAPSULES),
    "hyperplane, changed": (
        "HyperplaneRouting",
        (6, 3),
        {
            **ROUTING,
            "share_weights": False,
            "project": "vote",
            "normal_regularizer": kc.regularizers.HyperplaneOrthogonality(0.5),
        },
        CAPSULES,
    ),
    "dynamic": ("DynamicRouting", (3, 5), {}, CAPSULES),
    "dynamic, changed": ("DynamicRouting", (3, 5), ROUTING, CAPSULES),
    "consistency, many votes": ("ConsistencyRouting", (3, 8), {}, CAPSULES),
    "by component, many votes": ("ConsistencyRouting", (3, 5), {"logits": "component"}, CAPSULES),
    "dynamic, many votes": ("DynamicRouting", (3, 5), {}, CAPSULES),
    "dynamic, many votes, constant": ("DynamicRouting", (3, 5), CONSTANT, CAPSULES),
    "by component, many votes, constant": (
        "ConsistencyRouting",
        (3, 5),
        {"logits": "component", **ROUTING, **CONSTANT},
        CAPSULES,
    ),
    "attention": ("AttentionRouting", (3, 5), {}, CAPSULES),
    "attention, changed": ("AttentionRouting", (3, 5), ROUTING, CAPSULES),
    "em": ("EMRouting", (3, 5), {}, (40, 4)),
    "em, changed": (
        "EMRouting",
        (3, 9),
        {
            "matrix_pose": True,
            "coordinate_addition": True,
            "inverse_temperature": 0.02,
            "variance_floor": 0.01,
            **ROUTING,
        },
        POSES,
    ),
    "inverted": ("InvertedAttentionRouting", (3, 5), {}, CAPSULES),
    "inverted, changed": (
        "InvertedAttentionRouting",
        (3, 4),
        {"matrix_pose": True, "readout": True, **ROUTING},
        CAPSULES,
    ),
    "self": ("SelfRouting", (3, 5), {}, CAPSULES),
    "self, changed": ("SelfRouting", (3, 5), {"gate_scale": 1.0, **ROUTING}, CAPSULES),
    "consistency": ("ConsistencyRouting", (3, 5), {}, CAPSULES),
    "consistency, changed": (
        "ConsistencyRouting",
        (3, 5),
        {"logits": "component", "clip_range": (-0.2, 0.3), **ROUTING},
        CAPSULES,
    ),
    "k-means": ("KMeansRouting", (3, 5), {}, CAPSULES),
    "k-means, changed": ("KMeansRouting", (3, 5), {"squash": "unit", **ROUTING}, CAPSULES),
    "options": ("DynamicRouting", (3, 5), {"share_weights": True, **OPTIONS}, CAPSULES),
    "options, many votes, constant": ("KMeansRouting", (3, 5), UNSHARED | OPTIONS, CAPSULES),
    "options, by component": (
        "ConsistencyRouting",
        (3, 5),
        {"logits": "component", **ROUTING, **OPTIONS},
        CAPSULES,
    ),
    "options, in windows": (
        "ConvCapsule1D",
        (3, 5, 2),
        {"routing": kc.layers.DynamicRouting(3, 5, **OPTIONS), "window": "routed"},
        IMAGE,
    ),
    "options, a function": ("AttentionRouting", (3, 5), {"squash": FUNCTION}, CAPSULES),
    "squash, a function": ("Squash", (), {"kind": FUNCTION}, CAPSULES),
    "primary 1d, unit": ("PrimaryCapsule1D", (2, 4, 3), {"squash": "unit"}, CAPSULES),
}
each_case = pytest.mark.parametrize("case", CASES)
# The cases that take a masked sequence of any length.
SEQUENCES = [
    case
    for case, (name, _, keywords, shape) in CASES.items()
    if name.endswith("1D")
    or (len(shape) == 2 and (name == "FeatureCapsules" or keywords.get("share_weights")))
]


@pytest.fixture(autouse=True)
def _many_votes(request, monkeypatch):
    """Sends the cases so named down the path of large layers."""
    if "many votes" in request.node.name:
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
        monkeypatch.setattr(consistency, "VALUES_AT_ONCE", 0)
        monkeypatch.setattr(consistency, "_FEWEST_CHUNKS", 0)


@pytest.fixture
def channels_first():
    yield lambda: keras.config.set_image_data_format("channels_first")
    keras.config.set_image_data_format("channels_last")


def make(case, **changes):
    name, arguments, keywords, shape = CASES[case]
    return getattr(kc.layers, name)(*arguments, **keywords | changes), shape


@pytest.mark.quick
def test_every_public_layer_is_a_case():
    # The base has no rule for the coupling, and stands in the contract through its subclasses.
    # The tokeniser takes strings, and has a contract of its own in test_tokenizer.py.
    assert {name for name, *_ in CASES.values()} | {"Routing", "Tokenizer"} == {*kc.layers.__all__}


@each_case
@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_outputs_and_gradients_are_finite(case, precision, policy):
    policy(precision)
    layer, shape = make(case)
    x = np.stack([size * np.sign(normal(*shape)) for size in (0, 1e-20, 1e4)]).astype("float32")
    output = layer(x, training=True)
    assert keras.backend.standardize_dtype(output.dtype) == precision.removeprefix("mixed_")
    for values in (to_numpy(output), *gradients(layer, x, keras.ops.mean, training=True)):
        assert np.isfinite(values).all()


@each_case
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_stays_near_float32(case, precision, policy):
    exact, shape = make(case)
    x = normal(3, *shape) / 2
    expected = exact(x)
    policy(precision)
    layer, _ = make(case)
    layer.build(x.shape)
    layer.set_weights(exact.get_weights())
    assert_close(layer(x), expected, 0.03)


@each_case
def test_a_row_scores_the_same_alone_in_a_batch_and_twice(case):
    layer, shape = make(case)
    x = normal(3, *shape)
    together = to_numpy(layer(x))
    assert_close(layer(x[1:2]), together[1:2])
    np.testing.assert_array_equal(to_numpy(layer(x)), together)


@each_case
def test_nan_is_not_hidden(case):
    layer, shape = make(case)
    assert np.isnan(to_numpy(layer(np.full((3, *shape), np.nan, "float32")))).all()


class Subclassed(keras.Model):
    def __init__(self, layers):
        super().__init__()
        self.steps = layers

    def call(self, x):
        for step in self.steps:
            x = step(x)
        return x


@each_case
def test_composes_at_any_batch_size(case):
    layer, shape = make(case)
    layers = [layer, keras.layers.Flatten(), keras.layers.Dense(2)]
    x = normal(3, *shape)
    sequential = keras.Sequential([keras.Input(shape), *layers])
    assert layer.output.shape == (None, *layer(x).shape[1:])
    inputs = keras.Input(shape)
    functional = keras.Model(inputs, layers[2](layers[1](layer(inputs))))
    expected = sequential(x)
    assert_close(functional.predict(x, batch_size=2, verbose=0), expected)
    assert_close(Subclassed(layers)(x), expected)


@pytest.mark.quick
@each_case
def test_the_config_holds_every_argument(case):
    layer, _ = make(case)
    clone = type(layer).from_config(layer.get_config())
    assert clone.get_config() == layer.get_config()
    assert CASES[case][2].keys() <= layer.get_config().keys()


@each_case
def test_a_frozen_layer_stays_frozen(case):
    thawed, shape = make(case)
    thawed.trainable = False
    x = normal(3, *shape)
    # Loading and cloning both go through the config.
    for layer in (make(case, trainable=False)[0], type(thawed).from_config(thawed.get_config())):
        model = keras.Sequential([keras.Input(shape), layer])
        before = model.get_weights()
        model(x, training=True)
        assert not model.trainable_weights
        assert all(map(np.array_equal, before, model.get_weights()))
    layer.trainable = True
    fixed = [w for w in layer.weights if w.name.startswith(("moving_", "first_logits"))]
    assert len(layer.trainable_weights) == len(layer.weights) - len(fixed)


@pytest.mark.parametrize("case", SEQUENCES)
def test_padding_at_either_end_changes_nothing(case, monkeypatch):
    # Each call would drop other votes. This scales them all alike.
    monkeypatch.setattr(keras.random, "dropout", lambda x, rate, **_: x / (1 - rate))
    layer, (steps, *step) = make(case, **({"dropout": 0} if "features" in case else {}))
    # Each row has its own amount on the left.
    present = np.array([np.roll(np.arange(steps + 5) < steps, left) for left in (0, 1, 2, 5)])
    x = normal(len(present), steps, *step) / 2
    padded = np.full((*present.shape, *step), np.nan, "float32")
    padded[present] = x.reshape(-1, *step)
    mask = keras.ops.convert_to_tensor(~np.isnan(padded[..., 0]))
    layer.build((None, None, *step))
    kept = layer.compute_mask(padded, mask)
    for training in (False, True):
        found, expected = layer(padded, mask=mask, training=training), layer(x, training=training)
        if kept is not None:
            found = to_numpy(found)[to_numpy(kept) == 1].reshape(tuple(expected.shape))
        assert_close(found, expected, 1e-4)


@each_case
def test_only_primary_layers_follow_keras_to_channels_first(case, channels_first):
    last, shape = make(case)
    x = normal(3, *shape)
    expected, stored = last(x), last.get_config()
    stored.pop("data_format", None)
    channels_first()
    first, _ = make(case)
    moved = np.moveaxis(x, -1, 1) if type(first).__name__.startswith("Primary") else x
    clone = type(first).from_config(first.get_config())
    for layer, inputs in ((first, moved), (clone, moved), (type(last).from_config(stored), x)):
        assert layer(keras.Input(inputs.shape[1:])).shape[1:] == tuple(expected.shape[1:])
        layer.set_weights(last.get_weights())
        assert_close(layer(inputs), expected)


def test_a_compiled_model_of_every_layer_loads_in_a_new_process(tmp_path):
    inputs = {shape: keras.Input(shape) for shape in sorted({case[3] for case in CASES.values()})}
    outputs = [layer(inputs[shape]) for layer, shape in map(make, CASES)]
    outputs += kc.layers.ConsistencyRouting(3, 5, return_coupling=True)(inputs[CAPSULES])
    scores = keras.layers.Concatenate()([keras.layers.Flatten()(output) for output in outputs])
    model = keras.Model(list(inputs.values()), scores)
    model.compile("adam", kc.losses.SparseMarginLoss(0.8, 0.2, 0.4))
    x, y = [normal(2, *shape) for shape in inputs], np.array([0, 1])
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "x.npz", *x)
    python(
        """
import sys, keras, keras_capsules, numpy as np
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
x = list(np.load(sys.argv[1] + "/x.npz").values())
scores = model(x)
loss = model.compute_loss(x, np.array([0, 1]), scores, training=False)
np.savez(sys.argv[1] + "/found.npz", *map(keras.ops.convert_to_numpy, (scores, loss)))
""",
        tmp_path,
    )
    scores, loss = np.load(tmp_path / "found.npz").values()
    assert_close(scores, model(x))
    assert_close(loss, model.compute_loss(x, y, model(x), training=False), 1e-4)


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="JAX always uses XLA")
@each_case
def test_trains_and_predicts_under_xla(case):
    layer, shape = make(case)
    layers = [keras.layers.Dense(shape[-1]), layer, keras.layers.Flatten(), keras.layers.Dense(2)]
    assert_runs_under_xla(keras.Sequential([keras.Input(shape), *layers]), normal(4, *shape) / 2)


@pytest.mark.quick
@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="only it has such tensors")
@pytest.mark.parametrize("case", {name: case for case, (name, *_) in CASES.items()}.values())
def test_ragged_and_sparse_tensors_are_refused_with_the_remedy(case):
    import tensorflow as tf

    layer, shape = make(case)
    ragged = tf.RaggedTensor.from_row_lengths(tf.ones((7, *shape[1:])), [3, 4])
    for x in (ragged, keras.Input((None, *shape[1:]), ragged=True)):
        with pytest.raises(kc.InputError, match=r"no ragged tensor.*to_tensor"):
            layer(x)
    with pytest.raises(kc.InputError, match=r"no sparse tensor.*to_dense"):
        layer(tf.sparse.from_dense(tf.ones((2, *shape))))


@pytest.mark.parametrize(
    "name", [name for name in kc.layers.__all__ if name[1:].endswith("Routing")]
)
def test_no_inputs_give_zeros(name):
    make_layer = getattr(kc.layers, name)
    layer = make_layer(3, 4, share_weights=True, batch_norm=True, return_coupling=True)
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, layer(keras.layers.Embedding(9, 5, mask_zero=True)(ids)))
    none = np.zeros((2, 0), "int32")
    unmasked = layer(normal(2, 0, 5), training=True)
    for outputs, coupling in (unmasked, model(none), model.predict_on_batch(none)):
        assert_close(outputs, np.zeros((2, 3, 4)), 0)
        assert tuple(coupling.shape) == (2, 0, 3)
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())
    if name != "InterestRouting":
        with pytest.raises(kc.InputError, match="share_weights=True"):
            make_layer(3, 4, share_weights=False)(normal(2, 0, 5))
