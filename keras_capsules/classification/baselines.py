"""The baselines that a run is judged against: linear models on features or on values."""

import hashlib
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from keras_capsules._errors import InputError, check_choice
from keras_capsules.classification.assessment import are_blank
from keras_capsules.classification.features import FeatureStore
from keras_capsules.classification.labelling import labelling_for, predicted_labels
from keras_capsules.classification.measures import MONITORS, BaselineScore, measures
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.weighting import ClassWeight, example_weights
from keras_capsules.data.examples import Examples, subset
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.loaded import Data
from keras_capsules.data.splitting import balanced_sample

PROBE, TF_IDF, RIDGE = "linear probe", "TF-IDF", "ridge regression"
ON_VALUES = "logistic regression"
# scikit-learn's `C`: the choices where there is validation data, and the value where there is none.
_INVERSE_PENALTIES, _USUAL_INVERSE_PENALTY = (1.0, 10.0, 100.0), 30.0
_SVM_INVERSE_PENALTIES = (1.0, 0.3, 3.0)
_QUICK_EXAMPLES_A_CLASS = 20
# The logit of a class that the training data never shows, or with the sign turned, always does.
_UNSEEN = -5.0
# TF-IDF's time grows with the characters, and its SVM's with the classes too.
_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_CLASSES = 10**7, 2 * 10**8


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, x: Any) -> np.ndarray:
        return x @ self.kernel + self.bias

    @property
    def size(self) -> int:
        return self.kernel.size + self.bias.size


class Baseline(NamedTuple):
    name: str
    # From examples and their role.
    logits: Callable[[Examples, str], np.ndarray]
    weights: int

    def answers(self, data: Data, monitor: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each held-out split's scores and labels, by thresholds fitted as a run's are."""
        labelling, found = labelling_for(data.train.multi_label), {}
        thresholds = labelling.neutral_thresholds(len(data.class_names))
        for role, split in {"validation": data.validation, "test": data.test}.items():
            if split:
                scores, blank = labelling.probabilities(self.logits(split, role)), are_blank(split)
                if role == "validation":
                    labels = split.labels[~blank]
                    thresholds = labelling.fit_thresholds(labels, scores[~blank], monitor)
                found[role] = scores, predicted_labels(scores, thresholds, blank)
        return found

    def scores(self, data: Data, monitor: str) -> dict[str, Any]:
        return {
            role: {"name": self.name, **measures(getattr(data, role).labels, predicted)}
            for role, (_, predicted) in self.answers(data, monitor).items()
        }


def linear_probe(store: FeatureStore, data: Data, settings: ClassifierSettings) -> Linear:
    """Logistic regression on each example's mean feature. It is kept beside the features."""
    train, validation = data.train, data.validation
    features = store.features(train, "training")
    held_out = validation and store.features(validation, "validation")
    labels = (split.labels.tobytes() for split in (train, validation) if split)
    made_of = (features.key, held_out and held_out.key, settings.class_weight, *labels)
    file = store.folder / f"probe-{hashlib.sha256(repr(made_of).encode()).hexdigest()[:32]}.npz"
    if zipfile.is_zipfile(file):
        with np.load(file) as arrays:
            return Linear(**arrays)
    model = _logistic(data, features.pooled, held_out and held_out.pooled, settings.class_weight)
    with store.writing() as staged:
        np.savez(staged / file.name, kernel=model.kernel, bias=model.bias)
    return model


def on_values(data: Data, class_weight: ClassWeight) -> Baseline:
    """Logistic regression on the inputs' own values."""
    values_of = MODALITIES[data.kind].values
    x = values_of(data.train.inputs)
    # The penalties suit rows of about length 1.
    mean, spread = x.mean(axis=0), float(np.sqrt(x.var(axis=0).sum())) or 1.0

    def scaled(examples: Examples) -> np.ndarray:
        return (values_of(examples.inputs) - mean) / spread

    held_out = data.validation and scaled(data.validation)
    model = _logistic(data, (x - mean) / spread, held_out, class_weight)
    return Baseline(ON_VALUES, lambda examples, _: model.logits(scaled(examples)), model.size)


def _logistic(data: Data, x: np.ndarray, held_out: Any, class_weight: ClassWeight) -> Linear:
    """With the penalty that best suits the validation data, whose features are `held_out`."""

    def fit(c: float) -> Linear:
        return _fitted(LogisticRegression(C=c, max_iter=300), x, data.train, class_weight)

    if not data.validation:
        return fit(_USUAL_INVERSE_PENALTY)
    truth = multi_hot(data.validation.labels, len(data.class_names))

    def likelihood(model: Linear) -> float:
        p = labelling_for(data.train.multi_label).probabilities(model.logits(held_out))
        return float(np.log(np.maximum(np.where(truth, p, 1 - p), 1e-12)).sum())

    return max(map(fit, _INVERSE_PENALTIES), key=likelihood)


def quick_probe(store: FeatureStore, train: Examples, settings: ClassifierSettings) -> Linear:
    """On a few examples of each class, which is enough to start the capsules of new ones."""
    rows = balanced_sample(train, _QUICK_EXAMPLES_A_CLASS * len(train.class_names))
    model = LogisticRegression(C=_USUAL_INVERSE_PENALTY, max_iter=300)
    features = store.features(train, "training").pooled[rows]
    return _fitted(model, features, subset(train, rows), settings.class_weight)


def probe(store: FeatureStore, data: Data, settings: ClassifierSettings) -> Baseline:
    model = linear_probe(store, data, settings)
    return Baseline(PROBE, lambda x, role: model.logits(store.features(x, role).pooled), model.size)


def is_quick_for_tf_idf(train: Examples) -> bool:
    characters = sum(map(len, train.inputs))
    return characters <= min(
        _MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_CLASSES / len(train.class_names)
    )


def tf_idf_scores(
    data: Data, *, class_weight: ClassWeight = "", monitor: str = "accuracy"
) -> dict[str, BaselineScore]:
    """Scores the baseline that a run on texts is judged against, as `run.rivals` holds it.

    It is a linear SVM on the TF-IDF of words, pairs of words, and runs of 2 to 5 characters. Its
    penalty is the best of three on the validation data, if there is any.

    Args:
        data: Texts, from `kc.data.load`.
        class_weight: `"balanced"`, or weights by class name.
        monitor: The measure that chooses the penalty, as in `kc.train`.

    Examples:
        >>> texts = [f"{word} film {number}" for number in range(10) for word in ("good", "bad")]
        >>> data = kc.data.load((texts, ["liked", "disliked"] * 10))
        >>> kc.tf_idf_scores(data)["validation"]["accuracy"]
        1.0
    """
    if not isinstance(data, Data) or not MODALITIES[data.kind].has_terms:
        raise InputError("TF-IDF reads texts. Give it what `kc.data.load` returned for some.")
    check_choice("monitor", monitor, MONITORS)
    has_words = any(map(str.strip, data.train.inputs))
    return tf_idf(data, class_weight, monitor).scores(data, monitor) if has_words else {}


def tf_idf(data: Data, class_weight: ClassWeight, monitor: str) -> Baseline:
    terms = make_union(
        TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    x = terms.fit_transform(data.train.inputs)
    terms_of = lru_cache(lambda split: terms.transform(split.inputs))

    def fit(c: float) -> Baseline:
        model = _fitted(LinearSVC(C=c, random_state=0), x, data.train, class_weight)
        return Baseline(TF_IDF, lambda split, _: model.logits(terms_of(split)), model.size)

    def validated(baseline: Baseline) -> float:
        found = baseline.scores(replace(data, test=None), monitor)["validation"]
        return float(found["accuracy" if monitor == "loss" else monitor])

    if not data.validation:
        return fit(_SVM_INVERSE_PENALTIES[0])
    return max(map(fit, _SVM_INVERSE_PENALTIES), key=validated)


def _fitted(estimator: Any, x: Any, train: Examples, class_weight: ClassWeight) -> Linear:
    classes, weights = len(train.class_names), example_weights(class_weight, train)
    kernel, bias = np.zeros((x.shape[1], classes), "float32"), np.full(classes, _UNSEEN, "float32")

    def fit(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if np.ptp(targets) == 0:  # They are all of one class, which is then sure.
            return np.zeros((x.shape[1], 1)), np.array([-_UNSEEN])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(x, targets, sample_weight=weights)
        return estimator.coef_.T, estimator.intercept_

    if train.multi_label:
        for column in np.flatnonzero(train.labels.any(axis=0)):
            kernel[:, [column]], bias[[column]] = fit(train.labels[:, column])
    else:
        found = np.unique(train.labels)
        shares = np.array([-0.5, 0.5]) if len(found) == 2 else 1  # Two classes have one logit.
        kernel[:, found], bias[found] = (each * shares for each in fit(train.labels))
    return Linear(kernel, bias)
