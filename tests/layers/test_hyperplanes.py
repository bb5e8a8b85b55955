import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import assert_close, gradients, normal, to_numpy

each_projection = pytest.mark.parametrize("project", ["input", "vote"])


def built(project):
    layer = kc.layers.HyperplaneRouting(3, 5, project=project)
    layer.build((None, None, 4))
    layer.normals.assign(3 * normal(*layer.normals.shape, seed=5))
    return layer


@pytest.mark.quick
@each_projection
def test_normals_are_used_at_unit_length_and_have_a_true_gradient(project):
    layer, x = built(project), normal(2, 7, 4)
    assert_close(layer(x), reference.route(layer, x)[0])
    normals = layer.normals.numpy().astype("float64")
    step = normal(*normals.shape).astype("float64")
    ends = [reference.route(layer, x, normals=normals + h * step)[0].sum() for h in (1e-6, -1e-6)]
    slope = np.sum(gradients(layer, x, keras.ops.sum)[2] * step)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-3)


@pytest.mark.quick
def test_projected_votes_give_outputs_on_their_hyperplanes():
    layer = built("vote")
    along_normal = np.sum(to_numpy(layer(normal(2, 7, 4))) * layer.normals.numpy(), axis=-1)
    assert_close(along_normal, np.zeros((2, 3)))


@pytest.mark.quick
@each_projection
def test_a_normal_of_zero_stays_finite(project):
    layer = built(project)
    layer.normals.assign(np.zeros(layer.normals.shape))
    assert all(np.isfinite(g).all() for g in gradients(layer, normal(2, 7, 4), keras.ops.sum))


@pytest.mark.quick
def test_a_projected_dimension_of_one_is_refused():
    with pytest.raises(ValueError, match="`capsule_dim` must be at least 2"):
        kc.layers.HyperplaneRouting(3, 1, project="vote")
    with pytest.raises(ValueError, match="width must be at least 2"):
        kc.layers.HyperplaneRouting(3, 4)(normal(2, 7, 1))


@pytest.mark.quick
def test_the_penalty_is_zero_at_its_best_even_with_more_normals_than_dimensions():
    penalty = kc.regularizers.HyperplaneOrthogonality(0.5)
    angles = np.pi * np.arange(77) / 77
    evenly_spread = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype("float32")
    assert_close(penalty(evenly_spread), np.array(0), 1e-2)
    assert_close(penalty(5 * np.eye(3, 4, dtype="float32")), np.array(0))
    assert_close(penalty(np.array([[2, 0], [3, 3]], "float32")), np.array(0.5))


@pytest.mark.quick
def test_the_penalty_joins_the_losses_unless_switched_off():
    layer = built("input")
    assert_close(layer.losses[0], kc.regularizers.HyperplaneOrthogonality(0.01)(layer.normals))
    assert float(to_numpy(layer.losses[0])) > 0
    config = kc.layers.HyperplaneRouting(3, 5, normal_regularizer=None).get_config()
    assert kc.layers.HyperplaneRouting.from_config(config).normal_regularizer is None


@pytest.mark.parametrize(("inputs", "examples"), [(8, 24), (20_000, 3)])
def test_the_defaults_learn_from_few_inputs_and_from_many(inputs, examples):
    layers = [kc.layers.Squash(), kc.layers.HyperplaneRouting(3, 8), kc.layers.CapsuleLength()]
    model, y = keras.Sequential([keras.Input((None, 4)), *layers]), np.arange(examples) % 3
    seen, unseen = (normal(examples, inputs, 4, seed=n) + 2 * np.eye(4)[y, None] for n in (0, 1))
    model.compile(keras.optimizers.Adam(0.03), kc.losses.SparseMarginLoss())
    for _ in range(30):
        model.train_on_batch(seen, y)
    assert model.predict_on_batch(unseen).argmax(axis=1).tolist() == y.tolist()
    assert model.test_on_batch(unseen, y) < 0.1


@pytest.mark.quick
def test_only_a_shared_kernel_is_scaled_unasked_and_a_config_keeps_its_choice():
    assert not kc.layers.HyperplaneRouting(3, 5, share_weights=False).scale_by_count
    config = kc.layers.HyperplaneRouting(3, 5, scale_by_count=False).get_config()
    assert not kc.layers.HyperplaneRouting.from_config(config).scale_by_count
