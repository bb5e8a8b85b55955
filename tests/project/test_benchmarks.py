"""The benchmarks measure what they say. No test here looks at a time."""

import re
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from benchmarks.jobs import inputs
from benchmarks.jobs.__main__ import default_run_cells, jobs_table
from benchmarks.jobs.rows import Row
from processes import python
from support import ROOT, assert_close, normal


@pytest.mark.parametrize("name", inputs.KINDS)
def test_each_kinds_file_holds_its_examples(name, tmp_path):
    kind = inputs.KINDS[name]
    made, labels = inputs.examples(kind.make, 24, 0)
    kind.write(file := tmp_path / f"examples{kind.suffix}", made, labels)
    found = kc.data.load(file, kind=name, validation_split=0).train
    order = np.argsort(labels, kind="stable") if name == "image" else slice(None)
    assert (found.kind, found.labels.tolist()) == (name, labels[order].tolist())
    held = np.asarray(found.inputs).astype(made.dtype)
    made = made[:, : held.shape[1]] if name == "signal" else made  # Padding that all have is cut.
    assert sorted(map(str, held.tolist())) == sorted(map(str, made.tolist()))


@pytest.mark.quick
def test_another_release_stands_for_the_floor():
    ours, theirs = Row("Load", "Reading", 0.02, 0.01), Row("Load", "Reading", 0.08, 0.01)
    cells = {"Floor": "Reading", "Texts": "20 / 10 ms, **2×**"}
    assert jobs_table({"text": [[ours]]}) == {"Load": cells}
    assert jobs_table({"text": [[ours], [theirs]]})["Load"]["Texts"] == "20 / 80 ms, **0.25×**"
    runs = [Row("", "", 3, 0, (), 900, 0.5), Row("", "", 30, 0, (), 2000, 0.75)]
    expected = ["3 / 30 s, **0.1×**", "900 / 2,000 MB", "50.0% / 75.0%"]
    assert list(default_run_cells(runs).values()) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_small_jobs_of_one_kind_each_get_a_row():
    code = "from benchmarks.jobs.__main__ import main; main()"
    printed = python(code, "--kinds", "array", "--sizes", "small", PYTHONPATH=str(ROOT), fresh=True)
    assert re.findall(r"^\| (\S+).*\*\*[\d.,]+×\*\*", printed, re.M) == [
        *("Load", "Train", "Compare", "Search", "Predict", "Evaluate", "Highlights", "Export"),
        "`train`",
    ]


@pytest.mark.parametrize("coupling_gradient", [True, False])
def test_the_pytorch_network_computes_what_ours_does(coupling_gradient):
    torch = pytest.importorskip("torch")
    from benchmarks import torch_network

    ours = kc.models.capsnet(
        (28, 28, 1), 10, routing="dynamic", coupling_gradient=coupling_gradient
    )
    theirs = torch_network.new_network(False, coupling_gradient)
    with torch.no_grad():
        theirs.kernel *= 6  # Or the coupling would stay even.
        for weight in theirs.parameters():
            weight += 0.1 * torch.randn(weight.shape) * (weight.ndim == 1)
    # PyTorch lists a module's own weights before its children's.
    weights = [*theirs.trunk.parameters(), theirs.kernel]

    def as_in_keras(x):
        is_convolution = x.shape[-2:] == (9, 9)
        return (x.permute(2, 3, 1, 0) if is_convolution else x).detach().numpy()

    for variable, weight in zip(ours.trainable_variables, weights, strict=True):
        variable.assign(as_in_keras(weight))
    images, labels = 128 + 50 * normal(3, 28, 28, 1), np.arange(3)
    with torch.no_grad():
        assert_close(theirs.eval()(torch.tensor(images)).numpy(), ours(images), 1e-3)
    with tf.GradientTape() as tape:
        loss = kc.losses.SparseMarginLoss()(labels, ours(images, training=True))
    found = torch_network.margin_loss(torch.tensor(labels), theirs.train()(torch.tensor(images)))
    assert found.item() == pytest.approx(float(loss), rel=1e-4)
    gradients = tape.gradient(loss, ours.trainable_variables)
    for expected, gradient in zip(gradients, torch.autograd.grad(found, weights), strict=True):
        error = np.linalg.norm(as_in_keras(gradient) - expected)
        assert error < 1e-2 * np.linalg.norm(expected) + 1e-5  # A bias before a norm has none.
