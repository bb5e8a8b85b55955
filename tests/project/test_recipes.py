"""What the published figures rest on: the recipes' data, baselines, scoring and tables."""

import json
from functools import partial
from types import SimpleNamespace

from common import convnets, isbi, li_protocol, optimizers, results, sentence_protocol

import answers
import backbones
import best_images
import capsule_a
import faithfulness
import few_texts
import keras
import numpy as np
import plots
import pytest
import routings
import tables
import viewpoints

import keras_capsules as kc
from support import assert_close, sentences


def rows_of(file):
    return list(map(json.loads, file.read_text("utf-8").splitlines()))


def curve_rows(variant, accuracies):
    common = {"experiment": "li", "variant": variant, "weights": 1000, "epochs": 1}
    return [
        common | {"run": run, "test_by_epoch": {"1": accuracy}, "epoch_seconds": 2.0}
        for run, accuracy in accuracies.items()
    ]


CURVES = [
    *curve_rows("consistency", {2: 0.93, 1: 0.82, 0: 0.71, "ensemble": 0.95}),
    *curve_rows("dynamic", {0: 0.70, 1: 0.80, 2: 0.90, "ensemble": 0.91}),
]


def table(kind, rows, experiment="li"):
    return tables.with_tables(f"<!-- {kind}: {experiment} -->\nstale\n<!-- end -->", rows)


def test_a_run_replaces_its_own_figures_and_no_others(tmp_path):
    file = tmp_path / "figures.jsonl"
    for variant, run, accuracy in [("a", 0, 0.1), ("a", 1, 0.2), ("b", 0, 0.3), ("a", 0, 0.4)]:
        results.record(file, "e", variant, run, {"test": accuracy})
    assert [row["test"] for row in rows_of(file)] == [0.4, 0.2, 0.3]


def test_an_ensemble_is_not_counted_among_the_seeds():
    page = table("epochs", CURVES)
    assert "| dynamic | 3 single | 80.00 ± 10.00 | 1,000 | 1 × 2.0 s |" in page
    assert "| dynamic | ensemble of 3 | 91.00 |" in page
    assert "stale" not in page
    lines = plots.routings_figure(results.grouped(CURVES, ["li"])).axes[0].lines
    [mean] = (line.get_ydata() for line in lines if line.get_label() == "dynamic")
    assert_close(mean, [80])


def test_gains_are_paired_by_seed():
    assert "| consistency | +2.00 ± 1.00 |" in table("gain", CURVES)  # Of 1, 2 and 3 points.


def test_the_lead_over_the_cnn_is_on_new_views_at_the_same_seed():
    common = {"experiment": "e", "familiar": 1.0, "weights": 5, "epochs": 1, "epoch_seconds": 2}
    scores = {"shared": {2: 0.93, 1: 0.82, 0: 0.71}, "cnn": {0: 0.7, 1: 0.8, 2: 0.9}, "b": {1: 0.5}}
    rows = [
        common | {"variant": variant, "run": seed, "new": accuracy}
        for variant, by_seed in scores.items()
        for seed, accuracy in by_seed.items()
    ]
    page = table("viewpoints", rows, "e")
    assert "| 82.00 ± 11.00 | +2.00 ± 1.00 |" in page
    assert "| 80.00 ± 10.00 |  |" in page
    assert "| b | 1 | 100.00 | 50.00 | -30.00 |" in page


def test_a_table_without_figures_is_refused():
    with pytest.raises(ValueError, match="no figures for 'other'"):
        table("epochs", CURVES, "other")


def test_the_pooled_controls_have_the_widths_of_the_published_ones():
    images, texts = kc.data.load("sample"), kc.data.load(sentences(20))
    controls = {
        40: routings.build("pooled", images, None),
        64: kc.models.pooled(viewpoints.build(images)),
        128: routings.build("pooled", texts, None),
    }
    for filters, control in controls.items():
        assert control.get_layer("pooled_features").filters == filters
        assert not any(isinstance(layer, kc.layers.Routing) for layer in control.layers)
    assert_close(keras.ops.sum(controls[64](np.ones((2, 28, 28, 1))), axis=1), [1, 1])


def test_the_pooled_text_model_ignores_padding():
    texts, _ = sentences(20)
    pooled = routings.build("pooled", kc.data.load(sentences(20)), None)
    alone = pooled(keras.ops.convert_to_tensor(texts[:1]))
    padded = pooled(keras.ops.convert_to_tensor([texts[0], " ".join(texts[:3])]))
    assert_close(padded[:1], alone)


def test_only_squares_of_the_object_are_removed():
    image, shares = np.zeros((8, 8, 1), "uint8"), np.zeros((1, 8, 8))
    image[0, 5] = image[6, 1] = 200
    shares[0, 1, 6], shares[0, 7, 0], shares[0, 0, 0] = 0.1, 0.7, 0.2
    ranked, without = faithfulness.parts_of(SimpleNamespace(parts=image, shares=shares))
    assert_close(ranked, [0.1, 0.7])
    assert np.argwhere(without(np.array([1]))).tolist() == [[0, 5, 0]]
    _, blurred = faithfulness.parts_of(SimpleNamespace(parts=image, shares=shares), blur=True)
    changed = (blurred(np.array([1])) != image)[..., 0]
    assert changed[4:, :4].all()
    assert changed.sum() == 16


@pytest.mark.parametrize("benchmark", best_images.RECIPES)
def test_best_models_distort_images_only_in_training(benchmark):
    images = kc.data.load("sample").test.inputs[:16] / np.float32(255)
    distortion = best_images.RECIPES[benchmark].distortion()
    assert_close(distortion(images, training=False), images)
    assert not np.allclose(distortion(images, training=True), images)


@pytest.mark.parametrize("mirror", [False, True])
def test_views_move_a_dot_to_its_corners_and_mirror_it(mirror):
    image = np.zeros((1, 5, 9, 1))
    image[0, 2, 1] = 1
    found = [tuple(np.argwhere(view[0, ..., 0])[0]) for view in best_images.views_of(image, mirror)]
    plain = [(2, 1), (1, 0), (1, 2), (3, 0), (3, 2)]
    assert found == plain + [(row, 8 - column) for row, column in plain if mirror]


def test_muon_evens_out_singular_values_and_keeps_their_directions():
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(18, 4)), False)
    step = (left * [10, 3, 1, 0.2] @ right).reshape(3, 3, 2, 4).astype("float32")
    core = left.T @ np.reshape(optimizers.orthogonalised(step), (18, 4)) @ right.T
    assert np.allclose(core, np.diag(np.diag(core)), atol=1e-3)
    assert np.allclose(np.diag(core), 1, atol=0.35)


def test_muon_turns_a_kernel_downhill_and_leaves_other_weights_to_adamw():
    start, gradient = np.zeros((2, 1, 1, 2, 2), "float32")
    start[..., 0, 0], gradient[..., 1, 1] = 3, 50
    kernel, bias = keras.Variable(start, name="kernel"), keras.Variable([1.0], name="bias")
    optimizer = optimizers.ConvolutionMuon([kernel.shape], 2, learning_rate=0.01, weight_decay=0.5)
    optimizer.apply([keras.ops.array(gradient), keras.ops.array([7.0])], [kernel, bias])
    angle = np.arctan(0.02)
    assert_close(kernel[0, 0], np.diag([3 * np.cos(angle), -3 * np.sin(angle)]))
    assert_close(bias, [1 - 0.01 * 0.5 - 0.01])


def test_a_run_with_muon_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    sample = kc.data.load("sample").train
    data = kc.data.load((sample.inputs[:300], sample.labels[:300]))

    def weights_after(folder, *stages):
        for epochs in stages:
            keras.utils.set_random_seed(0)
            model = kc.models.capsnet((28, 28, 1), 10, filters=8, primary_capsules=1)
            model.compile(optimizers.muon(model, 0.01, 20), kc.losses.SparseMarginLoss())
            kc.train(data, tmp_path / folder, model=model, epochs=epochs, resume=True)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    assert_close(weights_after("broken", 1, 2), weights_after("unbroken", 2))


def test_the_other_reading_normalises_the_class_capsules():
    _, network = li_protocol.build("dynamic", narrow=True, normalized=True)
    images = kc.data.load("sample").test.inputs[:64]
    capsules = kc.models.encoder(network)(images, training=True)
    assert_close(np.mean(capsules, axis=(0, 1)), np.zeros(16))


def test_few_texts_are_the_first_rows_or_one_fixed_draw_and_the_baseline_learns_them():
    assert few_texts.chosen_rows(2, 4, first=True).tolist() == [True, True, False, False]
    drawn = few_texts.chosen_rows(10, 100, first=False)
    assert drawn[:10].sum() < drawn.sum() == 10
    assert np.array_equal(drawn, few_texts.chosen_rows(10, 100, first=False))
    data = kc.data.load(sentences(40), test=(["so good", "so fine"], ["positif", "négatif"]))
    found = kc.tf_idf_scores(data)["test"]
    assert (found["accuracy"], found["macro_f1"]) == pytest.approx((1 / 2, 1 / 3))


def test_muon_evens_out_a_capsule_kernel_as_it_does_the_same_convolution():
    step = np.random.default_rng(0).normal(size=(3, 2, 4, 5, 6, 7)).astype("float32")
    as_convolution = optimizers.orthogonalised(step.swapaxes(3, 4).reshape(3, 2, 24, 35))
    found = np.swapaxes(optimizers.orthogonalised(step), 3, 4).reshape(3, 2, 24, 35)
    assert_close(found, as_convolution)


def test_membrane_crops_keep_each_pixel_with_its_label():
    masks = np.random.default_rng(0).integers(0, 2, (2, 100, 110))
    images, labels = isbi.crops(masks[..., None] * 200.0, masks, 0)
    assert images.shape == (8, 96, 96, 1)
    assert np.array_equal(images[..., 0], labels * 200)
    assert isbi.dice(1 / 4) == 0.4  # 1 pixel in both of 2 found and 3 true.


def test_the_segmentation_model_has_a_fifth_of_the_u_nets_weights():
    capsules = kc.models.segmentation_capsnet((None, None, 1), 2)
    assert 5 * capsules.count_params() <= convnets.u_net(2, 2).count_params()


def test_capsule_a_gives_each_word_its_own_vector():
    gensim = pytest.importorskip("gensim")
    vectors = gensim.models.KeyedVectors(3)
    vectors.add_vectors(["who", "why"], np.eye(2, 3, dtype="float32"))
    tokenizer, embedding, *_ = capsule_a.build(["why", "rare", "who"], vectors, 6).layers
    assert_close(embedding(tokenizer(["Who rare why"]))[0, :3], [[1, 0, 0], [0, 0, 0], [0, 1, 0]])


def test_routings_are_paired_by_seed_with_each_control():
    tests = {"em": {2: 0.93, 1: 0.82, 0: 0.71}, "one-pass": {0: 0.7, 1: 0.8, 2: 0.9}}
    tests["pooled"] = {seed: accuracy + 0.05 for seed, accuracy in tests["em"].items()}
    cost = {"experiment": "trec-routings", "weights": 1000, "step_ms": 7.2, "step_mb": 3}
    rows = [
        cost | {"variant": variant, "run": seed, "test": accuracy}
        for variant, by_seed in tests.items()
        for seed, accuracy in by_seed.items()
    ]

    def shows(leads):
        line = f"| trec | em | 82.00 ± 11.00 | {leads} | 1,000 | 7 ms | 3 MB |"
        return line in table("routings", rows, "trec-routings")

    assert shows("+2.00 ± 1.00 | -5.00 ± 0.00")
    for row in rows[:3]:
        row["leads"] = {"one-pass": {"mean": 0.02, "low": -0.011, "high": 0.051}}
    assert shows("+2.00 (-1.10 to +5.10) | -5.00 ± 0.00")
    rows[3]["test"] = 0.67  # The control was trained again, so the interval is not of these runs.
    assert shows("+3.00 ± 1.00 | -5.00 ± 0.00")


@pytest.mark.parametrize("count", [2, 10])
def test_the_sentence_recipes_compare_on_the_folds_that_load_gives(count, tmp_path):
    rng = np.random.default_rng(0)
    texts = [f"{'ab'[at % 2]}{rng.integers(9)} film {at % 56}" for at in range(60)]
    load = partial(kc.data.load, ([*texts, *texts[:4]], [0, 1] * 32), validation_split=0.3)
    folds = sentence_protocol.first_folds(load, count)
    result = kc.compare(load(), tmp_path, ["baseline"], folds, verbose=False)
    roles, pool = np.load(tmp_path / "folds.npz")["roles"], np.array([*texts, *texts[:4]])
    assert result.scores["baseline"].shape == (count, 1)
    for fold in range(count):
        data = load(fold=fold)
        for role, split in enumerate((data.train, data.validation, data.test), 1):
            assert pool[roles[fold] == role].tolist() == split.inputs.tolist()


def test_a_failed_run_stops_a_recipe_before_it_records_anything(tmp_path):
    with pytest.warns(UserWarning, match="runs failed"):
        result = kc.compare(kc.data.load(sentences(20)), tmp_path, {"a": lambda _: 1 / 0}, 2)
    with pytest.raises(SystemExit, match=r"a, fold 0, seed 0 failed.*ZeroDivisionError"):
        results.runs_of(result)


def test_the_compared_routings_start_from_one_trunk_with_about_as_many_weights():
    data, models = kc.data.load("sample"), {}
    for variant in routings.VARIANTS:
        keras.utils.set_random_seed(0)
        models[variant] = routings.build(variant, data, None)
    for model in models.values():
        assert model.count_params() == pytest.approx(models["dynamic"].count_params(), rel=0.1)
        assert_close(model.weights[0], models["dynamic"].weights[0])


def test_a_removed_stretch_of_a_signal_becomes_a_straight_line():
    signal = np.arange(40.0)[:, None] ** 2
    shares, without = faithfulness.stretches_of(signal, np.arange(40.0))
    assert shares[:2].tolist() == [0.5, 2.5]
    assert without(np.array([1]))[:6, 0].tolist() == [0, 1, 6, 11, 16, 25]


def test_unknown_inputs_are_rejected_above_the_threshold_of_the_validation_data():
    found = answers.detection(np.arange(101), np.array([0, 1, 95, 96]), np.array([50, 97]))
    assert found == {"auroc": 6 / 8, "refused": 1 / 2, "kept": 3 / 4}


def test_each_seed_draws_its_own_ten_examples_of_every_intent(tmp_path):
    for name, count in {"train.csv": 60, "test.csv": 4}.items():
        rows = (f"{name} query {at},{'ab'[at % 2]}" for at in range(count))
        (tmp_path / name).write_text("\n".join(["text,category", *rows]))
    first, second = (backbones.banking77_ten(tmp_path, seed).train for seed in (0, 1))
    assert np.bincount(first.labels).tolist() == [10, 10]
    assert [int(text.split()[-1]) % 2 for text in first.inputs] == first.labels.tolist()
    assert set(first.inputs) != set(second.inputs)
