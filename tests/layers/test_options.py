"""`squash`, `softmax_over`, `use_bias` and `vote_dropout`, and k-means routing."""

import json
from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

import keras_capsules as kc
import reference
from keras_capsules.layers.configs import label_of
from keras_capsules.models import growing
from keras_capsules.models.health import health_of
from keras_capsules.ops import vote_layouts
from support import assert_close, gradients, normal, to_numpy, unsettle

layers = kc.layers
X = normal(3, 7, 4) / 2
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0, 0], [0] * 7], bool)


@keras.saving.register_keras_serializable("tests")
def reversed_tanh(s):
    """Along any axis but the last, it gives other values."""
    return ops.tanh(ops.flip(s, axis=len(s.shape) - 1))


@keras.saving.register_keras_serializable("tests")
class ByAgreement(layers.Routing):
    def couple(self, votes):
        logits = votes.zeros()
        for _ in range(self.iterations - 1):
            outputs = votes.squash(votes.weighted_sum(votes.softmax(logits)))
            logits = logits + votes.agreement(outputs)
        return votes.softmax(logits)


SQUASHES = ["sabour", "exponential", "half", "unit", None, reversed_tanh]
ALL = {"squash": "half", "softmax_over": "inputs", "use_bias": True, "vote_dropout": 0.4}
CHANGES = [{name: value} for name, value in ALL.items()]
CHANGES += [ALL | {"squash": "exponential", "leaky": True, "scale_by_count": True}]
CHANGES += [{"use_bias": True, "vote_dropout": 0.4, "scale_by_count": True, "batch_norm": True}]
ROUTINGS = {
    "dynamic": layers.DynamicRouting,
    "k-means": layers.KMeansRouting,
    "consistency": layers.ConsistencyRouting,
    "component": partial(layers.ConsistencyRouting, logits="component"),
    "hyperplane": layers.HyperplaneRouting,
    "attention": layers.AttentionRouting,
    "a user's": ByAgreement,
}
REFUSED = {
    layers.EMRouting: set(ALL),
    layers.SelfRouting: {"squash", "softmax_over", "use_bias"},
    layers.InvertedAttentionRouting: {"squash"},
    layers.HeinsenRouting: {"softmax_over", "use_bias", "vote_dropout"},
    layers.InterestRouting: set(),
}


@pytest.fixture(params=["stored votes", "implicit votes", "shared kernel", "narrow votes"])
def shared(request, monkeypatch):
    if request.param == "implicit votes":
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
    if request.param == "narrow votes":
        monkeypatch.setattr(vote_layouts, "_MUCH_WIDER", 0)
    return request.param in ("shared kernel", "narrow votes")


@pytest.fixture
def drawn(monkeypatch):
    """The factors of each dropout, as (rows, i, j). A repeated call draws the same ones."""
    found, init = [], vote_layouts.DroppedVotes.__init__

    def record(self, layout, factors):
        found.append(to_numpy(factors).transpose(np.argsort(layout.order)).swapaxes(1, 2))
        init(self, layout, factors)

    def dropout(x, rate, seed):
        kept = np.random.default_rng(0).random(tuple(x.shape)) >= rate
        return ops.convert_to_tensor(kept / (1 - rate), "float32")

    monkeypatch.setattr(keras.random, "dropout", dropout)
    monkeypatch.setattr(vote_layouts.DroppedVotes, "__init__", record)
    return found


def built(layer, x):
    layer.build(x.shape)
    for seed, weight in enumerate(layer.trainable_weights):
        if weight.name != "beta":  # That of layer normalisation would move an empty row off 0.
            weight.assign(normal(*weight.shape, seed=seed) / 3)
    if (routing := getattr(layer, "routing", layer)).batch_norm:
        unsettle(routing.normalization)
    return layer


def check_in_training(layer, drawn):
    found = built(layer, X)(X, mask=MASK, training=True)
    assert len(drawn) == bool(layer.vote_dropout)
    with reference.dropped(drawn[0] if drawn else np.ones((3, 7, 3))):
        expected = reference.route(layer, X, MASK, training=True)
    for each, wanted in zip(found, expected, strict=True):
        assert_close(each, wanted, 5e-5)


@pytest.mark.parametrize("options", CHANGES, ids=lambda options: "+".join(options))
@pytest.mark.parametrize("name", ROUTINGS)
def test_each_option_equals_the_loop_reference(name, options, shared, drawn):
    make = partial(ROUTINGS[name], 3, 5, share_weights=shared, return_coupling=True)
    check_in_training(make(**options), drawn)


@pytest.mark.parametrize("kind", SQUASHES)
@pytest.mark.parametrize("name", ["dynamic", "k-means"])
def test_each_squash_equals_the_loop_reference(name, kind, shared, drawn):
    layer = ROUTINGS[name](3, 5, share_weights=shared, squash=kind, return_coupling=True)
    check_in_training(layer, drawn)


@pytest.mark.parametrize("kind", SQUASHES)
def test_primary_layers_and_squash_take_the_same_kinds(kind):
    assert_close(layers.Squash(kind=kind)(X), reference.squashed(kind, X))
    for rank in (1, 2, 3):
        x = normal(2, *[3] * rank, 4)
        layer = getattr(layers, f"PrimaryCapsule{rank}D")(2, 5, 2, squash=kind)
        assert_close(layer(x), reference.primary(layer, x))


@pytest.mark.quick
@pytest.mark.parametrize("option", ALL)
@pytest.mark.parametrize("routing", REFUSED)
def test_the_other_routings_honour_an_option_or_refuse_it(routing, option, drawn):
    options = {option: ALL[option], "return_coupling": True}
    if option in REFUSED[routing]:
        with pytest.raises(kc.InputError, match=f"cannot honour `{option}={ALL[option]!r}`"):
            routing(3, 5, **options)
    else:
        check_in_training(routing(3, 5, **options), drawn)


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("softmax_over", ["outputs", "inputs"])
@pytest.mark.parametrize("name", ["dynamic", "k-means"])
@pytest.mark.parametrize(
    ("kind", "window"),
    [("1D", "summed"), ("1D", "routed"), ("2D", "summed"), ("2D", "routed")],
)
def test_the_options_hold_in_windows(kind, window, name, softmax_over, iterations, drawn):
    options = ALL | {"softmax_over": softmax_over, "iterations": iterations}
    convolution = getattr(layers, f"ConvCapsule{kind}")
    layer = convolution(3, 5, 3, routing=ROUTINGS[name](3, 5, **options), window=window)
    x, mask = (normal(2, 7, 2, 4), {"mask": np.stack([MASK[:2]] * 2, axis=2)})
    x, mask = (x, mask) if kind == "1D" else (normal(2, 3, 4, 2, 4), {})
    assert_close(built(layer, x)(x, **mask), reference.convolve(layer, x, **mask), 5e-5)
    found = layer(x, training=True, **mask)
    # The layer's rows go by position, and the reference's by example.
    [factors] = drawn
    factors = factors.reshape(-1, len(x), *factors.shape[1:]).swapaxes(0, 1)
    with reference.dropped(np.concatenate(factors)):
        assert_close(found, reference.convolve(layer, x, training=True, **mask), 5e-5)


def test_the_options_hold_in_a_transposed_convolution():
    x, routing = normal(2, 2, 3, 2, 4), layers.DynamicRouting(3, 5, **ALL)
    layer = built(layers.ConvCapsule2DTranspose(3, 5, 3, strides=2, routing=routing), x)
    assert_close(layer(x), reference.convolve(layer, x), 5e-5)


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="it has gradients by hand")
@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("name", ["dynamic", "k-means", "component"])
def test_gradients_equal_the_slopes_of_the_reference(name, full, shared, drawn):
    layer = built(ROUTINGS[name](3, 5, share_weights=shared, coupling_gradient=full, **ALL), X)
    upstream, dx = normal(3, 3, 5, seed=5), normal(*X.shape, seed=6)
    moves = {w.path: normal(*w.shape, seed=7) for w in layer.trainable_variables}
    found = gradients(layer, X, lambda v: ops.sum(v * upstream), mask=MASK, training=True)

    def outputs(x):
        with reference.dropped(drawn[0]):
            return reference.route(layer, x, MASK)[0]

    slope = sum(np.sum(g * d) for g, d in zip(found, [dx, *moves.values()], strict=True))
    assert_close(slope, np.sum(upstream * reference.slope(outputs, X, dx, moves, full)), 1e-3)


@pytest.mark.quick
def test_dropout_hides_whole_votes_anew_in_each_training_call_only():
    layer = layers.DynamicRouting(
        4, 2, iterations=1, squash=None, vote_dropout=0.25, kernel_initializer="ones"
    )
    x = np.ones((500, 1, 1), "float32")
    first, second = (4 * to_numpy(layer(x, training=True)) for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    assert_close(first[..., 0], first[..., 1])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.04)
    assert np.mean(first != second) == pytest.approx(2 * 0.25 * 0.75, abs=0.04)
    assert_close(4 * layer(x), np.ones((500, 4, 2)))


@pytest.mark.quick
def test_a_hook_chooses_the_axis_of_one_softmax_and_padding_gets_no_share():
    class Both(layers.Routing):
        over = "inputs"

        def couple(self, votes):
            huge = 1e6 * (1 - votes.mask[:, None])
            return votes.softmax(votes.lengths() + huge, over=self.over)

    _, coupling = Both(3, 5, return_coupling=True)(X, mask=MASK)
    assert_close(ops.sum(coupling, axis=1), [[1] * 3, [1] * 3, [0] * 3])
    with pytest.raises(kc.InputError, match="cannot honour `softmax_over='inputs'`"):
        type("Fixed", (Both,), {"over": "outputs"})(3, 5, softmax_over="inputs")(X)
    with pytest.raises(kc.InputError, match="`over` must be one of"):
        type("Wrong", (Both,), {"over": "rows"})(3, 5)(X)


@pytest.mark.quick
@pytest.mark.parametrize("option", ALL)
def test_an_option_that_a_users_hooks_never_apply_is_refused(option):
    class Deaf(layers.Routing):
        def route(self, votes):
            return ops.einsum("bid,ijde->bje", votes.inputs, votes.matrices), votes.zeros()

    assert Deaf(3, 5)(X).shape == (3, 3, 5)
    with pytest.raises(kc.InputError, match=f"cannot honour `{option}=.*never call"):
        Deaf(3, 5, **{option: ALL[option]})(X)


@pytest.mark.quick
def test_a_users_class_keeps_its_own_members_of_the_options_names():
    class Older(layers.DynamicRouting):
        def __init__(self, num_capsules, capsule_dim, use_bias=False, **kwargs):
            super().__init__(num_capsules, capsule_dim, **kwargs)
            self.use_bias = use_bias

        def squash(self):
            return "mine"

    clone = Older.from_config(Older(3, 5, use_bias=True).get_config())
    clone(X)
    assert (clone.use_bias, clone.squash(), len(clone.weights)) == (True, "mine", 1)


def unregistered(s):
    return s


@pytest.mark.quick
@pytest.mark.parametrize("kind", [unregistered, lambda s: s, partial(reversed_tanh), "tanh", True])
def test_a_squash_that_could_not_be_saved_is_refused(kind):
    for make in (
        lambda: layers.DynamicRouting(3, 5, squash=kind),
        lambda: layers.PrimaryCapsule1D(3, 5, 1, squash=kind),
        lambda: layers.Squash(kind=kind),
    ):
        with pytest.raises(kc.InputError, match=r"must be one of .*register_keras_serializable"):
            make()


@pytest.mark.quick
@pytest.mark.parametrize(
    "options", [{"softmax_over": 1}, {"vote_dropout": 1}, {"vote_dropout": -0.1}], ids=str
)
def test_a_bad_value_is_refused(options):
    with pytest.raises(kc.InputError, match=f"`{next(iter(options))}` must be"):
        layers.DynamicRouting(3, 5, **options)


@pytest.mark.parametrize("kind", [reversed_tanh, keras.activations.tanh])
def test_a_function_is_saved(kind, tmp_path):
    model = keras.Sequential(
        [
            keras.Input((7, 4)),
            layers.PrimaryCapsule1D(2, 4, 1, squash=kind, flatten=False),
            layers.ConvCapsule1D(3, 5, 2, routing=ByAgreement(3, 5, squash=kind)),
            layers.FlattenCapsules(),
            layers.Squash(kind=kind),
            layers.KMeansRouting(3, 5, squash=kind),
            layers.HeinsenRouting(3, 5, squash=kind),
        ]
    )
    json.dumps([layer.get_config() for layer in model.layers])
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(X), model(X))


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["unit", None])
@pytest.mark.parametrize("builder", ["compact_capsnet", "segmentation_capsnet"])
def test_lengths_that_are_no_scores_make_no_class_layer(builder, kind):
    routing = layers.KMeansRouting(3, 8, squash=kind)
    with pytest.raises(kc.InputError, match=f"`squash={kind!r}` the lengths .* are no scores"):
        getattr(kc.models, builder)((8, 8, 1), 3, routing=routing)
    first = layers.PrimaryCapsule1D(2, 4, 1, squash=kind)
    health = health_of(keras.Sequential([keras.Input((7, 4)), first, routing]), 9 * X)
    assert [(each.length > 0.99, each.fault) for each in health] == [(True, None)] * 2


@pytest.mark.quick
@pytest.mark.parametrize(("given", "kept"), [(False, True), (None, True), ("half", "half")])
def test_a_builder_gives_heinsens_routing_a_squash_if_it_has_none(given, kept):
    routing = layers.HeinsenRouting(3, 8, squash=given)
    head = kc.models.compact_capsnet((8, 8, 1), 3, routing=routing).get_layer("class_capsules")
    assert (head.get_config()["squash"], head.normalize) == (kept, False)


@pytest.mark.quick
def test_a_searchs_labels_name_only_the_options_that_were_changed():
    assert label_of(layers.AttentionRouting(3, 5)) == "AttentionRouting()"
    assert label_of(layers.EMRouting(3, 5)).startswith("EMRouting(inverse_temperature")
    assert label_of(layers.HeinsenRouting(3, 5, squash=True)).endswith("=True, squash=True)")
    assert label_of(ByAgreement(3, 5, squash=None)) == "ByAgreement(squash=None)"


@pytest.mark.quick
def test_a_mean_over_the_inputs_keeps_its_scores_among_more_classes():
    routing = layers.DynamicRouting(3, 5, softmax_over="inputs", use_bias=True)
    old = keras.Sequential([keras.Input((7, 4)), built(routing, X), layers.CapsuleLength()])
    grown = growing.with_replacements(old, growing.for_classes(old, [2, -1, 0, -1, 1]))
    assert_close(to_numpy(grown(X))[:, [2, 4, 0]], old(X))


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 2), (1152, 10), (20_000, 2), (1152, 200)])
@pytest.mark.parametrize(
    "make",
    [layers.KMeansRouting, partial(layers.DynamicRouting, softmax_over="inputs")],
    ids=["k-means", "over the inputs"],
)
def test_the_first_lengths_leave_room_to_learn(make, inputs, outputs):
    x = kc.ops.squash(normal(2, inputs, 8))
    lengths = to_numpy(kc.ops.length(make(outputs, 16, share_weights=False)(x)))
    assert 0.002 < lengths.mean() < 0.9
