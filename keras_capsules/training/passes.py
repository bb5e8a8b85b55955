"""Reading a user's training batches, epoch by epoch."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.batching.batches import Batches, not_restarted


class Passes:
    """Opens just the passes that `model.fit` would, since each one moves a shuffle on."""

    def __init__(self, data: Batches) -> None:
        self._data, self._is_new = data, True
        self._stream = chain.from_iterable(self._one_pass() for _ in count())
        self._begun: Generator[Any, None, None] | None = None

    @cached_property
    def first_batch(self) -> Any:
        """The first epoch still begins with it."""
        self._begun = self._epoch()
        return next(self._begun)

    def next_epoch(self) -> Generator[Any, None, None]:
        """Close it when the epoch ends."""
        begun, self._begun = self._begun, None
        with closing(begun or self._epoch()) as batches:
            if begun:
                yield self.first_batch
            yield from batches

    def skip(self, epochs: int) -> None:
        """A pass draws its order as it opens, so only a stream has to be read through."""
        for _ in range(epochs):
            with closing(self.next_epoch()) as batches:
                for _ in islice(batches, self._data.steps_per_epoch or 1):
                    pass

    def _epoch(self) -> Generator[Any, None, None]:
        data = self._data
        if data._source is not None:
            data._source.on_epoch_begin()
        try:
            steps = data.steps_per_epoch
            yield from islice(self._stream, steps) if steps else self._one_pass()
        finally:
            if data._source is not None:
                data._source.on_epoch_end()

    def _one_pass(self) -> Iterator[Any]:
        train = self._data.train
        if not self._is_new and train.cardinality() > 0:
            iter(train)  # `fit` opens one more after a pass of known length. The orders then agree.
        if (first := next(batches := iter(train), None)) is None:
            empty = InputError("`train` has no batches. Check its source and its batch size.")
            raise empty if self._is_new else not_restarted()
        self._is_new = False
        yield first
        yield from batches
