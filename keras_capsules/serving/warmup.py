"""The requests that TF Serving replays before it serves a version.

Their messages are defined in tensorflow-serving-api, which pins TensorFlow's version. They have so
few fields that writing them here spares users that package.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.serving.servable import Servable, Signature
from keras_capsules.serving.trials import Given

# Field numbers, from prediction_log.proto, predict.proto and model.proto.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _SIGNATURE_NAME, _INPUTS, _KEY, _VALUE = 6, 1, 1, 3, 2, 1, 2
# In batches, and for several signatures, they stay under the server's limit of 1,000 requests.
_MOST_ROWS = 4096


def with_warmup(make: Callable[[Given | None], Servable], example: Any, warmup: Any) -> Servable:
    """`example` only checks the export. What is stored is `warmup`, or else is made up."""
    stored = None if warmup is None else Given(warmup, "warmup", _MOST_ROWS)
    if example is None:
        return replace(servable := make(stored), warmup=servable.signatures)
    servable = make(Given(example))
    try:
        return replace(servable, warmup=make(stored).signatures)
    except InputError:
        if stored:
            raise
        return servable  # One request that fails would keep the server from loading the version.


def write_warmup(folder: Path, signatures: dict[str, Signature]) -> None:
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for name, signature in signatures.items():
            for inputs, _ in signature.trials:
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
