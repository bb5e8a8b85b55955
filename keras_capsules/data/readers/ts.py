"""The `.ts` files of aeon and sktime."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables.signal_cells import signal_stream
from keras_capsules.data.tables.table import TableStream
from keras_capsules.data.texts import TextFile


def read_ts(file: Path, options: ReadOptions) -> TableStream:
    lines = enumerate(map(str.strip, TextFile(file, options)), 1)
    filled = ((number, line) for number, line in lines if line and line[0] not in "#%")
    header: dict[str, bool] = {}
    for number, line in filled:
        if not line.startswith("@"):
            raise InputError(
                f"Row {number} of {file} comes before @data, so it must start with @ or #, as in "
                "aeon's and sktime's .ts files. Check the header."
            )
        name, *values = line.lower().split()
        if name == "@data":
            break
        header[name] = values[:1] == ["true"]
    if header.get("@timestamps"):
        raise InputError(f"{file} has time stamps. Resample its signals, and save them without.")
    is_labelled = header.get("@classlabel") or header.get("@targetlabel")
    rows, signals, labels = [], [], []
    for number, line in filled:
        channels = line.split(":")
        labels += [channels.pop().strip()] if is_labelled else []
        signals.append(_ts_signal(channels, f"Row {number} of {file}"))
        rows.append(number)
    if not rows:
        raise InputError(f"{file} has no signals after @data. Check the file.")
    return signal_stream(signals, pa.table({"label": labels} if is_labelled else {}), rows, file)


def _ts_signal(channels: list[str], place: str) -> np.ndarray:
    try:
        cells = [channel.replace("?", "nan").split(",") for channel in channels or [""]]
        return np.array(cells, "float64").T
    except ValueError:
        raise InputError(
            f"{place} must have equally long channels of numbers, with commas between the steps, "
            "and colons between the channels and before any label. Correct it, or remove the row."
        ) from None
