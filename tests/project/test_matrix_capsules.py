"""The network of recipes/matrix_capsules.py."""

import matrix_capsules
import numpy as np

import keras_capsules as kc
from support import assert_close, stripes


def test_the_papers_small_sizes_give_its_grids_and_67k_weights():
    model = matrix_capsules.build((32, 32, 1), 5, [64, 8, 16, 16], 3)
    grids = [layer.output[1].shape[1:] for layer in model.layers[3:6]]
    assert grids == [(14, 14, 8), (6, 6, 16), (4, 4, 16)]
    learnt = (w for w in model.trainable_weights if "batch_norm" not in w.path)
    assert round(sum(np.prod(w.shape) for w in learnt), -3) == 67_000


def test_reports_follow_the_poses_and_the_activations():
    model, [image] = (
        matrix_capsules.build((17, 17, 1), 3, [8, 2, 2, 2], 2),
        stripes(1, 0, (17, 17, 1))[0],
    )
    primary, hidden, *_ = kc.reports.capsules(model, image[None]).values()
    assert (primary.activations.shape, hidden.coupling.shape) == ((1, 7, 7, 2), (1, 3, 3, 18, 2))
    found = kc.reports.highlights(model, image)
    assert np.ptp(found.shares) > 0
    assert_close(found.shares.sum(axis=(1, 2)), found.scores, 1e-3)
