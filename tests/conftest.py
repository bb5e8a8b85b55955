import os

# Before Keras loads. The second keeps TFDS from asking whether it runs on Google Cloud.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"

import keras
import pytest


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def policy():
    """Sets the global dtype policy for one test."""
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def image_run(tmp_path_factory):
    import keras_capsules as kc
    from support import stripe_data

    out = tmp_path_factory.mktemp("runs") / "stripes"
    return kc.train(stripe_data(), out, epochs=4, batch_size=8, verbose=False)


@pytest.fixture(scope="session")
def text_run(tmp_path_factory):
    import keras_capsules as kc
    from support import sentences, word_vectors

    data = kc.data.load(sentences(100), test=sentences(20, 1))
    out = tmp_path_factory.mktemp("runs") / "sentences"
    return kc.train(data, out, vectors=word_vectors(), epochs=4, max_length=20, verbose=False)
