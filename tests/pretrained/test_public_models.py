"""A small public model of each family. They are 3 GB, so these run only if asked to."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_sample_images

import keras_capsules as kc
from keras_capsules.models.pretrained.head import parts_of
from keras_capsules.models.pretrained.loading import load_backbone
from keras_capsules.models.pretrained.presets import pinned
from support import assert_close

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_PUBLIC_MODELS"), reason="set TEST_PUBLIC_MODELS=1 to download them"
)

TEXTS = [
    "Café déjà vu, naïve Señor MÜLLER in der Straße",
    "I LOVE it 😍👍🏽 ❤️ don't you? It's 10,000.50 €…",
    "我想退款，谢谢。Hello世界",
    "ΟΔΟΣ İstanbul Привет, Мир! हिन्दी",
    "two  spaces,\ta tab\nand a\u00a0line, zero\u200bwidth ﬁne x²",
    "",
]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_a_text_encoder_reads_as_hugging_face_does_knows_topics_and_exports(name, tmp_path):
    import huggingface_hub
    import tokenizers

    examples = {
        "food": ["I cooked pasta for dinner", "The soup needs more salt", "We baked some bread"],
        "sport": ["Our team won the match", "The striker scored a goal", "He ran the marathon"],
    }
    rows = [(text, label) for label, texts in examples.items() for text in texts]
    test = (["She fried onions and garlic", "The goalkeeper saved a penalty"], ["food", "sport"])
    data = kc.data.load(tuple(zip(*rows, strict=True)), test=test, validation_split=0)
    run = kc.train(data, tmp_path / "run", backbone=f"hf://{name}", epochs=1, verbose=False)
    assert run.rivals["test"]["accuracy"] == 1

    theirs = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    theirs.no_padding()
    encoder = run.model.get_layer("backbone")
    ours = run.model.get_layer("tokenizer").token_ids(tf.constant(TEXTS)) - 1
    for text, ids in zip(TEXTS, ours.to_list(), strict=True):
        assert [encoder.start, *ids, encoder.end] == theirs.encode(text).ids, text
    if "xlm" not in name:  # Its tokeniser is exported with the multilingual MiniLM.
        assert (kc.export(run, tmp_path / "export") / "saved_model.pb").is_file()


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small", "google/vit-base-patch16-224"]
)
def test_an_image_backbone_tells_photographs_apart_and_reloads(name, tmp_path):
    model = kc.models.backbone_capsnet(f"hf://{name}", 2)
    assert model.input_shape == (None, 224, 224, 3)
    temple, flower = load_sample_images().images
    crops = np.stack(
        [x[100:324, left : left + 224] for x in (temple, flower) for left in (160, 220)]
    )
    features = keras.Model(model.input, parts_of(model).primary.input)(crops).numpy()
    pooled = features.reshape(4, -1, features.shape[-1]).mean(axis=1)
    alike = np.corrcoef(pooled)
    assert min(alike[0, 1], alike[2, 3]) > alike[:2, 2:].max() + 0.3
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(crops[:2]), model(crops[:2]))
    found = kc.reports.highlights(model, crops[0])
    assert_close(found.shares.sum(axis=(1, 2)), found.scores, 1e-4)


def test_the_hub_gives_a_revision_that_loads_again():
    name = "hf://timm/resnet18.a1_in1k"
    revision = load_backbone(name, None).revision
    assert len(revision) == 40
    assert load_backbone(pinned(name, revision), None).revision == revision
