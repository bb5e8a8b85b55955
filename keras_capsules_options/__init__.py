"""The one table of training options. Private: they are arguments of `kc.train`, and flags.

It stands outside `keras_capsules`, whose import loads Keras, so that `--help` answers at once.
"""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Option:
    """A setting that a user can give.

    Attributes:
        flag: The type of its flag on the command line, or `None` if it has none.
        help: Its entry in `--help`, and in the docstring of `kc.train`.
        metavar: What `--help` calls its value.
        kinds: The kinds of input that it applies to, if it does not apply to all.
        builds: It says how to build a named model, so it does not apply to a user's own.
        searched: A search varies it, so `kc.tune` takes it in `space`.
        backbone: Whether it applies only with a backbone, or only without one. `None` is both.
    """

    flag: type | None
    help: str
    metavar: str | None = None
    _: KW_ONLY
    kinds: tuple[str, ...] = ()
    builds: bool = False
    searched: bool = False
    backbone: bool | None = None


def _of_words(flag: type, help: str, metavar: str | None = None) -> Option:
    return Option(flag, help, metavar, kinds=("text",), builds=True, backbone=False)


OPTIONS = {
    "model": Option(
        str,
        "The name of a builder in kc.models, such as capsnet. By default it follows the kind of "
        "input. In Python it may be your own Keras model, which keeps what it was compiled with.",
    ),
    "start_from": Option(
        Path,
        "A run whose weights to start from. It is left as it is. The classes are those of the new "
        "data, and each that the run knew keeps its capsule.",
        "RUN",
    ),
    "backbone": Option(
        str,
        "A pretrained model to put capsules on, for texts or images: hf://OWNER/MODEL[@REVISION], "
        "a KerasHub preset, the folder of either, or a name in keras.applications.",
        "NAME",
        builds=True,
    ),
    "fine_tune": Option(
        str,
        "Once the head is trained, train the backbone too: all of it, or its last N layers. The "
        "epochs that you ask for are then those of this second stage.",
        "[N]",
        builds=True,
        backbone=True,
    ),
    "prefix": Option(
        str,
        "What a text encoder reads before each text, such as 'query: '. The default is what its "
        "files give.",
        kinds=("text",),
        builds=True,
        backbone=True,
    ),
    "routing": Option(
        str,
        "The routing of a named model: consistency, dynamic, hyperplane, attention, em, inverted, "
        "self, k-means, or your own as PACKAGE>CLASS. In Python it may be a configured routing "
        "layer.",
        builds=True,
        searched=True,
    ),
    "iterations": Option(
        int, "The passes of each routing in a named model.", builds=True, searched=True
    ),
    "pooled": Option(
        bool,
        "Train a control in place of the named model: the same trunk, with pooling where the "
        "capsules were.",
        builds=True,
        searched=True,
    ),
    "coupling_gradient": Option(
        bool,
        "Whether the backward pass goes through the routing's coupling. Training is quicker "
        "without. By default a named model leaves it out where that costs no accuracy.",
        builds=True,
        searched=True,
    ),
    "share_weights": Option(
        bool,
        "Use the same matrices at every place in the image, which suits objects that move about "
        "the frame. The default model does so for colour images of at least 64 pixels a side, and "
        "for arrays with more channels than their longest side.",
        kinds=("image", "array"),
        builds=True,
        backbone=False,
    ),
    "reconstruction": Option(
        bool,
        "Also train a decoder that redraws each image from its class capsule, as the papers do.",
        kinds=("image",),
        backbone=False,
    ),
    "augment": Option(
        str,
        "Random changes to the training images: shift, flip or both. In Python, also Keras's "
        "augmentation layers, which are given pixels in 0..255.",
        "shift,flip",
        kinds=("image",),
    ),
    "vectors": _of_words(
        Path, "A file of pretrained word vectors or, in Python, gensim KeyedVectors.", "FILE"
    ),
    "train_vectors": _of_words(
        bool, "Train the pretrained vectors too. By default they are frozen."
    ),
    "tokens": _of_words(
        str, "How a text is split: into words (the default), characters, or k-mers such as 6-mers."
    ),
    "max_length": Option(
        int, "The most tokens that the model reads of a text.", kinds=("text",), builds=True
    ),
    "vocabulary_size": _of_words(
        int, "The most tokens to take from the texts, and the most rows to take from the vectors."
    ),
    "epochs": Option(int, "The passes over the training data. A resumed run may be given more."),
    "batch_size": Option(int, "The examples in each step. Small data gets fewer by default."),
    "learning_rate": Option(
        float, "The peak of the schedule, which warms up and then decays.", searched=True
    ),
    "class_weight": Option(
        str,
        "How much each class counts in the loss: balanced, none, or weights by name, where a class "
        "left out weighs 1. Small, imbalanced sets of texts are balanced by default.",
        "spam=5,ham=1",
    ),
    "monitor": Option(
        str,
        "The validation measure that chooses the best epoch. A classifier has accuracy (the "
        "default), balanced_accuracy, macro_f1, micro_f1 (the default for several labels) and "
        "loss. A run on batches has loss (the default) and the model's metrics.",
    ),
    "mode": Option(
        None,
        "For a run on batches, whether the best epoch has the max or the min of the monitor. "
        "It is inferred for losses, errors and common metrics.",
    ),
    "patience": Option(int, "Stop after this many epochs without a better one."),
    "refit": Option(
        bool,
        "Once a model of signals is validated, train it again on the validation data too. This is "
        "the default for rocket_capsnet, unless you chose the validation data or its share.",
        kinds=("signal",),
        builds=True,
    ),
    "precision": Option(
        str,
        "What a named model computes in: float32, mixed_float16 or mixed_bfloat16.",
        builds=True,
    ),
}
