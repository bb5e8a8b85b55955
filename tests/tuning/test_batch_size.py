import keras_tuner
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.training.checkpoint import Checkpoint
from support import normal, record_of, stripe_data, stripes, tiny_image_model


def with_batch_size(hp):
    hp.Choice("batch_size", [6, 24])
    model = tiny_image_model()
    model.compile("adam", kc.losses.SparseMarginLoss(), metrics=["accuracy"])
    return model


@pytest.fixture
def steps(monkeypatch):
    """The optimiser's count of steps at the end of each epoch."""
    counts, end = [], Checkpoint.on_epoch_end

    def counting(self, *arguments, **options):
        counts.append(int(self.model.optimizer.iterations))
        return end(self, *arguments, **options)

    monkeypatch.setattr(Checkpoint, "on_epoch_end", counting)
    return counts


def sizes_of(run):
    return [row["values"]["batch_size"] for row in sorted(run.trials, key=lambda x: x["trial"])]


def test_a_range_starts_at_the_default_and_goes_on_when_resumed(tmp_path, steps):
    data, space = stripe_data(), {"batch_size": (2, 36), "routing": "dynamic", "iterations": 1}
    kc.tune(data, tmp_path, space=space, trials=1, epochs=1, verbose=False)
    run = kc.tune(data, tmp_path, trials=2, resume=True, verbose=False)
    default, other = sizes_of(run)
    assert default == len(data.train) // 8 != other
    assert steps == [len(data.train) // size for size in (default, other)]
    assert record_of(run.path)["settings"]["batch_size"] == run.trials[0]["values"]["batch_size"]


def test_a_users_hypermodel_may_declare_it(tmp_path, steps):
    data = stripe_data()
    run = kc.tune(data, tmp_path, hypermodel=with_batch_size, trials=2, epochs=1, verbose=False)
    assert sizes_of(run) == [6, 24]
    assert steps == [len(data.train) // size for size in sizes_of(run)]


@pytest.mark.quick
def test_it_is_searched_only_on_request():
    kc.tuning.SignalHyperModel((12, 2), 3).build(hp := keras_tuner.HyperParameters())
    assert "batch_size" not in hp.values


def test_a_search_that_would_ignore_it_is_refused_before_any_trial(tmp_path):
    out, (images, _) = tmp_path / "search", stripes(6)
    with pytest.raises(kc.InputError, match="both given and searched"):
        kc.tune(stripe_data(), out, space={"batch_size": [4, 8]}, batch_size=4)
    with pytest.raises(kc.InputError, match="at least 1"):
        kc.tune(stripe_data(), out, space={"batch_size": [0, 8]})
    rows = tf.data.Dataset.from_tensor_slices((images, np.arange(6) % 3)).batch(3)
    with pytest.raises(kc.InputError, match="cannot be searched on batches"):
        kc.tune(kc.data.from_batches(rows, rows), out, hypermodel=with_batch_size, epochs=1)
    assert not out.exists()


def test_a_stock_tuner_gives_it_to_fit_with_arrays():
    hypermodel = kc.tuning.SignalHyperModel((12, 2), 3, space={"batch_size": [3, 4]})
    model = hypermodel.build(hp := keras_tuner.HyperParameters())
    x, y = normal(12, 12, 2), np.arange(12) % 3
    hypermodel.fit(hp, model, x, y, verbose=0)
    assert int(model.optimizer.iterations) == 4
    with pytest.raises(kc.InputError, match="give the tuner arrays"):
        hypermodel.fit(hp, model, tf.data.Dataset.from_tensor_slices((x, y)).batch(6))
