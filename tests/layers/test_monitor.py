"""`CapsuleMonitor`. It is here so that it runs on every backend."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import normal, to_numpy

X, Y = normal(8, 6, 3), np.arange(8) % 2


def fitted(layers, x=X, verbose=False):
    model = keras.Sequential([keras.Input((None, 3)), *layers, kc.layers.CapsuleLength()])
    model.compile(keras.optimizers.SGD(0.0), kc.losses.SparseMarginLoss())
    monitor = kc.callbacks.CapsuleMonitor(x, verbose)
    return model, model.fit(x, Y, epochs=2, callbacks=[monitor], verbose=0).history


def routing(name, outputs=2, **options):
    return kc.layers.DynamicRouting(outputs, 4, share_weights=True, name=name, **options)


@pytest.mark.quick
@pytest.mark.filterwarnings("error::UserWarning")
def test_logs_lengths_and_entropies_without_the_padding(capsys):
    x = X.copy()
    x[:, 4:] = 0
    primary = kc.layers.PrimaryCapsule1D(2, 4, 1, flatten=False, name="primary")
    one_pass = kc.layers.DynamicRouting(3, 4, iterations=1)
    grid = kc.layers.ConvCapsule1D(3, 4, 2, routing=one_pass, name="grid")
    last = routing("classes", kernel_initializer=keras.initializers.RandomNormal(stddev=0.5))
    layers = [keras.layers.Masking(), primary, grid, kc.layers.FlattenCapsules(), last]
    _, history = fitted(layers, x, verbose=True)
    capsules = grid(primary(x[:, :4]))
    last.return_coupling = True
    c = to_numpy(last(kc.layers.FlattenCapsules()(capsules))[1])
    expected = {
        "grid_length": to_numpy(kc.ops.length(capsules)).mean(),
        "grid_entropy": 1,
        "classes_entropy": -(c * np.log2(c)).sum(axis=2).mean(),
    }
    assert {name: history[name][-1] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert "primary_entropy" not in history
    assert f"{expected['classes_entropy']:.3f}" in capsys.readouterr().err


@pytest.mark.parametrize(("scale", "fault"), [(0.01, "have died"), (30, "are saturated")])
def test_names_the_first_faulty_layer_once(scale, fault):
    faulty = routing("faulty", kernel_initializer=keras.initializers.RandomNormal(stddev=scale))
    with pytest.warns(UserWarning, match=f"'faulty' {fault}.*batch_norm=True") as caught:
        fitted([kc.layers.PrimaryCapsule1D(2, 4, 1), faulty, routing("later")])
    assert sum("capsules of the layer" in str(each.message) for each in caught) == 1


@pytest.mark.quick
def test_bad_input_is_refused_before_training():
    for inputs in (iter([X]), X[:0], "one text", None):
        with pytest.raises(kc.InputError, match="one batch of examples"):
            kc.callbacks.CapsuleMonitor(inputs)
    with pytest.raises(kc.InputError, match="found no primary"):
        fitted([keras.layers.Dense(2)])
