"""Measures `kc.train` on generated batches: its peak memory, and its step beside plain `fit`."""

import argparse
import resource
import statistics
import tempfile
import time

import keras
import tensorflow as tf

import keras_capsules as kc

BATCH_SIZE, SIGNAL_STEPS, CHANNELS = 64, 512, 8
BATCH_BYTES = 4 * BATCH_SIZE * SIGNAL_STEPS * CHANNELS


def batches(count: int) -> tf.data.Dataset:
    """Each is different, and is made when it is asked for."""

    def batch(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.random.stateless_uniform((BATCH_SIZE, SIGNAL_STEPS, CHANNELS), (number, 0))
        return x, tf.reduce_mean(x[:, :8, :1], axis=1)

    return tf.data.Dataset.range(count).map(batch).prefetch(2)


def regression() -> keras.Model:
    """It is small, so that whatever `kc.train` adds to a step shows."""
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((SIGNAL_STEPS, CHANNELS)),
        kc.layers.PrimaryCapsule1D(4, 8, 8, strides=8, batch_norm=True),
        kc.layers.DynamicRouting(4, 8),
        keras.layers.Flatten(),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential(layers)
    model.compile("adam", "mse", metrics=["mae"])
    return model


def memory(gigabytes: float) -> None:
    data = kc.data.from_batches(batches(round(gigabytes * 1e9 / BATCH_BYTES)), batches(8))
    with tempfile.TemporaryDirectory() as out:
        kc.train(data, out, model=regression(), epochs=1, verbose=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # As Linux counts it.
    print(f"{gigabytes:g} GB in {len(data.train):,} batches: {peak / 1e6:,.0f} MB at the peak")


def step_seconds(with_kc: bool, steps: int) -> float:
    """From the start of a step to that of the next, without the first fifth, which traces."""
    model, starts = regression(), []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: starts.append(time.perf_counter())
    )
    if with_kc:
        with tempfile.TemporaryDirectory() as out:
            data = kc.data.from_batches(batches(steps))
            kc.train(data, out, model=model, epochs=1, callbacks=[clock])
    else:
        model.fit(batches(steps), shuffle=False, verbose=0, callbacks=[clock])
    kept = starts[steps // 5 :]
    return (kept[-1] - kept[0]) / (len(kept) - 1)


def speed(steps: int, rounds: int) -> None:
    pairs = [[step_seconds(with_kc, steps) for with_kc in (False, True)] for _ in range(rounds)]
    plain, ours = (1e3 * statistics.median(each) for each in zip(*pairs, strict=True))
    ratios = sorted(ours / plain for plain, ours in pairs)
    print(
        f"A step takes {plain:.2f} ms under fit, and {ours:.2f} ms under kc.train. The ratio is "
        f"{statistics.median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--gigabytes", type=float, help="measure the memory of an epoch this large")
    parser.add_argument("--steps", type=int, default=500, help="in a round (default: 500)")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    args = parser.parse_args()
    kc.reuse_memory()
    if args.gigabytes:
        memory(args.gigabytes)
    else:
        speed(args.steps, args.rounds)


if __name__ == "__main__":
    main()
