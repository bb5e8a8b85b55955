"""Nothing that is stored lets a reader recover a training row."""

import csv
import io
import zipfile

import numpy as np
import pytest

import keras_capsules as kc
from support import at_epoch, interrupt, sentences, stripe_data, stripes, tiny_image_model

PRIVATE = "Refund for Nella Quarnby 4000123412341234 Elmsworth Row"
RARE = ["nella", "quarnby", "4000123412341234", "elmsworth"]


def unpacked(content):
    yield content
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))


def files_holding(folder, needles):
    files = (file for file in folder.rglob("*") if file.is_file())
    found = ((file, b"".join(unpacked(file.read_bytes()))) for file in files)
    return [file.name for file, content in found if any(x in content for x in needles)]


def spellings(words):
    # NumPy stores strings in UTF-32.
    forms = [form for word in words for form in (word, word.title())]
    return [form.encode(encoding) for form in forms for encoding in ("utf-8", "utf-32-le")]


@pytest.mark.parametrize("private_split", ["train", "validation"])
def test_a_private_row_is_in_no_file_of_a_run_a_search_or_an_export(tmp_path, private_split):
    tables = {"train": sentences(60), "validation": sentences(12, 1)}
    for role, (texts, labels) in tables.items():
        # Twice, and once with the wrong label, so that it is a mistake worth showing.
        private = [(PRIVATE, "positif"), (PRIVATE.upper(), "négatif")] * (role == private_split)
        with (tmp_path / f"{role}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [("text", "label"), *zip(texts, labels, strict=True), *private]
            )
    data = kc.data.load(tmp_path / "train.csv", validation=tmp_path / "validation.csv")
    out = tmp_path / "shared"
    if private_split == "train":
        kc.export(kc.train(data, out / "run", epochs=1, verbose=False), out / "export")
        assert {"model.keras", "saved_model.pb"} <= set(files_holding(out, spellings(["film"])))
    kc.tune(data, out / "search", trials=1, epochs=1, verbose=False)
    assert files_holding(out, spellings(RARE)) == []


def test_no_image_is_stored_and_a_report_reads_the_source_again(tmp_path, capsys):
    images, labels = stripes(60)
    np.savez(source := tmp_path / "stripes.npz", x_train=images, y_train=labels)
    run = kc.train(kc.data.load(source), tmp_path / "run", model=tiny_image_model(), epochs=1)
    assert files_holding(run.path, [image.tobytes() for image in images]) == []
    mistakes = round(12 * (1 - run.metrics["validation_accuracy"]))
    assert len(kc.reports.plot_mistakes(run).axes) == mistakes > 0
    np.savez(source, x_train=255 - images, y_train=labels)
    with pytest.raises(kc.InputError, match="--data"):
        kc.reports.plot_mistakes(run)
    capsys.readouterr()
    assert "--data" in kc.explain(run, None, tmp_path / "page.html").read_text()
    assert "--data" in capsys.readouterr().err


def test_a_backbones_features_go_when_the_run_or_the_search_ends(application, tmp_path):
    options = {"backbone": application, "epochs": 2, "verbose": False}
    with pytest.raises(KeyboardInterrupt):
        kc.train(stripe_data(), tmp_path / "run", callbacks=[at_epoch(2, interrupt)], **options)
    assert list(tmp_path.rglob("*.bin"))
    kc.train(stripe_data(), tmp_path / "run", resume=True, **options)
    kc.tune(stripe_data(), tmp_path / "search", trials=1, **options)
    assert list(tmp_path.rglob("backbone-features")) == []
