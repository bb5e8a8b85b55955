"""recipes/matrix_capsules.py, on tiny data."""

import json
import runpy
import sys

import matrix_capsules
import numpy as np

import keras_capsules as kc
from support import ROOT, stripes


def test_the_papers_small_sizes_give_its_grids_and_67k_weights():
    model = matrix_capsules.build((32, 32, 1), 5, [64, 8, 16, 16], 3)
    grids = [layer.output[1].shape[1:] for layer in model.layers[3:6]]
    assert grids == [(14, 14, 8), (6, 6, 16), (4, 4, 16)]
    learnt = (w for w in model.trainable_weights if "batch_norm" not in w.path)
    assert round(sum(np.prod(w.shape) for w in learnt), -3) == 67_000


def test_the_command_learns_and_records_its_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kc, "reuse_memory", lambda: None)  # It would outlast the test.
    for name, seed in {"train": 0, "test": 1}.items():
        images, labels = stripes(150, seed, shape=(17, 17, 1))
        np.savez(f"{name}.npz", x=images, y=labels)
    line = "matrix_capsules.py --data . --sizes 8 4 4 4 --epochs 25 --figures figures.jsonl"
    monkeypatch.setattr(sys, "argv", line.split())
    runpy.run_path(str(ROOT / "recipes" / "matrix_capsules.py"), run_name="__main__")
    assert json.loads((tmp_path / "figures.jsonl").read_text())["test"] > 0.9
