import csv
import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
from PIL import Image
from typer.testing import CliRunner

import keras_capsules as kc
from keras_capsules_cli import commands
from support import STRIPE_NAMES, python, stripes


def command(*arguments):
    line = [sys.executable, "-m", "keras_capsules_cli", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.fixture
def invoke(monkeypatch):
    """Runs a command in this process, which is quicker, and returns its standard output."""
    monkeypatch.setattr(commands, "library", lambda **_: nullcontext(kc))

    def run(*arguments, **options):
        result = CliRunner().invoke(
            commands.app, list(map(str, arguments)), catch_exceptions=False, **options
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_help_loads_no_framework():
    code = "import sys, keras_capsules_cli; print({'keras', 'tensorflow'} & set(sys.modules))"
    assert python(code).strip() == "set()"
    assert "--data-dir" in command("train", "--help").stdout


def test_training_prints_results_and_only_its_own_progress(tmp_path, invoke):
    result = command("train", "sample", "--out", tmp_path, "--epochs", 1, "--image-size", 8)
    assert result.returncode == 0, result.stderr
    accuracy = kc.load_run(tmp_path).metrics["test_accuracy"]
    assert f"Test accuracy: {accuracy:.2%} of 1,000 examples" in result.stdout
    assert " on CPU" in result.stderr or " on GPU" in result.stderr
    assert {line.split()[0] for line in result.stderr.splitlines()} == {"Training", "Epoch", "The"}
    assert "majority baseline 10.00%" in result.stdout
    recorded = invoke("evaluate", tmp_path)
    assert recorded.startswith(result.stdout)
    assert "(10) Ankle boot" in recorded
    assert json.loads(invoke("evaluate", tmp_path, "sample", "--json"))["accuracy"] == accuracy


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    result = command("train", "mnist", "--data-dir", tmp_path, "--out", tmp_path / "run")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    assert "has no train-images-idx3-ubyte" in result.stderr
    assert not (tmp_path / "run").exists()


def test_predict_prints_names_as_they_are(image_run, tmp_path, invoke):
    files = [tmp_path / f"[red]{index}.png" for index in range(3)]
    for file, image in zip(files, stripes(3)[0], strict=True):
        Image.fromarray(image).save(file)
    rows = list(map(json.loads, invoke("predict", image_run.path, *files, "--json").splitlines()))
    assert [row["label"] for row in rows] == STRIPE_NAMES
    assert rows[2]["scores"][STRIPE_NAMES[2]] == rows[2]["score"]
    last = invoke("predict", image_run.path, tmp_path).splitlines()[-1]
    assert last.startswith(f"{files[2]}  {STRIPE_NAMES[2]}")


def test_predict_takes_texts_as_arguments_from_a_file_or_from_stdin(text_run, tmp_path, invoke):
    texts = ["a good café", "", "dull"]
    file = tmp_path / "texts.txt"
    file.write_text("\r\n".join(texts), encoding="utf-16")
    predict = ("predict", text_run.path, "--json")
    expected = invoke(*predict, *texts)
    assert [json.loads(line)["input"] for line in expected.splitlines()] == texts
    assert invoke(*predict, file) == expected
    assert invoke(*predict, input="\n".join(texts) + "\n") == expected
    assert json.loads(invoke(*predict, "--text", file))["input"] == str(file)
    assert "\x1b" not in invoke("predict", text_run.path, "\x1b[2J good")
    with pytest.raises(FileNotFoundError, match="--text"):
        invoke(*predict, "missing.txt")


def test_csv_output_holds_no_formula(text_run, invoke):
    texts = ["=1+1", " @SUM(A1)", "+good", 'good, "fine"']
    rows = list(csv.reader(invoke("predict", text_run.path, "--csv", *texts).splitlines()))
    assert rows[0] == ["input", "label", "négatif", "positif"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "' @SUM(A1)", "'+good", texts[3]]


def test_evaluate_reads_a_table(text_run, tmp_path, invoke):
    (tmp_path / "new.csv").write_text("positif;good film\nnégatif;good story\n", encoding="cp1252")
    flags = ["--no-header", "--text-column", 1, "--label-column", 0, "--encoding", "cp1252"]
    report = json.loads(invoke("evaluate", text_run.path, tmp_path / "new.csv", *flags, "--json"))
    assert report["confusion_matrix"] == [[0, 1], [0, 1]]
