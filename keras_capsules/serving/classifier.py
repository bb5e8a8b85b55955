"""All that an export knows of classes: which models have them, and their signatures."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.classification.deciding import DecidingRun
from keras_capsules.classification.decision import decision_for
from keras_capsules.classification.modalities import modality_of
from keras_capsules.classification.modalities.base import Encoding, Modality
from keras_capsules.classification.outputs import with_capsules
from keras_capsules.layers import CapsuleLength
from keras_capsules.models.endpoints import is_functional
from keras_capsules.models.parts import classifier_of
from keras_capsules.serving.servable import Servable, Signature, Tensors, call, input_specs


def is_classifier(model: keras.Model) -> bool:
    """Whether it plainly scores an image, a signal or a text for each of several classes."""
    shape = model.outputs[0].shape
    has_row = len(model.outputs) == 1 and len(shape) == 2 and (shape[1] or 0) > 1
    return has_row and _modality_if_any(model) is not None and _ends_in_scores(model)


def servable_classifier(
    model: keras.Model,
    class_names: Sequence[str] | None,
    thresholds: Sequence[float] | None,
    stored: DecidingRun | None = None,
) -> Servable:
    """A `stored` run has its own decision, and a modality that reads files as training did."""
    if stored:
        decision = stored.decision.changed(class_names, thresholds)
    else:
        decision = decision_for(model, class_names, thresholds)
    modality = stored.modality if stored else _modality_if_any(model)
    specs = [modality.input_spec(model)] if modality else input_specs(model)
    described = with_capsules(model) if len(specs) == 1 else None

    def scores(*inputs: tf.Tensor) -> Tensors:
        return {"scores": tf.cast(keras.tree.flatten(call(model, *inputs))[0], tf.float32)}

    @tf.function(input_signature=specs, autograph=False)  # One trace serves every signature.
    def run(*inputs: tf.Tensor) -> Tensors:
        outputs = call(described, *inputs) if described else scores(*inputs)
        capsules = {name: tf.cast(outputs[name], tf.float32) for name in {"capsules"} & {*outputs}}
        if modality and (blank := modality.is_blank(*inputs)) is not None:
            outputs["blank"] = blank
        return decision.answer(outputs) | capsules

    def classify(*inputs: tf.Tensor) -> Tensors:
        return {name: value for name, value in run(*inputs).items() if name != "capsules"}

    def decoding(encoding: Encoding) -> Signature:
        return Signature(lambda *x: classify(encoding.decode(*x)), encoding.specs, encoding.encode)

    signatures = {"serving_default": Signature(classify, specs)}
    if described and "capsules" in described.output:
        signatures["capsules"] = Signature(lambda x: run(x), specs)
    if modality:
        signatures |= {name: decoding(each) for name, each in modality.encodings(model).items()}
    draw = partial(modality.trial_inputs, model) if modality else None
    return Servable(model, Signature(scores, specs), signatures, decision.write, draw)


def _modality_if_any(model: keras.Model) -> Modality | None:
    """Many models take volumes, so only an input that is named for its kind counts as one."""
    with suppress(InputError):
        modality, first = modality_of(model), model.inputs[0]
        return modality if len(first.shape) < 5 or first.name == modality.kind else None
    return None


def _ends_in_scores(last: keras.Operation) -> bool:
    last = classifier_of(last)
    if isinstance(last, keras.Sequential):
        return _ends_in_scores(last.layers[-1])
    if is_functional(last):
        final = last.operations[-1]
        if isinstance(final, keras.layers.Average):
            members = keras.tree.flatten(final.input)
            return all(_ends_in_scores(keras.Model(last.input, scores)) for scores in members)
        return _ends_in_scores(final)
    # The operations that `keras.ops` adds to a model have no public classes.
    name = getattr(getattr(last, "activation", None), "__name__", type(last).__name__)
    return isinstance(last, CapsuleLength) or name.lower() in ("softmax", "sigmoid")
