import keras
import numpy as np
import pytest
from keras import Input
from keras.layers import Conv1D, Dense

import keras_capsules as kc
from keras_capsules.models.endpoints import input_names, named_outputs, output_names

pytestmark = pytest.mark.quick


def plain():
    return keras.Sequential([Input((3, 2)), Conv1D(2, 1)])


def named():
    return keras.Sequential([Input((2,), name="size"), Dense(2, name="price")])


def listed():
    a, b = Input((2,)), Input((2,), name="b")
    twice = Dense(2, name="tower")
    return keras.Model([a, b], [a + b, Dense(1, name="dense_head")(a), twice(a), twice(b)])


def keyed():
    z, a = Input((2,), name="z"), Input((2,), name="a")
    return keras.Model({"z": z, "a": a}, {"sum": a + z, "key": Dense(1, name="layer")(a)})


def nested():
    a, b, c = Input((2,)), Input((2,)), Input((2,), name="own")
    return keras.Model([{"user": {"id": a}, "item": {"id": b}}, c], {"pair": [a + b, b + c]})


def ending_in_a_dict():
    return keras.Sequential([Input((2,)), keras.Model(x := Input((2,)), {"b": x + 1, "a": x * 2})])


def cut():
    hidden = Dense(2)(Input((2,)))
    return keras.Model(hidden, Dense(2)(hidden))


def reconstructing():
    return kc.models.with_reconstruction(kc.models.compact_capsnet((8, 8, 1), 2))


@pytest.mark.parametrize(
    ("build", "inputs", "outputs"),
    [
        (plain, ["input"], ["output"]),
        (named, ["size"], ["price"]),
        (listed, ["input_0", "b"], ["output_0", "dense_head", "tower_2", "tower_3"]),
        (keyed, ["a", "z"], ["key", "sum"]),
        (nested, ["item_id", "user_id", "own"], ["pair_0", "pair_1"]),
        (ending_in_a_dict, ["input"], ["a", "b"]),
        (cut, ["input"], ["output"]),
        (reconstructing, ["image"], ["scores"]),
    ],
)
def test_names_are_the_same_when_built_again_or_reloaded(build, inputs, outputs, tmp_path):
    (first := build()).save(tmp_path / "model.keras")
    for model in (first, build(), keras.saving.load_model(tmp_path / "model.keras")):
        assert (input_names(model), output_names(model)) == (inputs, outputs)


def test_what_a_call_returned_is_named():
    model = keyed()
    found = named_outputs(model, model({"z": np.ones((1, 2)), "a": np.ones((1, 2))}))
    assert {name: x.shape[1] for name, x in found.items()} == {"key": 1, "sum": 2}
    subclassed = keras.Model()
    assert named_outputs(subclassed, 7) == {"output": 7}
    assert named_outputs(subclassed, (7, {"b": 8})) == {"output_0": 7, "b": 8}
