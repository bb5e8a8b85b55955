"""The requests that TF Serving replays before it serves a version.

Their messages are defined in tensorflow-serving-api, which pins TensorFlow's version. They have so
few fields that writing them here spares users that package.
"""

from pathlib import Path

import tensorflow as tf

from keras_capsules.serving.trials import Trials

# Field numbers, from prediction_log.proto, predict.proto and model.proto.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _SIGNATURE_NAME, _INPUTS, _KEY, _VALUE = 6, 1, 1, 3, 2, 1, 2


def write_warmup(folder: Path, warmup: Trials) -> None:
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for name, trials in warmup.items():
            for inputs, _ in trials:
                request = _field(_MODEL_SPEC, _field(_SIGNATURE_NAME, name.encode()))
                for key, x in inputs.items():
                    tensor = tf.make_tensor_proto(x.numpy(), x.dtype).SerializeToString()
                    request += _field(_INPUTS, _field(_KEY, key.encode()) + _field(_VALUE, tensor))
                writer.write(_field(_PREDICT_LOG, _field(_REQUEST, request)))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field: its tag, its length in groups of seven bits, and its content."""
    head, length = [number << 3 | 2], len(content)
    while length >= 128:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content
