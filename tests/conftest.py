import gc
import os
import shutil

# Before Keras loads. This keeps TFDS from asking whether it runs on Google Cloud.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' tensors are tiny, so threads and oneDNN's graph passes cost more than they save.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import filelock
import keras
import pytest


@pytest.fixture(scope="session", autouse=True)
def _rare_collections():
    """Tracing makes many objects, and each collection would walk all that was imported too."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def policy():
    """Sets the global dtype policy for one test."""
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Returns the folder that `make(folder)` filled, in whichever worker asked for it first."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, make):
        with filelock.FileLock(base / f"{name}.lock"):
            if not (done := base / f"{name}.done").exists():
                make(base / name)
                done.touch()
        return base / name

    return folder


@pytest.fixture(scope="session")
def image_run(made_once):
    import keras_capsules as kc
    from support import stripe_data

    def train(out):
        kc.train(stripe_data(), out, epochs=4, batch_size=8, verbose=False)

    return kc.load_run(made_once("stripes", train))


@pytest.fixture(scope="session")
def calibrated_run(made_once):
    import keras_capsules as kc
    from support import STRIPE_NAMES, stripes, tiny_image_model

    def train(out):
        data = kc.data.load(stripes(180), class_names=STRIPE_NAMES)
        kc.train(data, out, model=tiny_image_model(), epochs=6, learning_rate=0.03, verbose=False)

    return kc.load_run(made_once("calibrated", train))


@pytest.fixture(scope="session")
def text_run(made_once):
    import keras_capsules as kc
    from support import sentences, word_vectors

    def train(out):
        data = kc.data.load(sentences(100), test=sentences(20, 1))
        kc.train(data, out, vectors=word_vectors(), epochs=4, max_length=20, verbose=False)

    return kc.load_run(made_once("sentences", train))


@pytest.fixture(scope="session")
def exported(made_once):
    """Returns the first version of a shared run's SavedModel."""
    import keras_capsules as kc

    def version(run):
        return made_once(f"{run.path.name} export", lambda to: kc.export(run.path, to)) / "1"

    return version


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    """The working folder is a new one, with a copy of the trained runs."""
    from support import ROOT, TRAINED_RUNS

    for name in TRAINED_RUNS:
        shutil.copytree(ROOT / "saved_models" / name, tmp_path / "saved_models" / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def application(monkeypatch):
    """The name of an image backbone that needs no download and no extra."""
    from support import tiny_application

    monkeypatch.setattr(keras.applications, "TinyNet", tiny_application, raising=False)
    return "TinyNet"
