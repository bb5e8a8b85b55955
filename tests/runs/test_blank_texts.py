"""A blank text gets no answer, so it counts as wrong wherever a run is scored."""

import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.reports.subject import subject_of
from keras_capsules.run import opened
from support import sentences

BLANKS = ["", " ", "\u200b", "\t"]


@pytest.fixture(scope="module", params=["one label", "several"])
def judged(request, tmp_path_factory):
    """A run that is right on every text but the blank ones, and its held-out data."""

    def split(count, seed, blanks=()):
        texts, labels = sentences(count, seed)
        texts = [*blanks, *(f"{text} {seed}x{row}" for row, text in enumerate(texts))]
        if request.param == "one label":
            return texts, labels[: len(blanks)] + labels
        rows = np.array([[1, 0, 0], [0, 1, 1]])[np.arange(len(texts)) % 2]
        rows[: len(blanks) // 2] = 0  # No answer is not the answer that there is no label.
        return texts, rows

    data = kc.data.load(split(100, 0), validation=split(36, 1, BLANKS), test=split(16, 2, BLANKS))
    out = tmp_path_factory.mktemp("run")
    return kc.train(data, out, epochs=6, batch_size=10, verbose=False), data


def test_every_score_counts_them_as_wrong(judged):
    run, data = judged
    report = run.evaluate(data.test)
    assert report["accuracy"] == run.reports["test"]["accuracy"] == 16 / 20
    assert run.reports["validation"]["accuracy"] == run.metrics["validation_accuracy"] == 36 / 40
    assert [run.rivals[role]["accuracy"] for role in ("validation", "test")] == [36 / 40, 16 / 20]
    for row in report["by_class"].values():
        assert (row["precision"], row["recall"]) == (1, 8 / row["examples"])
    f1 = [row["f1"] for row in report["by_class"].values()]
    assert report["macro_f1"] == pytest.approx(np.mean(f1))
    assert report["confusion_matrix"] in ([[8, 0], [0, 8]], None)
    assert (
        run.evaluate(
            kc.data.load(
                (BLANKS, data.test.labels[:4]), class_names=run.class_names, validation_split=0
            ).train
        )["accuracy"]
        == 0
    )


def test_the_confidence_is_judged_as_predict_gives_it(judged):
    run, data = judged
    for point in run.evaluate(data.test)["coverage"][:-1]:
        found = run.predict(data.test.inputs, min_confidence=point["min_confidence"])
        assert found["doubtful"][:4].all()
        assert (point["answered"], point["accuracy"]) == ((~found["doubtful"]).mean(), 1)
    assert len(opened(run).calibration.distances) == 36


def test_the_report_shows_them_among_the_mistakes(judged, tmp_path):
    run, data = judged
    shown = subject_of(run).assess(data.test).shown()
    assert shown.inputs[: shown.mistakes].tolist() == data.test.inputs[:4].tolist()
    assert kc.explain(run, None, tmp_path / "report.html", data=data.test).is_file()
