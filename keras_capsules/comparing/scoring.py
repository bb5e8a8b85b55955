"""A metric of held-out answers, and of those answers without each group."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from keras_capsules.classification.metrics import terms_of

# Each has an entry for each held-out row. `row` and `group` say which that is. Loaded data has
# `truth`, `predicted` and `scores`. Batches have `without NAME`, each metric without that batch.
Answers = Mapping[str, np.ndarray]


def score(answers: Answers, metric: str) -> float:
    terms, formula = terms_of(answers["truth"], answers["predicted"], answers["scores"], metric)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(formula({name: x.sum(axis=0) for name, x in terms.items()}))


def without_each(answers: Answers, metric: str) -> np.ndarray:
    """The metric without each group in turn. A row that has no group is one of its own."""
    if "truth" not in answers:
        return answers[f"without {metric}"]
    terms, formula = terms_of(answers["truth"], answers["predicted"], answers["scores"], metric)
    names = answers["group"]
    units = np.where(names == "", -1 - answers["row"], np.unique(names, return_inverse=True)[1])
    _, units = np.unique(units, return_inverse=True)
    members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    with np.errstate(divide="ignore", invalid="ignore"):
        return formula({name: x.sum(axis=0) - members @ x for name, x in terms.items()})
