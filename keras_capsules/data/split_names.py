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
    train = with_label_numbers(readers["train"](options))
    alike = replace(options, kind=train.kind, schema=options.schema or train.schema)
    validation = readers["validation"](alike) if "validation" in readers else None
    try:
        test = _labelled(readers["test"](alike), train) if "test" in readers else None
    except Unlabelled as error:
        warnings.warn(
            f"{test_name}: not used for testing, for want of labels. {error}", stacklevel=2
        )
        test = None
    return Splits(train, validation, test)


def only_split(splits: Splits, name: str) -> Examples:
    if splits.validation or splits.test:
        raise InputError(f"{name} holds several splits itself. Give that as the source.")
    return splits.train


def with_label_numbers(train: Examples) -> Examples:
    """Notes in the schema whether the classes have numbers for names."""
    are_numbers = all(map(str.isdecimal, train.class_names))
    return replace(train, schema=replace(train.schema, numbered_labels=are_numbers))


def _labelled(test: Examples, train: Examples) -> Examples:
    """One label for all, which training never saw, is a placeholder such as `unknown` or -1."""
    names = [test.class_names[index] for index in np.flatnonzero(class_counts(test))]
    if positions_in(train.class_names, names) == [-1]:
        raise Unlabelled(f"Every example is marked {names[0]!r}, which is no class in training.")
    return test
