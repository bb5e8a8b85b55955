"""The SavedModel format, for TF Serving."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import tensorflow as tf

from keras_capsules._sublayers import sublayers
from keras_capsules.serving.checks import check_outputs, check_portable
from keras_capsules.serving.servable import Servable, Signature
from keras_capsules.serving.trials import on_cpu
from keras_capsules.serving.warmup import write_warmup

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


def write_saved_model(servable: Servable, folder: Path) -> None:
    write_signatures(servable.model, servable.signatures, folder)
    (extra := folder / "assets.extra").mkdir()
    servable.write_assets(extra)
    if servable.warmup:
        with _raising_os_errors():
            write_warmup(extra, servable.warmup)
    with on_cpu():
        loaded = tf.saved_model.load(str(folder))
    for name, signature in servable.signatures.items():
        check_outputs(servable.model, signature.trials, loaded.signatures[name])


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
