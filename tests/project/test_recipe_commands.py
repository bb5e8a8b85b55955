"""Every command in recipes/ and tuning/, as a user types it, on tiny data of its own."""

import ast
import json
import platform
import re
import runpy
import shutil
import sys
from functools import partial
from itertools import product
from pathlib import Path

from common import digits, harness, isbi, results

import bearings
import best_images
import hippocampus
import indian_pines
import interests
import nibabel
import numpy as np
import overlap
import pytest
import scipy.io
import slots
import tables
import tensorflow as tf
import viewpoints
from PIL import Image

import keras_capsules as kc
import processes
from support import ROOT, assert_close, normal, record_of, sentences, stripes, write_idx

COMMANDS = sorted([*ROOT.glob("recipes/*.py"), *ROOT.glob("tuning/*.py")])
FILES = "--data-dir . --figures figures"
TREC_CLASSES = ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]


@pytest.mark.quick
def test_every_command_is_run_by_a_test():
    source = Path(__file__).read_text("utf-8")
    tested = re.findall(r'^ [^#\n]*\bpython\(\s*f?"(\S+\.py)', source, re.M)
    assert {ROOT / script for script in tested} == set(COMMANDS)


@pytest.mark.quick
def test_every_recipe_is_listed_under_a_subject():
    listed = re.findall(r"`(\w+\.py)`", (ROOT / "recipes" / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(file.name for file in ROOT.glob("recipes/*.py"))


@pytest.mark.quick
def test_commands_stay_at_the_top_and_nothing_imports_one_or_a_private_name():
    for file in [*COMMANDS, *ROOT.glob("recipes/common/*.py")]:
        source = file.read_text("utf-8")
        assert ('if __name__ == "__main__":' in source) == (file in COMMANDS), file
        assert not re.search(r"\b(kc|run|data)(\.\w+)*\._[a-z]|keras_capsules\.", source), file
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if hasattr(node, "module") else [x.name for x in node.names]
                assert not set(modules) & {command.stem for command in COMMANDS}, file


@pytest.mark.parametrize(("recipe", "onednn"), [("cifar10", "1"), ("hippocampus", "None")])
@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is forced on only there")
def test_a_recipe_has_the_command_lines_settings_before_keras_loads(recipe, onednn):
    code = """
import os, runpy, sys
names = "TF_ENABLE_ONEDNN_OPTS", "TF_FORCE_GPU_ALLOW_GROWTH"
def stop(event, arguments):
    if event == "import" and arguments[0] in ("keras", "tensorflow"):
        print(*map(os.environ.get, names), flush=True)
        os._exit(0)
for name in names:
    os.environ.pop(name, None)
sys.addaudithook(stop)
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""
    found = processes.python(code, ROOT / "recipes" / f"{recipe}.py", fresh=True)
    assert found.split() == [onednn, "true"]


@pytest.fixture(autouse=True)
def python(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns the rows of its file `figures`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kc, "reuse_memory", lambda: None)  # These would outlast the test.
    monkeypatch.setattr(harness, "settle", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", line.split())
        runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
        lines = Path("figures").read_text("utf-8").splitlines() if Path("figures").exists() else []
        return list(map(json.loads, lines))

    return run


@pytest.fixture
def shrink(monkeypatch):
    """Has a command's flags go to an imported copy of it, in which some constants are smaller."""

    def with_sizes(recipe, **sizes):
        for name, size in sizes.items():
            monkeypatch.setattr(recipe, name, size)
        monkeypatch.setattr(harness, "launch", lambda flags, _: recipe.compare(flags.parse_args()))

    return with_sizes


@pytest.fixture
def few_epochs(monkeypatch):
    """For a command without --epochs, since so few texts would get 80 by default."""
    for name in ("train", "compare"):
        monkeypatch.setattr(kc, name, partial(getattr(kc, name), epochs=10))


def by(key, rows):
    return {row[key]: row for row in rows}


def write_lines(file, lines):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("\n".join(lines) + "\n", "utf-8")


def write_image(file, pixels):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, "uint8")).save(file)


def accuracy(run, inputs, labels):
    return pytest.approx(np.mean(run.predict(inputs)["label"] == np.array(labels)), abs=1e-4)


def lead(result, model, control):
    found = result.difference(model, control)._asdict()
    return pytest.approx({name: found[name] for name in ("mean", "low", "high")}, abs=1e-5)


def signature(recipe, name):
    [export] = Path("runs", recipe).glob(f"*/{name}/1")
    return tf.saved_model.load(str(export)).signatures["serving_default"]


def test_a_missing_folder_is_an_error_without_a_traceback(python, capsys):
    with pytest.raises(SystemExit, match="2"):
        python("recipes/new_classes.py")
    assert "Error: Give --data-dir" in capsys.readouterr().err


# Images


@pytest.fixture
def idx_files(tmp_path):
    """A little of the sample, in the files of MNIST and Fashion-MNIST. Returns the test set."""
    sample = kc.data.load("sample")
    for prefix, split, count in (("train", sample.train, 150), ("t10k", sample.test, 100)):
        write_idx(tmp_path, f"{prefix}-images-idx3-ubyte", split.inputs[:count, ..., 0])
        write_idx(tmp_path, f"{prefix}-labels-idx1-ubyte", split.labels[:count])
    return kc.data.load("fashion-mnist", data_dir=tmp_path).test


def test_best_images_records_the_accuracy_of_its_stored_model(python, idx_files):
    rows = by("variant", python(f"recipes/best_images.py fashion-mnist --epochs 1 {FILES}"))
    run = kc.load_run("runs/fashion-mnist-best/seed-0")
    scores = [run.predict(view)["scores"] for view in best_images.views_of(idx_files.inputs, True)]
    for variant, score in (("residual", scores[0]), ("residual, views", sum(scores))):
        right = score.argmax(axis=1) == idx_files.labels
        assert rows[variant]["test"] == pytest.approx(right.mean())


def test_cifar10_records_its_second_stage_and_counts_the_epochs_of_both(python):
    for split, count in {"train": 30, "test": 6}.items():
        for at, (image, label) in enumerate(zip(*stripes(count, count, (32, 32, 3)), strict=True)):
            write_image(f"cifar/{split}/{label}/{at}.png", image)
    options = "--epochs 2 --later-epochs 1 --passes 1 --data-dir cifar --figures figures"
    [row] = python(f"recipes/cifar10.py {options}")
    run = kc.load_run("runs/cifar10/2+1-epochs-1-passes-seed-0")
    assert (row["variant"], row["epochs"]) == ("one pass, 2+1 epochs", 3)
    images, labels = stripes(6, 6, (32, 32, 3))
    assert row["test"] == accuracy(run, images, labels.astype(str))
    assert run.model.get_layer("class_capsules").iterations == 1


def test_lis_protocol_scores_single_models_and_their_ensemble_and_resumes(python, idx_files):
    options = f"--narrow --routing dynamic --models 2 --epochs 2 --out li {FILES}"
    rows = python(f"recipes/fashion_mnist.py {options}")
    result = kc.load_comparison("li/fashion-mnist-narrow-dynamic-2-epochs")
    scores = [np.load(result.path / f"seed-{seed}/test-scores-2.npy") for seed in (0, 1)]
    assert not np.allclose(*scores)
    for run, found in {0: scores[0], 1: scores[1], "ensemble": sum(scores)}.items():
        by_epoch = by("run", rows)[run]["test_by_epoch"]
        assert list(by_epoch) == ["1", "2"]
        assert by_epoch["2"] == np.mean(found.argmax(axis=1) == idx_files.labels)
    (last := result.path / "seed-1" / "test-scores-2.npy").unlink()  # As if it had been killed.
    assert python(f"recipes/fashion_mnist.py {options}") == rows
    assert np.array_equal(np.load(last), scores[1])


@pytest.mark.usefixtures("idx_files")
def test_mnist_trains_the_network_of_the_published_table(python):
    [row] = python(f"recipes/mnist.py --narrow --models 1 --epochs 1 {FILES}")
    assert (row["experiment"], row["weights"]) == ("li-mnist-narrow", 57_800)
    result = kc.load_comparison("runs/mnist-narrow-consistency-1-epochs")
    assert result.run("consistency").class_names[0] == "0"


@pytest.mark.usefixtures("idx_files")
def test_overlap_trains_on_new_pairs_and_records_its_stored_model(python, shrink, monkeypatch):
    shrink(overlap, BATCH_SIZE=4, STEPS_AN_EPOCH=2, HELD_OUT_PAIRS={"validation": 8, "test": 200})
    seeds, rng = [], np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda x=None: seeds.append(x) or rng(x))
    rows = python(f"recipes/overlap.py --models one-pass cnn --epochs 2 --seeds 1 {FILES}")

    assert {(0, 0), (0, 1)} <= {tuple(seed) for seed in seeds if isinstance(seed, list)}
    test = kc.data.load("mnist", data_dir=".").test
    images, targets = digits.overlapped(test, 200, np.random.default_rng(0))
    result = kc.load_comparison("runs/overlap/2-epochs")
    assert "different batches" not in str(result)
    for name, weights in {"cnn": 697_066, "one-pass": 700_256}.items():
        row, scores = by("variant", rows)[name], result.run(name).model.predict(images, verbose=0)
        is_right = (np.sort(np.argsort(scores)[:, -2:]) == np.sort(targets["labels"])).all(axis=1)
        assert (row["test"], row["weights"]) == (pytest.approx(is_right.mean()), weights)
        assert "leads" not in row  # One seed gives no interval.
    assert Path("runs/overlap/2-epochs/one-pass-0.png").exists()
    page = tables.with_tables("<!-- overlap: overlap-2-epochs -->\n<!-- end -->", rows)
    assert f"| {100 * result.difference('one-pass', 'cnn').mean:+.2f} | 700,256 |" in page


def test_viewpoints_scores_familiar_and_new_views_apart(python, idx_files):
    [row] = python(f"recipes/viewpoints.py digits --models shared --seeds 1 {FILES}")
    run = kc.load_comparison("runs/viewpoints/digits-default").run("shared")
    rng = np.random.default_rng(0)
    digits.placed(kc.data.load("mnist", data_dir=".").validation.inputs, 40, rng)  # Drawn first.
    for views, move in {"familiar": digits.placed, "new": digits.distorted}.items():
        assert row[views] == accuracy(
            run, move(idx_files.inputs, 40, rng), idx_files.labels.astype(str)
        )
    assert row["weights"] == 215_648


def test_viewpoints_compares_each_seeds_own_objects(python):
    for at, (label, number, polar) in enumerate(np.ndindex(2, 4, 2)):
        pixels = np.random.default_rng(at).integers(0, 255, (32, 32))
        write_image(f"{label}/{number}/a-{('090', '045')[polar]}-000.png", pixels)
    rows = python(f"recipes/viewpoints.py eth-80 --models cnn --seeds 2 --epochs 1 {FILES}")
    assert [row["run"] for row in rows] == [0, 1]
    for seed, row in enumerate(rows):
        result = kc.load_comparison(f"runs/viewpoints/eth-80-1/draw-{seed}")
        images, labels = viewpoints.objects(".", seed).tests["new"]
        assert result.seeds == [seed]
        assert row["new"] == accuracy(result.run("cnn"), images, labels.astype(str))


def test_backbones_trains_on_the_first_50_flowers_and_tests_on_the_last_100(python, application):
    images, labels = stripes(450, shape=(12, 12, 3))
    # The test photographs of two classes change places, which a leak into training would hide.
    labels[150:] = np.array([1, 0, 2])[labels[150:]]
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_image(f"flowers/{label}/{at:03}.jpg", image)
    options = f"--backbone {application} --seeds 1 --data-dir flowers --figures figures"
    [row] = python(f"recipes/backbones.py flowers {options}")
    assert (row["test"], row["probe"]) == pytest.approx((1 / 3, 1 / 3), abs=0.05)


# What routing adds


@pytest.mark.usefixtures("idx_files")
def test_routings_records_each_models_accuracy_cost_and_lead(python, capsys):
    options = f"--models one-pass pooled --seeds 2 --epochs 1 {FILES}"
    rows = python(f"recipes/routings.py fashion-mnist {options}")
    result = kc.load_comparison("runs/fashion-mnist-routings")
    assert str(result) in capsys.readouterr().out
    assert len(rows) == 4
    for row in rows:
        variant = row["variant"]
        weights, other = {"one-pass": (57_800, "pooled"), "pooled": (53_658, "one-pass")}[variant]
        run = result.run(variant, seed=row["run"])
        assert row["test"] == pytest.approx(run.metrics["test_accuracy"])
        assert row["weights"] == weights
        assert {"step_ms", "step_mb"} <= row.keys()
        assert row["leads"] == {other: lead(result, variant, other)}
    page = tables.with_tables("<!-- routings: fashion-mnist-routings -->\n<!-- end -->", rows)
    assert page.count(" to ") == 2


@pytest.mark.usefixtures("idx_files")
def test_ablations_take_the_learning_rate_that_validates_best_for_the_default(python):
    options = f"--seeds 1 --epochs 1 --out runs {FILES}"
    rows = by("variant", python(f"recipes/ablations.py fashion-mnist {options}"))
    for variant in ("default", "pooled"):
        tried = map(kc.load_comparison(f"runs/{variant}-rates").run, ("0.004", "0.01"))
        best = max(run.metrics["validation_accuracy"] for run in tried)
        assert rows[variant]["validation"] == pytest.approx(best, abs=1e-4)
    rate = rows["default"]["learning_rate"]
    one_pass, dynamic = (
        kc.load_comparison("runs/models").run(variant) for variant in ("one-pass", "dynamic")
    )
    assert {record_of(run.path)["settings"]["learning_rate"] for run in (one_pass, dynamic)} == {
        rate
    }
    assert one_pass.model.get_layer("class_capsules").iterations == 1
    assert isinstance(dynamic.model.get_layer("class_capsules"), kc.layers.DynamicRouting)


@pytest.mark.usefixtures("idx_files")
def test_coupling_gradient_trains_with_and_without_it(python):
    rows = python(f"recipes/coupling_gradient.py compact_capsnet --seeds 1 --out runs {FILES}")
    assert [row["variant"] for row in rows] == ["constant", "full"]
    for variant, has_gradient in {"constant": False, "full": True}.items():
        model = kc.load_comparison("runs/compact_capsnet").run(variant).model
        assert model.get_layer("class_capsules").get_config()["coupling_gradient"] is has_gradient


# Texts


def queries(count, classes, subject="topic"):
    """(text, class) pairs, in which one word gives the class away."""
    names = np.resize(classes, count).tolist()
    return [(f"{name.lower()} {subject} {at}", name) for at, name in enumerate(names)]


def columns(pairs):
    return tuple(map(list, zip(*pairs, strict=True)))


def write_table(file, pairs):
    write_lines(file, ["text,category", *map(",".join, pairs)])


@pytest.fixture
def small_trec(monkeypatch):
    """A few questions stand in for TREC, whose reader insists on thousands. `vectors` has words."""
    load, test = kc.data.load, columns(queries(12, TREC_CLASSES, "test"))

    def few_questions(name, data_dir, **options):
        assert (name, data_dir) == ("trec", ".")
        return load(columns(queries(90, TREC_CLASSES)), test=test, **options)

    monkeypatch.setattr(kc.data, "load", few_questions)
    words = [*map(str.lower, TREC_CLASSES), "topic", "test"]
    vectors = zip(words, normal(len(words), 8).astype(str), strict=True)
    write_lines("vectors", [" ".join([word, *vector]) for word, vector in vectors])
    return test


def test_trec_trains_the_routing_that_it_is_given(python, small_trec):
    options = f"--routing dynamic --vectors vectors --runs 1 --epochs 2 {FILES}"
    [row] = python(f"recipes/trec.py {options}")
    run = kc.load_comparison("runs/trec-dynamic").run("dynamic")
    assert isinstance(run.model.get_layer("class_capsules"), kc.layers.DynamicRouting)
    assert (row["epochs"], row["test"]) == (2, accuracy(run, *small_trec))


@pytest.mark.filterwarnings("ignore:.*in the training data too")
def test_the_treebanks_recipes_tell_two_grades_apart_or_five(python):
    # One word stands for both of the negative grades, and one for both of the positive.
    words = ["bad", "bad", "so-so", "good", "good"]
    for name, count in {"train": 8544, "dev": 1101, "test": 2210}.items():
        write_lines(f"{name}.txt", [f"({at % 5} {words[at % 5]})" for at in range(count)])
    python(f"recipes/sst2.py --tf-idf --runs 1 {FILES}")
    rows = python(f"recipes/sst5.py --tf-idf --runs 1 {FILES}")
    assert [(row["experiment"], row["test"]) for row in rows] == [("sst2", 1), ("sst5", 3 / 5)]


def test_mr_and_subj_are_tested_fold_by_fold(python, capsys):
    files = {"rt-polarity.neg": 5331, "rt-polarity.pos": 5331}
    for name, count in (files | {"subj.objective": 5000, "subj.subjective": 5000}).items():
        write_lines(name, [f"{name.split('.')[1][:3]} {at}" for at in range(count)])
    python(f"recipes/mr.py --tf-idf --runs 2 {FILES}")
    rows = python(f"recipes/subj.py --tf-idf --runs 1 {FILES}")
    found = [(row["experiment"], row["run"], row["test"]) for row in rows]
    assert found == [("mr", 0, 1), ("mr", 1, 1), ("subj", 0, 1)]
    assert re.findall(r"on the (\d) fold", capsys.readouterr().out) == ["2", "1"]


def test_capsule_a_records_its_stored_model(python, small_trec):
    [row] = python(f"recipes/capsule_a.py --vectors vectors --epochs 1 --seeds 1 {FILES}")
    run = kc.load_run("runs/capsule-a/seed-0")
    assert (run.model.name, row["test"]) == ("capsule_a", accuracy(run, *small_trec))


@pytest.mark.usefixtures("few_epochs")
def test_small_trec_narrows_the_vectors_and_still_learns(python, small_trec):
    [row] = python(f"recipes/small_trec.py --vectors vectors --width 5 {FILES}")
    run = kc.load_run("runs/small-trec")
    assert run.model.get_layer("embedding").output.shape[-1] == 5
    assert row["test"] == accuracy(run, *small_trec)
    assert row["test"] > 0.5


@pytest.mark.usefixtures("few_epochs")
def test_few_texts_tests_on_the_rows_that_it_does_not_learn(python, capsys):
    # The later rows have their labels swapped, so a model that saw only the first gets all wrong.
    swapped = {"Spam": "Ham", "Ham": "Spam"}
    later = [(text, swapped[name]) for text, name in queries(20, list(swapped), "later")]
    write_table("texts.csv", [*queries(40, list(swapped)), *later])
    python("recipes/few_texts.py texts.csv --rows 40 --first --seeds 1")
    printed = re.findall(r"^(default|tf-idf)  +(\S+)", capsys.readouterr().out, re.M)
    assert printed == [("default", "0.00"), ("tf-idf", "0.00")] * 2  # Accuracy, and macro F1.


# What a trained run offers


@pytest.mark.usefixtures("few_epochs")
def test_answers_scores_the_confidence_and_both_detectors_of_unknown_inputs(python):
    sizes = {"train": 90, "val": 45, "test": 30}
    splits = {name: queries(size, ["Pay", "Call", "Book"], name) for name, size in sizes.items()}
    splits["oos_test"] = queries(10, ["oos"], "weather")
    Path("data_full.json").write_text(json.dumps(splits))
    confidence, *detectors = python(f"recipes/answers.py clinc150 {FILES}")
    run, (texts, labels) = kc.load_run("runs/clinc150-default"), columns(splits["test"])
    assert confidence["test"] == accuracy(run, texts, labels)
    is_sure = run.predict(texts)["confidence"] >= 0.95
    assert confidence["answered"] == pytest.approx(is_sure.mean(), abs=1e-4)
    aurocs = {row["variant"]: row["auroc"] for row in detectors}
    assert list(aurocs) == ["default, highest score", "default, unfamiliar"]
    assert min(aurocs.values()) > 0.8


@pytest.mark.usefixtures("few_epochs")
def test_new_classes_scores_the_ten_that_the_first_run_lacks(python):
    classes = [letter * 5 for letter in "ABCDEFGHIJKL"]
    write_table("train.csv", queries(180, classes))
    write_table("test.csv", test := queries(24, classes, "test"))
    rows = python(f"recipes/new_classes.py {FILES}")
    out = Path("runs/new-classes-default/seed-0")
    old = kc.load_run(out / "old").class_names
    new = columns(pair for pair in test if pair[1] not in old)
    assert len(set(new[1])) == 10
    for row, folder in zip(rows, ("from-scratch", "from-the-run"), strict=True):
        assert row["new"] == accuracy(kc.load_run(out / folder), *new)


def test_faithfulness_finds_that_removing_the_telling_word_costs_most(python, text_run):
    shutil.copytree(text_run.path, "run")
    texts, labels = sentences(60, 2)
    rows = zip(texts, labels, strict=True)
    write_table("texts.csv", [row for row in rows if len(row[0].split()) > 2])
    [row] = python("recipes/faithfulness.py run texts.csv --examples 5 --figures figures")
    assert row["examples"] == 5
    assert row["top"] > max(row["random"], 0)


# Signals, masks, interests and tags


def test_signals_records_a_set_beside_its_published_figures(python):
    Path("CBF").mkdir()
    for seed, split in enumerate(("TRAIN", "TEST")):
        labels, noise = np.arange(10) % 2, np.random.default_rng(seed).normal(0, 0.1, (10, 20))
        rows = np.column_stack([labels, np.sin(np.outer(1 + labels, np.arange(20))) + noise])
        np.savetxt(f"CBF/CBF_{split}.tsv", rows, "%g", "\t")
    [row] = python(f"recipes/signals.py --sets CBF {FILES}")
    run = kc.load_comparison("runs/signals/CBF").run("capsules")
    assert record_of(run.path)["settings"]["refit"]
    row |= {"seconds": 4, "minirocket": 0.5, "minirocket_seconds": 2}
    rows = [row, row | {"variant": "B", "test": 0.5}]
    page = tables.with_tables("<!-- signals: ucr-choose -->\n<!-- end -->", rows)
    assert "2 sets | 75.0 | 100.0 | 50.0 | 99.9 | 99.9 | 99.6 | 4.0 s | 2.0 s |" in page


@pytest.fixture
def isbi_files(monkeypatch):
    monkeypatch.setattr(isbi, "STEPS_AN_EPOCH", 2)
    for at, mask in enumerate(normal(30, 16, 16) > 0):
        write_image(f"image/{at}.png", 50 + 150 * mask)
        write_image(f"label/{at}.png", 255 * mask)


@pytest.mark.usefixtures("isbi_files")
def test_coupling_gradient_records_the_validation_dice_of_the_segmenter(python):
    rows = python(f"recipes/coupling_gradient.py segmentation_capsnet --seeds 1 {FILES}")
    result = kc.load_comparison("runs/coupling-gradient/segmentation_capsnet")
    for variant, has_gradient in {"constant": False, "full": True}.items():
        run, row = result.run(variant), by("variant", rows)[variant]
        assert row["validation"] == pytest.approx(
            isbi.dice(run.metrics["validation_iou"]), abs=1e-5
        )
        found = re.findall(r'"coupling_gradient": (true|false)', run.model.to_json())
        assert set(found) == {json.dumps(has_gradient)}


@pytest.mark.usefixtures("isbi_files")
def test_membranes_records_the_dice_score_of_the_last_six_slices(python):
    [row] = python(f"recipes/membranes.py --models u-net --epochs 1 {FILES}")
    images, masks = (each[-6:] for each in isbi.read_slices("."))
    run = kc.load_comparison("runs/membranes/1-epochs-seed-0").run("u-net")
    [scores] = run.predict(images).values()
    found = scores.argmax(axis=-1)
    assert row["test"] == pytest.approx(2 * (found * masks).sum() / (found + masks).sum(), abs=1e-4)
    assert Path("runs/membranes/1-epochs-seed-0/predictions.png").exists()


def test_hippocampus_goes_from_nifti_files_to_an_export_and_a_picture(python, shrink):
    shrink(hippocampus, CROP=(8, 8, 8), STEPS_AN_EPOCH=2)
    labels = np.random.default_rng(0).integers(0, 3, (7, 9, 6)).astype("uint8")
    for folder, values in {"imagesTr": 1000.0 * labels, "labelsTr": labels}.items():
        Path(folder).mkdir()
        for name in ("001", "009", "013"):
            file = f"{folder}/hippocampus_{name}.nii.gz"
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), file)
    [scan] = hippocampus.read_scans(Path())["train"]
    image, mask = hippocampus.crop(scan, np.random.default_rng(0))
    assert_close(2 * image[..., 0] / image.max(), mask)

    [row] = python(f"recipes/hippocampus.py --models capsules --epochs 1 {FILES}")
    [scores] = signature("hippocampus", "exports/capsules")(image=scan[0][None]).values()
    assert row["test"] == pytest.approx(float(hippocampus.dice(scan[1][None], scores)[0]), abs=1e-4)
    assert list(Path().glob("runs/hippocampus/*/predictions.png"))


def test_interests_records_the_recall_of_the_exported_retriever(python, capsys):
    rng = np.random.default_rng(0)
    histories = [rng.integers(1, 60, rng.integers(5, 30)).tolist() for _ in range(30)]
    write_lines("Beauty.txt", [" ".join(map(str, [at, *x])) for at, x in enumerate(histories)])
    [row] = python(f"recipes/interests.py --models interests --seeds 1 --epochs 1 {FILES}")
    x, y = next(iter(interests.batches(histories, 0).test))
    items = signature("interests", "export")(history=x)["items"].numpy()
    recalls = [np.isin(b[b > 0], a).mean() for a, b in zip(items, y.numpy(), strict=True)]
    assert row["test"] == pytest.approx(np.mean(recalls), abs=1e-4)
    assert "Interest 4 won the items [" in capsys.readouterr().out


def test_slots_routes_words_to_their_slots_and_exports(python):
    lines = {
        "seq.in": ["play some jazz ", "rain in oslo today"],
        "seq.out": ["O O B-genre", "O O B-city B-date"],
        "label": ["Play", "Weather"],
    }
    for part in slots.FOLDERS.values():
        for name, pair in lines.items():
            write_lines(f"{part}/{name}", pair * 320)
    rows = python(f"recipes/slots.py --models capsules --seeds 1 --epochs 2 {FILES}")
    assert [row["test"] for row in rows] == [1, 1]
    found = signature("slots", "export")(words=tf.constant([["play", "some", "jazz", ""]]))
    assert found["slots"].numpy()[0, :3].argmax(axis=1).tolist() == [3, 3, 2]

    write_lines("test/seq.out", ["O"] * 640)
    with pytest.raises(kc.InputError, match="each word needs one tag"):
        slots.read_split(Path("test"))


def write_intents(file, rows):
    blocks = [[*(f"{word} O" for word in text.split()), intents, ""] for text, intents in rows]
    write_lines(file, [line for block in blocks for line in block])


def test_several_labels_chooses_on_validation_data_and_scores_whole_sets(python):
    singles = [("play some jazz", "Play"), ("rain in oslo", "Weather"), ("book a table", "Book")]
    more = [(f"{text} now", intent) for text, intent in singles]
    write_intents("SNIPS/train.txt", (singles + more) * 200)
    mixed = [*singles, ("play some jazz and book a table", "Play#Book")]
    write_intents("MixSNIPS_clean/dev.txt", mixed)
    write_intents("MixSNIPS_clean/test.txt", [*singles, (mixed[-1][0], "Weather")])  # One is wrong.
    flags = f"--models capsules-sum sigmoids-max --seeds 1 --epochs 2 --rates 1e-7 0.01 {FILES}"
    rows = python(f"recipes/several_labels.py snips {flags}")
    found = [(row["rate"], row["validation"], row["test"]) for row in rows]
    assert found == [(0.01, 1, 0.75)] * 2
    page = tables.with_tables("<!-- several: snips-several-labels -->\n<!-- end -->", rows)
    assert "| capsules-sum | 0.01 | 75.00 | 100.00 |" in page


# Searches


@pytest.mark.usefixtures("idx_files")
def test_the_image_search_prints_its_winners_accuracy(python, capsys):
    python("tuning/search_fashion_mnist.py --data-dir . --trials 2 --epochs 2")
    best = kc.load_run("runs/fashion-mnist-search")
    assert f"Best: test accuracy {best.metrics['test_accuracy']:.2%}" in capsys.readouterr().out


@pytest.mark.usefixtures("small_trec")
def test_the_text_search_prints_a_winner_that_is_no_worse_than_the_default(python, capsys):
    python("tuning/search_trec.py --data-dir . --vectors vectors --trials 2 --epochs 1")
    found = dict(re.findall(r"(\w+): validation accuracy ([\d.]+)%", capsys.readouterr().out))
    assert float(found["Best"]) >= float(found["Default"])


def test_matrix_capsules_learn(python):
    for name, seed in {"train": 0, "test": 1}.items():
        images, labels = stripes(150, seed, shape=(17, 17, 1))
        np.savez(f"{name}.npz", x=images, y=labels)
    [row] = python(
        "recipes/matrix_capsules.py --data . --sizes 8 4 4 4 --epochs 25 --figures figures"
    )
    assert row["test"] > 0.9


# Recordings and cubes


def test_bearings_are_known_at_a_new_load(python, shrink):
    with pytest.raises(kc.InputError, match="007 has no recordings"):
        bearings.recordings(Path())
    shrink(bearings, KINDS=("B", "IR"), SIZES=("007", "014"))
    for number, (kind, size, load) in enumerate(product(["B", "IR"], ["007", "014"], range(4))):
        wave = np.sin((0.3 + (kind == "B") + (size == "007") / 2) * np.arange(2048) + number)
        Path(kind, size).mkdir(parents=True, exist_ok=True)
        arrays = {f"X{number}_DE_time": wave + normal(2048, seed=number) / 9, f"X{number}RPM": 1}
        scipy.io.savemat(f"{kind}/{size}/{number}_{load}.mat", arrays | {"X_FE_time": wave[:9]})
    rows = by("variant", python(f"recipes/bearings.py {FILES} --seeds 1"))
    assert {split: row["runs"] for split, row in rows.items()} == {
        "random-windows": 1,
        "new-load": 1,
        "new-bearings": 2,
    }
    assert set(rows["new-load"]["means"].values()) == {1}
    assert kc.load_comparison("runs/bearings/new-load").predictions["pooled"]["row"].size == 8


def test_indian_pines_keeps_training_patches_out_of_the_new_blocks(python, shrink):
    truth = 1 + np.indices((16, 16)).sum(axis=0) // 2 % 2
    truth[0] = 0
    np.save("Indian_pines_gt.npy", truth)
    np.save("Indian_pines_corrected.npy", normal(16, 16, 12) + 3 * truth[..., None])
    shrink(indian_pines, SIDE=3, BLOCK_SIDE=8, FOLDS=2)
    places = np.argwhere(truth > 0)
    for train, test in indian_pines.new_blocks(truth > 0):
        assert np.abs(places[train, None] - places[test]).max(axis=2).min() > 1
    rows = by("variant", python(f"recipes/indian_pines.py {FILES} --seeds 1 --epochs 1"))
    assert [rows[split]["runs"] for split in indian_pines.SPLITS] == [1, 2]
    assert all(row["means"]["baseline"] > 0.9 and "svm" in row["means"] for row in rows.values())


def test_spoken_digits_trains_on_waves_and_on_their_spectrograms(python):
    for digit, speaker, take in product(range(2), ["ann", "bob"], range(3, 9)):
        wave = np.sin((0.5 + digit) * np.arange(300 + 9 * take)) / len(speaker * 2)
        noise = normal(len(wave), seed=take + ord(speaker[0])) / 99
        scipy.io.wavfile.write(f"{digit}_{speaker}_{take}.wav", 8000, np.float32(wave + noise))
    flags = f"{FILES} --seeds 1 --epochs 8 --models baseline mel"
    rows = by("variant", python(f"recipes/spoken_digits.py {flags}"))
    assert rows["standard-test"]["means"] == {"baseline": 1, "mel": 1}
    speakers = kc.load_comparison("runs/spoken-digits/new-speakers").predictions["mel"]
    assert set(zip(speakers["fold"], speakers["group"], strict=True)) == {(0, "ann"), (1, "bob")}


# The manual's tables and plot


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DOCS", tmp_path)
    shutil.copy(ROOT / "docs" / "figures.jsonl", tmp_path)


@pytest.mark.quick
@pytest.mark.usefixtures("docs")
def test_tables_finds_a_changed_figure_and_restores_it(python):
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    Path("results.md").write_text(page.replace("| 57,800 |", "| 57,000 |"), "utf-8")
    with pytest.raises(SystemExit, match="1"):
        python("recipes/tables.py --check")
    python("recipes/tables.py")
    assert Path("results.md").read_text("utf-8") == page


@pytest.mark.usefixtures("docs")
def test_plots_draws_a_picture_of_the_manuals_size(python):
    python("recipes/plots.py")
    assert Image.open("routings.png").size == Image.open(ROOT / "docs" / "routings.png").size
