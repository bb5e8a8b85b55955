"""The parts of the recipe that trains on one label an example."""

from types import SimpleNamespace

import numpy as np
import pytest
import several_labels as recipe

import keras_capsules as kc
from support import assert_close


@pytest.mark.parametrize("name", recipe.MODELS)
def test_no_head_reads_the_padding(name):
    model = recipe.compiled(name, ["play", "jazz"], 3, "adam")
    alone, padded = (model(np.array(["play jazz", "jazz " * n], object))[0] for n in (1, 9))
    assert_close(alone, padded)


@pytest.mark.quick
def test_the_threshold_is_that_of_the_validation_data_however_small():
    labels = np.array([[1, 1, 0], [0, 0, 1]] * 5)
    validation = np.array([[0.9, 1e-4, 1e-6], [1e-5, 1e-6, 0.4]] * 5)
    test = np.array([[0.9, 0.8, 0.1], [0.1, 0.1, 0.4]] * 5)
    splits = {"validation": (validation, labels), "test": (test, labels)}
    found = recipe.figures_of(lambda scores: scores, splits)
    assert 1e-5 <= found.pop("threshold") < 1e-4
    assert found == {"validation": 1, "test": 0, "at_half": 1, "single": 1}


@pytest.mark.quick
def test_only_held_out_frames_have_two_garments_and_their_labels_say_which(monkeypatch):
    sample = kc.data.load("sample")

    def painted(examples, offset):
        """Each garment is one shade, which tells its class and its split."""
        inputs = np.ones_like(examples.inputs) * (offset + examples.labels[:, None, None, None])
        return type(examples)(**vars(examples) | {"inputs": inputs})

    offsets = {"train": 10, "validation": 20, "test": 30}
    splits = {name: painted(getattr(sample, name), at) for name, at in offsets.items()}
    data = SimpleNamespace(class_names=sample.class_names, **splits)
    monkeypatch.setattr(kc.data, "load", lambda *_, **__: data)
    for name, (images, labels) in recipe.garments(None).items():
        assert labels.sum(axis=1).mean() == (1 if name == "train" else 1.5)
        for image, row in zip(images[::50], labels[::50], strict=True):
            assert {*np.unique(image)} - {0} == {*(offsets[name] + np.flatnonzero(row))}
            assert len(np.unique(image[:, :28])) == 1
