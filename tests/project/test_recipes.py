"""What the published figures rest on: the recipes' data, baselines, scoring and tables."""

import json
from argparse import Namespace
from types import SimpleNamespace

import best_images
import capsule_a
import faithfulness
import few_texts
import harness
import keras
import li_protocol
import membranes
import muon
import numpy as np
import ordinary
import plots
import pytest
import routings
import signals
import tables
import views

import keras_capsules as kc
from support import assert_close, sentences, write_idx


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
        harness.record(file, "e", variant, run, {"test": accuracy})
    assert [row["test"] for row in rows_of(file)] == [0.4, 0.2, 0.3]


def test_an_ensemble_is_not_counted_among_the_seeds():
    page = table("epochs", CURVES)
    assert "| dynamic | 3, alone | 80.00 ± 10.00 | 1,000 | 1 × 2.0 s |" in page
    assert "| dynamic | 3, averaged | 91.00 |" in page
    assert "stale" not in page
    lines = plots.routings_figure(tables.grouped(CURVES, ["li"])).axes[0].lines
    [mean] = (line.get_ydata() for line in lines if line.get_label() == "dynamic")
    assert_close(mean, [80])


def test_gains_are_paired_by_seed():
    # Gains of 1, 2 and 3 points have a standard error of 0.577, and Student's t is 4.303.
    assert "| consistency | +2.00 (-0.48 to +4.48) |" in table("gain", CURVES)


def test_the_lead_over_the_cnn_is_on_new_views_at_the_same_seed():
    common = {"experiment": "e", "familiar": 1.0, "weights": 5, "epochs": 1, "epoch_seconds": 2}
    scores = {"shared": {2: 0.93, 1: 0.82, 0: 0.71}, "cnn": {0: 0.7, 1: 0.8, 2: 0.9}, "b": {1: 0.5}}
    rows = [
        common | {"variant": variant, "run": seed, "new": accuracy}
        for variant, by_seed in scores.items()
        for seed, accuracy in by_seed.items()
    ]
    page = table("viewpoints", rows, "e")
    assert "| 82.00 ± 11.00 | +2.0 (-0.5 to +4.5) |" in page
    assert "| 80.00 ± 10.00 |  |" in page
    assert "| b | 1 | 100.00 | 50.00 | -30.0 |" in page


def test_a_table_without_figures_is_refused():
    with pytest.raises(ValueError, match="no figures for 'other'"):
        table("epochs", CURVES, "other")


def test_the_pooled_model_has_the_trunk_and_no_capsules():
    capsules = kc.models.compact_capsnet((28, 28, 1), 10)
    pooled = ordinary.pooled(capsules)
    assert pooled.get_layer("conv5") is capsules.get_layer("conv5")
    assert all(type(layer).__module__.startswith("keras.") for layer in pooled.layers)
    assert_close(keras.ops.sum(pooled(np.ones((2, 28, 28, 1))), axis=1), [1, 1])


def test_the_pooled_text_model_ignores_padding():
    texts, _ = sentences(20)
    pooled = ordinary.pooled(kc.models.hcapsnet(kc.data.build_vocabulary(texts), 3))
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


@pytest.fixture
def paths(tmp_path):
    """A recipe's folders, with a little of the sample as the publisher's files."""
    sample = kc.data.load("sample")
    for prefix, split, count in (("train", sample.train, 300), ("t10k", sample.test, 100)):
        write_idx(tmp_path, f"{prefix}-images-idx3-ubyte", split.inputs[:count, ..., 0])
        write_idx(tmp_path, f"{prefix}-labels-idx1-ubyte", split.labels[:count])
    return {"data_dir": tmp_path, "out": tmp_path / "runs", "figures": tmp_path / "f.jsonl"}


@pytest.mark.parametrize("benchmark", best_images.RECIPES)
def test_best_models_distort_images_only_in_training(benchmark):
    images = kc.data.load("sample").test.inputs[:16] / np.float32(255)
    distortion = best_images.RECIPES[benchmark].distortion()
    assert_close(distortion(images, training=False), images)
    assert not np.allclose(distortion(images, training=True), images)


def test_the_best_recipe_records_the_accuracy_of_its_stored_model(paths):
    best_images.train(Namespace(benchmark="fashion-mnist", seed=0, epochs=1, **paths))
    rows = {row["variant"]: row for row in rows_of(paths["figures"])}
    run, test = kc.load_run(paths["out"] / "seed-0"), kc.data.load("sample").test
    scores = [run.predict(view)["scores"] for view in views.views_of(test.inputs[:100], True)]
    for variant, score in (("residual", scores[0]), ("residual, views", sum(scores))):
        accuracy = np.mean(score.argmax(axis=1) == test.labels[:100])
        assert rows[variant]["test"] == pytest.approx(accuracy)


@pytest.mark.parametrize("mirror", [False, True])
def test_views_move_a_dot_to_its_corners_and_mirror_it(mirror):
    image = np.zeros((1, 5, 9, 1))
    image[0, 2, 1] = 1
    found = [tuple(np.argwhere(view[0, ..., 0])[0]) for view in views.views_of(image, mirror)]
    plain = [(2, 1), (1, 0), (1, 2), (3, 0), (3, 2)]
    assert found == plain + [(row, 8 - column) for row, column in plain if mirror]


def test_muon_evens_out_singular_values_and_keeps_their_directions():
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(18, 4)), False)
    step = (left * [10, 3, 1, 0.2] @ right).reshape(3, 3, 2, 4).astype("float32")
    core = left.T @ np.reshape(muon.orthogonalised(step), (18, 4)) @ right.T
    assert np.allclose(core, np.diag(np.diag(core)), atol=1e-3)
    assert np.allclose(np.diag(core), 1, atol=0.35)


def test_muon_turns_a_kernel_downhill_and_leaves_other_weights_to_adamw():
    start, gradient = np.zeros((2, 1, 1, 2, 2), "float32")
    start[..., 0, 0], gradient[..., 1, 1] = 3, 50
    kernel, bias = keras.Variable(start, name="kernel"), keras.Variable([1.0], name="bias")
    optimizer = muon.ConvolutionMuon([kernel.shape], 2, learning_rate=0.01, weight_decay=0.5)
    optimizer.apply([keras.ops.array(gradient), keras.ops.array([7.0])], [kernel, bias])
    angle = np.arctan(0.02)
    assert_close(kernel[0, 0], np.diag([3 * np.cos(angle), -3 * np.sin(angle)]))
    assert_close(bias, [1 - 0.01 * 0.5 - 0.01])


def test_a_run_with_muon_resumes_to_the_weights_of_an_unbroken_one(paths):
    data = kc.data.load("fashion-mnist", data_dir=paths["data_dir"])

    def weights_after(folder, *stages):
        for epochs in stages:
            keras.utils.set_random_seed(0)
            model = kc.models.capsnet((28, 28, 1), 10, filters=8, primary_capsules=1)
            model.compile(muon.for_model(model, 0.01, 2, 20), kc.losses.SparseMarginLoss())
            kc.train(data, paths["out"] / folder, model=model, epochs=epochs, resume=True)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    assert_close(weights_after("broken", 1, 2), weights_after("unbroken", 2))


def test_li_protocol_scores_models_alone_and_averaged_and_resumes(paths):
    sample = kc.data.load("sample")
    args = Namespace(routing="dynamic", models=2, epochs=2, narrow=True, normalized=False, **paths)
    li_protocol.reproduce("fashion-mnist", args)

    rows = {row["run"]: row for row in rows_of(args.figures)}
    scores = [np.load(args.out / f"seed-{seed}" / "test-scores-2.npy") for seed in (0, 1)]
    for run, found in {0: scores[0], 1: scores[1], "ensemble": sum(scores)}.items():
        assert list(rows[run]["test_by_epoch"]) == ["1", "2"]
        assert rows[run]["test_by_epoch"]["2"] == np.mean(
            found.argmax(axis=1) == sample.test.labels[:100]
        )
    before = rows_of(args.figures)
    li_protocol.reproduce("fashion-mnist", args)
    assert rows_of(args.figures) == before


def test_the_other_reading_normalises_the_class_capsules():
    _, network = li_protocol.build("dynamic", narrow=True, normalized=True)
    images = kc.data.load("sample").test.inputs[:64]
    capsules = kc.models.encoder(network)(images, training=True)
    assert_close(np.mean(capsules, axis=(0, 1)), np.zeros(16))


def test_few_texts_are_the_first_rows_or_one_fixed_draw_and_the_rival_learns_them():
    assert few_texts.chosen_rows(2, 4, first=True).tolist() == [True, True, False, False]
    drawn = few_texts.chosen_rows(10, 100, first=False)
    assert drawn[:10].sum() < drawn.sum() == 10
    assert np.array_equal(drawn, few_texts.chosen_rows(10, 100, first=False))
    data = kc.data.load(sentences(40), test=(["so good", "so fine"], ["positif", "négatif"]))
    found = kc.tf_idf_scores(data)["test"]
    assert (found["accuracy"], found["macro_f1"]) == pytest.approx((1 / 2, 1 / 3))


def test_muon_evens_out_a_capsule_kernel_as_it_does_the_same_convolution():
    step = np.random.default_rng(0).normal(size=(3, 2, 4, 5, 6, 7)).astype("float32")
    as_convolution = muon.orthogonalised(step.swapaxes(3, 4).reshape(3, 2, 24, 35))
    found = np.swapaxes(muon.orthogonalised(step), 3, 4).reshape(3, 2, 24, 35)
    assert_close(found, as_convolution)


def test_membrane_crops_keep_each_pixel_with_its_label():
    masks = np.random.default_rng(0).integers(0, 2, (2, 100, 110))
    images, labels = membranes.crops(masks[..., None] * 200.0, masks, 0)
    assert images.shape == (8, 96, 96, 1)
    assert np.array_equal(images[..., 0], labels * 200)
    assert membranes.dice(1 / 4) == 0.4  # 1 pixel in both of 2 found and 3 true.


def test_the_segmentation_model_has_a_fifth_of_the_u_nets_weights():
    capsules = kc.models.segmentation_capsnet((None, None, 1), 2)
    assert 5 * capsules.count_params() <= ordinary.u_net(2, 2).count_params()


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
    page = table("routings", rows, "trec-routings")
    leads = "+2.0 (-0.5 to +4.5) | -5.0 (-5.0 to -5.0)"
    assert f"| trec | em | 82.0 (54.7 to 109.3) | {leads} | 1,000 | 7 ms | 3 MB |" in page


def test_the_compared_routings_start_from_one_trunk_with_about_as_many_weights():
    data, models = kc.data.load("sample"), []
    for variant in routings.VARIANTS:
        keras.utils.set_random_seed(0)
        models.append(routings.build(variant, data, None))
    for model in models:
        assert model.count_params() == pytest.approx(models[0].count_params(), rel=0.1)
        assert_close(model.weights[0], models[0].weights[0])


def test_the_signals_recipe_records_a_set_beside_its_published_figures(tmp_path):
    (folder := tmp_path / "CBF").mkdir()
    for seed, split in enumerate(("TRAIN", "TEST")):
        labels, noise = np.arange(10) % 2, np.random.default_rng(seed).normal(0, 0.1, (10, 20))
        rows = np.column_stack([labels, np.sin(np.outer(1 + labels, np.arange(20))) + noise])
        np.savetxt(folder / f"CBF_{split}.tsv", rows, "%g", "\t")
    places = {"data_dir": tmp_path, "out": tmp_path / "runs", "figures": tmp_path / "figures"}
    signals.compare(Namespace(**places, sets=["CBF"], minirocket=False))
    [row] = rows_of(places["figures"])
    row |= {"seconds": 4, "minirocket": 0.5, "minirocket_seconds": 2}
    page = table("signals", [row, row | {"variant": "B", "test": 0.5}], "ucr-choose")
    assert (
        "| ucr-choose, 2 sets | 75.0 | 100.0 | 50.0 | 99.9 | 99.9 | 99.6 | 4.0 s | 2.0 s |" in page
    )


def test_a_removed_stretch_of_a_signal_becomes_a_straight_line():
    signal = np.arange(40.0)[:, None] ** 2
    shares, without = faithfulness.stretches_of(signal, np.arange(40.0))
    assert shares[:2].tolist() == [0.5, 2.5]
    assert without(np.array([1]))[:6, 0].tolist() == [0, 1, 6, 11, 16, 25]
