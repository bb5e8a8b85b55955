"""The names that splits go by, and reading the others as the training split was read."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, class_counts
from keras_capsules.data.labels import Unlabelled, positions_in
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.signals import RecordingFiles, lengths_of

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    # Competitions are tuned on their public test split, and judged on the private one.
    **dict.fromkeys(("val", "valid", "validation", "dev", "publictest"), "validation"),
    **dict.fromkeys(("test", "testing", "privatetest"), "test"),
}


def role_of(name: str) -> str | None:
    """`"train"`, `"validation"` or `"test"`, for a name such as `Training set`."""
    return SPLIT_WORDS.get(re.sub(r"[ _-]|(set|data)$", "", name.lower()))


def split_in(name: str) -> tuple[str, str] | None:
    """(the role, the rest of the name), for a name such as `seg_train` or `CoffeeTest`."""
    if role := role_of(name):
        return role, ""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    roles = [role for word in words if (role := role_of(word))]
    rest = " ".join(word for word in words if not role_of(word)).lower()
    return (roles[0], rest) if len(roles) == 1 else None


def read_splits(
    readers: Mapping[str, Callable[[ReadOptions], Examples]], options: ReadOptions, test_name: str
) -> Splits:
    """Calls the reader of each role. A test split without labels is left out, with a warning."""
    train = with_full_schema(readers["train"](options))
    alike = replace(options, kind=train.kind, schema=options.schema or train.schema)
    validation = readers["validation"](alike) if "validation" in readers else None
    if "test" not in readers:
        return Splits(train, validation)
    try:
        test = readers["test"](alike)
        # One label for all, which training never saw, is a placeholder such as `unknown` or -1.
        names = [test.class_names[index] for index in np.flatnonzero(class_counts(test))]
        if positions_in(train.class_names, names) == [-1]:
            raise Unlabelled(f"Every example has {names[0]!r}, which is no class in training.")
    except Unlabelled as error:
        warnings.warn(f"{test_name}: not used for testing, as unlabelled. {error}", stacklevel=2)
        return Splits(train, validation)
    return Splits(train, validation, test)


def only_split(splits: Splits, name: str) -> Examples:
    if splits.validation or splits.test:
        raise InputError(f"{name} holds several splits itself. Give that as the source.")
    return splits.train


def with_full_schema(train: Examples) -> Examples:
    """Adds what the examples themselves show, whichever reader made them."""
    schema = replace(train.schema, numbered_labels=all(map(str.isdecimal, train.class_names)))
    if train.kind == "signal" and not isinstance(train.inputs, RecordingFiles):
        steps = lengths_of(train.inputs)
        schema = replace(schema, steps=(int(steps.min()), int(steps.max())))
    return replace(train, schema=schema)
