import pytest
import tensorflow as tf

import keras_capsules as kc
from support import assert_close, stripe_data, stripes

pytestmark = pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")


def test_training_uses_the_gpu_and_scores_as_the_cpu_does(tmp_path, capsys):
    run = kc.train(stripe_data(), tmp_path, epochs=4, batch_size=8)
    assert " on GPU" in capsys.readouterr().err
    assert "GPU" in run.model.weights[0].value.device
    images = stripes(6)[0].astype("float32")
    with tf.device("CPU"):
        expected = kc.load_run(tmp_path).model(images)
    assert_close(run.predict(images)["scores"], expected, 5e-3)  # TensorFloat-32 has 10 bits.
