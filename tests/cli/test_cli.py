import csv
import json
import re
import runpy
import shlex
import shutil
from collections import namedtuple
from contextlib import nullcontext
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import keras_capsules as kc
from keras_capsules_cli import commands
from processes import python, together
from support import STRIPE_NAMES, record_of, stripes, tiny_image_model, train_tiny

Result = namedtuple("Result", "returncode stdout stderr")


def command(*arguments, fresh=False):
    [result] = together((["-m", "keras_capsules_cli", *arguments], {}), fresh=fresh)
    return Result(*result)


@pytest.fixture
def invoke(monkeypatch):
    """Runs a command in this process, which is quicker, and returns its standard output."""
    monkeypatch.setattr(commands, "library", lambda *_, **__: nullcontext())

    def run(*arguments, **options):
        result = CliRunner().invoke(
            commands.app, list(map(str, arguments)), catch_exceptions=False, **options
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_help_loads_no_framework():
    code = "import sys, keras_capsules_cli; print({'keras', 'tensorflow'} & set(sys.modules))"
    assert python(code, fresh=True).strip() == "set()"
    assert "--data-dir" in command("train", "--help").stdout


def test_training_prints_results_and_only_its_own_progress(tmp_path, invoke):
    result = command(
        "train", "sample", "--out", tmp_path, "--epochs", 1, "--image-size", 8, fresh=True
    )
    assert result.returncode == 0, result.stderr
    accuracy = kc.load_run(tmp_path).metrics["test_accuracy"]
    assert f"Test accuracy: {accuracy:.2%} of 1,000 examples" in result.stdout
    assert " on CPU" in result.stderr or " on GPU" in result.stderr
    summary = invoke("inspect", "sample", "--image-size", 8)
    assert "images of 8×8×1" in summary
    assert result.stderr.startswith(summary)
    progress = result.stderr.removeprefix(summary).splitlines()
    assert {line.split()[0] for line in progress} == {"Training", "Epoch", "The"}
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


@pytest.mark.quick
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


@pytest.mark.parametrize("name", ["missing.txt", "new tickets.csv", "a b/c.XLSM", "a.tab", "new/"])
def test_a_missing_file_is_not_classified(text_run, invoke, name):
    with pytest.raises(FileNotFoundError, match="--text"):
        invoke("predict", text_run.path, name)
    assert json.loads(invoke("predict", text_run.path, name, "--text", "--json"))["input"] == name


def test_a_folder_of_texts_is_read_if_its_name_ends_in_a_slash(text_run, tmp_path, invoke):
    (tmp_path / "a.txt").write_text("good")
    record = json.loads(invoke("predict", text_run.path, f"{tmp_path}/", "--json"))
    assert (record["input"], record["label"]) == (str(tmp_path / "a.txt"), "positif")


def test_predict_needs_overwrite_and_counts_the_doubtful(calibrated_run, tmp_path, invoke):
    np.save(source := tmp_path / "new.npy", stripes(3)[0])
    (out := tmp_path / "out.csv").write_text("earlier")
    predict = ("predict", calibrated_run.path, source, "--min-confidence", 1)
    with pytest.raises(FileExistsError, match="--overwrite"):
        invoke(*predict, "--out", out)
    result = CliRunner().invoke(commands.app, [*map(str, [*predict, "--out", out]), "--overwrite"])
    assert result.stderr == f"0 of 3 rows have a label and 3 are doubtful, in {out}\n"
    assert invoke(*predict, "--csv") == out.read_text("utf-8-sig")
    assert invoke(*predict).count("(doubtful)") == 3


@pytest.mark.quick
def test_predict_answers_a_table_row_for_row(text_run, tmp_path, invoke):
    (table := tmp_path / "in.csv").write_text('id,text\n1,"good,\nfine"\n2,dull\n')
    rows = map(json.loads, invoke("predict", text_run.path, table, "--json").splitlines())
    assert [(row["input"], row["label"]) for row in rows] == [
        ("good,\nfine", "positif"),
        ("dull", "négatif"),
    ]
    assert invoke("predict", text_run.path, table, "--out", tmp_path / "out.csv") == ""
    assert (tmp_path / "out.csv").read_text("utf-8").endswith("2,dull,négatif,,\n")


def test_an_unreadable_image_gives_status_1_and_the_other_rows(calibrated_run, tmp_path, invoke):
    Image.fromarray(stripes(1)[0][0]).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_text("no image")
    for flags in (["--out", tmp_path / "out.jsonl"], ["--csv"], []):
        arguments = ["predict", calibrated_run.path, tmp_path, "--min-confidence", 0.1, *flags]
        result = CliRunner().invoke(commands.app, list(map(str, arguments)))
        assert (result.exit_code, result.stderr.count("Error: ")) == (1, 1)
    assert re.search(r"Confidence +Unfamiliar.*unreadable.*b\.png +rows", result.stdout, re.S)
    with pytest.raises(kc.InputError, match="cannot be read as an image"):
        invoke("predict", calibrated_run.path, tmp_path / "a.png")


def test_calibrate_and_evaluate_print_the_thresholds(image_run, tmp_path, invoke):
    run, (images, labels) = shutil.copytree(image_run.path, tmp_path / "run"), stripes(45, 8)
    np.savez(source := tmp_path / "new.npz", x=images, y=np.array(STRIPE_NAMES)[labels])
    assert "Calibrated on 45 examples.\n--min-confidence" in invoke("calibrate", run, source)
    assert "Calibration error: 0.0" in invoke("evaluate", run, source)


def test_csv_output_holds_no_formula(text_run, invoke):
    texts = ["=1+1", " @SUM(A1)", "+good", 'good, "fine"']
    rows = list(csv.reader(invoke("predict", text_run.path, "--csv", *texts).splitlines()))
    assert rows[0] == ["input", "predicted_label", "confidence", "unfamiliar"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "' @SUM(A1)", "'+good", texts[3]]


@pytest.fixture
def custom_run(monkeypatch):
    """What the commands see of a run that is no classifier."""

    def refuse(*_, **__):
        raise kc.InputError("This run has no classes.")

    run = SimpleNamespace(
        kind=None,
        class_names=None,
        metrics={"validation_loss": 0.25, "test_dice": float("nan")},
        reports={"validation": {"loss": 0.25}},
        rivals={},
        evaluate=lambda source: {"loss": 0.5, "dice": float("nan")},
        **dict.fromkeys(("predict_rows", "predict_table", "calibrate"), refuse),
    )
    monkeypatch.setattr(kc, "load_run", lambda _: run, raising=False)


@pytest.mark.quick
def test_evaluate_prints_any_metrics(custom_run, invoke):
    assert invoke("evaluate", "run").split()[2:] == ["validation_loss", "0.25", "test_dice", "nan"]
    assert json.loads(invoke("evaluate", "run", "--json"))["test_dice"] is None
    assert invoke("evaluate", "run", "saved").split()[2:] == ["loss", "0.5", "dice", "nan"]
    assert invoke("evaluate", "run", "saved", "--json") == '{"loss": 0.5, "dice": null}\n'


@pytest.mark.parametrize(
    "line", ["predict r", "predict r a b --csv", "predict r - --out a.csv", "calibrate r a"]
)
def test_a_run_without_classes_refuses_first(custom_run, invoke, monkeypatch, line):
    monkeypatch.setattr(kc.data, "read_lines", lambda _: pytest.fail("It read standard input."))
    result = CliRunner().invoke(commands.app, line.split())
    assert (str(result.exception), result.output) == ("This run has no classes.", "")


@pytest.mark.quick
def test_export_passes_on_its_files_and_mounts_nothing_else(
    custom_run, invoke, tmp_path, monkeypatch
):
    def export(*flags):
        result = CliRunner().invoke(commands.app, ["export", "r", "--to", "my model", *flags])
        return shlex.split(result.stderr.splitlines()[-1])[7:]

    given = {}
    monkeypatch.setattr(kc, "export", lambda *_, **options: given.update(options), raising=False)
    monkeypatch.chdir(tmp_path)
    np.save("one.npy", [1])
    np.savez("two.npz", Left=[1], right=["a"])
    model, image = ["-v", f"{tmp_path}/my model:/models/my model:ro"], "tensorflow/serving"
    assert export("--example", "one.npy") == [*model, "-e", "MODEL_NAME=my model", image]
    assert (given["example"].tolist(), given["model_list"]) == ([1], None)
    export("--warmup", "one.npy")
    assert (given["example"], given["warmup"].tolist()) == (None, [1])
    assert export("--example", "two.npz", "--model-list", "list") == [
        *model,
        *("-v", f"{tmp_path}/list:/models/models.config:ro"),
        *(image, "--model_config_file=/models/models.config"),
    ]
    assert {name: x.tolist() for name, x in given["example"].items()} == {
        "Left": [1],
        "right": ["a"],
    }
    assert str(given["model_list"]) == "list"
    np.savez("pickled.npz", x=np.array([None]))
    with pytest.raises(kc.InputError, match=r"np\.savez"):
        invoke("export", "r", "--to", "model", "--example", "pickled.npz")


def test_evaluate_reads_a_table(text_run, tmp_path, invoke):
    (tmp_path / "new.csv").write_text("positif;good film\nnégatif;good story\n", encoding="cp1252")
    flags = ["--no-header", "--text-column", 1, "--label-column", 0, "--encoding", "cp1252"]
    report = json.loads(invoke("evaluate", text_run.path, tmp_path / "new.csv", *flags, "--json"))
    assert report["confusion_matrix"] == [[0, 1], [0, 1]]


def test_a_search_of_a_named_model_and_then_its_run_resume_without_their_flags(tmp_path, invoke):
    images, labels = stripes(12, shape=(17, 17, 1))
    np.savez(source := tmp_path / "grey.npz", x_train=images[..., 0] * 1.0, y_train=labels)
    out, data_flags = ("--out", tmp_path / "run"), ("--seed", 4, "--validation-split", 0.5)
    space = ("--space", "primary_capsules=1", "--space", "iterations=1")
    invoke(
        "tune",
        source,
        *out,
        *data_flags,
        *space,
        "--model",
        "capsnet",
        "--trials",
        1,
        "--epochs",
        1,
    )
    invoke("tune", source, *out, "--resume")
    assert len(kc.load_run(tmp_path / "run").trials) == 1
    invoke("train", source, *out, "--resume")
    record = record_of(tmp_path / "run")
    assert (record["seed"], record["examples"]["train"]) == (4, 6)
    assert kc.load_run(tmp_path / "run").model.name == "capsnet"


@pytest.mark.quick
@pytest.mark.parametrize("name", ["train", "tune"])
def test_kind_settles_what_an_array_holds(name, tmp_path, invoke, monkeypatch):
    def stop(data, *_, **__):
        raise LookupError(data.kind)

    monkeypatch.setattr(kc, name, stop, raising=False)
    np.savez(source := tmp_path / "x.npz", x_train=np.ones((6, 20, 20)) * 9, y_train=[0, 1] * 3)
    for kind in ("image", "signal"):
        with pytest.raises(LookupError, match=kind):
            invoke(name, source, "--out", tmp_path / "run", "--kind", kind)


@pytest.mark.parametrize("name", ["train", "tune"])
def test_no_groups_splits_by_row(name, tmp_path, invoke, monkeypatch):
    def stop(data, *_, **__):
        train, validation = (
            {x.split()[0] for x in s.inputs} for s in (data.train, data.validation)
        )
        raise LookupError("shared" if train & validation else "apart")

    monkeypatch.setattr(kc, name, stop, raising=False)
    rows = (f"p{i // 5},p{i // 5} said thing {i},{'ab'[i // 5 % 2]}\n" for i in range(100))
    (table := tmp_path / "visits.csv").write_text("patient,text,label\n" + "".join(rows))
    for flags, people in {(): "apart", ("--no-groups",): "shared"}.items():
        with pytest.raises(LookupError, match=people):
            invoke(name, table, "--out", tmp_path / "run", *flags)


def test_a_run_with_a_user_s_layer_names_the_way_to_import_it(tmp_path):
    (module := tmp_path / "my_layers.py").write_text(
        "import keras\n"
        "@keras.saving.register_keras_serializable('mine')\n"
        "class Same(keras.layers.Identity): pass\n"
    )
    layers = [keras.Input((8, 11, 3)), runpy.run_path(module)["Same"](), tiny_image_model()]
    run = train_tiny(tmp_path / "run", model=keras.Sequential(layers), epochs=1)
    Image.fromarray(stripes(1)[0][0]).save(image := tmp_path / "image.png")
    refused = command("predict", run.path, image)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert re.search("class Same.*--import MODULE", refused.stderr)
    result = command("predict", run.path, image, "--json", "--import", module)
    assert json.loads(result.stdout)["label"] == run.predict(image)["label"][0]


@pytest.mark.quick
@pytest.mark.parametrize("allocate", ["numpy.ones(2**50)", "tensorflow.ones([2**50]).numpy()"])
def test_running_out_of_memory_is_one_line_and_status_2(allocate):
    code = f"""
import numpy, tensorflow, keras_capsules, keras_capsules_cli
keras_capsules.data.load = lambda *_, **__: {allocate}
keras_capsules_cli.main()
"""
    [(status, _, errors)] = together((["-c", code, "train", "sample", "--out", "unused"], {}))
    assert status == 2
    assert errors.splitlines()[-1].startswith("Error: There is not enough memory")


@pytest.mark.parametrize(("flag", "stored"), [(["--fine-tune"], "all"), (["--fine-tune", 1], 1)])
def test_fine_tune_takes_a_number_or_none(application, invoke, tmp_path, flag, stored):
    images, labels = stripes(30)
    np.savez(source := tmp_path / "stripes.npz", x_train=images, y_train=labels)
    options = ["--out", tmp_path / "run", "--backbone", application, "--epochs", 1]
    assert ", linear probe " in invoke("train", *flag, source, *options)
    assert record_of(tmp_path / "run")["settings"]["fine_tune"] == stored


def test_the_flags_of_a_table_reach_training_and_prediction(tmp_path, invoke):
    rows = [f'"суп {n}:это {how}:{how}' for n in range(6) for how in ("да", "нет")]
    (table := tmp_path / "a.csv").write_text("\n".join(["first:second:label", *rows]), "cp855")
    saved = ("--delimiter", ":", "--no-quotes")
    texts = ("--text-column", "second", "--text-column", "first")
    options = ("--encoding", "cp855", "--task", "classification", "--epochs", 1, "--no-rival")
    invoke("train", table, "--out", run := tmp_path / "run", *saved, *texts, *options)
    first = json.loads(invoke("predict", run, table, "--json", *saved).splitlines()[0])
    assert first["input"] == 'это да\n"суп 0'
    piped = invoke("predict", run, "--json", input="это суп".encode("cp855"))
    assert json.loads(piped)["input"] == "это суп"
    invoke("train", table, "--out", run, "--resume", "--epochs", 2)
    assert len(kc.load_run(run).history) == 2
