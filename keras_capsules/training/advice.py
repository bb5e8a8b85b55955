"""Telling the user when an ordinary rival or a pretrained model would serve them better."""

import shlex
from pathlib import Path

from keras_capsules.data.examples import Data
from keras_capsules.data.loading import load
from keras_capsules.modalities import MODALITIES
from keras_capsules.models.pretrained.presets import RECOMMENDED
from keras_capsules.runs.run import Run


def advice(run: Run, data: Data) -> str:
    """Empty if there is none."""
    settings, lines = run._record.settings, list(filter(None, [_defeat(run)]))
    if settings.backbone:
        if lines and not settings.fine_tune:
            command = _command(run, data, "fine-tuned", settings.backbone, "--fine-tune")
            lines.append(f"To try training the backbone too, run: {command}")
    elif MODALITIES[data.kind].wants_backbone(data.train, settings, is_beaten=bool(lines)):
        command = _command(run, data, "pretrained", RECOMMENDED[data.kind])
        lines.append(
            f"A pretrained backbone {'may do' if lines else 'usually does much'} better on "
            f"{len(data.train):,} {data.kind}s{MODALITIES[data.kind].backbone_proviso}. To try "
            f"one, install the `pretrained` extra and run: {command}"
        )
    return "\n".join(lines)


def _defeat(run: Run) -> str | None:
    role = next((role for role in ("validation", "test") if role in run.rivals), None)
    if role is None:
        return None
    monitor = run._record.settings.monitor
    measure = "accuracy" if monitor == "loss" else monitor
    rival, ours = run.rivals[role], run.reports[role][measure]
    if rival[measure] <= ours:
        return None
    return (
        f"This run's rival, {rival['name']}, has the higher {role} {measure.replace('_', ' ')}: "
        f"{rival[measure]:.2%} against {ours:.2%}."
    )


def _command(run: Run, data: Data, suffix: str, backbone: str, *more: str) -> str:
    out = f"{run.path.absolute() if run.path.name in ('', '..') else run.path}-{suffix}"
    arguments = {k: v for k, v in data.arguments.items() if v != load.__kwdefaults__[k]}  # type: ignore[index]
    if "class_names" in arguments or not (Path(data.source).exists() or "data_dir" in arguments):
        return f"kc.train(data, {out!r}, backbone={backbone!r}{', fine_tune=True' * len(more)})"
    flags = []
    for name, value in arguments.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [
                f"--{flag}={each}" for each in (value if isinstance(value, list) else [value])
            ]
    words = ["train", data.source, *flags, "--out", out, "--backbone", backbone, *more]
    return shlex.join(["keras-capsules", *words])
