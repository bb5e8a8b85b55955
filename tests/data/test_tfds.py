"""TFDS sources, from builders defined here. The only downloads go to loopback."""

import socket
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

import keras_capsules as kc
from support import sentences, stripes

pytestmark = pytest.mark.quick


class CapsuleStripes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    url_infos = None
    shape = (8, 11, 3)

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=self.shape),
            "label": tfds.features.ClassLabel(names=["rows", "columns", "plain"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples(30), "test": self._generate_examples(6)}

    def _generate_examples(self, count):
        for key, (image, label) in enumerate(zip(*stripes(count), strict=True)):
            yield key, {"image": image, "label": label}


class CapsuleUnlabelled(CapsuleStripes):
    shape = (None, None, 3)

    def _generate_examples(self, count):
        for key, row in super()._generate_examples(count):
            yield (
                key,
                {"image": row["image"][: 4 + key % 3], "label": row["label"] if count > 6 else -1},
            )


def test_a_set_is_prepared_and_read_quietly(tmp_path, capsys):
    data = kc.data.load("tfds:capsule_stripes", data_dir=tmp_path)
    assert data.class_names == ["rows", "columns", "plain"]
    assert (len(data.train), len(data.validation)) == (24, 6)
    found = {(x.tobytes(), y) for x, y in zip(data.test.inputs, data.test.labels, strict=True)}
    assert found == {(x.tobytes(), y) for x, y in zip(*stripes(6), strict=True)}
    assert capsys.readouterr().out == ""

    shard = next(tmp_path.rglob("*train.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(kc.InputError, match=r"is damaged.*Delete"):
        kc.data.load("tfds:capsule_stripes", data_dir=tmp_path)


def test_mixed_sizes_and_a_test_split_without_labels(tmp_path):
    data = kc.data.load("tfds:capsule_unlabelled", data_dir=tmp_path, image_size=(5, 7))
    assert data.train.inputs.shape == (24, 5, 7, 3)
    assert data.test is None


def test_a_named_data_set_without_a_folder_comes_from_tfds(tmp_path, monkeypatch):
    asked = []
    builder = CapsuleStripes(data_dir=tmp_path)
    monkeypatch.setattr(tfds, "builder", lambda name, **_: asked.append(name) or builder)
    data = kc.data.load("fashion-mnist")
    assert (asked, data.class_names[1]) == (["fashion_mnist"], "Trouser")
    assert np.bincount(data.test.labels).tolist() == [2, 2, 2]


def test_no_network_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/stripes.zip"
        monkeypatch.setattr(CapsuleStripes, "url_infos", {url: None})
        with pytest.raises(OSError, match=r"Could not download.*refused.*--data-dir"):
            kc.data.load("tfds:capsule_stripes", data_dir=tmp_path)


def test_an_unknown_name_gets_a_hint(tmp_path):
    with pytest.raises(kc.InputError, match="Did you mean 'cifar10'"):
        kc.data.load("tfds:cifar1", data_dir=tmp_path)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[datasets\]"'):
        kc.data.load("mnist")


class CapsuleSentences(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["positif", "négatif"])
        texts = {"id": tfds.features.Text(), "text": tfds.features.Text()}
        features = tfds.features.FeaturesDict({**texts, "label": label})
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("text", "label")
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples(), "validation": self._generate_examples()}

    def _generate_examples(self):
        for key, (text, label) in enumerate(zip(*sentences(10), strict=True)):
            yield key, {"id": str(key), "text": text, "label": label}


def test_a_text_set(tmp_path):
    train = kc.data.load("tfds:capsule_sentences", data_dir=tmp_path).train
    found = zip(train.inputs, np.array(train.class_names)[train.labels], strict=True)
    assert sorted(found) == sorted(zip(*sentences(10), strict=True))
