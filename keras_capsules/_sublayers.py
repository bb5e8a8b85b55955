"""Layers that hold other layers, and walking through them."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras


class ParentLayer(keras.Layer):
    """A frozen one freezes each sublayer that it is given. Keras does so only on `.trainable =`,
    not for the constructor's `trainable=False`, through which a layer is loaded and cloned."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for child in value if isinstance(value, list | tuple) else [value]:
            if isinstance(child, keras.Layer) and not self.trainable:
                child.trainable = False


def sublayers(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Every layer below `layer`, once each: those of nested models, and those held by layers."""
    seen, waiting = {id(layer)}, [layer]
    while waiting:
        parent = waiting.pop()
        held = _held_by(vars(parent).values())
        for child in parent.layers if isinstance(parent, keras.Model) else held:
            if isinstance(child, keras.Layer) and id(child) not in seen:
                seen.add(id(child))
                waiting.append(child)
                yield child


def attributes(layer: keras.Layer, kind: Any) -> dict[str, Any]:
    """What the layer keeps of this kind in its public attributes, or in their lists or dicts."""
    return {
        f"{name}[{index}]" if index else name: each
        for name, value in vars(layer).items()
        for index, each in enumerate(_held_by([value]))
        if isinstance(each, kind) and not name.startswith("_")
    }


def _held_by(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        value = list(value.values()) if isinstance(value, dict) else value
        yield from value if isinstance(value, list | tuple) else [value]


def flat_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """A model's layers in their order, with those of a nested model in its place."""
    for layer in model.layers:
        yield from flat_layers(layer) if isinstance(layer, keras.Model) else [layer]


def seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """The variables from which dropout and other random layers draw."""
    return [variable for variable in layer.variables if variable.name == "seed_generator_state"]
