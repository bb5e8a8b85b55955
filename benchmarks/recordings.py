"""Loads made-up .npy recordings as windows that overlap by nine tenths, and starts to train."""

import argparse
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np

import keras_capsules as kc

_CLASSES = "abcd"


class _Enough(Exception):
    pass


def write_recordings(folder: Path, files: int, steps: int, channels: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(files):
        (place := folder / _CLASSES[number % len(_CLASSES)]).mkdir(exist_ok=True)
        np.save(place / f"{number}.npy", rng.standard_normal((steps, channels), "float32"))


def train_for(steps: int, data: kc.data.Data, out: str) -> None:
    def count(step: int, logs: object) -> None:
        if step + 1 >= steps:
            raise _Enough

    with suppress(_Enough):
        stop = keras.callbacks.LambdaCallback(on_train_batch_end=count)
        kc.train(data, out, callbacks=[stop], verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1, help="in all (default: 1)")
    parser.add_argument("--files", type=int, default=200, help="default: 200")
    parser.add_argument("--channels", type=int, default=1, help="default: 1")
    parser.add_argument("--window", type=int, default=1000, help="default: 1000")
    parser.add_argument("--steps", type=int, default=1000, help="to train (default: 1000)")
    args = parser.parse_args()
    kc.reuse_memory()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
        steps = round(args.gigabytes * 1e9 / (4 * args.files * args.channels))
        write_recordings(Path(folder), args.files, steps, args.channels)
        began = time.monotonic()
        data = kc.data.load(folder, window=args.window, stride=args.window // 10)
        seconds = time.monotonic() - began
        print(f"Loading {len(data.train):,} training windows took {seconds:.1f} s.", flush=True)
        if args.steps:
            train_for(args.steps, data, out)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"The process's peak was {megabytes:,.0f} MB, after {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
