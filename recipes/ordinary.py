"""Classifiers without capsules, to compare with."""

import time
from typing import Any

import keras
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

import keras_capsules as kc


def pooled(
    capsule_model: keras.Model, multi_label: bool = False, filters: int | None = None
) -> keras.Model:
    """A model's trunk, a convolution (by default as wide as its primary capsules) and pooling.

    It is compiled without an optimiser, so `kc.train` gives it the capsule model's.
    """
    primary = capsule_model.get_layer("primary_capsules")
    x, filters = primary.input, filters or primary.num_capsules * primary.capsule_dim
    if isinstance(primary, kc.layers.PrimaryCapsule2D):
        x = keras.layers.Conv2D(filters, primary.kernel_size, primary.strides, use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
        x = keras.layers.GlobalAveragePooling2D()(x)
    else:
        ids = capsule_model.get_layer("tokenizer").output
        present = keras.ops.expand_dims(keras.ops.cast(ids > 0, "float32"), -1)
        ngrams = keras.layers.Conv1D(filters, primary.kernel_size, 1, "same", activation="relu")
        x = keras.layers.GlobalMaxPooling1D()(ngrams(x * present) * present)
    classes = capsule_model.output_shape[-1]
    scores = keras.layers.Dense(classes, "sigmoid" if multi_label else "softmax")(x)
    model = keras.Model(capsule_model.input, scores, name="pooled")
    model.compile(None, "binary_crossentropy" if multi_label else "sparse_categorical_crossentropy")
    return model


def tf_idf_figures(data: kc.data.Data) -> dict[str, Any]:
    """A linear SVM on words and pairs of words, its penalty chosen on validation data."""
    assert data.test is not None
    began = time.monotonic()
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", sublinear_tf=True)
    train = vectorizer.fit_transform(data.train.inputs)
    assert data.validation is not None
    validation = vectorizer.transform(data.validation.inputs), data.validation.labels
    models = [
        LinearSVC(C=c, random_state=0).fit(train, data.train.labels) for c in (0.1, 0.3, 1, 3)
    ]
    best = max(models, key=lambda model: model.score(*validation))
    return {
        "validation": best.score(*validation),
        "test": best.score(vectorizer.transform(data.test.inputs), data.test.labels),
        "weights": best.coef_.size,
        "seconds": time.monotonic() - began,
    }
