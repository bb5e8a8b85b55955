"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SOURCE_HELP = (
    "A folder, a table or an .npz file; or sample, fashion-mnist, mnist, trec, sst2, sst5, mr, "
    "subj or tfds:NAME."
)
Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to keep the run in.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder that train or tune wrote.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT...]",
        help="Image files or folders; .npy or .npz files of signals; or texts, and files of one "
        "text a line. - reads stdin.",
    ),
]
Literal = Annotated[bool, Option("--text", help="Take every INPUT as text, not a file.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]

# The arguments of `Run.evaluate`, which say how to read a source.
READING = ("data_dir", "text_column", "label_column", "label_separator", "header", "encoding")
DataDir = Annotated[
    Path | None, Option(metavar="DIR", help="A benchmark's own files, or a table's images.")
]
TextColumn = Annotated[
    str | None, Option(metavar="C", help="The texts or image paths: a name, or a number from 0.")
]
LabelColumn = Annotated[
    list[str] | None, Option(metavar="C", help="The labels. Repeat it for columns of 0 and 1.")
]
LabelSeparator = Annotated[str | None, Option(help="What parts several labels in a cell.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Default: found out.")]
Encoding = Annotated[str | None, Option(help="Of text files. Default: found out.")]

# Those of `kc.data.load`.
LOADING = (
    *READING,
    *("test", "validation", "validation_split", "fold", "group_column", "image_size", "seed"),
)
Test = Annotated[str | None, Option(metavar="SOURCE", help="Data to test on.")]
Validation = Annotated[str | None, Option(metavar="SOURCE", help="Data to validate on.")]
ValidationSplit = Annotated[float, Option(help="Else, the share to hold out.")]
Fold = Annotated[int | None, Option(help="Cross-validate: test on this tenth, 0 to 9.")]
GroupColumn = Annotated[str | None, Option(metavar="C", help="Rows alike here stay in one split.")]
ImageSize = Annotated[int | None, Option(help="Resize images to this side.")]
Seed = Annotated[int, Option(help="Fixes the split, the weights and the batches.")]

# Those that `kc.train` and `kc.tune` both take, and that need no parsing.
TRAINING = (
    *("reconstruction", "vectors", "train_vectors", "tokens", "max_length", "vocabulary_size"),
    *("epochs", "batch_size", "monitor", "patience", "precision", "seed", "resume"),
)
Reconstruction = Annotated[
    bool | None, Option("--reconstruction", help="Train with the papers' decoder.")
]
Augment = Annotated[str | None, Option(help="shift, flip or shift,flip.")]
Vectors = Annotated[Path | None, Option(metavar="FILE", help="Pretrained word vectors.")]
TrainVectors = Annotated[
    bool | None, Option("--train-vectors", help="Train those too; the default freezes them.")
]
Tokens = Annotated[str | None, Option(help="words (default), characters, or like 6-mers.")]
MaxLength = Annotated[int | None, Option(help="The most tokens to read of a text.")]
VocabularySize = Annotated[
    int | None, Option(help="The most tokens from the texts, and rows from the vectors.")
]
SuitsData = Annotated[int | None, Option(help="The default suits the data's size.")]
ClassWeight = Annotated[str | None, Option(help="balanced, or like spam=5,ham=1.")]
Monitor = Annotated[
    str | None, Option(help="accuracy, balanced_accuracy, macro_f1, micro_f1 or loss.")
]
Patience = Annotated[int | None, Option(help="Stop after so many epochs of no gain.")]
Precision = Annotated[str | None, Option(help="float32, mixed_float16 or mixed_bfloat16.")]
Resume = Annotated[bool, Option("--resume", help="Go on from RUN's last epoch.")]
