"""Walking through a model."""

from collections.abc import Iterator

import keras


def sublayers(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Every layer below `layer`, once each: those of nested models, and those held by layers."""
    seen, waiting = {id(layer)}, [layer]
    while waiting:
        parent = waiting.pop()
        held = parent.layers if isinstance(parent, keras.Model) else vars(parent).values()
        for child in held:
            if isinstance(child, keras.Layer) and id(child) not in seen:
                seen.add(id(child))
                waiting.append(child)
                yield child
