"""The public signatures keep in step with the one definition of each option."""

import inspect
from dataclasses import fields, replace

import keras
import pytest

import keras_capsules as kc
from keras_capsules.classification.settings import ClassifierSettings, augmentation_of
from keras_capsules.tasks import TASKS
from keras_capsules.training.settings import Settings
from keras_capsules_cli import flags
from keras_capsules_options import OPTIONS

pytestmark = pytest.mark.quick

SETTINGS = ClassifierSettings(model="compact_capsnet", epochs=1, batch_size=8, monitor="loss")


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_train_takes_and_explains_each_option():
    taken = keywords(kc.train)
    others = {"strategy", "seed", "resume", "overwrite", "callbacks", "tensorboard", "verbose"}
    others |= {"rival"}
    assert taken.keys() - others == OPTIONS.keys()
    for name, option in OPTIONS.items():
        assert taken[name] is None  # Or a resumed run could not tell it from a given value.
        assert f"{name}: {option.help}" in " ".join(kc.train.__doc__.split())


def test_each_option_is_a_checked_setting_of_some_task_and_the_core_has_four():
    types = {task.settings_type for task in TASKS.values()}
    assert {f.name for x in types for f in fields(x) if f.name in x.checks} == OPTIONS.keys()
    assert [f.name for f in fields(Settings)] == ["model", "epochs", "monitor", "patience"]


def test_the_command_line_has_a_flag_for_each_option():
    own = {name for name in OPTIONS if OPTIONS[name].searched} | {"start_from"}
    assert (flags.TRAIN_ONLY.keys(), flags.TRAINING.keys()) == (
        own,
        OPTIONS.keys() - own - {"mode"},
    )
    only_in_python = {"class_names", "schema"}
    assert flags.LOADING.keys() - {"no_groups"} == keywords(kc.data.load).keys() - only_in_python


@pytest.mark.parametrize(
    ("name", "key", "make", "other"),
    [
        ("routing", "leaky", lambda **given: kc.layers.DynamicRouting(3, 4, **given), True),
        ("augment", "fill_value", lambda **given: [keras.layers.RandomZoom(0.1, **given)], 9.0),
    ],
)
def test_a_config_key_that_a_stored_layer_lacks_counts_as_its_default(name, key, make, other):
    described = SETTINGS.checked({name: make()})[name]
    del (described[0] if name == "augment" else described)[key]
    stored = replace(SETTINGS, **{name: described})
    assert stored.with_arguments({name: make()}, "image") == stored
    assert stored.with_arguments({name: make(**{key: other})}, "image") != stored


def test_the_same_augmentation_made_again_is_no_change_and_can_be_rebuilt():
    def made(rate):
        steps = [keras.layers.RandomCrop(8, 8), keras.layers.RandomZoom(rate)]
        return {"augment": [keras.layers.RandomCrop(8, 8), keras.layers.Pipeline(steps)]}

    stored = SETTINGS.with_arguments(made(0.1), "image")
    assert stored.with_arguments(made(0.1), "image") == stored
    assert stored.with_arguments(made(0.2), "image") != stored
    assert augmentation_of(stored, {})[1].layers[1].height_factor == 0.1
