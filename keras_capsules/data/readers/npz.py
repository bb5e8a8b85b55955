"""NumPy's `.npz` files."""

from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.memory import from_memory, read_arrays

_SPLIT_KEYS = (("train",), ("val", "valid", "validation"), ("test",))


def read_npz(file: Path, options: ReadOptions) -> Splits:
    arrays = read_arrays(file)

    def split(suffixes: tuple[str, ...]) -> Examples | None:
        for x, y in ((f"x_{suffix}", f"y_{suffix}") for suffix in suffixes):
            if (x in arrays) != (y in arrays):
                raise InputError(f"{file} has only one of {x} and {y}. Save both, or neither.")
            if x in arrays:
                try:
                    return from_memory(arrays[x], arrays[y], options.class_names, options.kind)
                except InputError as error:
                    raise InputError(f"{x} and {y} of {file}: {error}") from None
        return None

    train, validation, test = map(split, _SPLIT_KEYS)
    if train is None:
        raise InputError(
            f"{file} holds {', '.join(arrays)}. Save it with `np.savez(file, x_train=..., "
            "y_train=...)`, and optionally x_test and y_test."
        )
    return Splits(train, validation, test)
