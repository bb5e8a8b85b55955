"""What an export says of TF Serving's batching."""

import keras
import numpy as np
import tensorflow as tf
from keras import Input, layers

import keras_capsules as kc
from processes import together
from support import assert_close, normal


def test_only_an_export_that_cannot_be_batched_says_so(tmp_path, capsys):
    def said(shape, layer):
        kc.export(keras.Sequential([Input(shape, name="steps"), layer]), tmp_path)
        return capsys.readouterr().err

    assert "batching" not in said((5, 2), layers.GlobalAveragePooling1D())
    advice = said((None, 2), layers.GlobalAveragePooling1D())
    assert "`steps` may differ" in advice
    assert "without --enable_batching" in advice
    assert "no row for each" in said((2,), layers.Lambda(lambda x: keras.ops.sum(x, axis=0)))


def test_signals_that_are_filled_to_one_length_can_be_batched(tmp_path, capsys):
    signals = [normal(12 + row % 5, 1, seed=row) for row in range(12)]
    data = kc.data.load((signals, np.arange(12) % 2), validation_split=0)
    run = kc.train(data, tmp_path / "run", epochs=1, verbose=False)
    folder = kc.export(run, tmp_path / "served")
    assert "uses the signature `padded`" in capsys.readouterr().err
    filled = [np.pad(x, [(0, 20 - len(x)), (0, 0)], constant_values=9) for x in signals[:3]]
    serve = tf.saved_model.load(str(folder)).signatures["padded"]
    found = serve(signal=np.stack(filled), length=[12, 13, 14])["scores"]
    assert_close(found, run.predict(signals[:3])["scores"], 1e-4)

    line = ["-m", "keras_capsules_cli", "export", run.path, "--to", tmp_path / "served"]
    [(status, _, printed)] = together((line, {}))
    assert (status, "without --enable_batching" in printed) == (0, True)
