"""Measures a run's `confidence` and `unfamiliar` on test data.

Some classes may be withheld from training, so that their test examples are of no known class.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from common import harness, results, sources

import numpy as np
from sklearn.metrics import roc_auc_score

import keras_capsules as kc

# The data, and the test inputs of no known class.
Case = tuple[kc.data.Data, Any]
_IMAGE_EPOCHS = 4


def of_classes(data: kc.data.Data, known: Any) -> Case:
    assert data.validation is not None
    assert data.test is not None

    def kept(examples: kc.data.Examples) -> tuple[Any, Any]:
        return sources.subset(examples, np.isin(examples.labels, known))

    fewer = kc.data.load(kept(data.train), validation=kept(data.validation), test=kept(data.test))
    return fewer, data.test.inputs[~np.isin(data.test.labels, known)]


def case(name: str, folder: Path) -> Case:
    if name == "clinc150":
        return sources.clinc150(folder)
    if name.startswith("banking77"):
        data = sources.banking77(folder)
        known: Any = np.random.default_rng(0).permutation(77)[:26]
    else:
        data, known = kc.data.load("fashion-mnist", data_dir=folder), [0, 1, 2, 3, 5, 7]
    return (data, None) if name in ("banking77", "fashion-mnist") else of_classes(data, known)


def detection(validation: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> results.Row:
    """The scores are high on unknown inputs. The threshold accepts 95% of the validation data."""
    threshold = np.quantile(validation, 0.95)
    is_unknown = np.repeat([False, True], [len(known), len(unknown)])
    return {
        "auroc": roc_auc_score(is_unknown, np.concatenate([known, unknown])),
        "refused": float(np.mean(unknown > threshold)),
        "kept": float(np.mean(known <= threshold)),
    }


def measure(args: argparse.Namespace) -> None:
    data, unknown = case(args.data, harness.data_folder(args.data_dir, "the publisher's files"))
    assert data.validation is not None
    assert data.test is not None
    model = Path(args.backbone).name if args.backbone else "softmax" if args.softmax else "default"
    options: dict[str, Any] = {"backbone": args.backbone, "rival": False, "resume": True}
    if data.kind == "image":
        options["epochs"] = _IMAGE_EPOCHS
    if args.softmax:
        shape, classes = data.train.inputs.shape[1:], len(data.class_names)
        options["model"] = kc.models.pooled(kc.models.compact_capsnet(shape, classes))
    run = kc.train(data, (args.out or Path("runs")) / f"{args.data}-{model}", **options)

    found = [run.predict(x) for x in (data.validation.inputs, data.test.inputs)]
    is_right = found[1]["label"] == np.array(data.class_names)[data.test.labels]
    is_sure = found[1]["confidence"] >= 0.95
    row = {"test": is_right.mean(), "calibration_error": run.reports["test"]["calibration_error"]}
    row |= {"answered": is_sure.mean(), "right_if_answered": is_right[is_sure].mean()}
    results.record(args.figures, f"{args.data}-confidence", model, 0, row)
    print(json.dumps(row))
    if unknown is not None:
        found.append(run.predict(unknown))
        detectors = {"highest score": [-each["scores"].max(axis=1) for each in found]}
        if not args.softmax:
            detectors["unfamiliar"] = [each["unfamiliar"] for each in found]
        for detector, values in detectors.items():
            row = detection(*values)
            results.record(args.figures, f"{args.data}-unknown", f"{model}, {detector}", 0, row)
            print(f"{detector}: {json.dumps(row)}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    names = ("banking77", "banking77-third", "clinc150", "fashion-mnist", "fashion-mnist-six")
    parser.add_argument("data", choices=names)
    parser.add_argument("--backbone", help="a pretrained model to keep frozen")
    parser.add_argument("--softmax", action="store_true", help="for images, use no capsules")
    harness.launch(parser, measure)
