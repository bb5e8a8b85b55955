"""Examples from arrays and lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, natural_order
from keras_capsules.data.pixels import check_pixels
from keras_capsules.data.texts import check_texts


def from_memory(inputs: Any, labels: Any, class_names: Sequence[str] | None = None) -> Examples:
    kind, inputs = _check_inputs(inputs)
    indices, names = encode_labels(labels, class_names)
    if len(inputs) != len(indices):
        raise InputError(
            f"There are {len(inputs):,} inputs but {len(indices):,} labels. Give one label each."
        )
    return Examples(kind, inputs, indices, names)


def _check_inputs(inputs: Any) -> tuple[str, np.ndarray]:
    if isinstance(inputs, str | bytes) or not hasattr(inputs, "__len__"):
        raise InputError(f"The inputs must be an array or a list. Received: {inputs!r:.60}")
    if any(isinstance(item, str | bytes) for item in inputs):
        return "text", check_texts(inputs)
    try:
        array = np.asarray(inputs)
    except ValueError:
        raise InputError("The inputs differ in shape. Bring them to one size.") from None
    return "image", check_pixels(array)


def encode_labels(labels: Any, class_names: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    """Reads names, whole numbers or one-hot rows. Numbers index `class_names`, where given."""
    array = np.asarray(labels)
    # NumPy would turn a NaN among strings into the name "nan".
    labels = np.asarray(labels, object) if array.dtype.kind in "US" else array
    names = None if class_names is None else check_class_names(class_names)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        names = names or [str(index) for index in range(labels.shape[1])]
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or not len(labels):
        raise InputError(
            "Labels must be one name or whole number an example, or one-hot rows. "
            f"Received: shape={labels.shape}"
        )
    if labels.dtype.kind in "uif":
        limit = len(names) if names else np.inf
        bad = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))
        if bad.any():
            rule = f"from 0 to {limit - 1}" if names else "of at least 0"
            raise InputError(
                f"Example {bad.argmax() + 1} has the label {labels[bad.argmax()]}, but numeric "
                f"labels must be whole numbers {rule}. Correct it, or pass the labels as strings."
            )
        if names:
            return labels.astype("int32"), names
        labels = labels.astype("int64")
    return _encode_names(labels.tolist(), names)


def _encode_names(labels: list[Any], names: list[str] | None) -> tuple[np.ndarray, list[str]]:
    texts = []
    for row, label in enumerate(labels, start=1):
        text = (label.decode() if isinstance(label, bytes) else str(label)).strip()
        if label is None or label != label or not text:
            raise InputError(f"Example {row} has no label. Label or remove it.")
        if names and text not in names:
            raise InputError(f"Example {row} has the label {text!r}. Add it to `class_names`.")
        texts.append(text)
    names = names or sorted(set(texts), key=natural_order)
    position = {name: index for index, name in enumerate(names)}
    return np.array([position[text] for text in texts], "int32"), names


def check_class_names(class_names: Sequence[str]) -> list[str]:
    names = [str(name) for name in class_names]
    if isinstance(class_names, str) or len(set(names)) != len(names):
        raise InputError(
            f"`class_names` must be a list of distinct names. Received: {class_names!r}"
        )
    return names
