"""The base of every routing: its kernel, masks, normalisation, precision and config."""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._observing import LayerOutput, report
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.base import CapsuleLayer
from keras_capsules.layers.configs import added_arguments, arguments, default_of, serialized
from keras_capsules.layers.options import NOT_SCORES, Options
from keras_capsules.layers.primary import BATCH_NORM_MOMENTUM
from keras_capsules.layers.votes import Votes, check_shape
from keras_capsules.ops.holding import held
from keras_capsules.ops.masks import zero_masked
from keras_capsules.ops.numerics import SquashKind, direction, joined
from keras_capsules.ops.shapes import flat_size
from keras_capsules.ops.vote_layouts import InputCapsules, VoteLayout, with_best_layout

# Stands in for an unknown number of inputs when sizing a shared kernel: about a sentence's worth.
_TYPICAL_NUM_INPUTS = 128
# The most that an untrained matrix lengthens a capsule for a mean, which one input must not fill.
_MAX_GAIN_OF_MEAN = 2.0
# Normalised sums start at this length, which `squash` takes to about the next.
_NORMALIZED_LENGTH, TYPICAL_LENGTH = 1.5, 0.65


class KernelWindow(NamedTuple):
    """The window of a convolutional capsule layer, whose kernel the routing holds."""

    size: tuple[int, ...]
    types: int
    width: int
    fan_in: float
    """How many capsules vote for one output."""


class Routing(CapsuleLayer):
    """The base of every routing. Subclass it and write `couple(votes)` to make your own.

    Input `i` votes `û_ij = u_i W_ij` for output `j`, and a routing is a rule for the coupling `c`:

        v_j = squash(normalize(Σ_i c_ij û_ij))

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`. Call it as
    `layer(x)` or `layer(x, mask=m)`, where `m` is `(batch, num_inputs)` and false at padding.
    The hooks may be traced more than once, so they must keep no state. The class attributes tell
    the initialiser, the builders and `kc.train` how a routing differs from dynamic routing.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output. 8 to 32 is usual.
        share_weights: Use the same matrices for every input, so that their number may vary.
        iterations: Routing passes, for the hooks to read.
        leaky: Add a logit fixed at 0, so that an input can withhold part of its vote.
        scale_by_count: Multiply each sum by `num_capsules / n`, for `n` unmasked inputs, so
            that long sequences do not drive every length to 1.
        squash: A name as in `Squash`, a registered function of vectors on the last axis, or `None`.
            Under `"unit"` and `None` the lengths are no scores, so a class layer cannot have them.
        softmax_over: With `"outputs"`, each input divides its vote among the outputs. With
            `"inputs"`, each output takes a weighted mean of the unmasked inputs' votes, on which
            `scale_by_count` has no effect.
        use_bias: Add a learnt vector to each output's sum, in every pass.
        vote_dropout: In training, the share of votes that are zeroed. The others are scaled up, as
            in `keras.layers.Dropout`.
        batch_norm: Normalise the last pass's sums. Hidden layers need it; a class layer does not.
            By default it is off, or as the convolutional layer that holds the routing has it.
        coupling_gradient: With `False`, the backward pass treats the coupling as a constant. The
            outputs are the same, and training is quicker and needs less memory. By default it is
            `True`, or the default of the builder that is given the routing.
        return_coupling: Also return the last pass's `c`, `(batch, num_inputs, num_capsules)`.
        kernel_initializer: `None` scales a normal distribution to the layer's size.
        kernel_regularizer: As in `keras.layers.Dense`.
        kernel_constraint: As in `keras.layers.Dense`.

    Examples:
        >>> class ByLength(kc.layers.Routing):
        ...     def couple(self, votes):
        ...         return votes.softmax(votes.lengths())
        >>> tuple(ByLength(10, 16)(keras.ops.ones((2, 72, 8))).shape)
        (2, 10, 16)
    """

    sums_votes = True
    """Whether longer sums of votes give longer outputs. Not so for a mean or a normalised sum."""
    coupling_is_softmax = True
    """Whether each input divides one vote among the outputs, so more outputs each get less."""
    has_one_matrix = False
    """Whether `kernel` is one matrix, `(width, capsule_dim)`, for all inputs and all outputs."""
    coupling_has_weights = False
    """Whether it has weights that learn only through the coupling, and so need its gradient."""
    output_weights: tuple[str, ...] = ()
    """The names of its further weights that reach the outputs other than through the coupling."""
    refused_options: tuple[str, ...] = ()
    """Which of `squash`, `softmax_over`, `use_bias` and `vote_dropout` it cannot honour."""
    score_arguments: Mapping[str, Any] = MappingProxyType({})
    """The arguments without which all outputs are about equally long. Class layers get them."""
    max_gain = 10.0
    """The most that an untrained matrix lengthens a capsule. Long votes make couplings one-hot."""
    window_gain = 0.5
    """Scales the first kernel of a window under batch normalisation, so that it learns faster."""
    return_activations = False
    stated_arguments: frozenset[str]
    """Which of `batch_norm` and `coupling_gradient` were given, and so outrank a default."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 3,
        leaky: bool = False,
        scale_by_count: bool = False,
        squash: SquashKind = "sabour",
        softmax_over: str = "outputs",
        use_bias: bool = False,
        vote_dropout: float = 0.0,
        batch_norm: bool | None = None,
        coupling_gradient: bool | None = None,
        return_coupling: bool = False,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        # Inputs keep their dtype until `call` has chosen one that cannot overflow.
        super().__init__(**{"autocast": False, **kwargs})
        if type(self).couple is Routing.couple and type(self).route is Routing.route:
            raise InputError(
                f"{type(self).__name__} has no rule for the coupling. Write `couple(self, votes)` "
                "in a subclass of Routing, or use one such as DynamicRouting."
            )
        self.num_capsules = check_integer("num_capsules", num_capsules)
        self.capsule_dim = check_integer("capsule_dim", capsule_dim)
        self.iterations = check_integer("iterations", iterations)
        self.share_weights = bool(share_weights)
        self.leaky = bool(leaky)
        self.scale_by_count = bool(scale_by_count)
        self._set_options(Options(squash, softmax_over, use_bias, vote_dropout).checked())
        self.batch_norm = bool(batch_norm)
        self.coupling_gradient = coupling_gradient is None or bool(coupling_gradient)
        optional = {"batch_norm": batch_norm, "coupling_gradient": coupling_gradient}
        self.stated_arguments = frozenset(name for name in optional if optional[name] is not None)
        if self.coupling_has_weights and not self.coupling_gradient:
            raise self._needs_coupling_gradient("has weights of its own in its coupling")
        self.return_coupling = bool(return_coupling)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self._window: KernelWindow | None = None
        if self.batch_norm:
            self.normalization = keras.layers.BatchNormalization(
                momentum=BATCH_NORM_MOMENTUM,
                epsilon=1e-6,  # The sums of a small kernel have variances below Keras's 1e-3.
                gamma_initializer=keras.initializers.Constant(
                    _NORMALIZED_LENGTH / math.sqrt(self.capsule_dim)
                ),
                dtype=self._wide_dtype,
                name="batch_norm",
            )
        if self.num_capsules == 1 and not self.leaky:
            warnings.warn(
                "With one output capsule every coupling is 1, so routing does nothing. "
                "Give two classes two capsules, or pass `leaky=True`.",
                stacklevel=2,
            )

    def _set_options(self, options: Options) -> None:
        self._options, given = options, options._asdict()
        self._changed_options = frozenset(x for x in given if given[x] != default_of(self, x))
        self._refuse(self._changed_options.intersection(self.refused_options), "")
        for name, value in given.items():
            if not hasattr(type(self), name):  # A user's class may have a method `squash`.
                setattr(self, name, value)
        if options.softmax_over == "inputs":
            self.coupling_is_softmax = False
        if options.vote_dropout:
            self.dropout_seed = keras.random.SeedGenerator()

    def _refuse(self, options: frozenset[str], cause: str) -> None:
        for name in sorted(options):
            raise InputError(
                f"{type(self).__name__} cannot honour `{name}={getattr(self._options, name)!r}`"
                f"{cause}. Leave that out, or use a routing such as DynamicRouting."
            )

    def couple(self, votes: Votes) -> Tensor:
        """Returns the coupling, `(batch, num_capsules, num_inputs)`.

        With a last axis of `capsule_dim`, it weighs each component of a vote apart.
        """
        raise NotImplementedError

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        """Returns the outputs and the coupling, and then any activations, `(batch, num_capsules)`.

        With activations, each output keeps its direction and takes its activation as its length.
        """
        c = self.couple(votes)
        pairs = ops.mean(c, axis=3) if len(getattr(c, "shape", ())) == 4 else c
        check_shape(pairs, (None, self.num_capsules, None), "`couple` returns a coupling (B, J, N)")
        weights = votes.as_coupling(c)
        v = votes.squash(votes.normalize(votes.weighted_sum(weights)))
        return v, weights if pairs is c else votes.as_coupling(pairs)

    def matrix_shape(self, width: int) -> tuple[int, int]:
        """The last two axes of `kernel`, for input capsules of this width."""
        return width, self.capsule_dim

    def vote_matrices(self, kernel: Tensor) -> Tensor:
        """Turns `kernel` into the matrices `W`, `(..., num_capsules, width, capsule_dim)`."""
        return kernel

    def stable_sum_length(self, divisor: int) -> float:
        """The longest first sum `s`, at a coupling of `1 / divisor`, that will not saturate.

        Even random votes agree with their own sum: a pass adds about `s⁴ · divisor / capsule_dim`.
        """
        return (self.capsule_dim / (2 * divisor)) ** (1 / 3)

    def check_as_class_layer(self, multi_label: bool) -> None:
        """Raises `InputError` if the outputs' lengths cannot be the scores of such labels."""
        if not self._has_score_arguments:
            remedy = ", ".join(f"`{key}={value!r}`" for key, value in self.score_arguments.items())
            raise InputError(
                f"{type(self).__name__} makes all its capsules about equally long, so their "
                f"lengths cannot be scores. Give the layer {self.name!r} {remedy}."
            )
        if not self.lengths_are_scores:
            raise InputError(
                f"Under `squash={self._options.squash!r}` the lengths of capsules are no scores, "
                f"so {self.name!r} cannot be a class layer. Give it another `squash`, or follow "
                "it with `Flatten` and `Dense` in a model of your own."
            )

    @property
    def lengths_are_scores(self) -> bool:
        """Whether the layer has its `score_arguments`, and a squash that keeps lengths below 1."""
        is_squashed = "squash" in self.refused_options or self._options.squash not in NOT_SCORES
        return is_squashed and self._has_score_arguments

    @property
    def _has_score_arguments(self) -> bool:
        return all(getattr(self, key) == value for key, value in self.score_arguments.items())

    @property
    def in_convolution(self) -> bool:
        """Whether a convolutional capsule layer holds this routing."""
        return self._window is not None

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        _, num_inputs, width = input_shape
        assert width is not None
        window = self._window or KernelWindow(
            (), num_inputs or 0, width, num_inputs or _TYPICAL_NUM_INPUTS
        )
        types = () if self.share_weights else (window.types,)
        pairs = () if self.has_one_matrix else (*window.size, *types, self.num_capsules)
        matrix = self.matrix_shape(window.width)
        gain, sum_length = self._initial_gain(num_inputs or _TYPICAL_NUM_INPUTS, window)
        self.kernel = self._weight(
            "kernel",
            (*pairs, *matrix),
            self.kernel_initializer
            or keras.initializers.RandomNormal(stddev=gain / math.sqrt(matrix[1])),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        if self._options.use_bias:
            self.sum_bias = self._weight("sum_bias", (self.num_capsules, self.capsule_dim))
        if self.batch_norm:
            # From Keras's 1, the moving variance would take a hundred steps to come down to this.
            variance = (TYPICAL_LENGTH * sum_length) ** 2 / self.capsule_dim
            self.normalization.moving_variance_initializer = keras.initializers.Constant(variance)
            self.normalization.build((None, self.num_capsules * self.capsule_dim))
        self.input_spec = keras.InputSpec(
            shape=(None, None if self.share_weights else num_inputs, width)
        )

    def _weight(self, name: str, shape: Shape, start: Any = "zeros", **options: Any) -> Tensor:
        """Adds a weight that mixed precision leaves in float32."""
        return self.add_weight(name=name, shape=shape, initializer=start, autocast=False, **options)

    def _check_shape(self, shape: Shape) -> None:
        layer = type(self).__name__
        if len(shape) != 3 or shape[2] is None:
            raise InputError(
                f"{layer} takes capsules of shape (batch, num_inputs, width), with a known width. "
                "Put `kc.layers.FlattenCapsules()` between it and a grid of capsules. After other "
                "features, put a primary capsule layer or `keras.layers.Reshape((-1, width))`. "
                f"Received: input_shape={tuple(shape)}"
            )
        if not shape[1] and not self.share_weights:
            raise InputError(
                f"{layer} holds {'weights' if self.has_one_matrix else 'a matrix'}"
                f" for each input capsule, so it must know their number. "
                "Fix the input's size, or pass `share_weights=True`. "
                f"Received: input_shape={tuple(shape)}"
            )

    def _initial_gain(self, inputs: int, window: KernelWindow) -> tuple[float, float]:
        """How long the first votes are, and their sums, for inputs of length 1.

        N unrelated votes, each coupled by 1/J, sum to √N/J times a vote's length. That sum should
        be of middling length, where `squash` has a gradient.
        """
        if not self.sums_votes:  # More votes give no longer output.
            gain = min(1.0, self.max_gain)
            return gain / math.sqrt(window.fan_in / inputs), gain / math.sqrt(inputs)
        over_inputs = self._options.softmax_over == "inputs"
        divisor = inputs if over_inputs or self.scale_by_count else self.num_capsules
        growth = math.sqrt(window.fan_in) / divisor
        may_be_one = self.share_weights if over_inputs else self.scale_by_count
        most = min(self.max_gain, _MAX_GAIN_OF_MEAN if may_be_one else math.inf)
        gain = min(1.0, self.stable_sum_length(divisor)) / growth
        gain = min(gain, most / math.sqrt(math.prod(window.size)))
        gain *= self.window_gain if self.batch_norm and window.size else 1
        return gain, gain * growth

    @property
    def _wide_dtype(self) -> str:
        return "float64" if self.compute_dtype == "float64" else "float32"

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        return self._call(inputs, mask, training, None)

    def _call(
        self, inputs: Tensor, mask: Tensor | None, training: bool | None, activations: Tensor | None
    ) -> Tensor:
        u, matrices = self.prepare_capsules(inputs, mask), self.prepare_matrices(inputs.shape[-1])
        mask = None if mask is None else ops.cast(mask, "bool")
        if is_empty := inputs.shape[1] == 0:  # Many ops refuse an empty tensor, but not padding.
            u, activations = ops.pad(u, [[0, 0], [0, 1], [0, 0]]), None
            mask = ops.zeros(ops.shape(u)[:2], "bool")
        is_offset = self.batch_norm or self._options.use_bias  # An empty row must still give zeros.
        live_rows = ops.any(mask, axis=1) if mask is not None and is_offset else None
        rows, count, _ = ops.shape(u)
        source = InputCapsules(rows, count, lambda: u[:, :, None], mask, live_rows, activations)
        route = partial(self.route_votes, source=source, matrices=matrices, training=training)
        v, c, *apart = with_best_layout(u, matrices, self.num_capsules, route, bool(training))
        c = c[:, :, :0] if is_empty else c
        report(lambda: LayerOutput(self, joined(v, *apart), None, c))
        outputs = [v, *apart, *([ops.transpose(c, (0, 2, 1))] if self.return_coupling else [])]
        return tuple(ops.cast(x, self.compute_dtype) for x in outputs) if outputs[1:] else v

    # A convolutional capsule layer makes its own votes, and so bypasses `build` and `call`. It uses
    # these four methods in their place: the first once, and the others in turn for each batch.

    def build_in_window(self, input_shape: Shape, window: KernelWindow) -> None:
        """Builds a kernel for each place in `window`. `input_shape` is that of one position."""
        self._window = window
        self.build(input_shape)

    def prepare_capsules(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """The inputs in the dtype of the votes' products, with zeros at padding."""
        # Sums over thousands of inputs overflow float16; bfloat16 has the range of float32.
        u = ops.cast(inputs, "bfloat16" if self.compute_dtype == "bfloat16" else self._wide_dtype)
        return u if mask is None else zero_masked(u, mask)

    def prepare_matrices(self, width: int) -> Tensor:
        """What `vote_matrices` makes of the kernel, for input capsules of this width."""
        matrices = self.vote_matrices(ops.cast(self.kernel, self._wide_dtype))
        expected = (*self.kernel.shape[:-2], width, self.capsule_dim)
        if len(matrices.shape) != len(expected) or tuple(matrices.shape[-3:]) != expected[-3:]:
            raise InputError(
                f"`vote_matrices` must turn the kernel, {tuple(self.kernel.shape)}, into matrices "
                f"of shape {expected}. Received: {tuple(matrices.shape)}"
            )
        return matrices

    def route_votes(
        self, layout: VoteLayout, source: InputCapsules, matrices: Tensor, training: bool | None
    ) -> tuple[Tensor, ...]:
        """Runs the hooks, for outputs (rows, j, e), a coupling (rows, j, i) and any activations."""
        votes = Votes(self, self._options, layout, source, matrices, training)
        v, c, *apart = self._outputs_of(self.route(votes), source)
        unused = self._changed_options - votes.applied
        self._refuse(unused, ", since its hooks never call the method of `votes` that applies it")
        if not self.coupling_gradient:
            self._check_weights_learn()
        if self.batch_norm and votes.normalizations != 1:
            raise InputError(
                f"With `batch_norm=True`, {type(self).__name__}.route must call `votes.normalize` "
                f"once, on its last sums. It called it {votes.normalizations} times."
            )
        if source.live_rows is not None:
            v = v * ops.cast(source.live_rows, v.dtype)[:, None, None]
            apart = [a * ops.cast(source.live_rows, a.dtype)[:, None] for a in apart]
        if source.mask is not None:
            c = c * ops.cast(source.mask, c.dtype)[:, None]
        return ops.cast(v, self.compute_dtype), c, *apart

    def _check_weights_learn(self) -> None:
        """A hook may build a layer of its own, so this waits until the hooks have run."""
        known = [self.kernel, *(self.normalization.weights if self.batch_norm else ())]
        known += [self.sum_bias] if self._options.use_bias else []
        for weight in self.trainable_weights:
            if weight.name not in self.output_weights and not any(weight is x for x in known):
                raise self._needs_coupling_gradient(
                    f"has the weight {weight.name!r}, which its `output_weights` does not list"
                )

    def _needs_coupling_gradient(self, cause: str) -> InputError:
        return InputError(
            f"{type(self).__name__} {cause}. Weights that only shape the coupling would stop "
            "learning with `coupling_gradient=False`, so leave it at `True`."
        )

    def _outputs_of(self, routed: Any, source: InputCapsules) -> tuple[Tensor, ...]:
        if not isinstance(routed, tuple | list) or len(routed) not in (2, 3):
            raise InputError(
                "`route` must return (outputs, coupling), or (outputs, coupling, activations)."
            )
        v, c, *activations = routed
        leading = (source.rows, self.num_capsules)
        check_shape(v, (*leading, self.capsule_dim), "`route` first returns outputs (B, J, e)")
        check_shape(c, (*leading, source.number), "`route` then returns a coupling (B, J, N)")
        for a in activations:
            check_shape(a, leading, "`route` last returns activations (B, J)")
            if self.return_activations:
                return v, c, a
            v = held(direction(v)) * a[..., None]
        return v, c

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        """Every output capsule is present, so the mask ends here."""
        return None

    def compute_output_shape(self, input_shape: Shape) -> Any:
        batch, *inputs, _ = input_shape
        shapes: list[Shape] = [(batch, self.num_capsules, self.capsule_dim)]
        if self.return_activations:
            shapes.append((batch, self.num_capsules))
        if self.return_coupling:
            shapes.append((batch, flat_size(inputs), self.num_capsules))
        return tuple(shapes) if shapes[1:] else shapes[0]

    def get_config(self) -> dict[str, Any]:
        options = self._options._asdict()
        config = super().get_config() | arguments(self, Routing, **options)
        # A user's class may have an argument of its own by an option's name.
        config = {name: value for name, value in config.items() if name not in options}
        config |= added_arguments(self, config)
        return config | {k: serialized(v) for k, v in options.items() if config.get(k, v) is v}
