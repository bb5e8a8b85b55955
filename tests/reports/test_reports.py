import base64
import re
import xml.etree.ElementTree as ElementTree
from html.parser import HTMLParser

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.reports.run_plots import confidence_figure
from support import (
    STRIPE_NAMES,
    assert_close,
    files_limited_to,
    normal,
    stripe_data,
    stripes,
    tiny_image_model,
)

HOSTILE = ['<script src="x"></script>', "$a_{b$ & \x1b", '很好"><img src=y>']


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def texts_in(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


@pytest.fixture(scope="module")
def decoder_run(tmp_path_factory):
    images, labels = stripes(90)
    labels[::7] = 0  # So that there are mistakes.
    data = kc.data.load((images, labels), class_names=HOSTILE)
    out = tmp_path_factory.mktemp("runs") / "decoder"
    model = kc.models.with_reconstruction(tiny_image_model())
    return kc.train(data, out, model=model, epochs=1, verbose=False), model, data


@pytest.mark.quick
@pytest.mark.parametrize("routing", ["dynamic", "consistency", "hyperplane"])
def test_shares_are_the_coupled_votes_along_the_class_capsule(routing):
    layer = getattr(kc.layers, f"{routing.title()}Routing")(3, 4, share_weights=False)
    primary = kc.layers.PrimaryCapsule1D(2, 4, 1)
    model = keras.Sequential([keras.Input((5, 2)), primary, layer, kc.layers.CapsuleLength()])
    signal = normal(5, 2)
    found = kc.reports.highlights(model, signal, labels=[2, "0"])
    u = primary(signal[None])[0].numpy()
    layer.return_coupling = True
    v, c = (part[0].numpy() for part in layer(u[None]))
    for shares, score, j in zip(found.shares, found.scores, (2, 0), strict=True):
        if routing == "hyperplane":
            n = layer.normals.numpy()[j] / np.linalg.norm(layer.normals.numpy()[j])
        seen = u - np.outer(u @ n, n) if routing == "hyperplane" else u
        parts = np.array([c[i, j] * seen[i] @ layer.kernel.numpy()[i, j] @ v[j] for i in range(10)])
        assert_close(shares, (parts / parts.sum() * score).reshape(5, 2).sum(axis=1))
        assert score == pytest.approx(np.linalg.norm(v[j]), abs=1e-6)


def test_pixels_that_no_active_capsule_sees_get_no_share():
    model, image = tiny_image_model(), stripes(1)[0][0]
    image[:, :6] = 0
    found = kc.reports.highlights(model, image)
    assert found.shares.shape == (3, 8, 11)
    assert np.abs(found.shares[:, :, :4]).max() == 0
    assert_close(found.shares.sum(axis=(1, 2)), found.scores)


@pytest.mark.parametrize(("background", "ink"), [(0, 255), (255, 0)])
def test_a_mark_for_a_class_is_told_from_one_against_it(background, ink):
    primary, routing = kc.layers.PrimaryCapsule2D(1, 2, 1), kc.layers.DynamicRouting(2, 2)
    to_ink = keras.layers.Rescaling(1 / (ink - background), -background / (ink - background))
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), to_ink, primary, routing, kc.layers.CapsuleLength()]
    )
    primary.set_weights([np.ones((1, 1, 1, 2)), np.zeros(2)])
    kernel = np.zeros((16, 2, 2, 2))
    kernel[5, 0], kernel[10, 0] = 2 * np.eye(2), -np.eye(2)
    routing.set_weights([kernel])
    image = np.full((4, 4, 1), background, "uint8")
    image[1, 1] = image[2, 2] = ink
    found = kc.reports.highlights(model, image, labels=[0])
    [shares], [score] = found.shares, found.scores
    assert shares[1, 1] > score > 0 > shares[2, 2]
    assert np.count_nonzero(shares.round(4)) == 2
    assert shares.sum() == pytest.approx(score, abs=1e-5)


@pytest.mark.quick
def test_the_deciding_word_is_highlighted(text_run):
    found = kc.reports.highlights(text_run, "The film was the story, the film was dull")
    assert (found.labels[0], found.parts[-1]) == ("négatif", "dull")
    assert found.parts[found.shares[0].argmax()] == "dull"
    assert_close(found.shares.sum(axis=1), found.scores)
    assert kc.reports.highlights(text_run, "").shares.shape == (2, 0)


@pytest.mark.parametrize("has_rnn", [False, True])
def test_a_text_model_of_one_s_own(has_rnn):
    layers = [
        keras.Input((1,), dtype="string"),
        keras.layers.TextVectorization(vocabulary=["good", "film"], output_sequence_length=6),
        keras.layers.Embedding(4, 3, mask_zero=True),
        *([keras.layers.GRU(3, return_sequences=True)] if has_rnn else []),
        kc.layers.PrimaryCapsule1D(2, 4, 1),
        kc.layers.DynamicRouting(2, 4, share_weights=True, scale_by_count=True),
        kc.layers.CapsuleLength(),
    ]
    found = kc.reports.highlights(keras.Sequential(layers), "A good film")
    assert found.parts == ["[UNK]", "good", "film"]
    assert_close(found.shares.sum(axis=1), found.scores)


def test_a_run_keeps_its_decoder_and_shows_its_worst_mistakes(decoder_run):
    run, model, data = decoder_run
    images = data.train.inputs[:1]
    drawn = kc.reports.plot_reconstructions(run.path, images).axes[1].images[0].get_array()
    assert_close(np.asarray(drawn), tf.floor(model.reconstruct(images)[0]), 1)
    scores = run.predict(data.validation.inputs)["scores"]
    wrong = np.flatnonzero(scores.argmax(axis=1) != data.validation.labels)
    worst = wrong[scores[wrong].max(axis=1).argmax()]
    shown = kc.reports.plot_mistakes(run, data.validation).axes[0].images[0].get_array()
    assert (shown == data.validation.inputs[worst]).all()


@pytest.mark.quick
def test_the_page_holds_users_text_as_text_and_fetches_nothing(decoder_run, tmp_path):
    page = Page(kc.explain(decoder_run[0], stripes(2)[0], tmp_path / "new" / "report.html"))
    assert "script" not in page.tags
    assert all(name in page.text for name in HOSTILE)
    assert all(address.startswith("data:") for address in page.addresses)
    for heading in ("Your inputs", "Training", "Confusion", "Reconstructions", "dimensions"):
        assert heading in page.text
    assert "Angles" not in page.text
    pictures = [base64.b64decode(a.split(",")[1]) for a in page.addresses if "svg" in a[:20]]
    labels = {text for picture in pictures for text in ElementTree.fromstring(picture).itertext()}
    assert "$a_{b$ &  " in labels


def test_a_page_on_text(text_run, tmp_path):
    texts = ["<b>good</b> &amp; fine", ""]
    data = (["good film", "dull"], ["négatif", "négatif"])
    page = Page(kc.explain(text_run, texts, tmp_path / "report.html", data=data))
    assert texts[0] in page.text
    assert "Angles between hyperplanes" in page.text
    assert re.search(r"good film\s+Predicted positif; labelled négatif", page.text)


def test_a_page_on_a_model_without_capsules_at_its_end(tmp_path):
    model = kc.models.ensemble([tiny_image_model(), tiny_image_model()])
    page = Page(kc.explain(model, None, tmp_path / "report.html", data=stripe_data()))
    assert "use one of its members" in page.text
    assert STRIPE_NAMES[2] in page.text


def test_plots_show_the_numbers(image_run, text_run):
    counts = np.ravel(image_run.reports["validation"]["confusion_matrix"])
    assert texts_in(kc.reports.plot_confusion(image_run)) == list(map(str, counts))
    curve = kc.reports.plot_history(image_run).axes[1].lines[1].get_ydata()
    assert list(curve) == [epoch["validation_accuracy"] for epoch in image_run.history]
    best = text_run.predict("good")["scores"].max()
    assert texts_in(kc.reports.plot_scores(text_run, "good"))[-1] == f"{best:.2f}"
    assert kc.reports.plot_highlights(text_run, "a $good_ film$")._repr_png_()[1:4] == b"PNG"

    model = kc.models.signal_capsnet((9, 1), 2, routing="hyperplane")
    model.get_layer("class_capsules").normals.assign(np.pad([[2, 0], [-1, 1]], [(0, 0), (0, 6)]))
    assert texts_in(kc.reports.plot_normals(model)) == ["0", "45", "45", "0"]
    assert len(kc.reports.plot_highlights(model, normal(9, 1)).axes) == 3  # With the colour bar.


@pytest.mark.quick
def test_mistakes_in_asking(image_run, tmp_path):
    images = stripes(101)[0]
    for call, cause in [
        (lambda: kc.explain(image_run, None, image_run.path / "run.json"), "must end in .html"),
        (lambda: kc.explain(image_run, images, tmp_path / "r.html"), "from 1 to 100"),
        (lambda: kc.reports.highlights(image_run, images[:2]), "one input"),
        (lambda: kc.reports.highlights(image_run, images[0], labels="row"), "no class 'row'"),
        (lambda: kc.reports.plot_dimensions(image_run, images[0]), "no decoder"),
        (lambda: kc.reports.plot_normals(image_run), "HyperplaneRouting"),
        (lambda: kc.reports.plot_confusion(image_run.model), "Pass some as `data`"),
    ]:
        with pytest.raises(kc.InputError, match=cause):
            call()
    assert not list(tmp_path.iterdir())


def test_a_full_disk_keeps_the_earlier_report(tmp_path):
    (file := tmp_path / "report.html").write_text("earlier")
    with files_limited_to(1000), pytest.raises(OSError, match=r"report\.html .*intact"):
        kc.explain(tiny_image_model(), None, file, overwrite=True)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("accuracies", [(1, 1), (0.999, 1), (0.4, 1), (0.5, 0.7)])
def test_no_accuracy_above_all_right_is_marked(accuracies):
    points = [
        {"answered": share, "accuracy": accuracy, "min_confidence": 1 - share}
        for share, accuracy in zip((1, 0.5), accuracies, strict=True)
    ]
    bins = [{"confidence": 0.9, "accuracy": accuracies[0], "examples": 9}]
    axes = confidence_figure(
        {"reliability": bins, "coverage": points, "calibration_error": 0}
    ).axes[1]
    low, high = axes.get_ylim()
    assert low < min(accuracies) <= max(accuracies) < high
    assert max(tick for tick in axes.get_yticks() if tick <= high) < 1 + 1e-9
