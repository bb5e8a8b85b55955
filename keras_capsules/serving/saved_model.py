"""The SavedModel format, for TF Serving."""

from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from keras_capsules.serving.checks import (
    BATCH_SIZES,
    check_portable,
    check_scores,
    lookup_layers,
    on_cpu,
)
from keras_capsules.serving.servable import Servable
from keras_capsules.serving.signatures import Signature, signatures_of, trial_inputs
from keras_capsules.serving.warmup import write_warmup


def write_saved_model(servable: Servable, folder: Path) -> None:
    model, signatures = servable.model, signatures_of(servable)
    archive = keras.export.ExportArchive()
    # Weights are found by tracing, but lookup tables are not. Tracking the whole model would
    # store each weight twice on Keras 3.15.
    for layer in lookup_layers(model):
        archive.track(layer)
    for name, signature in signatures.items():
        endpoint = archive.add_endpoint(name, signature.function, [signature.spec])
        check_portable(endpoint.get_concrete_function())
    archive.write_out(str(folder), verbose=False)
    (extra := folder / "assets.extra").mkdir()
    servable.decision.write(extra)
    write_warmup(extra, _requests(signatures, model))

    with on_cpu():
        loaded = tf.saved_model.load(str(folder))

    def scores(inputs: tf.Tensor) -> Iterator[tf.Tensor]:
        for name, signature in signatures.items():
            request = {signature.spec.name: signature.encode(inputs)}
            yield loaded.signatures[name](**request)["scores"]

    check_scores(model, scores)


def _requests(
    signatures: dict[str, Signature], model: keras.Model
) -> Iterator[tuple[str, str, tf.Tensor]]:
    for name, signature in signatures.items():
        for count in BATCH_SIZES:
            yield name, signature.spec.name, signature.encode(trial_inputs(model, count))
