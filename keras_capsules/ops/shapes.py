"""Shapes in which a size may be unknown."""

import math
from collections.abc import Sequence

Sizes = Sequence[int | None]


def fits(found: Sizes, wanted: Sizes) -> bool:
    """Whether the two have one rank, and agree wherever both know a size."""
    pairs = zip(found, wanted, strict=False)
    return len(found) == len(wanted) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def flat_size(sizes: Sizes) -> int | None:
    """Their product, if all are known."""
    known = [size for size in sizes if size is not None]
    return math.prod(known) if len(known) == len(sizes) else None
