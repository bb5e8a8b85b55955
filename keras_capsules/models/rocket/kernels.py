"""The primary capsules of `rocket_capsnet`."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_capsules._errors import check_integer
from keras_capsules._observing import LayerOutput, report
from keras_capsules._rounding import as_float32
from keras_capsules._types import Shape, Tensor

_TAPS, _DILATIONS, _MOST_CHANNELS_A_KERNEL = 9, 12, 9
# MiniRocket's 84 kernels, each with three thresholds.
_PATTERNS = 3 * [
    [2 if tap in high else -1 for tap in range(_TAPS)] for high in combinations(range(_TAPS), 3)
]
# Random kernels compete in groups. One counts by how far it exceeds this share of the best.
_GROUP_SIZE, _GROUPS, _SHARE_OF_BEST = 8, 32, 0.8
# A sharp threshold would let rounding flip whole flat stretches, so each is a ramp this wide.
_RAMP_SHARE, _NARROWEST_RAMP = 0.05, 1e-3
# A value this many deviations out is a mark for a missing one, such as 9.97e36.
_LARGEST = 1e15
# Under a root, whose slope at 0 is infinite.
_FLOOR = 1e-4
# A threshold averages one of this many parts of a kernel's sorted outputs, on about so many steps.
_BANDS, _FEWEST_IN_A_BAND, _STEPS_TO_RANK = 32, 16, 4096
# `adapt` measures the features on about this many steps, and on no fewer signals than this.
_STEPS_TO_MEASURE, _FEWEST_TO_MEASURE = 2**16, 16
# In a batch of this many steps, what one dilation computes stays in the processor's cache.
_STEPS_AT_ONCE = 4096
# Long signals are averaged in parts, which bounds the memory.
_MOST_STEPS_A_PART = 12_500


@keras.saving.register_keras_serializable(package="keras_capsules")
class RocketCapsules(keras.Layer):
    """Fixed dilated kernels, averaged over a signal's steps. It has no trainable weights.

    Maps raw `(batch, steps, channels)` to `(batch, 12, 509)`, a capsule for each dilation. It holds
    how often each of MiniRocket's kernels exceeds a threshold, how strongly each random kernel
    beats its group as in Hydra, and a 1, which gives each vote a bias. NaN at the end of a signal
    is padding.

    Args:
        reach: The steps that the widest kernel spans.
    """

    num_capsules = 1  # At each dilation.
    lengths_are_scores = False
    width = len(_PATTERNS) + _GROUP_SIZE * _GROUPS
    capsule_dim = width + 1

    def __init__(self, reach: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})  # A mean of many steps needs it.
        self.reach = check_integer("reach", reach)
        widest = max(1, (reach - 1) / (_TAPS - 1))
        self.dilations = [int(d + 1e-6) for d in np.geomspace(1, widest, _DILATIONS)]

    def build(self, input_shape: Shape) -> None:
        def fixed(name: str, values: np.ndarray) -> keras.Variable:
            start = ops.convert_to_tensor(values.astype("float32"))
            return self.add_weight(values.shape, lambda *_, **__: start, trainable=False, name=name)

        rng, count, channels = np.random.default_rng(0), len(self.dilations), input_shape[-1] or 1
        self.taps = fixed("taps", np.array([_draw_taps(rng) for _ in range(count)]))
        self.channels = fixed("channels", _draw_channels(rng, (count, channels, self.width)))
        self.thresholds = fixed("thresholds", rng.normal(size=(count, len(_PATTERNS))))
        # Each holds a mean and a deviation.
        self.signal_moments = fixed("signal_moments", np.outer([0, 1], np.ones(channels)))
        spread = np.full((count, self.width), self.width**0.5)
        self.feature_moments = fixed("feature_moments", np.array([0 * spread, spread]))
        self.input_spec = keras.InputSpec(shape=(None, None, channels))

    @property
    def is_adapted(self) -> bool:
        return bool(ops.any(self.feature_moments[0] != 0))

    @property
    def has_quantiles(self) -> bool:
        """False if release 0.2.0 adapted it. Its thresholds can then be solved for the signals."""
        thresholds = ops.convert_to_numpy(self.thresholds)
        return bool((thresholds == _rounded(thresholds)).all())

    def adapt(self, signals: Any, features_of: Callable[[Any], Any] | None = None) -> None:
        """Fits the scales and the thresholds to `(n, steps, channels)` training signals.

        `features_of` may compute the `features` of some of them, for a caller that keeps those.
        """
        signals, rng = as_float32(np.asarray(signals)), np.random.default_rng(0)
        lengths = np.sum(~np.isnan(signals[..., 0]), axis=1)
        self.signal_moments.assign(_typical_moments(signals, lengths))
        self.thresholds.assign(_rounded(self._quantiles(signals, lengths, rng)))
        count = max(_FEWEST_TO_MEASURE, _STEPS_TO_MEASURE // int(lengths.mean()))
        sample = signals[rng.permutation(len(signals))[:count]]
        features = np.asarray(
            features_of(sample) if features_of else by_steps(self.features, sample)
        )
        # A feature that hardly varies in the sample is not blown up.
        parts = np.split(features.std(axis=0), [len(_PATTERNS)], axis=1)
        spread = np.concatenate([x + x.mean(axis=1, keepdims=True) for x in parts], axis=1) / 2
        spread = np.maximum(spread, _FLOOR) * self.width**0.5
        self.feature_moments.assign(np.array([features.mean(axis=0), spread]))

    def _quantiles(self, signals: np.ndarray, lengths: np.ndarray, rng: Any) -> np.ndarray:
        """For each pattern, the mean of a band of its sorted outputs on steps of many signals.

        A single output would be a linear equation in one signal, and enough of those give it away.
        """
        share = -(-_STEPS_TO_RANK // len(signals))
        chosen = rng.permutation(len(signals))[:_STEPS_TO_RANK]
        drawn = [rng.choice(lengths[row], min(share, lengths[row]), False) for row in chosen]
        rows, steps = np.repeat(chosen, list(map(len, drawn))), np.concatenate(drawn)
        mean, deviation = ops.convert_to_numpy(self.signal_moments)
        taps, channels = (
            ops.convert_to_numpy(x)[..., : len(_PATTERNS)] for x in (self.taps, self.channels)
        )
        band = min(len(rows), max(_FEWEST_IN_A_BAND, len(rows) // _BANDS))
        levels = np.random.default_rng(1).random(self.thresholds.shape)
        firsts = (levels * (len(rows) - band + 1)).astype(int)
        found = []
        for index, dilation in enumerate(self.dilations):
            at, ends = (
                steps[:, None] + (np.arange(_TAPS) - _TAPS // 2) * dilation,
                lengths[rows, None],
            )
            x = (signals[rows[:, None], at.clip(0, ends - 1)] - mean) / deviation
            x[(at < 0) | (at >= ends)] = 0
            outputs = np.tensordot(taps[index, :, None] * channels[index], x, ([0, 1], [1, 2]))
            ranks = firsts[index, :, None] + np.arange(band)
            found.append(np.take_along_axis(np.sort(outputs), ranks, axis=1).mean(axis=1))
        return np.array(found)

    def call(self, inputs: Tensor) -> Tensor:
        u = self.capsules_from(self.features(inputs))
        report(lambda: LayerOutput(self, u))
        return u

    def capsules_from(self, features: Tensor) -> Tensor:
        mean, spread = ops.unstack(self.feature_moments.value)
        u = ops.divide(ops.subtract(features, mean), spread)
        return ops.pad(u, [[0, 0], [0, 0], [0, 1]], constant_values=1)

    def step_shares(self, signal: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """`(classes, steps, channels)`: the parts of the capsules' dot products with `gradients`.

        `signal` has no padding, and `gradients` is `(classes, capsules, capsule_dim)`. A kernel
        that sums several channels divides its part by the squares of what they add at that step.
        """
        mean, spread = ops.convert_to_numpy(self.feature_moments)
        shares = np.zeros((len(gradients), *signal.shape))
        taps, channels = (ops.convert_to_numpy(x) for x in (self.taps, self.channels))
        _, windows_at = self._windows(signal[None])
        for index, (dilation, *filters) in enumerate(self._filters()):
            windows = windows_at(dilation)
            above, won = (ops.convert_to_numpy(x)[0] for x in _activities(windows, *filters))
            won = (won + _FLOOR) / np.sqrt(won.mean(axis=0) + _FLOOR)
            u = (np.concatenate([above / 6, won], axis=1) - mean[index]) / spread[index]
            by_channel = ops.convert_to_numpy(windows).reshape(len(signal), _TAPS, -1).T
            total = np.zeros_like(u)
            for read, squares in _squared_outputs(by_channel, taps[index], channels[index]):
                total[:, read] += squares
            outputs = _squared_outputs(by_channel, taps[index], channels[index])
            for channel, (read, squares) in enumerate(outputs):
                part = u[:, read] * squares / total[:, read]
                shares[..., channel] += gradients[:, index, read] @ part.T / len(signal)
        return shares

    def features(self, signals: Tensor, capsule: Tensor | None = None) -> Tensor:
        """`(batch, capsules, width)`, before they are scaled: of all the capsules, or of one."""
        parts, features, zero = -(-self.reach // _MOST_STEPS_A_PART), [], 0.0
        if parts > 1:  # So that no part of a short signal is empty.
            signals = ops.pad(signals, [[0, 0], [0, parts - 1], [0, 0]], constant_values=np.nan)
        weights, windows_at = self._windows(signals)
        for dilation, *filters in self._filters(capsule):
            windows = windows_at(dilation)
            means: Tensor = 0.0
            for part in range(parts):
                activities = _activities(windows[:, part::parts] + zero, *filters)
                pooled = [ops.matmul(weights[:, :, part::parts], x) for x in activities]
                means = means + ops.concatenate(pooled, axis=2)
                # The next part waits for this, or a graph would hold them all at once.
                zero = ops.minimum(means[..., :1], 0)
            features.append(means)
        above, won = ops.split(ops.concatenate(features, axis=1), [len(_PATTERNS)], axis=2)
        return ops.concatenate([above / 6, ops.sqrt(won + _FLOOR)], axis=2)

    def _windows(self, signals: Tensor) -> tuple[Tensor, Callable[[Any], Tensor]]:
        """Each step's weight in a mean, `(batch, 1, steps)`, and the windows at a dilation."""
        x = (ops.convert_to_tensor(signals) - self.signal_moments[0]) / self.signal_moments[1]
        is_missing = ops.isnan(x)
        x = ops.where(is_missing, 0.0, x)
        filled = 1 - ops.cast(is_missing, x.dtype)
        present = ops.min(filled, axis=2, keepdims=True)
        # A value after a missing one marks a gap, not padding, and then the weights are NaN.
        before = ops.concatenate([present[:, :1], present[:, :-1]], axis=1)
        gaps = ops.sum(filled * (1 - before * present), axis=(1, 2), keepdims=True)
        gaps += ops.sum(ops.cast(ops.abs(x) > _LARGEST, x.dtype), axis=(1, 2), keepdims=True)
        count = ops.where(gaps > 0, np.nan, ops.sum(present, axis=1, keepdims=True))
        shape, margin = ops.shape(x), _TAPS // 2 * max(self.dilations)
        padded = ops.pad(x, [[0, 0], [margin, margin], [0, 0]])

        def windows_at(dilation: Any) -> Tensor:
            starts = (margin + (tap - _TAPS // 2) * dilation for tap in range(_TAPS))
            return ops.concatenate([ops.slice(padded, (0, at, 0), shape) for at in starts], axis=2)

        return ops.transpose(present / count, (0, 2, 1)), windows_at

    def _filters(self, capsule: Tensor | None = None) -> list[tuple[Tensor, ...]]:
        """Each one's dilation, patterns and biases that give ramps from 0 to 6, and kernels."""
        kernels = ops.expand_dims(self.taps, 2) * ops.expand_dims(self.channels, 1)
        kernels = ops.reshape(kernels, (len(self.dilations), -1, self.width))
        patterns, competing = ops.split(kernels, [len(_PATTERNS)], axis=2)
        slopes = 6 / ops.maximum(_RAMP_SHARE * ops.abs(self.thresholds), _NARROWEST_RAMP)
        parts = patterns * slopes[:, None], -slopes * self.thresholds, competing
        if capsule is None:
            return list(zip(self.dilations, *map(ops.unstack, parts), strict=True))
        return [tuple(x[capsule] for x in (ops.array(self.dilations, "int32"), *parts))]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], len(self.dilations), self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reach": self.reach}


def by_steps(function: Callable[[np.ndarray], Any], signals: Any) -> Any:
    """Its outputs as arrays. It gets about as many steps at a time, which bounds the memory."""
    lengths = np.full(len(signals), signals.shape[1])
    if isinstance(signals, np.ndarray):  # Windows have no padding.
        lengths -= np.isnan(signals[..., 0]).sum(axis=1)
    left, found = np.argsort(-lengths, kind="stable"), None
    while len(left):
        longest = max(1, lengths[left[0]])
        rows, left = np.split(left, [max(1, _STEPS_AT_ONCE // longest)])
        outputs = function(np.asarray(signals[rows])[:, :longest])
        if found is None:
            found = tree.map_structure(
                lambda x: np.empty((len(signals), *x.shape[1:]), "f"), outputs
            )
        for whole, part in zip(tree.flatten(found), tree.flatten(outputs), strict=True):
            whole[rows] = ops.convert_to_numpy(part)
    return found


def _typical_moments(signals: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each channel's mean and deviation, averaged over the middle half of the signals.

    A few loud signals would otherwise press the rest into the width of a ramp, and a median would
    be one signal's own. They are measured in float64, where no square overflows.
    """
    own = (x[:length].astype("float64") for x, length in zip(signals, lengths, strict=True))
    moments = np.array([(x.mean(axis=0), x.std(axis=0)) for x in own])
    cut = len(signals) // 4
    mean, deviation = np.sort(moments, axis=0)[cut : len(signals) - cut].mean(axis=0)
    overall = np.sqrt(moments[:, 0].var(axis=0) + np.mean(moments[:, 1] ** 2, axis=0))
    deviation = np.where(deviation > 0, deviation, overall)
    return np.array([mean, np.where(deviation > 0, deviation, 1)])


def _rounded(thresholds: np.ndarray) -> np.ndarray:
    """To about three digits, which is far finer than a ramp."""
    fractions, exponents = np.frexp(thresholds)
    return np.ldexp(np.round(fractions * 1024) / 1024, exponents)


def _activities(
    windows: Tensor, patterns: Tensor, biases: Tensor, competing: Tensor
) -> tuple[Tensor, Tensor]:
    """At each step: the ramps, and what each random kernel won."""
    batch, steps, size = ops.shape(windows)
    flat = ops.reshape(windows, (-1, size))
    above = ops.relu6(ops.matmul(flat, patterns) + biases)
    outputs = ops.reshape(ops.matmul(flat, competing), (-1, _GROUP_SIZE, _GROUPS))
    won = ops.relu(outputs - _SHARE_OF_BEST * ops.max(outputs, axis=1, keepdims=True))
    return (
        ops.reshape(above, (batch, steps, len(_PATTERNS))),
        ops.reshape(won, (batch, steps, _GROUP_SIZE * _GROUPS)),
    )


def _squared_outputs(windows: np.ndarray, taps: np.ndarray, channels: np.ndarray) -> Iterator[Any]:
    """For each channel: the kernels that read it, and the squares of their outputs on it alone."""
    for own, read in zip(windows, map(np.flatnonzero, channels), strict=True):
        yield read, (own.T @ taps[:, read]) ** 2 + _FLOOR


def _draw_taps(rng: np.random.Generator) -> np.ndarray:
    """`(taps, width)`. Each kernel adds up to 0, so it ignores a signal's level."""
    drawn = rng.normal(size=(_TAPS, _GROUP_SIZE * _GROUPS))
    drawn -= drawn.mean(axis=0)
    return np.concatenate([np.transpose(_PATTERNS), 12 * drawn / np.abs(drawn).sum(axis=0)], 1)


def _draw_channels(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    """Each kernel reads the sum of a few channels, and most often that of one."""
    count, channels, width = shape
    most = min(channels, _MOST_CHANNELS_A_KERNEL)
    sizes = np.floor((most + 1) ** rng.random((count, 1, width)))
    return (rng.random(shape).argsort(axis=1) < sizes) / np.sqrt(sizes)
