"""The text modality."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._embeddings import vector_rows
from keras_capsules._errors import InputError
from keras_capsules._observing import intercepting
from keras_capsules._tokens import is_blank, padded
from keras_capsules.classification.modalities.base import (
    Builder,
    Modality,
    chunks,
    default_schedule,
    graph,
    joined_outputs,
    once_a_layer,
    traced,
)
from keras_capsules.classification.modalities.batchers import SequenceBatcher
from keras_capsules.classification.modalities.views import TextView
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.batching.augmentation import Augment
from keras_capsules.data.batching.batcher import Batcher
from keras_capsules.data.examples import Examples, class_counts
from keras_capsules.data.loaded import Data
from keras_capsules.data.texts import check_texts
from keras_capsules.data.words.matrix import POOR_COVERAGE, keyed_vectors
from keras_capsules.data.words.vocabulary import build_ngrams, choose_vocabulary, count_tokens
from keras_capsules.layers.tokenizer import TokenIds, Tokenizer
from keras_capsules.models.growing import Replacements, for_words
from keras_capsules.models.names import named_model
from keras_capsules.models.ngram_layers import reads_ngrams
from keras_capsules.models.ngrams import FEW_CLASSES, LEARNING_RATE, ngram_capsnet
from keras_capsules.models.parts import input_shape
from keras_capsules.training.settings import Arguments

_FEWEST_TEXTS_FOR_NGRAMS = 20
_NGRAM_STEPS, _HIGHEST_NGRAM_RATE = 200, 2e-2
_TOKENISE_BATCH = 1024
_PREDICT_BATCH, _BACKBONE_BATCH = 128, 64
_FEW_TEXTS, _MANY_TEXTS = 4000, 30_000
_STEPS_FOR_FEW_TEXTS, _MOST_EPOCHS_FOR_FEW_TEXTS, _DROPOUT_FOR_FEW_TEXTS = 2000, 80, 0.5
_TRIAL_TEXTS = ("What is this?", "It isn't a good film, but the story was fine.", "", "Été 2020")


class CutTexts(UserWarning):
    def __init__(self, count: int, total: int, *reason: Any) -> None:
        """`reason` is the texts' role, the most tokens that are read, and the remedy."""
        role, limit, remedy = self.reason = reason
        super().__init__(
            f"{count:,} of {total:,} {role} texts are cut to their first {limit:,} tokens. {remedy}"
        )
        self.count = count


class Texts(Modality):
    kind, default_model, learning_rate = "text", "ngram_capsnet", 6e-3
    view, is_sequence, has_few_votes, has_terms = TextView(), True, False, True

    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        return dtype == "string" and shape in ((), (1,))

    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        found: dict[str, Any] = {"train_vectors": not given.get("vectors")}
        if train.schema.tokens and not given.get("vectors"):
            found["tokens"] = train.schema.tokens
        are_plain_words = {**found, **given}.get("tokens", "words") == "words"
        # An n-gram is kept only if different texts have it, so very few could not be told apart.
        are_varied = len(set(train.inputs)) >= _FEWEST_TEXTS_FOR_NGRAMS
        is_suited = are_plain_words and are_varied and not given.get("vectors")
        found["model"] = given.get("model", self.default_model if is_suited else "hcapsnet")
        schedule = _ngram_schedule if found["model"] == self.default_model else _usual_schedule
        if len(train) < _FEW_TEXTS and _is_imbalanced(train):
            # A rare class's capsule would shrink in the first steps, and routing then starve it.
            found["class_weight"] = "balanced"
        return found | schedule(train, given)

    def builder(self, data: Data, settings: ClassifierSettings, arguments: Arguments) -> Builder:
        build, vectors = named_model(settings.model, self.kind).build, _vectors_in(arguments)
        reading = {"tokens": settings.tokens, "max_length": settings.max_length}
        if build is not ngram_capsnet:
            reading |= {"embeddings": vectors, "train_embeddings": settings.train_vectors}
        vocabulary = _vocabulary(data.train, settings, vectors, build is ngram_capsnet)
        return partial(build, vocabulary, len(data.class_names), **reading)

    def backbone_arguments(self, data: Data, settings: ClassifierSettings) -> dict[str, Any]:
        return {"max_length": settings.max_length or None, "prefix": settings.prefix}

    def wants_backbone(
        self, train: Examples, settings: ClassifierSettings, baseline_wins: bool
    ) -> bool:
        return (baseline_wins or len(train) < _FEW_TEXTS) and settings.tokens == "words"

    def backbone_batches(
        self, classifier: keras.Model, inputs: Any, role: str
    ) -> Iterator[tuple[np.ndarray, Any]]:
        tokenizer = _tokenizer_of(classifier)
        assert tokenizer is not None
        ids = _tokenise(tokenizer, inputs, role)
        for rows in chunks(np.argsort(ids.row_lengths(), kind="stable"), _BACKBONE_BATCH):
            yield rows, padded(tf.gather(ids, rows))

    def trainable_part(self, classifier: keras.Model) -> keras.Model:
        tokenizer = _tokenizer_of(classifier)
        return keras.Model(tokenizer.output, classifier.output) if tokenizer else classifier

    def batcher(
        self,
        classifier: keras.Model,
        examples: Examples,
        batch_size: int,
        training: bool,
        augment: Augment = (),
    ) -> Batcher:
        if tokenizer := _tokenizer_of(classifier):
            ids = _tokenise(tokenizer, examples.inputs, "training" if training else "validation")
            return SequenceBatcher(ids, examples.labels, batch_size)
        return Batcher(examples.inputs, examples.labels, batch_size)

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        return check_texts(inputs)

    def is_blank(self, inputs: tf.Tensor) -> tf.Tensor:
        return is_blank(tf.reshape(inputs, (-1,)))

    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        texts, tokenizer = inputs.reshape(-1, *input_shape(classifier)), _tokenizer_of(classifier)
        ids = _tokenise(tokenizer, inputs, "scored") if tokenizer and len(inputs) else None
        lengths = [len(text) for text in inputs] if ids is None else np.diff(ids.row_splits)
        order = np.argsort(lengths, kind="stable")  # Like lengths together need little padding.

        def outputs(rows: np.ndarray) -> Any:
            if ids is None:
                return traced(classifier)(texts[rows])
            return _given_ids(classifier)(texts[rows], ids.values, ids.row_splits, rows)

        found = joined_outputs(classifier, list(map(outputs, chunks(order, _PREDICT_BATCH))))
        places = np.argsort(order)
        return keras.tree.map_structure(lambda rows: rows[places], found)

    def input_spec(self, classifier: keras.Model) -> tf.TensorSpec:
        return tf.TensorSpec((None,), tf.string, name=self.kind)

    def trial_inputs(self, classifier: keras.Model, count: int) -> tf.Tensor:
        return tf.constant([_TRIAL_TEXTS[row % len(_TRIAL_TEXTS)] for row in range(count)])


def for_new_words(
    classifier: keras.Model, train: Examples, settings: ClassifierSettings, arguments: Arguments
) -> Replacements:
    """The layers of a trained classifier that must grow, if it has a vocabulary of its own."""
    if not isinstance(tokenizer := _tokenizer_of(classifier), Tokenizer):
        return {}
    vectors = _vectors_in(arguments)
    if settings.vectors and vectors is None:
        say(f"To give new words their vectors from {settings.vectors}, pass --vectors again.")
    settings = replace(settings, tokens=tokenizer.tokens)
    words = _vocabulary(train, settings, vectors, reads_ngrams(classifier), tokenizer.compose)
    return for_words(classifier, tokenizer, words, vectors)


def _vocabulary(
    train: Examples, settings: ClassifierSettings, vectors: Any, ngrams: bool, compose: bool = True
) -> list[str]:
    if ngrams and vectors is not None:
        raise InputError("ngram_capsnet takes no word vectors. Leave them out, or use hcapsnet.")
    if ngrams:
        return build_ngrams(train.inputs, tokens=settings.tokens, limit=settings.vocabulary_size)
    found = count_tokens(train.inputs, settings.tokens, compose)
    if vectors is not None:
        _report_coverage(found.counts, vectors)
    return choose_vocabulary(found, settings.tokens, vectors, settings.vocabulary_size)


def _ngram_schedule(train: Examples, given: Arguments) -> dict[str, Any]:
    size, classes = len(train), len(train.class_names)
    usual = 128 if size > _MANY_TEXTS else 64
    batch_size = int(np.clip(size // 8, 8, 32)) if size < _FEW_TEXTS else usual
    found = default_schedule(
        train, given, batch_size, 12, fewest_steps=_NGRAM_STEPS, most_steps=1000
    )
    found["epochs"] = max(found["epochs"], 6)  # Each epoch hides most of a text's n-grams.
    rate = LEARNING_RATE
    if classes > FEW_CLASSES:  # A control's logits start far smaller than scaled lengths do.
        rate = 6e-3 if given.get("pooled") else 2e-3
    if "epochs" in given and not given.get("start_from"):
        # New rows start near 0, and must move as far in a run that the user has shortened.
        steps = max(1, size // found["batch_size"]) * given["epochs"]
        rate = min(rate * max(1, _NGRAM_STEPS / steps), _HIGHEST_NGRAM_RATE)
    found["learning_rate"] = rate
    # A wider row is no more accurate, and the optimiser's time follows the table's size.
    return found | {"sizes": {"primary_dim": 32 if classes <= 32 else 96}}


def _usual_schedule(train: Examples, given: Arguments) -> dict[str, Any]:
    size = len(train)
    usual_batch = 128 if size > _MANY_TEXTS else int(np.clip(size // 8, 8, 50))
    found = default_schedule(train, given, usual_batch, 25, fewest_steps=200, most_steps=2400)
    if size < _FEW_TEXTS and not given.get("vectors"):
        # An embedding learnt from few texts memorises them, unless it is held back for longer.
        steps = max(1, size // found["batch_size"])
        longer = min(math.ceil(_STEPS_FOR_FEW_TEXTS / steps), _MOST_EPOCHS_FOR_FEW_TEXTS)
        found["epochs"] = max(found["epochs"], longer)
        found["sizes"] = {"dropout": _DROPOUT_FOR_FEW_TEXTS}
    return found


def _vectors_in(arguments: Arguments) -> Any:
    vectors = arguments.get("vectors")
    return None if vectors is None else keyed_vectors(vectors)


def _is_imbalanced(train: Examples) -> bool:
    """Whether the commonest class has twice the examples of the rarest."""
    if train.multi_label:
        return False  # Its thresholds are fitted, and make up for a short capsule.
    counts = class_counts(train)
    return bool(counts.max() >= 2 * counts[counts > 0].min())


def _tokenizer_of(classifier: keras.Model) -> TokenIds | None:
    """The one that alone reads the model's input, so that its ids can stand in for the texts."""
    [text], layers = classifier.inputs, classifier.layers
    readers = [x for x in layers if any(given is text for given in keras.tree.flatten(x.input))]
    return readers[0] if len(readers) == 1 and isinstance(readers[0], TokenIds) else None


def _tokenise(tokenizer: TokenIds, texts: np.ndarray, role: str) -> tf.RaggedTensor:
    """The ids that the model reads of each text. Warns of the texts that this cuts."""
    limit = tokenizer.max_length
    with tf.device("CPU:0"):  # The ids of a whole data set stay off a GPU.
        ids = tf.concat(
            list(map(_one_past_the_limit(tokenizer), chunks(texts, _TOKENISE_BATCH))), 0
        )
        cut = int(np.sum(np.diff(ids.row_splits) > limit))
        ids = ids[:, :limit] if cut else ids
    if cut:
        remedy = "To read more, train with a larger --max-length (`max_length=`)."
        if limit == tokenizer.limit:
            remedy = "The encoder reads no more, so put what matters first, or split the texts."
        warnings.warn(CutTexts(cut, len(texts), role, limit, remedy), stacklevel=2)
    return ids


@once_a_layer
def _one_past_the_limit(tokenizer: TokenIds) -> Any:
    def ids(texts: tf.Tensor) -> tf.RaggedTensor:
        return tokenizer.token_ids(texts)[:, : tokenizer.max_length + 1]

    return graph(ids, tf.TensorSpec((None,), tf.string))


@once_a_layer
def _given_ids(classifier: keras.Model) -> Any:
    """The model for some rows of texts that `_tokenise` has read, so that none is read twice."""

    def outputs(texts: tf.Tensor, values: tf.Tensor, splits: tf.Tensor, rows: tf.Tensor) -> Any:
        ids = padded(
            tf.gather(tf.RaggedTensor.from_row_splits(values, splits, validate=False), rows)
        )
        first = _tokenizer_of(classifier)
        with intercepting(classifier, TokenIds, lambda x, _, call: ids if x is first else call()):
            return classifier(texts, training=False)

    texts = tf.TensorSpec((None, *input_shape(classifier)), tf.string)
    each = cast(TokenIds, _tokenizer_of(classifier)).output.shape[2:]
    values, places = tf.TensorSpec((None, *each), tf.int32), tf.TensorSpec((None,), tf.int64)
    return graph(outputs, texts, values, places, places)


def _report_coverage(counts: Counter[str], vectors: Any) -> None:
    rows = vector_rows(vectors)
    covered = [count for token, count in counts.items() if token in rows]
    share = sum(covered) / max(1, counts.total())
    coverage = (
        f"The vectors cover {len(covered):,} of {len(counts):,} distinct training tokens, "
        f"and {share:.1%} of the text."
    )
    if share < POOR_COVERAGE:
        warnings.warn(f"{coverage} Check their language, or train without them.", stacklevel=2)
    else:
        say(coverage)
