"""Names for a model's inputs and outputs, which are the same in every process.

A tensor is named by its key in the model's dict, or else by the name that the user gave its layer.
Failing both, it is named by the keys that lead to it, or is `input` or `output`. Names that
would repeat end in their position.
"""

import re
from typing import Any

import keras

from keras_capsules.models.parts import classifier_of

# What Keras calls an input before reloading and after, and one cut out of a larger model.
_UNNAMED_INPUT = re.compile(r"(keras_tensor|input_layer)(_\d+)?(CLONE)?")


def is_functional(model: keras.Model) -> bool:
    """Whether it knows its inputs and outputs, as a sequential model does once it is built."""
    return bool(getattr(model, "inputs", None))


def nested_inputs(model: keras.Model) -> Any:
    """`model.inputs`, nested as the model takes them."""
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def input_names(model: keras.Model) -> list[str]:
    """In the order of `model.inputs`."""
    model = classifier_of(model)
    given = [None if _UNNAMED_INPUT.fullmatch(x.name) else x.name for x in model.inputs]
    return _names(nested_inputs(model), given, "input")


def output_names(model: keras.Model) -> list[str]:
    """In the order of `model.outputs`."""
    model = classifier_of(model)
    if isinstance(model, keras.Sequential):
        last = model.layers[-1]
        return _names(last.output, [_given_name(last)] * len(model.outputs), "output")
    given = {operation.name: _given_name(operation) for operation in model.operations}
    return _names(model.output, [given[name] for name in model.output_names], "output")


def named_outputs(model: keras.Model, outputs: Any) -> dict[str, Any]:
    """What a call of any model returned, as a flat dict."""
    flat = keras.tree.flatten(outputs)
    if is_functional(classifier_of(model)):
        return dict(zip(output_names(model), flat, strict=True))
    return dict(zip(_names(outputs, [None] * len(flat), "output"), flat, strict=True))


def _given_name(operation: keras.Operation) -> str | None:
    """Keras's own name is the class's in snake case, with a count."""
    stem = re.sub(r"_\d+$|_", "", operation.name)
    return None if stem == type(operation).__name__.lower().replace("_", "") else operation.name


def _names(nested: Any, given: list[str | None], default: str) -> list[str]:
    names = []
    for index, (path, _) in enumerate(keras.tree.flatten_with_path(nested)):
        keys = "_".join(key for key in path if isinstance(key, str))
        unnamed = keys or (f"{default}_{index}" if len(given) > 1 else default)
        names.append(keys if keys and len(path) == 1 else given[index] or unnamed)
    while len(set(names)) < len(names):
        names = [f"{n}_{index}" if names.count(n) > 1 else n for index, n in enumerate(names)]
    return names
