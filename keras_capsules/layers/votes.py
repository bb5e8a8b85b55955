"""What a routing's hooks are given: the votes, behind one order of axes whatever their layout."""

from functools import cached_property, reduce

import keras
from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.options import Options, check_over
from keras_capsules.ops.holding import held
from keras_capsules.ops.numerics import dtype_of, length, softmax, squashed, widen
from keras_capsules.ops.shapes import fits
from keras_capsules.ops.vote_layouts import DroppedVotes, InputCapsules, VoteLayout


class Votes:
    """The votes `û_ij = u_i W_ij` of N inputs for J outputs of width e, in a batch of B.

    Results are ordinary tensors, in float32 or wider, with the outputs on axis 1. Transpositions
    lead to and from the layout's order, and a compiled graph drops those that cancel.

    Attributes:
        applied: The names of the options that the hooks' calls have honoured.
    """

    def __init__(
        self,
        routing: keras.Layer,
        options: Options,
        layout: VoteLayout,
        source: InputCapsules,
        kernel: Tensor,
        training: bool | None,
    ) -> None:
        self._routing, self._layout, self._source, self._kernel = routing, layout, source, kernel
        self._outputs, self._dim = routing.num_capsules, kernel.shape[-1]
        self._dtype, self._even_share = dtype_of(kernel), 1 / (self._outputs + routing.leaky)
        self._zeros: Tensor = object()
        self._uniform: Tensor = object()
        self._softmax: Tensor = object()
        self._normalized: Tensor = object()
        self._options, self.applied = options, set[str]()
        self._is_scaled = routing.scale_by_count and options.softmax_over == "outputs"
        self.training, self.normalizations = bool(training), 0
        self._given_training = training  # Keras fills in `None` from the outer call.
        if training and options.vote_dropout:
            ones = self._turned(ops.ones((source.rows, self._outputs, source.number), self._dtype))
            factors = keras.random.dropout(ones, options.vote_dropout, seed=routing.dropout_seed)
            self._layout, self._source = DroppedVotes(layout, factors), source._replace(total=None)

    @cached_property
    def inputs(self) -> Tensor:
        """The input capsules, (B, N, d), with zeros at padding."""
        capsules = widen(self._source.capsules())
        rows, count, window, width = ops.shape(capsules)
        return ops.reshape(capsules, (rows, count, window * width))

    @cached_property
    def matrices(self) -> Tensor:
        """`W`, (N, J, d, e), which turns `inputs` into the votes."""
        kernel, count = self._kernel, self._source.number
        if len(kernel.shape) == 5:  # A summed window's input is all the capsules of one type.
            kernel = ops.transpose(kernel, (1, 2, 0, 3, 4)) if count == kernel.shape[1] else kernel
            return ops.reshape(kernel, (count, self._outputs, -1, self._dim))
        return ops.broadcast_to(kernel, (count, self._outputs, *kernel.shape[-2:]))

    @cached_property
    def activations(self) -> Tensor:
        """The inputs' lengths, or the activations that the call gave, (B, N)."""
        if self._source.activations is not None:
            return self._source.activations
        return ops.mean(length(self._source.capsules()), axis=2)

    @cached_property
    def mask(self) -> Tensor:
        """(B, N): 1 for an input, and 0 for padding."""
        if self._source.mask is None:
            return ops.ones((self._source.rows, self._source.number), self._dtype)
        return ops.cast(self._source.mask, self._dtype)

    @cached_property
    def scale(self) -> Tensor:
        """(B, 1, 1): the factor that `total` and `weighted_sum` apply."""
        if not self._is_scaled:
            return ops.ones((self._source.rows, 1, 1), self._dtype)
        counts = ops.maximum(ops.sum(self.mask, axis=1), 1)
        return ops.reshape(self._outputs / counts, (-1, 1, 1))

    def total(self) -> Tensor:
        """`Σ_i û_ij`, (B, J, e)."""
        self.applied.add("vote_dropout")
        return self._scaled(self._layout.total())

    def weighted_sum(self, c: Tensor | float) -> Tensor:
        """`Σ_i c_ij û_ij`, (B, J, e), plus any bias.

        `c` is (B, J, N), one number for all pairs, or (B, J, N, e) to weigh each component apart.
        """
        self.applied |= {"use_bias", "vote_dropout"}
        s = self._weighted_sum(self._even_share if c is self._uniform else c)
        return s + ops.cast(self._routing.sum_bias, self._dtype) if self._options.use_bias else s

    def _weighted_sum(self, c: Tensor | float) -> Tensor:
        if isinstance(c, int | float) and self._source.total:
            return self._source.total() * (c * self.scale if self._is_scaled else c)
        if isinstance(c, int | float):
            return self._scaled(self._layout.total() * c)
        c = self._of_pairs(c, "`weighted_sum` takes a coupling")
        if len(c.shape) == 4:
            return ops.sum(held(c) * self.values(), axis=2) * self.scale
        return self._scaled(self._layout.weighted_sum(self._turned(held(c))))

    def agreement(self, v: Tensor, *more: Tensor) -> Tensor:
        """`û_ij · v_j`: (B, J, e) to (B, J, N). Several `v` are added up first."""
        checked = (
            self._checked(x, self._dim, "`agreement` takes outputs", "e") for x in (v, *more)
        )
        found = self._layout.agreement(reduce(ops.add, map(self._turned, checked)))
        return self._turned_back(self.as_coupling(found))

    def lengths(self) -> Tensor:
        """`|û_ij|`, (B, J, N)."""
        return self._turned_back(self._layout.lengths())

    def values(self) -> Tensor:
        """`û_ij`, (B, J, N, e). Only this stores the votes, so it costs time and memory."""
        self.applied.add("vote_dropout")
        return self._values

    @cached_property
    def _values(self) -> Tensor:
        return self._layout.values()

    def zeros(self) -> Tensor:
        """Logits to start from, (B, J, N)."""
        zeros = ops.zeros((self._source.rows, self._outputs, self._source.number), self._dtype)
        # Their softmax is uniform, which makes the first pass a plain sum. On PyTorch `+=` would
        # change them in place, unseen.
        if keras.config.backend() in ("tensorflow", "jax"):
            self._zeros = zeros
        return zeros

    def uniform(self) -> Tensor | float:
        """The softmax of `zeros()`, for `weighted_sum`. Over the outputs it is one number."""
        if self._options.softmax_over == "inputs":
            return self.softmax(self.zeros())
        return self._even_share

    def softmax(self, b: Tensor, over: str | None = None) -> Tensor:
        """Of logits (B, J, N) or (B, J, N, e), over the "outputs" or the unmasked "inputs".

        `over` defaults to the layer's `softmax_over`. Either way it honours `leaky`.
        """
        over = self._options.softmax_over if over is None else check_over("over", over)
        if over == self._options.softmax_over:
            self.applied.add("softmax_over")
        if over == "outputs" and b is self._zeros:
            self._uniform = b + self._even_share
            return self._uniform
        b, leaky = self._of_pairs(b, "`softmax` takes logits"), self._routing.leaky
        axis = 1 if over == "outputs" else 2
        mask = None if over == "outputs" or self._source.mask is None else self.mask[:, None]
        if len(b.shape) == 4:
            mask = None if mask is None else mask[..., None]
            return self.as_coupling(softmax(b, axis, leaky, mask))
        mask = None if mask is None else self._turned(mask)
        c = softmax(self._turned(b), self._layout.order.index(axis), leaky, mask)
        self._softmax = self._turned_back(self.as_coupling(c))
        return self._softmax

    def as_coupling(self, c: Tensor) -> Tensor:
        """`c`, as a constant if the layer has `coupling_gradient=False`."""
        is_constant = c is self._uniform or c is self._softmax
        return c if self._routing.coupling_gradient or is_constant else ops.stop_gradient(c)

    def squash(self, s: Tensor) -> Tensor:
        """The layer's `squash` of (B, J, e)."""
        self.applied.add("squash")
        if s is self._normalized:  # The last sums leave in this order of axes.
            return squashed(s, self._options.squash)
        s = self._turned(self._checked(s, self._dim, "`squash` takes sums", "e"))
        return self._turned_back(squashed(s, self._options.squash, self._layout.order.index(2)))

    def normalize(self, s: Tensor) -> Tensor:
        """Batch normalisation of (B, J, e), if the layer has it. Call it once, in the last pass."""
        s = self._checked(s, self._dim, "`normalize` takes sums", "e")
        if self._routing.batch_norm:
            self.normalizations += 1
            flat, mask = ops.reshape(s, (-1, self._outputs * self._dim)), self._source.live_rows
            flat = self._routing.normalization(flat, training=self._given_training, mask=mask)
            s = ops.reshape(flat, (-1, self._outputs, self._dim))
        self._normalized = s
        return s

    def _turned(self, x: Tensor) -> Tensor:
        return x if self._layout.order == (0, 1, 2) else ops.transpose(x, self._layout.order)

    def _turned_back(self, x: Tensor) -> Tensor:
        back = tuple(map(self._layout.order.index, range(3)))
        return x if back == (0, 1, 2) else ops.transpose(x, back)

    def _scaled(self, sums: Tensor) -> Tensor:
        return self._turned_back(sums * self._turned(self.scale) if self._is_scaled else sums)

    def _of_pairs(self, x: Tensor, what: str) -> Tensor:
        """It may also have a number for each component of a vote."""
        if len(getattr(x, "shape", ())) != 4:
            return self._checked(x, self._source.number, what, "N")
        pairs = (self._source.rows, self._outputs, self._source.number)
        check_shape(x, (*pairs, self._dim), f"{what} (B, J, N, e)")
        return ops.cast(x, self._dtype)

    def _checked(self, x: Tensor, last: Tensor | int, what: str, letter: str) -> Tensor:
        check_shape(x, (self._source.rows, self._outputs, last), f"{what} (B, J, {letter})")
        return ops.cast(x, self._dtype)


def check_shape(x: Tensor, expected: Shape, what: str) -> None:
    wanted = tuple(size if isinstance(size, int) else None for size in expected)
    found = tuple(getattr(x, "shape", ()))
    if not fits(found, wanted):
        raise InputError(
            f"In a routing, {what}, which is {wanted} here. The outputs are on axis 1, and adding "
            f"`votes.zeros()` broadcasts logits. Received: {found or x!r}"
        )
