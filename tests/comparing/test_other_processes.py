import numpy as np
import pytest

import keras_capsules as kc
from processes import python, together

# As in a notebook, the routing is defined where no worker can import it.
SCRIPT = """
import os, signal, sys, keras, keras_capsules as kc
from support import stripes

@keras.saving.register_keras_serializable("notebook")
class ByLength(kc.layers.Routing):
    def couple(self, votes):
        return votes.softmax(votes.lengths())

def build(data):
    layers = [keras.layers.Rescaling(1 / 255), kc.layers.PrimaryCapsule2D(2, 4, 3, strides=3)]
    layers += [ByLength(3, 4), kc.layers.CapsuleLength()]
    return keras.Sequential([keras.Input((8, 11, 3)), *layers])

def compare(**options):
    models, data = {"own": build, "linear": "baseline"}, kc.data.load(stripes(60))
    result = kc.compare(data, sys.argv[1], models, folds=2, epochs=3, resume=True, **options)
    assert not result.failures, result.failures
"""
ON_DASK = """
import joblib
from dask.distributed import Client, LocalCluster
cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
    compare(jobs=-1)
    print(sum(client.run(lambda: "keras_capsules.comparing.fitting" in sys.modules).values()))
"""
KILLED = """
epochs = iter(range(99))
def kill(epoch, logs):
    if sys.argv[2:] and next(epochs) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
compare(callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=kill)])
"""


def scores_in(folder):
    return kc.load_comparison(folder).predictions["own"]["scores"]


@pytest.fixture(scope="module")
def expected(made_once):
    return scores_in(made_once("in one process", lambda out: python(f"{SCRIPT}\ncompare()", out)))


def test_a_dask_cluster_gives_the_same_answers(expected, tmp_path):
    assert int(python(SCRIPT + ON_DASK, tmp_path, fresh=True)) > 0
    np.testing.assert_array_equal(scores_in(tmp_path), expected)


def test_a_killed_comparison_resumes_to_the_same_answers(expected, tmp_path):
    [(status, _, _)] = together((["-c", SCRIPT + KILLED, tmp_path, "kill"], {}))
    assert status == -9
    assert len(scores_in(tmp_path)) == 30
    python(SCRIPT + KILLED, tmp_path)
    np.testing.assert_array_equal(scores_in(tmp_path), expected)
