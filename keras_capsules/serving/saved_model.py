"""The SavedModel format, for TF Serving."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import tensorflow as tf

from keras_capsules._sublayers import sublayers
from keras_capsules.serving.portable import check_portable
from keras_capsules.serving.servable import Servable, Signature
from keras_capsules.serving.trials import Trial, Trials, check_outputs, on_cpu
from keras_capsules.serving.warmup import write_warmup

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


def write_saved_model(servable: Servable, checks: Trials, warmup: Trials, folder: Path) -> None:
    write_signatures(servable.model, servable.signatures, folder)
    (extra := folder / "assets.extra").mkdir()
    servable.write_assets(extra)
    if warmup:
        with _raising_os_errors():
            write_warmup(extra, warmup)
    with on_cpu():
        loaded = tf.saved_model.load(str(folder))
    for name, trials in checks.items():
        check_outputs(servable.model, trials, loaded.signatures[name])


def write_signatures(model: keras.Model, signatures: dict[str, Signature], folder: Path) -> None:
    archive = keras.export.ExportArchive()
    # Weights are found by tracing, but lookup tables are not. Tracking a layer with weights would
    # store each twice on Keras 3.15.
    for layer in sublayers(model):
        if layer.built and not layer.variables:
            archive.track(layer)
    for name, signature in signatures.items():
        endpoint = archive.add_endpoint(name, signature.function, signature.specs)
        check_portable(endpoint.get_concrete_function())
    with _raising_os_errors():
        archive.write_out(str(folder), verbose=False)


def batching_advice(servable: Servable, trials: list[Trial]) -> str | None:
    """`None` if the server can batch requests. It pads none in a way that keeps the answer."""
    specs = servable.plain.specs
    if names := [spec.name for spec in specs if None in spec.shape.as_list()[1:]]:
        way = "sends the same sizes"
        if "padded" in servable.signatures:
            way = "uses the signature `padded`, and fills its signals to one agreed length"
        return (
            f"`{names[0]}` may differ in size between requests, which then fail if they are "
            f"batched. Serve this export without --enable_batching, unless every client {way}. Do "
            "not set `pad_variable_length_inputs`, which changes the answers."
        )
    for inputs, outputs in trials:
        for name, y in outputs.items():
            if y.shape[:1] != inputs[specs[0].name].shape[:1]:
                return (
                    f"`{name}` has no row for each input, so a server cannot divide it among "
                    "requests. Serve this export without --enable_batching."
                )
    return None


@contextmanager
def _raising_os_errors() -> Iterator[None]:
    """TensorFlow reports a failed write in classes of its own, ending with the system's words."""
    try:
        yield
    except tf.errors.OpError as error:
        for code in _WRITE_ERRORS:
            if os.strerror(code) in error.message:
                raise OSError(code, os.strerror(code)) from None
        raise
