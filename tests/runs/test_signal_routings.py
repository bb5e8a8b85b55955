"""The default signal model answers as its ridge does, whatever the routing."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.layers import DynamicRouting, EMRouting, HeinsenRouting, HyperplaneRouting
from support import assert_close, at_epoch, hums, interrupt

CLASSES = 8


@keras.saving.register_keras_serializable("tests")
class ByMass(kc.layers.Routing):
    """A user's routing whose scores are not sums of votes, and which does not say so."""

    def route(self, votes):
        coupling = votes.softmax(votes.lengths())
        return votes.weighted_sum(coupling), coupling, keras.ops.mean(coupling, axis=2)


def tones(count, seed, classes=CLASSES):
    """Noisy enough that a head which is only roughly right loses to the ridge."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    waves = np.sin(np.arange(32) * 0.3 * (1 + labels[:, None]) + rng.uniform(0, 7, (count, 1)))
    return waves + rng.normal(0, 1.1, waves.shape), labels


def train(out, routing, **options):
    data = kc.data.load(tones(64, 0), validation_split=0, test=tones(200, 1))
    return kc.train(data, out, routing=routing, verbose=False, **options)


ROUTINGS = {
    "shared": lambda: DynamicRouting(CLASSES, 8, share_weights=True),
    "shared mean": lambda: DynamicRouting(CLASSES, 8, share_weights=True, scale_by_count=True),
    "sum": lambda: DynamicRouting(CLASSES, 8),
    "normalised": lambda: DynamicRouting(CLASSES, 8, batch_norm=True),
    "shared em": lambda: EMRouting(CLASSES, 8, share_weights=True),
    "vote": lambda: HyperplaneRouting(CLASSES, 4, project="vote"),
    "heinsen": lambda: HeinsenRouting(CLASSES, 8),
    "own": lambda: ByMass(CLASSES, 4, scale_by_count=True),
}


@pytest.mark.parametrize(
    "name", [*ROUTINGS, "consistency", "hyperplane", "attention", "em", "inverted", "self"]
)
def test_every_routing_comes_near_the_ridge(name, tmp_path):
    routing = ROUTINGS[name]() if name in ROUTINGS else name
    run = train(tmp_path, routing)
    assert run.metrics["test_accuracy"] >= run.rivals["test"]["accuracy"] - 0.025 > 0.6
    assert run.model.get_layer("class_capsules").share_weights == getattr(
        routing, "share_weights", False
    )


def test_a_projected_head_resumes_exports_and_gains_a_class(tmp_path):
    run, signals = train(tmp_path / "whole", "inverted"), tones(8, 2)[0]
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", "inverted", callbacks=[at_epoch(2, interrupt)])
    resumed = train(tmp_path / "cut", "inverted", resume=True)
    assert_close(resumed.predict(signals)["scores"], run.predict(signals)["scores"], 1e-6)
    kc.export(run, tmp_path / "export")
    found = kc.reports.highlights(run, signals[0])
    assert_close(found.shares.sum(axis=1), found.scores)
    few = kc.data.load(tones(18, 3, 9), validation_split=0, test=tones(200, 1))
    grown = kc.train(few, tmp_path / "grown", start_from=run, verbose=False)
    assert grown.metrics["test_accuracy"] > grown.rivals["test"]["accuracy"] + 0.05


def test_a_projected_head_gives_several_labels_without_fitted_thresholds(tmp_path):
    data = kc.data.load(hums(40, 0), validation_split=0, test=hums(20, 1))
    run = kc.train(data, tmp_path, routing="em", verbose=False)
    assert run.metrics["test_micro_f1"] == 1
