"""The two routings that have one matrix."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import assert_close, gradients, normal, to_numpy

Interests, Heinsen = kc.layers.InterestRouting, kc.layers.HeinsenRouting
ROUTINGS = {
    "interests": Interests,
    "interests, full gradient": partial(Interests, coupling_gradient=True, leaky=True),
    "interests by count": partial(Interests, by_count=True, scale_by_count=True, iterations=4),
    "heinsen": Heinsen,
    "heinsen, shared": partial(Heinsen, share_weights=True, iterations=3, normalize=False),
    "heinsen, one pass": partial(
        Heinsen, iterations=1, squash=True, scale_by_count=True, leaky=True
    ),
}
each_routing = pytest.mark.parametrize("make", ROUTINGS.values(), ids=list(ROUTINGS))
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 1, 0, 0]], bool)


def unsettled(layer, shape):
    """With no bias at zero."""
    layer.build(shape)
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign_add(normal(*weight.shape, seed=seed) / 5)
    return layer


@pytest.mark.quick
@each_routing
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
def test_equals_the_loop_reference(make, mask):
    x = normal(2, 7, 4) / 2
    layer = unsettled(make(3, 5, return_coupling=True), x.shape)
    assert tuple(layer.kernel.shape) == (4, 5)
    found = layer(x, mask=mask)
    for each, expected in zip(found, reference.route(layer, x, mask), strict=True):
        assert_close(each, expected, 2e-5)
    if not layer.leaky:
        assert_close(to_numpy(found[1]).sum(axis=2), np.ones((2, 7)) if mask is None else mask)


@pytest.mark.quick
@each_routing
def test_gradients_equal_finite_differences_of_the_reference(make):
    x, upstream, dx = normal(2, 7, 4) / 2, normal(2, 3, 5, seed=1), normal(2, 7, 4, seed=2)
    layer = unsettled(make(3, 5), x.shape)
    found = gradients(layer, x, lambda v: keras.ops.sum(keras.ops.multiply(v, upstream)), mask=MASK)
    dw = {w.path: normal(*w.shape, seed=3) for w in layer.trainable_variables}
    slopes = reference.slope(
        lambda x: reference.route(layer, x, MASK)[0], x, dx, dw, layer.coupling_gradient
    )
    expected = pytest.approx(np.sum(slopes * upstream), rel=2e-3)
    assert sum(map(np.vdot, found, [dx, *dw.values()])) == expected


@pytest.mark.quick
@each_routing
def test_axes_of_one_and_an_empty_row(make):
    layer, x = make(1, 1, leaky=True), normal(1, 1, 1)
    assert_close(unsettled(layer, x.shape)(x), reference.route(layer, x)[0])
    x = np.full((2, 7, 4), np.nan, "float32")
    layer = unsettled(make(3, 5), x.shape)
    assert_close(layer(x, mask=np.zeros((2, 7), bool)), np.zeros((2, 3, 5)))


def recommender(**options):
    history = keras.Input((None,), dtype="int32")
    start = keras.initializers.RandomNormal(stddev=0.5)
    items = keras.layers.Embedding(50, 8, embeddings_initializer=start, mask_zero=True)(history)
    return keras.Model(history, Interests(4, 8, **options)(items))


@pytest.mark.quick
@pytest.mark.parametrize("by_count", [False, True])
def test_interests_differ_and_are_the_same_however_the_history_is_given(by_count, tmp_path):
    model, history = recommender(by_count=by_count), np.arange(1, 18)
    [expected] = to_numpy(model(history[None]))
    directions = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    assert (directions @ directions.T)[np.triu_indices(4, 1)].max() < 0.95
    batch = np.array([np.pad(history, (left, 9 - left)) for left in (0, 4, 9)] + [np.zeros(26)])
    model.save(tmp_path / "model.keras")
    for each in (model, model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(each(batch.astype("int32")), np.array([*[expected] * 3, 0 * expected]))


@pytest.mark.quick
def test_a_seed_fixes_the_first_logits_and_a_history_may_outrun_them():
    layers = [Interests(3, 5, seed=seed) for seed in (1, 1, 2)]
    x = normal(1, 300, 4) / 10
    found = [to_numpy(layer(x)) for layer in layers]
    first = [layer.first_logits.numpy() for layer in layers]
    assert np.array_equal(first[0], first[1])
    assert not np.allclose(first[0], first[2])
    assert_close(found[0], reference.route(layers[0], x)[0])


@pytest.mark.quick
@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_short_history_gets_fewer_interests_and_a_mask(batch_norm):
    counts = np.array([1, 3, 4, 7, 8, 16, 40])
    histories = (np.arange(1, 41) * (np.arange(40) < counts[:, None])).astype("int32")
    model = recommender(by_count=True, batch_norm=batch_norm)
    used = to_numpy(kc.ops.length(model(histories, training=True))) > 0
    assert used.sum(axis=1).tolist() == [1, 1, 2, 2, 3, 4, 4]
    mean = keras.layers.GlobalAveragePooling1D("channels_last")(model.output)
    interests, mean = map(to_numpy, keras.Model(model.input, [model.output, mean])(histories))
    assert_close(mean, interests.sum(axis=1) / used.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("inputs", "classes"), [(8, 200), (1152, 2), (20_000, 2)])
def test_heinsen_learns_classes_from_its_initialiser(inputs, classes, shared):
    routing = Heinsen(
        classes, 8, share_weights=shared, scale_by_count=shared, **Heinsen.score_arguments
    )
    layers = [keras.Input((inputs, 4)), kc.layers.Squash(), routing, kc.layers.CapsuleLength()]
    # Shared weights cannot tell places apart, so the classes differ in their mean.
    model, y = keras.Sequential(layers), np.arange(2)
    x = normal(2, inputs, 4) + np.eye(2, 4, dtype="float32")[:, None]
    assert 0.01 < to_numpy(model(x)).mean() < 0.7
    model.compile(
        keras.optimizers.Adam(0.03 if shared else 0.1 / inputs**0.5 / 3),
        kc.losses.SparseMarginLoss(),
    )
    for _ in range(60):
        model.train_on_batch(x, y)
    assert to_numpy(model(x)).argmax(axis=1).tolist() == y.tolist()


@pytest.mark.quick
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 2), (8, 200), (1152, 200), (20_000, 2)])
def test_untrained_interests_leave_room_to_learn(inputs, outputs):
    lengths = to_numpy(kc.ops.length(Interests(outputs, 8)(kc.ops.squash(normal(1, inputs, 8)))))
    assert 0.01 < lengths.mean() < 0.7


@pytest.mark.quick
def test_a_users_routing_with_one_matrix_gets_the_same_votes_for_every_output():
    seen = []

    class Watching(kc.layers.Routing):
        has_one_matrix = True

        def couple(self, votes):
            seen.extend([votes.values(), votes.total(), votes.lengths(), votes.matrices])
            return votes.softmax(votes.zeros())

    layer, x = Watching(3, 5), normal(2, 7, 4)
    layer(x)
    matrices = np.tile(layer.kernel.numpy(), (7, 3, 1, 1))
    votes = np.einsum("bid,ijde->bjie", x, matrices)
    expected = votes, votes.sum(axis=2), np.linalg.norm(votes, axis=3), matrices
    for pair in zip(seen[-4:], expected, strict=True):
        assert_close(*pair)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Interests(3, 4, share_weights=False), "use DynamicRouting"),
        (lambda: Interests(3, 4).check_as_class_layer(False), "no fixed order"),
        (lambda: Heinsen(3, 4).check_as_class_layer(False), "`normalize=False`, `squash=True`"),
        (lambda: Heinsen(3, 4, coupling_gradient=False), "weights of its own"),
        (lambda: Heinsen(3, 4)(keras.Input((None, 4))), "weights for each .*share_weights=True"),
    ],
)
def test_bad_input_names_the_remedy(action, message):
    with pytest.raises(kc.InputError, match=message):
        action()
