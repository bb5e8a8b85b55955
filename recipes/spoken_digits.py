"""Which digit was spoken? The default on raw waves, beside capsules on a mel spectrogram.

`--data-dir` holds the Free Spoken Digit Dataset's files, DIGIT_SPEAKER_TAKE.wav. Its standard test
set is takes 0 to 4, whose speakers are those of training.
"""

import argparse
from pathlib import Path
from typing import Any

from common import harness, results

import keras
import numpy as np
from keras import ops

import keras_capsules as kc

RATE, FIRST_TRAINING_TAKE = 8000, 5
SPLITS = ("standard-test", "new-speakers")


def on_spectrogram(data: kc.data.Data) -> keras.Model:
    """Reads the first second, so the NaN that pads a shorter recording changes no score."""
    signal = keras.Input((None, 1), name="signal")
    x = ops.pad(ops.nan_to_num(signal[..., 0]), [(0, 0), (0, RATE)])[:, :RATE]
    mel = keras.layers.MelSpectrogram(
        256, 200, sampling_rate=RATE, num_mel_bins=32, power_to_db=False
    )
    x = ops.log(mel(ops.reshape(x, (-1, RATE)))[..., None] + 1e-6)
    capsules = kc.models.array_capsnet(x.shape[1:], len(data.class_names))
    capsules.get_layer("standardize").adapt(keras.Model(signal, x)(data.train.inputs))
    return keras.Model(signal, capsules(x), name="mel_capsnet")


MODELS: dict[str, Any] = {name: name for name in ("capsules", "one-pass", "pooled", "baseline")}
MODELS |= {"mel": on_spectrogram, "mel-pooled": {"model": on_spectrogram, "pooled": True}}


def load(split: str, folder: Path, takes: int) -> kc.data.Data:
    if not (files := np.array(sorted(folder.glob("*_*_*.wav")))).size:
        raise kc.InputError(f"{folder} has no files such as 0_theo_0.wav. Check --data-dir.")
    digits, speakers, numbers = np.array([file.stem.split("_") for file in files]).T
    is_used, is_test = numbers.astype(int) < takes, numbers.astype(int) < FIRST_TRAINING_TAKE
    if split == "new-speakers":
        return kc.data.load((files[is_used], digits[is_used], speakers[is_used]))
    train = is_used & ~is_test
    return kc.data.load((files[train], digits[train]), test=(files[is_test], digits[is_test]))


def compare(args: argparse.Namespace) -> None:
    folder = harness.data_folder(args.data_dir, "the recordings")
    for split in args.splits:
        protocol: Any = {"folds": "groups"} if split == "new-speakers" else {"seeds": args.seeds}
        data, out = load(split, folder, args.takes), args.out or Path("runs") / "spoken-digits"
        models = {name: MODELS[name] for name in args.models}
        result = kc.compare(data, out / split, models, resume=True, epochs=args.epochs, **protocol)
        print(f"{split}: {result}\n", flush=True)
        results.record_split(args.figures, "spoken-digits", split, result)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=tuple(MODELS), seeds=3)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS, help="default: all")
    parser.add_argument("--takes", type=int, default=20, help="of each digit and speaker, up to 50")
    parser.add_argument("--epochs", type=int, help="default: as in kc.train")
    harness.launch(parser, compare)
